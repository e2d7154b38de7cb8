"""`torch.compile` as compiles and passes, from the events that Dynamo logs of its own phases."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from rankscope.record.library import OK, PASS, STAGE, THREW, UNFINISHED, Library, Pass, utf8
from rankscope.record.session import session
from rankscope.record.torch.parts import COMPILES, replace

_FRAME, _BACKWARD = "dynamo", "entire_backward_compile"
# Dynamo leaves a phase by these in the ordinary course of things.
_CONTROL_FLOW = {"RestartAnalysis", "SkipFrame", "BypassAOTAutogradCache", "BypassFxGraphCache"}
_REASON_CHARACTERS = 200


@dataclass
class _Compile:
    library: Library
    handle: int
    # Each with the exception that was already being handled when it began.
    open: list[tuple[str, Pass, BaseException | None]] = field(default_factory=list)


class _Thread(threading.local):
    compile: _Compile | None = None


_thread = _Thread()
_compiling: set[int] = set()  # The compiles that are open, on any thread.
# Names and reasons by compile id, for a backward graph that is compiled later.
_forwards: dict[str, tuple[str, str]] = {}


def in_progress() -> bool:
    return COMPILES.on and _thread.compile is not None


def describe_failures(failures: Iterable[str]) -> str:
    """Each cached version of a function fails a guard of its own, and any one of them alone can
    mislead. This keeps one of each sort."""
    sorts: dict[str, str] = {}
    for failure in failures:
        guard = re.sub(r"^\d+/\d+: |\s+#.*", "", failure.partition("\n")[0]).strip()
        sorts.setdefault(re.sub(r"\d+", "", guard), guard[:_REASON_CHARACTERS])
    return "; ".join(sorts.values())


def _function_being_compiled() -> str:
    frame = sys._getframe().f_back
    while frame and frame.f_code.co_name != "_compile":
        frame = frame.f_back
    return str(getattr(frame and frame.f_locals.get("code"), "co_name", _FRAME))


def _compile_id(given: object = None) -> str:
    return str(given or torch._guards.CompileContext.current_compile_id())


def _begin(event: str, compile_id: object) -> None:
    current = _thread.compile
    if current is None:
        # Inductor's helper threads and processes log events too, but never these. Their work
        # shows in the compile that waits for it.
        is_main = event in (_FRAME, _BACKWARD)
        library = session.start() if is_main else session.library
        if library is None or (_compiling and not is_main):
            return
        name, reason = event, ""
        if event == _FRAME:
            name = _function_being_compiled()
            _forwards[_compile_id(compile_id)] = name, reason
        elif event == _BACKWARD and (forward := _forwards.get(_compile_id(compile_id))):
            name, reason = f"{forward[0]} (backward)", forward[1]
        session.share_step()
        handle = library.compile_begin(library.name(name))
        current = _thread.compile = _Compile(library, handle)
        _compiling.add(handle)
        if reason:
            library.compile_set_reason(handle, utf8(reason))
    library = current.library
    if library is session.library:
        kind = PASS if event.startswith("pass.") else STAGE
        run = library.pass_begin(current.handle, library.name(event), kind, 0, None)
        current.open.append((event, run, sys.exc_info()[1]))


def _end(event: str) -> None:
    current = _thread.compile
    if current is None or current.library is not session.library:
        _thread.compile = None
        return
    if all(name != event for name, _, _ in current.open):
        return
    name, run, handled = current.open.pop()
    while name != event:
        current.library.pass_end(current.handle, run, UNFINISHED)
        name, run, handled = current.open.pop()
    error = sys.exc_info()[1]
    benign = error is None or error is handled
    benign = benign or any(kind.__name__ in _CONTROL_FLOW for kind in type(error).__mro__)
    status = OK if benign else THREW
    current.library.pass_end(current.handle, run, status)
    if not current.open:
        _thread.compile = None
        _compiling.discard(current.handle)
        current.library.compile_end(current.handle, status)


def _explain(failures: list[str]) -> None:
    current = _thread.compile
    if current and current.library is session.library and (reason := describe_failures(failures)):
        current.library.compile_set_reason(current.handle, utf8(reason))
        if forward := _forwards.get(_compile_id()):
            _forwards[_compile_id()] = forward[0], reason


def install() -> None:
    @COMPILES.guard
    def begin(
        logger: Any,
        event_name: str,
        time_ns: int,
        metadata: Any,
        log_pt2_compile_event: bool = False,
        compile_id: object = None,
    ) -> None:
        _begin(event_name, compile_id)

    def ending(logger: Any, event_name: str, *args: Any, **kwargs: Any) -> None:
        _end(event_name)

    end = COMPILES.guard(ending, always=True)
    explain = COMPILES.guard(_explain)

    def preceded_by(action: Callable[..., None], original: Any) -> Callable[..., Any]:
        def logged(*args: Any, **kwargs: Any) -> Any:
            action(*args, **kwargs)
            return original(*args, **kwargs)

        return logged

    def explained(original: Callable[..., Any]) -> Callable[..., Any]:
        def reasons(*args: Any, **kwargs: Any) -> Any:
            failures = original(*args, **kwargs)
            explain(failures)
            return failures

        return reasons

    # As attributes of `torch`, these would be imported again: their import has not quite ended.
    logger = sys.modules["torch._dynamo.utils"].ChromiumEventLogger
    frames = sys.modules["torch._dynamo.convert_frame"]
    replace(frames, "get_and_maybe_log_recompilation_reasons", explained)
    replace(logger, "log_event_end", lambda original: preceded_by(end, original))
    replace(logger, "log_event_start", lambda original: preceded_by(begin, original))
