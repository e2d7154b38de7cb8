"""`Collector`: receives, commits and acknowledges, on a thread of its own."""

from __future__ import annotations

import contextlib
import logging
import os
import resource
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from rankscope.collect.clock import MILLISECOND_NS, SECOND_NS, SteadyClock
from rankscope.collect.clock_link import ClockLink
from rankscope.collect.endpoint import advertised, check_access, parse_endpoint
from rankscope.collect.listener import Listener
from rankscope.collect.pace import CommitPace
from rankscope.collect.receiver import MAX_LIVE_SOURCES, Receiver
from rankscope.collect.submission import Submission
from rankscope.errors import RankscopeError, WriteError
from rankscope.store.writer import RunWriter
from rankscope.wire.beacon import encode_beacon

_POLL_NS = 50 * MILLISECOND_NS  # The longest that a submission, or `stop`, goes unnoticed.
_RECEIVE_NS = 5 * MILLISECOND_NS  # The longest that receiving keeps other work waiting.
_CROWD = 128  # With this many sources, let messages gather: waking for each costs as much as it.

_WINDOWS_BYTES = 64 << 20  # Shared out among the live sources.
_MIN_WINDOW_BYTES = 256 << 10
_MAX_WINDOW_BYTES = 8 << 20
_COMMIT_BYTES = 16 << 20  # Of messages; more is committed without waiting.
_BACKLOG_BYTES = 256 << 20  # Of CSV that the disk has refused; with more, nothing is read.

_FILES_BESIDE_SOURCES = 256


@dataclass(frozen=True)
class CollectorStats:
    """As of about a second ago. `stored` and `dropped` cover the whole folder."""

    live_sources: int = 0
    rows_per_s: int = 0
    stored: int = 0
    dropped: int = 0
    rejected: dict[str, int] = field(default_factory=dict)  # Messages, by reason.
    write_error: str | None = None


