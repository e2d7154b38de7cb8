"""Provides the black box's folder for a job, and the process that serves it.

src/monitor/keeper.cc has the same names, and each cleans up after the other.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from rankscope.launch.job import describe_exit
from rankscope.launch.native import LIBRARY, find_library_folder

VARIABLE = "RANKSCOPE_BLACK_BOX"

_ROOTS = ("/dev/shm", "/tmp")
_PREFIX = "rankscope-box-"
_SOCKET = "keeper"
_STOP_SECONDS = 40  # A recovery gives up after 30.


class Keeper:
    """Its failures are only ever warnings."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._folder: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> dict[str, str]:
        """Returns what to add to the job's environment."""
        if os.environ.get(VARIABLE) == "off":
            return {}
        for root in _ROOTS:
            try:
                _remove_abandoned(Path(root))
                self._folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
                self._process = _serve(self._folder)
            except OSError as error:
                cause = error.strerror
                self.stop()
            else:
                return {VARIABLE: str(self._folder)}
        self._warn(f"no black box, so a crash will lose its last rows: {cause}")
        return {}

    def stop(self) -> None:
        """Waits until what the dead have left is delivered."""
        process, self._process = self._process, None
        try:
            if process is not None:
                # Whatever stopped the job's processes may have resumed only its group.
                process.send_signal(signal.SIGCONT)
                try:
                    process.communicate(timeout=_STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()  # It holds our stderr, for whose end a pipeline would wait.
                    process.wait()
                if process.returncode != 0:
                    self._warn(f"the black boxes' keeper {describe_exit(process.returncode)}")
        finally:
            if self._folder is not None:
                _remove(self._folder)


def _serve(folder: Path) -> subprocess.Popen[bytes]:
    installed = find_library_folder()
    with _locked(folder) as lock, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(folder / _SOCKET))
        listener.listen(socket.SOMAXCONN)
        script = str(Path(__file__).with_name("keeper_process.py"))
        return subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(listener.fileno())]
            + ([str(installed / LIBRARY)] if installed else []),
            env={name: value for name, value in os.environ.items() if name != VARIABLE},
            stdin=subprocess.PIPE,
            stdout=2,
            stderr=2,
            pass_fds=[lock, listener.fileno()],
            start_new_session=True,  # It must outlast whatever ends the job's process group.
        )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """A folder's keeper holds the lock, from before there is a socket."""
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield lock
    finally:
        os.close(lock)


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / _SOCKET).unlink(missing_ok=True)
        folder.rmdir()


def _remove_abandoned(root: Path) -> None:
    for folder in root.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.geteuid() and (folder / _SOCKET).exists():
                with _locked(folder):
                    _remove(folder)
