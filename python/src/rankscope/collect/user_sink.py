"""Hands committed rows to a user's function, which can then neither stop nor slow a collector."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa

from rankscope.store.columns import plain

Sink = Callable[[str, pa.RecordBatch], object]


@dataclass(frozen=True)
class SinkStats:
    """Where the committed rows have gone. Those that a sink missed are still in the folder."""

    delivered: int = 0
    failed: int = 0  # In batches for which it raised.
    skipped: int = 0  # While it was too far behind.
    last_error: str | None = None


class UserSink:
    def __init__(
        self, sink: Sink, warn: Callable[[str], None], backlog_bytes: int = 128 << 20
    ) -> None:
        self.stats = SinkStats()
        self._sink = sink
        self._warn = warn
        self._warned: set[str] = set()
        self._room = backlog_bytes
        self._queue: deque[tuple[str, pa.Table, int]] = deque()
        self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._deliver, name="rankscope-sink", daemon=True)
        self._thread.start()

    def offer(self, table: str, rows: pa.Table) -> None:
        """Never waits for the sink."""
        with self._changed:
            if self._room <= 0:
                self._skip(rows.num_rows)
                return
            size = rows.get_total_buffer_size() + 16_384  # Even a small table has many objects.
            self._room -= size
            self._queue.append((table, rows, size))
            self._changed.notify()

    def close(self, patience_s: float = 30) -> None:
        """Delivers the rest, unless one call takes longer than `patience_s`."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        before = None
        while self._thread.is_alive() and self.stats is not before:
            before = self.stats
            self._thread.join(patience_s)
        with self._changed:
            while self._queue:
                self._skip(self._queue.pop()[1].num_rows)

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing)
                if not self._queue:
                    return
                table, rows, size = self._queue.popleft()
            failure = None
            try:
                self._sink(table, plain(table, rows).to_batches()[0])
            except BaseException as error:  # Even sys.exit must not end this thread unseen.
                failure = error
            with self._changed:
                self._room += size
                self._count(rows.num_rows, failure)

    def _count(self, rows: int, failure: BaseException | None) -> None:
        stats = self.stats
        if failure is None:
            self.stats = replace(stats, delivered=stats.delivered + rows)
            return
        self.stats = replace(stats, failed=stats.failed + rows, last_error=repr(failure))
        self._warn_once(type(failure).__name__, f"the sink raised {failure!r}; collection goes on")

    def _skip(self, rows: int) -> None:
        self.stats = replace(self.stats, skipped=self.stats.skipped + rows)
        self._warn_once("", "the sink is too slow, and misses rows; the run folder has them all")

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self._warn(text)
