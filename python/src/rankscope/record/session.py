"""This process's share in the recorder, and its step.

Recording starts with the first thing to record: a launcher imports PyTorch too, and is no rank.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_int64

from rankscope.record import stacks
from rankscope.record.library import NONE, Library, Scope, find_library, utf8

_MESSAGE_CHARACTERS = 200


class Session:
    def __init__(self) -> None:
        self.library: Library | None = None  # Set while this process records.
        self.step = NONE
        self.native_step = c_int64(NONE)  # The same, for code that runs no Python.
        self.user_counts_steps = False
        self.at_open: list[Callable[[Library], None]] = []
        self.at_step: list[Callable[[], object]] = []
        self.at_close: list[Callable[[], None]] = []
        self._main_thread = threading.main_thread().ident
        self._has_step: int | None = None  # The main thread, once the library has its step.
        self._notes: dict[str, str] = {}
        self._handle: int | None = None
        self._tried = False
        self._forked = False
        self._lock = threading.RLock()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._after_fork)

    def start(self, *, as_rank: bool = False) -> Library | None:
        """The library, if this process records.

        A helper would pass for its parent's rank, and a forked one exits with no goodbye. So those
        record only once they are ranks themselves.
        """
        if not self._tried and (as_rank or not (self._forked or _loads_data())):
            with self._lock:
                if not self._tried:
                    self._open()
                    self._tried = True
        return self.library

    def _open(self) -> None:
        try:
            library = Library(find_library())
        except (OSError, AttributeError) as error:
            if os.environ.get("RANKSCOPE_LIBRARY"):
                print(f"rankscope: RANKSCOPE_LIBRARY: {error}. Telemetry is off.", file=sys.stderr)
            return
        handle = library.session_open()
        if not library.recording():
            library.session_close(handle)
            return
        self.library, self._handle = library, handle
        for subject, reason in list(self._notes.items()):
            self.note(subject, reason)
        if unread := stacks.install(library):
            self.note("python stacks", unread)
        for action in self.at_open:
            action(library)
        util = sys.modules.get("multiprocessing.util")
        if util and (self._forked or _forked_by_multiprocessing()):
            util.Finalize(None, self.close, exitpriority=-100)  # Its children skip `atexit`.

    def close(self) -> None:
        # Python leaves the exception that ends a program here. A prompt or a test runner goes on.
        error = getattr(sys, "last_value", None)
        if error and not hasattr(sys, "ps1") and "pytest" not in sys.modules:
            self.note("exception", type(error).__name__)
            with suppress(Exception):  # Its `__str__` is the job's code.
                self.note("exception detail", _detail(error))
        for action in self.at_close:
            with suppress(Exception):
                action()
        library, self.library, self._tried = self.library, None, True
        if library:
            library.session_close(self._handle)

    def _after_fork(self) -> None:
        self.library, self._tried, self._forked = None, False, True
        self._main_thread, self._has_step = threading.get_ident(), None
        self._lock = threading.RLock()

    def note(self, subject: str, reason: str) -> None:
        self._notes[subject] = reason
        if self.library:
            self.library.note(utf8(subject), utf8(reason))

    def set_step(self, step: int) -> None:
        self.step, self.native_step.value, self._has_step = step, step, None
        self.share_step()
        for action in self.at_step:
            action()

    def share_step(self) -> None:
        """The step is the process's, and the library keeps one for each thread."""
        thread = threading.get_ident()
        if thread != self._has_step and self.library and self.step != NONE:
            if thread == self._main_thread:  # The ids of the others are used again.
                self._has_step = thread
            self.library.set_step(self.step)

    def begin_scope(self, name: str) -> OpenScope | None:
        library = self.start()
        if library is None:
            return None
        self.share_step()
        return library, threading.get_ident(), library.scope_begin(library.name(name))

    def end_scope(self, scope: OpenScope | None, status: int) -> None:
        # A generator can carry a scope to another thread, and `fork` to another process.
        if scope and scope[0] is self.library and scope[1] == threading.get_ident():
            scope[0].scope_end(scope[2], status)


OpenScope = tuple[Library, int, Scope]


def _forked_by_multiprocessing() -> bool:
    """Also if that was before this module was imported, as with a fork server."""
    module = sys.modules["multiprocessing"]
    return bool(module.parent_process()) and module.get_start_method(allow_none=True) != "spawn"


def _detail(error: BaseException) -> str:
    """The first line of its message, and where it was raised."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    message = str(error).strip().partition("\n")[0][:_MESSAGE_CHARACTERS]
    return f"{message} ({os.path.basename(frame.f_code.co_filename)}:{line})".lstrip()


def _loads_data() -> bool:
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return getattr(worker, "_worker_info", None) is not None


session = Session()
