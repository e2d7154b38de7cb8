"""The two ways to hear of a call: a group's hooks, and kernels in PyTorch's dispatcher.

Hooks cost less, but older versions have none, and they see neither tags nor `monitored_barrier`.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from rankscope.record import library as c
from rankscope.record.library import NONE
from rankscope.record.session import session
from rankscope.record.torch.calls import INPUTS, SIZED_BY, SIZED_BY_DEFAULT, Calls
from rankscope.record.torch.parts import CALLS, uncompiled

# An operation's name begins with one of these. The first that fits counts.
_KINDS = {
    "allreduce": c.ALL_REDUCE,
    "allgather": c.ALL_GATHER,
    "reduce_scatter": c.REDUCE_SCATTER,
    "alltoall": c.ALL_TO_ALL,
    "broadcast": c.BROADCAST,
    "reduce": c.REDUCE,
    "gather": c.GATHER,
    "scatter": c.SCATTER,
    "barrier": c.BARRIER,
    "monitored_barrier": c.BARRIER,
    "send": c.SEND,
    "recv": c.RECV,
}
_ROOTED = (c.BROADCAST, c.REDUCE, c.GATHER, c.SCATTER)
_HOOK_ID = int.from_bytes(b"rksc", "big")


def _kind(operation: str) -> int | None:
    name = operation.lower().lstrip("_")
    return next((kind for start, kind in _KINDS.items() if name.startswith(start)), None)


@dataclass
class Group:
    size: int
    gloo: dict[str, Any]  # The backend, by type of device.
    mixed: bool  # Whether some devices have another backend.
    make_comm: Callable[[], int]
    comm: int = 0

    def communicator(self) -> int:
        self.comm = self.comm or self.make_comm()
        return self.comm

    def pieces_so_far(self) -> int:
        """Gloo makes a reduce-scatter of several all-reduces, and any other call of one piece."""
        return int(next(iter(self.gloo.values()))._get_sequence_number_for_group())


class Hooks:
    def __init__(self, calls: Calls, group: Group, process_group: Any) -> None:
        self._process_group = process_group
        operations = torch._C._distributed_c10d.HookOpName.__members__
        kinds = {
            operation.value: (kind, *SIZED_BY.get(kind, SIZED_BY_DEFAULT))
            for name, operation in operations.items()
            if (kind := _kind(name)) is not None and kind < c.SEND
        }
        issuing: dict[int, tuple[tuple[int, int, int, int], int | None]] = {}

        # These two run for every call, so they spare the frame that `CALLS.guard` would add.
        def before(call: Any) -> None:
            try:
                known = kinds.get(call.name.value)
                if known is None or not CALLS.on:
                    return
                kind, side, shared = known
                tensors = getattr(call, side)
                if group.mixed:
                    device = tensors[0].device if tensors else call.device
                    if device is None or device.type not in group.gloo:
                        return
                begun = calls.begin(
                    group.comm or group.communicator(),
                    kind,
                    tensors,
                    group.size if shared else 1,
                    call.root if kind in _ROOTED else NONE,
                    NONE,
                    not call.async_op,
                    sys._getframe().f_back,
                )
                first = group.pieces_so_far() if kind == c.REDUCE_SCATTER else None
                issuing[call.op_id] = begun, first
            except Exception as error:
                calls.native.refused()
                CALLS.fail(error)

        def after(call: Any) -> None:
            try:
                if found := issuing.pop(call.op_id, None):
                    begun, first = found
                    pieces = 1 if first is None else group.pieces_so_far() - first
                    calls.issued(begun, call.work, pieces)
            except Exception as error:
                calls.native.refused()
                CALLS.fail(error)

        process_group.register_post_hook(_HOOK_ID, uncompiled(after))
        process_group.register_pre_hook(_HOOK_ID, uncompiled(before))

    def remove(self) -> None:
        self._process_group.unregister_pre_hook(_HOOK_ID)
        self._process_group.unregister_post_hook(_HOOK_ID)


class Kernels:
    """Stands in front of the CPU's kernels only, so that no call on a GPU goes through Python."""

    def __init__(self, calls: Calls, groups: dict[str, Group]) -> None:
        self._calls, self._groups = calls, groups
        self._library = torch.library.Library("c10d", "IMPL")
        hooked = hasattr(torch.distributed.ProcessGroup, "register_pre_hook")
        for full_name in torch._C._dispatch_get_all_op_names():
            name = full_name.removeprefix("c10d::")
            kind = _kind(name) if name != full_name else None
            if kind is None or (hooked and kind < c.SEND and name != "monitored_barrier_"):
                continue
            for key in ("CPU", "SparseCPU"):
                if torch._C._dispatch_has_kernel_for_dispatch_key(full_name, key):
                    kernel = self._kernel(getattr(torch.ops.c10d, name).default, kind, key)
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore")  # That a kernel is overridden.
                        self._library.impl(name, kernel, key, with_keyset=True)

    def remove(self) -> None:
        self._library._destroy()

    def _kernel(self, operation: Any, kind: int, key: str) -> Callable[..., Any]:
        calls, original = self._calls, torch.library.get_kernel(operation, key)
        names = [argument.name for argument in operation._schema.arguments]
        side, shared = SIZED_BY.get(kind, SIZED_BY_DEFAULT)
        # The tensors come first, and outputs before inputs.
        group_at = names.index("process_group")
        tensors_at = group_at - 1 if side == INPUTS else 0
        peer_name = next((name for name in names if name in ("root_rank", "dst", "src")), "")
        no_peer = c.ANY if kind == c.RECV else NONE
        returns_work = bool(operation._schema.returns)

        @CALLS.guard
        def before(args: tuple[Any, ...], caller: FrameType | None) -> Any:
            name = torch.distributed.ProcessGroup.unbox(args[group_at]).group_name
            group = self._groups.get(name)
            if group is None or "cpu" not in group.gloo or not session.library:
                return None
            given = dict(zip(names, args, strict=False))  # Defaults at the end are left out.
            first = group.pieces_so_far() if kind == c.REDUCE_SCATTER else None
            begun = calls.begin(
                group.communicator(),
                kind,
                _flat(args[tensors_at]) if kind != c.BARRIER else (),
                group.size if shared else 1,
                given.get(peer_name, no_peer),
                given.get("tag", NONE),
                not (returns_work and given.get("async_op", True)),
                caller,
            )
            return group, begun, first

        @CALLS.guard
        def after(found: Any, result: Any) -> None:
            group, begun, first = found
            if returns_work:
                work = result[-1] if isinstance(result, tuple) else result
                pieces = 1 if first is None else group.pieces_so_far() - first
                calls.issued(begun, torch.distributed.Work.unbox(work), pieces)
            else:
                calls.native.end(begun[0], c.OK, NONE)

        def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
            found = before(args, sys._getframe().f_back)
            try:
                result = original.call_boxed(keyset, *args, **kwargs)
                if found:
                    after(found, result)
                return result
            except BaseException:
                if found and not returns_work:
                    calls.native.end(found[1][0], c.FAILED, NONE)
                raise
            finally:
                if found:
                    calls.native.refused()

        return uncompiled(kernel)


def _flat(tensors: Any) -> list[Any]:
    if isinstance(tensors, list):
        return [tensor for item in tensors for tensor in _flat(item)]
    return [tensors]
