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
from rankscope.record.torch.repeats import Hook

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
    make_comm: Callable[[], c_void_p]
    comm: c_void_p | None = None

    def communicator(self) -> c_void_p:
        self.comm = self.comm or self.make_comm()
        return self.comm

    def pieces_so_far(self) -> int:
        """Gloo makes a reduce-scatter of several all-reduces, and any other call of one piece."""
        return int(next(iter(self.gloo.values()))._get_sequence_number_for_group())


class Hooks:
    """A blocking call that is like an earlier one never gets here: see `Repeats`."""

    def __init__(self, calls: Calls, group: Group, process_group: Any) -> None:
        self._calls, self._group, self._process_group = calls, group, process_group
        self._kinds = {
            operation.value: kind
            for name, operation in torch._C._distributed_c10d.HookOpName.__members__.items()
            if (kind := _kind(name)) is not None and kind < c.SEND
        }
        # By thread: its call, and the group's pieces before it. None if it is not recorded.
        issuing: dict[int, tuple[Begun, int | None] | None] = {}
        native, repeats = calls.native, calls.repeats

        def before(call: Any) -> None:
            try:
                issuing.pop(get_ident(), None)  # PyTorch refused it.
                issuing[get_ident()] = self._begin(call, before)
            except Exception as error:
                native.refused()
                CALLS.fail(error)

        def after(call: Any) -> None:
            try:
                if found := issuing.pop(get_ident(), None):
                    begun, first = found
                    pieces = 1 if first is None else group.pieces_so_far() - first
                    calls.issued(begun, pieces, lambda: call.work)
            except Exception as error:
                native.refused()
                CALLS.fail(error)

        post_hook = repeats.in_front_of(uncompiled(after), before=False)
        process_group.register_post_hook(_HOOK_ID, post_hook)
        process_group.register_pre_hook(
            _HOOK_ID, repeats.in_front_of(uncompiled(before), before=True)
        )

    def _begin(self, call: Any, hook: Hook) -> tuple[Begun, int | None] | None:
        calls, group, kind = self._calls, self._group, self._kinds.get(call.name.value)
        if kind is None or not CALLS.on:
            return None
        side, shared = SIZED_BY.get(kind, SIZED_BY_DEFAULT)
        tensors = getattr(call, side)
        if group.mixed:
            device = tensors[0].device if tensors else call.device
            if device is None or device.type not in group.gloo:
                return None
        comm, shares, blocks = group.communicator(), group.size if shared else 1, not call.async_op
        peer = call.root if kind in _ROOTED else NONE
        caller = None if blocks else calls.caller(sys._getframe(1))
        begun = calls.begin(comm, kind, tensors, shares, peer, NONE, caller)
        if kind == c.REDUCE_SCATTER:
            return begun, group.pieces_so_far()
        if blocks and tensors and kind in calls.proven:
            calls.repeats.learn(hook, call, side == INPUTS, shares, comm, begun.start)
        return begun, None

    def remove(self) -> None:
        self._calls.repeats.forget()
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