class Collector:
    """Collects into the run folder `out`, which it creates or resumes.

    `on_commit(table, rows)` and `warn(text)` are called on the collector's thread. `on_commit`
    sees each row once it is committed, and holds up collection for as long as it runs.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        *,
        listen: str = "tcp://127.0.0.1:0",
        key: str | None = None,
        insecure: bool = False,
        keep_bytes: int | None = None,
        wait_for_digests: bool = False,
        on_commit: Callable[[str, pa.Table], None] | None = None,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        self.address = parse_endpoint(listen)  # Once started, with the port that it was given.
        check_access(self.address, key, insecure)
        self.now_ns = SteadyClock()
        self._out = out
        self._key = key
        self._keep_bytes, self._waits_for_digests = keep_bytes, wait_for_digests
        self._on_commit = on_commit
        self._report = warn or logging.getLogger("rankscope").warning
        self._warned: set[str] = set()
        self._submissions: deque[Submission] = deque()
        self._stats = CollectorStats()
        self._stats_ns = 0
        self._write_error: str | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None

    def __enter__(self) -> Collector:
        self.start()
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    @property
    def endpoint(self) -> str:
        """The value for RANKSCOPE_ENDPOINT."""
        return advertised(self.address)

    @property
    def running(self) -> bool:
        """False also after a failure, which `stop` then raises."""
        return self._thread is not None and self._thread.is_alive()

    def stats(self) -> CollectorStats:
        return self._stats

    def submit(self, submission: Submission) -> None:
        """Any thread. Never waits."""
        self._submissions.append(submission)

    def start(self) -> None:
        """Raises `RankscopeError`, having changed nothing, if it cannot listen or write."""
        if self._thread is not None:
            raise RankscopeError("a collector can be started only once")
        self._raise_file_limit()
        self._listener = Listener(self.address, self._key)
        try:
            self._writer = RunWriter(
                self._out, keep_bytes=self._keep_bytes, wait_for_digests=self._waits_for_digests
            )
        except BaseException:
            self._listener.close()
            raise
        self.address = self._listener.endpoint
        self._link = ClockLink(self.now_ns, self._key, self.address.is_local, self._warn_once)
        self._receiver = Receiver(self._writer, self._warn, self._link)
        self._thread = threading.Thread(target=self._run, name="rankscope-collector", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Takes what has already arrived, commits it, and gives up the folder."""
        self._stopping.set()
        if self._thread is not None:
            self._thread.join()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _run(self) -> None:
        try:
            with contextlib.closing(self._listener), contextlib.closing(self._link), self._writer:
                self._listener.subscribe()
                self._collect()
                self._receive_until(self.now_ns() + SECOND_NS)
                self._take_submissions()
                self._receiver.prepare_commit(self.now_ns(), last=True)
                self._writer.close()
                self._write_error = None
                self._announce_commit()
                self._update_stats()
        except Exception as error:
            self._failure = error

    def _collect(self) -> None:
        receiver, pace, is_quiet, next_second_ns = self._receiver, CommitPace(), True, 0
        while not self._stopping.is_set():
            now_ns = self.now_ns()
            due_ns = pace.due_ns(receiver.needs_commit, is_quiet=is_quiet)
            if now_ns >= due_ns or receiver.intake.held_bytes >= _COMMIT_BYTES:
                sources = receiver.live_sources + receiver.unacknowledged_sources
                self._commit(now_ns)
                failed = self._write_error is not None
                pace.note_commit(now_ns, self.now_ns(), sources, failed=failed)
            if now_ns >= next_second_ns:
                next_second_ns = now_ns + SECOND_NS
                self._update_stats()
                if receiver.needs_resend:
                    receiver.needs_resend = False
                    self._listener.subscribe()
            if self._has_room():
                left_ns = pace.due_ns(receiver.needs_commit, is_quiet=True) - self.now_ns()
                is_quiet = not self._listener.wait(min(left_ns, _POLL_NS))
                drained = self._receive_until(self.now_ns() + _RECEIVE_NS)
                if drained and receiver.live_sources >= _CROWD and left_ns > _RECEIVE_NS:
                    self._stopping.wait(_RECEIVE_NS / SECOND_NS)
            else:
                self._stopping.wait(_POLL_NS / SECOND_NS)
            self._take_submissions()
            if answer := self._link.due_answer():
                self._listener.broadcast(answer)
            for subject, note in self._listener.check_keys().items():
                self._writer.notes[subject] = note
                self._warn_once(note)

    def _has_room(self) -> bool:
        return self._write_error is None or self._writer.buffered_bytes < _BACKLOG_BYTES

    def _receive_until(self, deadline_ns: int) -> bool:
        """Or until no message is waiting, and then it returns True."""
        while (frames := self._listener.receive()) is not None:
            now_ns = self.now_ns()
            if not self._link.take_question(frames):
                self._receiver.receive(frames, now_ns)
            if now_ns >= deadline_ns:
                return False
        return True

    def _take_submissions(self) -> None:
        for _ in range(len(self._submissions)):
            submission = self._submissions.popleft()
            self._receiver.submit(submission, self.now_ns(), has_room=self._has_room())

    def _commit(self, now_ns: int) -> None:
        self._receiver.prepare_commit(now_ns)
        try:
            self._writer.commit()
        except WriteError as error:
            if self._write_error is None:
                self._warn(
                    f"{error} Nothing more is acknowledged, so processes keep their rows while"
                    " their buffers last. Collection resumes when the folder can be written."
                )
            self._write_error = str(error)
            self._send_beacon({})
            return
        if self._write_error is not None:
            self._write_error = None
            self._warn(f"{self._writer.path} can be written again; collection has resumed.")
        self._announce_commit()

    def _announce_commit(self) -> None:
        committed, stored = self._receiver.finish_commit()
        self._send_beacon(committed)
        if self._on_commit is None:
            return
        for table, rows in stored:
            try:
                self._on_commit(table, pa.Table.from_batches([rows]))
            except Exception as error:
                self._warn_once(f"a callback failed: {error!r}", type(error).__name__)

    def _send_beacon(self, committed: dict[str, int]) -> None:
        share = _WINDOWS_BYTES // max(1, self._receiver.live_sources)
        window = min(max(share, _MIN_WINDOW_BYTES), _MAX_WINDOW_BYTES)
        self._listener.broadcast(encode_beacon(self.now_ns(), window, committed))

    def _update_stats(self) -> None:
        sources = self._writer.sources.values()
        stored = sum(source.stored + source.expired for source in sources)
        then_ns, self._stats_ns = self._stats_ns, self.now_ns()
        added = stored - self._stats.stored if then_ns else 0
        self._stats = CollectorStats(
            live_sources=self._receiver.live_sources,
            rows_per_s=added * SECOND_NS // max(1, self._stats_ns - then_ns),
            stored=stored,
            dropped=sum(sum(source.dropped.values()) for source in sources),
            rejected=dict(self._receiver.intake.rejected),
            write_error=self._write_error,
        )

    def _raise_file_limit(self) -> None:
        """Each source takes a descriptor, and with none left not even run.json can be written."""
        wanted = MAX_LIVE_SOURCES + _FILES_BESIDE_SOURCES
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < hard:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
                soft = hard
        if 0 <= soft < wanted:
            self._warn(
                f"the limit on open files is {soft:,} and cannot be raised, so this collector can"
                f" serve about {max(0, soft - 64):,} processes; `ulimit -Hn` must be {wanted:,}"
                f" for the full {MAX_LIVE_SOURCES:,}."
            )

    def _warn_once(self, text: str, subject: str | None = None) -> None:
        if (subject or text) not in self._warned:
            self._warned.add(subject or text)
            self._warn(text)

    def _warn(self, text: str) -> None:
        with contextlib.suppress(OSError):  # Stderr may be on the very disk that is full.
            self._report(text)
