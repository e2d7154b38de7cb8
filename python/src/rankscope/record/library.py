"""<rankscope/c.h>, through ctypes."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from importlib.util import find_spec
from typing import Any

NONE, ANY = -1, -2
OK, FAILED, THREW, ABORTED, UNFINISHED = range(5)
POSTED, BLOCKED, UNSEEN = 0, 1, 4
PASS, STAGE = 0, 1
ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, BROADCAST, REDUCE = range(6)
GATHER, SCATTER, BARRIER, SEND, RECV = range(6, 11)

_SONAME = "librankscope.so.0"


class Scope(ctypes.Structure):
    _fields_ = (("owner", c_void_p), ("position", c_uint64))


class Pass(ctypes.Structure):
    _fields_ = (("serial", c_uint64), ("node", c_uint64))


class CallStart(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int32),
        ("wait", c_int32),
        ("peer", c_int32),
        ("tag", c_int32),
        ("bytes", c_int64),
        ("dtype", c_uint32),
    )


def declare(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    function = library[f"rankscope_{name}"]
    function.restype, function.argtypes = result, parameters
    return function


def utf8(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="replace")


def find_library() -> str:
    if path := os.environ.get("RANKSCOPE_LIBRARY"):
        return path
    wheel = find_spec("rankscope_native")
    folders = (wheel and wheel.submodule_search_locations) or ()
    paths = (os.path.join(folder, "lib", _SONAME) for folder in folders)
    return next(filter(os.path.exists, paths), _SONAME)


def load_capture(beside: str) -> ctypes.PyDLL:
    """What Python needs beyond c.h, from src/capture/torch. `beside` is the library's path."""
    return ctypes.PyDLL(os.path.join(os.path.dirname(beside), "librankscope_torch.so"))


class Library:
    """Raises OSError if the file cannot be loaded, and AttributeError if it lacks a function."""

    def __init__(self, path: str) -> None:
        self.path = path
        # These keep the GIL: to let it go for a microsecond can cost milliseconds to get it back.
        quick = ctypes.PyDLL(path)
        self.session_open = declare(quick, "session_open", c_void_p)
        self.session_close = declare(ctypes.CDLL(path), "session_close", None, c_void_p)
        self.recording = declare(quick, "recording", ctypes.c_int)
        self.set_rank = declare(quick, "set_rank", None, c_int32)
        self.set_step = declare(quick, "set_step", None, c_int64)
        self.note = declare(quick, "note", None, c_char_p, c_char_p)
        self.scope_begin = declare(quick, "scope_begin", Scope, c_uint32)
        self.scope_end = declare(quick, "scope_end", None, Scope, c_int32)
        self.compile_begin = declare(quick, "compile_begin", c_void_p, c_uint32)
        self.compile_set_reason = declare(quick, "compile_set_reason", None, c_void_p, c_char_p)
        self.compile_end = declare(quick, "compile_end", None, c_void_p, c_int32)
        self.pass_begin = declare(
            quick, "pass_begin", Pass, c_void_p, c_uint32, c_int32, c_uint64, c_void_p
        )
        self.pass_end = declare(quick, "pass_end", None, c_void_p, Pass, c_int32)
        self.comm_create = declare(
            quick, "comm_create", c_void_p, c_char_p, c_uint64, c_int32, c_int32, POINTER(c_int32)
        )
        self.comm_destroy = declare(quick, "comm_destroy", None, c_void_p)
        self._name_of = declare(quick, "name_of", c_uint32, c_char_p)

    def name(self, text: str) -> int:
        return int(self._name_of(utf8(text)))
