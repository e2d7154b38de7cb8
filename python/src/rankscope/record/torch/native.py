"""librankscope_torch.so, which ends calls without the GIL. src/capture/torch/calls.cc says how."""

from __future__ import annotations

import ctypes
import os
import re
import time
from collections.abc import Iterable
from ctypes import c_bool, c_int32, c_uint64, c_void_p
from pathlib import Path

import torch

from rankscope.record.library import BARRIER, CallStart, declare, load_capture

# What the library takes at::RecordFunctionCallback to be. A wrong layout would fail silently.
_MEMBERS = ["start_", "end_", "sampling_prob_", "scopes_"]
_MEMBERS += ["needs_inputs_", "needs_outputs_", "needs_ids_"]
_SCOPES, _USER_SCOPE = 10, 7


def check_layout(header: str) -> None:
    """`header` is the text of ATen/record_function.h."""
    code = re.sub(r"//.*", "", header)
    members = re.search(r"class \w+ RecordFunctionCallback \{.*?private:(.*?)\n\};", code, re.S)
    listed = re.search(r"enum class \w+ RecordScope : uint8_t \{(.*?)NUM_SCOPES", code, re.S)
    scopes = re.findall(r"[A-Z_]+", listed[1]) if listed else []
    if (
        not members
        or re.findall(r"(\w+)(?: = [^;]*)?;", members[1]) != _MEMBERS
        or len(scopes) != _SCOPES
        or scopes[_USER_SCOPE] != "USER_SCOPE"
    ):
        raise LookupError("its RecordFunctionCallback has an unknown layout")


class Native:
    def __init__(self, beside: str) -> None:
        package = Path(torch.__file__).parent
        check_layout((package / "include/ATen/record_function.h").read_text(encoding="utf-8"))
        libtorch = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
        ours = self._ours = load_capture(beside)
        if not declare(ours, "torch_bind", c_bool, c_void_p)(libtorch._handle):
            raise LookupError("libtorch_cpu.so does not export RecordFunction's callbacks")
        # These run for every call, and are quicker with no conversion of their arguments.
        self.begin, self.issued = ours.rankscope_torch_begin, ours.rankscope_torch_issued
        self.begin.restype, self.issued.restype = c_uint64, c_bool
        self.refused = declare(ours, "torch_refused", None)
        self.wait = declare(ours, "torch_wait", None, c_uint64, c_int32)
        self.end = declare(ours, "torch_end", c_bool, c_uint64, c_int32, c_int32)

        self.begin(None, bytes(CallStart(ctypes.sizeof(CallStart), BARRIER)))
        profiler = torch._C._autograd
        profiler._record_function_with_args_exit(
            profiler._record_function_with_args_enter("rankscope")
        )
        if not self.issued(1):
            raise LookupError("RecordFunction did not call back")

    def await_ends(self, tickets: Iterable[int], limit_s: float) -> None:
        is_open = declare(self._ours, "torch_is_open", c_bool, c_uint64)
        deadline = time.monotonic() + limit_s
        for ticket in tickets:
            while is_open(ticket) and time.monotonic() < deadline:
                time.sleep(0.001)
