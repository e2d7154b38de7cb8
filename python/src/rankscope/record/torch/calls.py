"""A call from its issue to its end, and who waits for it meanwhile."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch

from rankscope.record import library as c
from rankscope.record.library import BLOCKED, NONE, POSTED, UNSEEN, CallStart, Library
from rankscope.record.session import session
from rankscope.record.torch.native import Native
from rankscope.record.torch.parts import CALLS, replace
from rankscope.record.torch.repeats import Repeats

# Which tensors give a kind's size, and whether they are one of the members' shares or all of them.
INPUTS, OUTPUTS = "input_tensors", "output_tensors"
SIZED_BY = {
    c.ALL_GATHER: (OUTPUTS, False),
    c.GATHER: (INPUTS, True),
    c.SCATTER: (OUTPUTS, True),
    c.RECV: (OUTPUTS, False),
}
SIZED_BY_DEFAULT = (INPUTS, False)

_MOST_OPEN = 2048  # As in the library.
_LAST_ENDS_S = 1.0


class Begun(NamedTuple):
    ticket: int
    kind: int
    peer: int
    wait: int  # UNSEEN also where `Work.wait` will not be called.
    start: bytes


class _Thread(threading.local):
    # The Work that was issued last. Python gets this same object only if it is still alive then.
    work: Any = None


class Calls:
    """The library ends a collective by itself. This tells it about waits, which Python sees."""

    def __init__(self, library: Library) -> None:
        self.native = Native(library.path)
        self._library = library
        self._thread = _Thread()
        self._held: dict[weakref.ref[Any], Begun] = {}  # The Works whose `wait` matters.
        # Kinds that the library has been seen to end. Until then, `wait` makes sure of it.
        self.proven: set[int] = set()
        self._buckets: list[int] = []  # DDP's calls in this backward pass.
        self._backward = NONE
        self._by_future: deque[int] = deque(maxlen=_MOST_OPEN)  # May be awaited that way.
        c10d = torch.distributed.distributed_c10d
        self._api, self._engine = vars(c10d), vars(torch.autograd.graph)
        self._start = functools.lru_cache(maxsize=1024)(self._describe)
        replace(c10d.Work, "wait", self._timed_wait)
        replace(c10d.Work, "get_future", self._noticed_future)

    @functools.cached_property
    def repeats(self) -> Repeats:
        """Only for a PyTorch whose groups have hooks."""
        return Repeats(self._library.path)

    def _describe(self, kind: int, wait: int, peer: int, tag: int, size: int, dtype: Any) -> bytes:
        name = self._library.name(str(dtype).removeprefix("torch.")) if dtype else 0
        return bytes(CallStart(ctypes.sizeof(CallStart), kind, wait, peer, tag, size, name))

    def caller(self, hook: FrameType) -> dict[str, Any]:
        """The module that a call comes from. The engine's own threads have no Python frame."""
        return hook.f_back.f_globals if hook.f_back else self._engine

    def begin(
        self,
        comm: ctypes.c_void_p,
        kind: int,
        tensors: Sequence[Any],
        shares: int,
        peer: int,
        tag: int,
        caller: dict[str, Any] | None,
    ) -> Begun:
        """Returns what `issued` needs. `caller` is from `self.caller`, or None if it blocks."""
        if caller is None:
            wait = BLOCKED
        elif caller is self._api or (caller is self._engine and kind == c.ALL_REDUCE):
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
        if wait == POSTED and caller is self._engine:
            self._awaited_after_backward(ticket)
            wait = UNSEEN
        if wait == UNSEEN:
            self._by_future.append(ticket)
        return Begun(ticket, kind, peer, wait, start)

    def issued(self, begun: Begun, pieces: int, work: Callable[[], Any]) -> None:
        """`work` gets the call's Work. That is dear, and most calls do without."""
        kind, wait = begun.kind, begun.wait
        if self.native.issued(pieces):
            self.proven.add(kind)
            return
        if kind >= c.SEND or wait == POSTED or (wait == BLOCKED and kind not in self.proven):
            self._thread.work = kept = work()
            if kept is not None:
                self._held[weakref.ref(kept, self._held.pop)] = begun

    def _release(self, work: Any) -> Begun | None:
        if self._thread.work is work:
            self._thread.work = None
        return self._held.get(weakref.ref(work)) if session.library is self._library else None

    def _timed_wait(self, original: Callable[..., bool]) -> Callable[..., bool]:
        before = CALLS.guard(self._before_wait, always=True)
        after = CALLS.guard(self._after_wait, always=True)
        held, being_compiled = self._held, torch.compiler.is_dynamo_compiling

        def wait(work: Any, *args: Any, **kwargs: Any) -> bool:
            if being_compiled() or not held or not (begun := before(work)):
                return original(work, *args, **kwargs)
            done = False
            try:
                result = original(work, *args, **kwargs)
                done = True
                return result
            finally:
                after(work, begun, done)

        return wait

    def _before_wait(self, work: Any) -> Begun | None:
        begun = self._release(work)
        if begun:
            self.native.wait(begun.ticket, BLOCKED)
        return begun

    def _after_wait(self, work: Any, begun: Begun, done: bool) -> None:
        ticket, kind, peer, _, _ = begun
        if done:
            self._held.pop(weakref.ref(work), None)
            if not self.native.end(ticket, c.OK, work._source_rank() if peer == c.ANY else NONE):
                self.proven.add(kind)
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
        if (begun := self._release(work)) and begun.wait == POSTED:
            del self._held[weakref.ref(work)]
            self._by_future.append(begun.ticket)
            self._awaited_after_backward(begun.ticket)  # As from a DDP communication hook.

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

    def await_last_ends(self) -> None:
        """Gloo completes a call's future before it tells the library. So a thread that waited for
        the future, as DDP does, can reach the exit first."""
        self.native.await_ends(list(self._by_future), _LAST_ENDS_S)
