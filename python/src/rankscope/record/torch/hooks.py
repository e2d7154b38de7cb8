"""The two ways to hear of a call: a group's hooks, and kernels in PyTorch's dispatcher.

Hooks cost less, but older versions have none, and they see neither tags nor `monitored_barrier`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from ctypes import c_void_p
from dataclasses import dataclass
from threading import get_ident
from types import FrameType
from typing import Any

import torch

from rankscope.record import library as c
from rankscope.record.library import NONE
from rankscope.record.session import session
from rankscope.record.torch.calls import INPUTS, SIZED_BY, SIZED_BY_DEFAULT, Begun, Calls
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
_REPEATS = 1024
_HOOK_ID = int.from_bytes(b"rksc", "big")


def _kind(operation: str) -> int | None:
    name = operation.lower().lstrip("_")
    return next((kind for start, kind in _KINDS.items() if name.startswith(start)), None)


@dataclass
class Group:
    size: int
    gloo: dict[str, Any]  # The backend, by type of device.
    mixed: bool  # Whether some devices have another backend.
    make_comm: Callable[[], c_void_p]
    comm: c_void_p | None = None

    def communicator(self) -> c_void_p:
        self.comm = self.comm or self.make_comm()
        return self.comm

    def pieces_so_far(self) -> int:
        """Gloo makes a reduce-scatter of several all-reduces, and any other call of one piece."""
        return int(next(iter(self.gloo.values()))._get_sequence_number_for_group())


class Hooks:
    """A job's work empties the caches between calls, so each function that a hook enters costs
    microseconds. A blocking call that is like an earlier one therefore takes a short cut."""

    def __init__(self, calls: Calls, group: Group, process_group: Any) -> None:
        self._calls, self._group, self._process_group = calls, group, process_group
        self._kinds = {
            operation.value: kind
            for name, operation in torch._C._distributed_c10d.HookOpName.__members__.items()
            if (kind := _kind(name)) is not None and kind < c.SEND
        }
        # By operation, size and dtype: the arguments of `native.begin`.
        self._repeats: dict[tuple[int, int, Any], tuple[c_void_p, bytes]] = {}
        # By thread: its call, unless that took the short cut. None for one that is not recorded.
        self._issuing: dict[int, tuple[Begun, int | None] | None] = {}
        repeats, issuing, native = self._repeats, self._issuing, calls.native
        dense = torch.strided

        def before(call: Any) -> None:
            try:
                if issuing:
                    issuing.pop(get_ident(), None)  # PyTorch refused it.
                operation, tensors, key = call.name.value, call.input_tensors, None
                if len(tensors) == 1 and not call.async_op and tensors[0].layout is dense:
                    key = operation, tensors[0].nbytes, tensors[0].dtype
                if key in repeats and CALLS.on:
                    session.share_step()
                    native.begin(*repeats[key])
                else:
                    issuing[get_ident()] = self._begin(call, operation, tensors, key)
            except Exception as error:
                native.refused()
                CALLS.fail(error)

        def after(call: Any) -> None:
            try:
                if not issuing or get_ident() not in issuing:
                    native.issued(1)
                elif found := issuing.pop(get_ident()):
                    begun, first = found
                    pieces = 1 if first is None else group.pieces_so_far() - first
                    calls.issued(begun, pieces, lambda: call.work)
            except Exception as error:
                native.refused()
                CALLS.fail(error)

        process_group.register_post_hook(_HOOK_ID, uncompiled(after))
        process_group.register_pre_hook(_HOOK_ID, uncompiled(before))

    def _begin(
        self, call: Any, operation: int, inputs: list[Any], key: tuple[int, int, Any] | None
    ) -> tuple[Begun, int | None] | None:
        calls, group, kind = self._calls, self._group, self._kinds.get(operation)
        if kind is None or not CALLS.on:
            return None
        side, shared = SIZED_BY.get(kind, SIZED_BY_DEFAULT)
        tensors = inputs if side == INPUTS else call.output_tensors
        if group.mixed:
            device = tensors[0].device if tensors else call.device
            if device is None or device.type not in group.gloo:
                return None
        comm = group.communicator()
        begun = calls.begin(
            comm,
            kind,
            tensors,
            group.size if shared else 1,
            call.root if kind in _ROOTED else NONE,
            NONE,
            calls.caller(sys._getframe(1)) if call.async_op else None,
        )
        told_by_key = kind in (c.ALL_REDUCE, c.ALL_GATHER, c.ALL_TO_ALL) and not group.mixed
        if key and told_by_key and kind in calls.proven and len(self._repeats) < _REPEATS:
            self._repeats[key] = comm, begun.start
        return begun, group.pieces_so_far() if kind == c.REDUCE_SCATTER else None

    def remove(self) -> None:
        self._process_group.unregister_pre_hook(_HOOK_ID)
        self._process_group.unregister_post_hook(_HOOK_ID)


class Kernels:
    """Each passes its call on by `redispatch`, which lets go of the GIL as PyTorch itself does.

    `torch.library.get_kernel` would keep it. That deadlocks, since Gloo's threads free tensors,
    which takes the GIL, under the lock that issuing a call needs.
    """

    def __init__(self, calls: Calls, groups: dict[str, Group]) -> None:
        self._calls, self._groups = calls, groups
        self._library = torch.library.Library("c10d", "IMPL")
        hooked = hasattr(torch.distributed.ProcessGroup, "register_pre_hook")
        for full_name in torch._C._dispatch_get_all_op_names():
            name = full_name.removeprefix("c10d::")
            kind = _kind(name) if name != full_name else None
            if kind is None or (hooked and kind < c.SEND and name != "monitored_barrier_"):
                continue
            kernel = self._kernel(getattr(torch.ops.c10d, name).default, kind)
            self._library.impl(name, kernel, "BackendSelect", with_keyset=True)

    def remove(self) -> None:
        self._library._destroy()

    def _kernel(self, operation: Any, kind: int) -> Callable[..., Any]:
        calls = self._calls
        below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        names = [argument.name for argument in operation._schema.arguments]
        side, shared = SIZED_BY.get(kind, SIZED_BY_DEFAULT)
        # The tensors come first, and outputs before inputs.
        group_at = names.index("process_group")
        tensors_at = group_at - 1 if side == INPUTS else 0
        peer_name = next((name for name in names if name in ("root_rank", "dst", "src")), "")
        no_peer = c.ANY if kind == c.RECV else NONE
        returns_work = bool(operation._schema.returns)

        @CALLS.guard
        def before(args: tuple[Any, ...], frame: FrameType) -> Any:
            name = torch.distributed.ProcessGroup.unbox(args[group_at]).group_name
            group = self._groups.get(name)
            if group is None or not session.library:
                return None
            if any(t.device.type not in group.gloo for t in _flat(list(args[:group_at]))[:1]):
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
                calls.caller(frame) if returns_work and given.get("async_op", True) else None,
            )
            return group, begun, first

        @CALLS.guard
        def after(found: Any, result: Any) -> None:
            group, begun, first = found
            if returns_work:
                work = result[-1] if isinstance(result, tuple) else result
                pieces = 1 if first is None else group.pieces_so_far() - first
                calls.issued(begun, pieces, lambda: torch.distributed.Work.unbox(work))
            else:
                calls.native.end(begun.ticket, c.OK, NONE)

        def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
            found = before(args, sys._getframe())
            try:
                result = operation.redispatch(keyset & below, *args, **kwargs)
                if found:
                    after(found, result)
                return result
            except BaseException:
                if found and not returns_work:
                    calls.native.end(found[1].ticket, c.FAILED, NONE)
                raise
            finally:
                if found:
                    calls.native.refused()

        return uncompiled(kernel)


def _flat(tensors: Any) -> list[Any]:
    if isinstance(tensors, list):
        return [tensor for item in tensors for tensor in _flat(item)]
    return [tensors]
