"""Makes answers on a thread, and keeps them, so that polling takes a bounded share of a core."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from rankscope.engine.cluster import open_run_on
from rankscope.errors import RankscopeError
from rankscope.store.folder_sets import run_folders
from rankscope.store.manifest import MANIFEST
from rankscope.store.run import Run

Query = Callable[[Run], bytes | None]  # None if there is no such thing.

# An answer lasts this many times its CPU time, for each question being asked, up to a number.
_REST_FACTOR = 10
_MAX_SHARERS = 4
_RECENT_S = 60

_MAX_WAITING = 32
_MAX_KEPT = 64
_MAX_KEPT_BYTES = 64 << 20


class BusyError(Exception):
    """Too many different questions are waiting."""


@dataclass
class _Answer:
    body: bytes | None
    as_of: float
    made_at: float
    cpu_s: float
    final_for: Hashable  # The folders' version, if nothing was writing to them.
    asked_at: float = 0


class Answers:
    """One queue of questions about a run. Use it from one event loop."""

    def __init__(
        self,
        paths: Sequence[str],
        threads: int | None,
        clock: Callable[[], float] = time.monotonic,
        cluster: str | None = None,
    ) -> None:
        self._paths = paths
        self._threads = threads
        self._clock = clock
        self._cluster = cluster
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._kept: OrderedDict[Hashable, _Answer] = OrderedDict()
        self._waiting: dict[Hashable, asyncio.Task[_Answer]] = {}

    async def get(self, key: Hashable, query: Query) -> tuple[bytes | None, float]:
        """The answer, and its age in seconds. That of a run that has not changed since is 0."""
        answer = self._kept.get(key)
        if answer is None or not (self._is_final(answer) or self._is_recent(answer)):
            answer = await asyncio.shield(self._ask(key, query))
        return self._with_age(answer)

    def latest(self, key: Hashable, query: Query) -> tuple[bytes | None, float]:
        """As `get`, but at once: the answer that is kept, if any. A newer one is made meanwhile."""
        answer = self._kept.get(key)
        if answer is None or not (self._is_final(answer) or self._is_recent(answer)):
            with contextlib.suppress(BusyError):
                self._ask(key, query).add_done_callback(partial(self._forget_if_failed, key))
        return (None, 0) if answer is None else self._with_age(answer)

    def _forget_if_failed(self, key: Hashable, task: asyncio.Task[_Answer]) -> None:
        if not task.cancelled() and task.exception() is not None:
            self._kept.pop(key, None)

    def _ask(self, key: Hashable, query: Query) -> asyncio.Task[_Answer]:
        if key not in self._waiting:
            if len(self._waiting) >= _MAX_WAITING:
                raise BusyError
            self._waiting[key] = asyncio.create_task(self._refresh(key, query))
        return self._waiting[key]

    def _with_age(self, answer: _Answer) -> tuple[bytes | None, float]:
        answer.asked_at = now = self._clock()
        return answer.body, 0 if self._is_final(answer) else now - answer.as_of

    async def _refresh(self, key: Hashable, query: Query) -> _Answer:
        try:
            loop = asyncio.get_running_loop()
            answer = await loop.run_in_executor(self._worker, self._make, query)
        finally:
            del self._waiting[key]
        self._kept.pop(key, None)
        self._kept[key] = answer
        while len(self._kept) > _MAX_KEPT or self._kept_bytes() > _MAX_KEPT_BYTES:
            self._kept.popitem(last=False)
        return answer

    def _make(self, query: Query) -> _Answer:
        as_of, cpu_s, version = self._clock(), time.thread_time(), self._version()
        with open_run_on(self._cluster, self._paths, self._threads) as run:
            body = query(run)
        cpu_s = self._clock() - as_of if self._cluster else time.thread_time() - cpu_s
        return _Answer(body, as_of, self._clock(), cpu_s, None if run.live else version)

    def _is_final(self, answer: _Answer) -> bool:
        return answer.final_for is not None and answer.final_for == self._version()

    def _is_recent(self, answer: _Answer) -> bool:
        now = self._clock()
        sharers = sum(other.asked_at > now - _RECENT_S for other in self._kept.values())
        lasts_s = answer.cpu_s * _REST_FACTOR * min(max(sharers, 1), _MAX_SHARERS)
        return now < answer.made_at + lasts_s

    def _kept_bytes(self) -> int:
        return sum(len(answer.body or b"") for answer in self._kept.values())

    def _version(self) -> Hashable:
        if self._cluster:  # Some of the folders may be on other machines.
            return None
        try:
            found = [os.stat(os.path.join(path, MANIFEST)) for path in run_folders(self._paths)]
        except (OSError, RankscopeError):
            return None
        return tuple((each.st_ino, each.st_mtime_ns, each.st_size) for each in found)
