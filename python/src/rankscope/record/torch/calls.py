"""A call from its issue to its end, and who waits for it meanwhile."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch

from rankscope.record import library as c
from rankscope.record.library import BLOCKED, NONE, POSTED, UNSEEN, CallStart, Library
from rankscope.record.session import session
from rankscope.record.torch.native import Native
from rankscope.record.torch.parts import CALLS, replace

# Which tensors give a kind's size, and whether they are one of the members' shares or all of them.
INPUTS, OUTPUTS = "input_tensors", "output_tensors"
SIZED_BY = {
    c.ALL_GATHER: (OUTPUTS, False),
    c.GATHER: (INPUTS, True),
    c.SCATTER: (OUTPUTS, True),
    c.RECV: (OUTPUTS, False),
}
SIZED_BY_DEFAULT = (INPUTS, False)


class _Thread(threading.local):
    # The Work that was issued last. Python gets this same object only if it is still alive then.
    work: Any = None
    ticket = 0


class Calls:
    """The library ends a collective by itself. This tells it about waits, which Python sees."""

    def __init__(self, library: Library) -> None:
        self.native = Native(library.path)
        self._library = library
        self._thread = _Thread()
        self._held: weakref.WeakKeyDictionary[Any, tuple[int, int, int]] = (
            weakref.WeakKeyDictionary()
        )
        self._buckets: list[int] = []  # DDP's calls in this backward pass.
        self._backward = NONE
        c10d = torch.distributed.distributed_c10d
        self._api, self._engine = vars(c10d), vars(torch.autograd.graph)
        self._start = functools.lru_cache(maxsize=1024)(self._describe)
        replace(c10d.Work, "wait", self._timed_wait)
        replace(c10d.Work, "get_future", self._noticed_future)

    def _describe(self, kind: int, wait: int, peer: int, tag: int, size: int, dtype: Any) -> bytes:
        name = self._library.name(str(dtype).removeprefix("torch.")) if dtype else 0
        return bytes(CallStart(ctypes.sizeof(CallStart), kind, wait, peer, tag, size, name))

    def begin(
        self,
        comm: int,
        kind: int,
        tensors: Sequence[Any],
        shares: int,
        peer: int,
        tag: int,
        blocks: bool,
        caller: FrameType | None,
    ) -> tuple[int, int, int, int]:
        """Returns what `issued` needs. `caller` is the Python frame that the call comes from."""
        module = caller.f_globals if caller else self._engine
        if blocks:
            wait = BLOCKED
        elif module is self._api or (module is self._engine and kind == c.ALL_REDUCE):
            wait = POSTED
        else:
            wait = UNSEEN  # It is waited for in C++, as functional collectives are.
        size = 0
        try:
            for tensor in tensors:
                size += tensor.nbytes * shares
        except RuntimeError:  # A sparse tensor.
            size = NONE
        session.share_step()
        start = self._start(kind, wait, peer, tag, size, tensors[0].dtype if tensors else None)
        ticket = self.native.begin(comm, start)
        if wait == POSTED and module is self._engine:
            self._awaited_after_backward(ticket)
            wait = UNSEEN
        return ticket, kind, peer, wait

    def issued(self, begun: tuple[int, int, int, int], work: Any, pieces: int) -> None:
        ticket, kind, peer, wait = begun
        if self.native.issued(pieces) or work is None or (wait == UNSEEN and kind < c.SEND):
            return
        thread = self._thread
        thread.work, thread.ticket = work, ticket if wait == BLOCKED else 0
        if wait != BLOCKED:
            self._held[work] = ticket, kind, peer

    def _timed_wait(self, original: Callable[..., bool]) -> Callable[..., bool]:
        before, after = CALLS.guard(self._before_wait), CALLS.guard(self._after_wait)

        def wait(work: Any, *args: Any, **kwargs: Any) -> bool:
            call, done = before(work), False
            try:
                result = original(work, *args, **kwargs)
                done = True
                return result
            finally:
                if call:
                    after(work, call, done)

        return wait

    def _before_wait(self, work: Any) -> tuple[int, int, int] | None:
        if session.library is not self._library:
            return None
        thread = self._thread
        if thread.work is work:
            thread.work = None
            if thread.ticket:
                return thread.ticket, NONE, NONE
        call = self._held.get(work)
        if call:
            self.native.wait(call[0], BLOCKED)
        return call

    def _after_wait(self, work: Any, call: tuple[int, int, int], done: bool) -> None:
        ticket, kind, peer = call
        if done:
            if kind != NONE:
                self._held.pop(work, None)
            self.native.end(ticket, c.OK, work._source_rank() if peer == c.ANY else NONE)
        elif kind >= c.SEND:
            self.native.end(ticket, c.FAILED, NONE)
        else:
            self.native.wait(ticket, POSTED)  # Only the wait may have timed out.

    def _noticed_future(self, original: Callable[..., Any]) -> Callable[..., Any]:
        notice = CALLS.guard(self._future_taken)

        def get_future(work: Any) -> Any:
            future = original(work)
            notice(work)
            return future

        return get_future

    def _future_taken(self, work: Any) -> None:
        if self._thread.work is work:
            self._thread.work = None
        if session.library is self._library and (call := self._held.pop(work, None)):
            self._awaited_after_backward(call[0])  # As from a DDP communication hook.

    def _awaited_after_backward(self, ticket: int) -> None:
        """DDP's buckets overlap the backward pass. It waits for them in the engine's final
        callbacks, and queues its own after the last bucket, so ours comes just before."""
        backward = torch._C._current_graph_task_id()
        if backward == NONE:
            self.native.wait(ticket, UNSEEN)
            return
        self._buckets.append(ticket)
        if backward != self._backward:
            self._backward = backward
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(CALLS.guard(lambda: self._mark_buckets(BLOCKED)))

    def _mark_buckets(self, wait: int) -> None:
        for ticket in self._buckets:
            self.native.wait(ticket, wait)

    def backward_ended(self, *, outermost: bool) -> None:
        if session.library is self._library:
            self.native.refused()
            self._mark_buckets(POSTED)
            if outermost:
                self._buckets.clear()
