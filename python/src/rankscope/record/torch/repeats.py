"""Leaves blocking calls that are like an earlier one to src/capture/torch/repeats.cc."""

from __future__ import annotations

import ctypes
import os
import re
import struct
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_size_t, c_void_p, py_object
from pathlib import Path
from typing import Any

import torch

from rankscope.record.library import declare, load_capture
from rankscope.record.session import session
from rankscope.record.torch.parts import CALLS

Hook = Callable[[Any], None]

# How the library takes c10d::PreHookArgs to begin.
_MEMBERS = ["HookOpName name", "bool async_op", "std::vector<at::Tensor> input_tensors"]
_MEMBERS += ["std::vector<at::Tensor> output_tensors", "int64_t root"]


def check_layout(header: str) -> None:
    """`header` is the text of c10d/Hooks.hpp."""
    code = re.sub(r"//.*", "", header)
    body = re.search(r"struct PreHookArgs \{(.*?)\n\};", code, re.S)
    members = [member.partition("=")[0].strip() for member in body[1].split(";")] if body else []
    if members[: len(_MEMBERS)] != _MEMBERS or "enum class HookOpName : uint8_t" not in code:
        raise LookupError("its PreHookArgs has an unknown layout")


class Repeats:
    """Where this PyTorch is not as expected, every call is read in Python, with a note."""

    def __init__(self, beside: str) -> None:
        ours, self._on = load_capture(beside), True
        self._hook = declare(ours, "torch_hook", py_object, py_object, c_bool)
        lesson = py_object, py_object, c_char_p, c_void_p, c_char_p
        self._learn = declare(ours, "torch_learn", c_bool, *lesson)
        self.forget = declare(ours, "torch_forget", None)
        parts = c_void_p, c_void_p, py_object, c_size_t, c_void_p
        bind = declare(ours, "torch_bind_repeats", c_bool, *parts)
        try:
            header = Path(torch.__file__).parent / "include/torch/csrc/distributed/c10d/Hooks.hpp"
            check_layout(header.read_text(encoding="utf-8"))
            libtorch = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
            handles = ctypes.pythonapi._handle, libtorch._handle
            if not bind(*handles, None, object.__basicsize__, ctypes.byref(session.native_step)):
                raise LookupError("a function of its stable interface is missing")
        except (LookupError, OSError) as error:
            self._switch_off(str(error))
        CALLS.when_off.append(self.forget)

    def _switch_off(self, reason: str) -> None:
        self._on = False
        self.forget()
        session.note("torch cost", f"calls cost more on PyTorch {torch.__version__}: {reason}")

    def in_front_of(self, hook: Hook, *, before: bool) -> Hook:
        native: Hook = self._hook(hook, before) if self._on else hook
        return native

    def learn(
        self, hook: Hook, call: Any, by_inputs: bool, shares: int, comm: c_void_p, start: bytes
    ) -> None:
        """From within the pre-hook. Calls like this one begin with `start`, and their own size."""
        if not self._on:
            return
        inputs, outputs = call.input_tensors, call.output_tensors
        sized = inputs if by_inputs else outputs
        if sized and sized[0].layout is torch.strided:
            seen = call.name.value, call.root, len(inputs), len(outputs)
            size = by_inputs, sized[0]._cdata, sized[0].element_size() * shares
            if not self._learn(hook, call, struct.pack("7q", *seen, *size), comm, start):
                self._switch_off("its calls cannot be read from memory")
