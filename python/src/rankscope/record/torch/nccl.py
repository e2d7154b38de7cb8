"""Gives the NCCL plugin, which records NCCL's calls, each group's label and members, and the step.

NCCL does not say which communicator is which group's. So a hook tells the plugin whose call comes
next on this thread. Once is enough, and the hook goes at the next step.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Collection, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_uint32, c_void_p
from typing import Any

import torch

from rankscope.record.library import declare, utf8
from rankscope.record.session import session
from rankscope.record.torch.parts import CALLS, uncompiled

_PLUGIN = "libnccl-profiler-rankscope.so"
_HOOK_ID = int.from_bytes(b"rknc", "big")
# An empty call, or one on another backend, does not reach NCCL. So a few are announced.
_ANNOUNCED_CALLS = 3

Names = Callable[[], tuple[str, Sequence[int]]]


def plugin_path() -> str | None:
    """If NCCL is told to load it."""
    for entry in os.environ.get("NCCL_PROFILER_PLUGIN", "").split(","):
        if entry == "rankscope":
            return _PLUGIN
        if os.path.basename(entry) == _PLUGIN:
            return entry
    return None


class Plugin:
    """Raises OSError if it cannot be loaded, and then NCCL cannot load it either."""

    def __init__(self, path: str) -> None:
        library = ctypes.PyDLL(path)
        self._describe = declare(
            library,
            "nccl_describe",
            c_uint32,
            c_char_p,
            c_int32,
            c_int32,
            POINTER(c_int32),
            c_char_p,
        )
        self._announce = declare(library, "nccl_announce", None, c_uint32)
        self.leave = declare(ctypes.CDLL(path), "nccl_leave", None)
        self._hooked: dict[str, Any] = {}
        self._named: set[str] = set()
        step = session.native_step
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(step))  # NCCL's threads outlive Python.
        declare(library, "nccl_follow_step", None, c_void_p)(ctypes.addressof(step))
        session.at_step.append(CALLS.guard(self._unhook_named, always=True))

    def add(self, name: str, process_group: Any, devices: Collection[str], names: Names) -> None:
        """`names` gives the label and the members, which PyTorch lists only later."""
        if not hasattr(process_group, "register_pre_hook"):
            session.note("NCCL labels", f"PyTorch {torch.__version__} has no hooks to tell them")
            return
        calls = number = 0

        def before(call: Any) -> None:
            nonlocal calls, number
            if calls >= _ANNOUNCED_CALLS:
                return
            tensors = call.input_tensors or call.output_tensors
            device = tensors[0].device if tensors else call.device
            if device is not None and device.type in devices:
                number = number or self._number(process_group, names, device)
                self._announce(number)
                calls += 1
                if calls == _ANNOUNCED_CALLS:
                    self._named.add(name)

        self.remove(name)
        process_group.register_pre_hook(_HOOK_ID, CALLS.guard(before))
        process_group.register_post_hook(_HOOK_ID, uncompiled(lambda call: self._announce(0)))
        self._hooked[name] = process_group

    def _number(self, process_group: Any, names: Names, device: torch.device) -> int:
        label, members = names()
        size = process_group.size()
        listed = (c_int32 * size)(*members) if len(members) == size else None
        uuid = None
        if device.type == "cuda" and torch.version.hip is None:
            uuid = getattr(torch.cuda.get_device_properties(device), "uuid", None)
        gpu = uuid and utf8(f"GPU-{uuid}")
        return int(self._describe(utf8(label), process_group.rank(), size, listed, gpu))

    def _unhook_named(self) -> None:
        """A hook cannot remove itself."""
        while self._named:
            self.remove(self._named.pop())

    def remove(self, name: str) -> None:
        self._named.discard(name)
        if (process_group := self._hooked.pop(name, None)) is not None:
            process_group.unregister_pre_hook(_HOOK_ID)
            process_group.unregister_post_hook(_HOOK_ID)

    def remove_all(self) -> None:
        for name in list(self._hooked):
            self.remove(name)
