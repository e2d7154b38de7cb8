"""Lets heartbeats have a stuck thread's Python stack. src/capture/torch/stacks.cc reads it."""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from ctypes import c_char_p, c_int32, c_size_t, c_void_p
from types import CodeType, FrameType
from typing import Any

from rankscope.record.library import Library, declare, load_capture

_CHECKED_FRAMES = 3


def install(library: Library) -> str | None:
    """Returns None, or why this Python's stacks cannot be read."""
    try:
        capture = load_capture(library.path)
        learn = declare(capture, "python_learn", c_char_p, c_char_p)
        read = declare(capture, "python_stack", c_size_t, c_int32, c_char_p, c_size_t)
        set_reader = declare(ctypes.PyDLL(library.path), "set_stack_reader", None, c_void_p)
        if sys.implementation.name != "cpython":
            raise LookupError("it is not CPython")
        if reason := _outer(learn, _facts()):
            raise LookupError(reason.decode())
        _check(read)
    except Exception as error:
        return f"off on Python {sys.version.split()[0]}: {error}"
    set_reader(ctypes.cast(read, c_void_p))
    return None


def _facts() -> list[int]:
    """The first fields of the library's `Facts`."""
    code = _outer.__code__.replace(
        co_filename="a file", co_name="a name", co_firstlineno=0x12345678
    )
    memory = ctypes.string_at(id(code), CodeType.__basicsize__)
    return [
        sys.version_info.minor,
        id(CodeType),
        object.__basicsize__,
        memory.index(struct.pack("P", id(code.co_filename))),
        memory.index(struct.pack("P", id(code.co_name))),
        memory.index(struct.pack("i", code.co_firstlineno)),
        memory.index(struct.pack("P", id(code.co_linetable))),
        CodeType.__basicsize__,
        "".__sizeof__() - 1,
        chr(0x100).__sizeof__() - 4,
        bytes.__basicsize__ - 1,
        ctypes.PYFUNCTYPE(c_size_t)(("PyThreadState_Get", ctypes.pythonapi))(),
        threading.get_ident(),
        threading.get_native_id(),
    ]


def _outer(learn: Any, facts: list[int]) -> bytes | None:
    return _inner(learn, facts)


def _inner(learn: Any, facts: list[int]) -> bytes | None:
    here, outer = sys._getframe(), sys._getframe(1)
    facts = [*facts, id(here.f_code), id(outer.f_code), outer.f_lasti]
    del here  # It would refer to itself.
    reason: bytes | None = learn(struct.pack(f"{len(facts)}N", *facts))
    return reason


def _check(read: Any) -> None:
    """What the library reads of this thread must be what Python says."""
    text = ctypes.create_string_buffer(1 << 14)
    _, expected = read(threading.get_native_id(), text, len(text) - 1), _callers()
    found = text.value.decode(errors="replace").split("\n")
    if found[:_CHECKED_FRAMES] != expected:
        raise LookupError("its frames were read wrongly")


def _callers() -> list[str]:
    frames: list[FrameType] = [sys._getframe(1)]
    while len(frames) < _CHECKED_FRAMES and frames[-1].f_back:
        frames.append(frames[-1].f_back)
    return [f"{f.f_code.co_name} ({f.f_code.co_filename}:{f.f_lineno})" for f in frames]
