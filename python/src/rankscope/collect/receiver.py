"""The collector's half of acknowledged delivery, apart from sockets and threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from rankscope.collect import ledger
from rankscope.collect.clock import SECOND_NS, OffsetEstimate
from rankscope.collect.clock_link import ClockLink
from rankscope.collect.intake import Intake
from rankscope.collect.submission import Submission
from rankscope.store.writer import RunWriter
from rankscope.wire.message import Message, Vitals, WireError, parse_frames

MAX_LIVE_SOURCES = 4096

_FORGET_AFTER_NS = 10 * SECOND_NS
_STATE_EVERY_NS = SECOND_NS // 2
_CLOCK_ROW_EVERY_NS = 10 * SECOND_NS


@dataclass(slots=True)
class _Peer:
    heard_ns: int
    offset: OffsetEstimate = field(default_factory=OffsetEstimate)
    clock_row_due_ns: int = 0


class Receiver:
    def __init__(
        self, writer: RunWriter, warn: Callable[[str], None], link: ClockLink | None = None
    ) -> None:
        self._link = link
        self.needs_commit = False
        self.needs_resend = False  # Some source's batches were refused, and can now be taken.
        self.intake = Intake(writer, self._note_rejected)
        self._writer = writer
        self._warn = warn
        self._peers = {
            name: _Peer(source.last_heard_ns or 0)
            for name, source in writer.sources.items()
            if source.kind == "process" and source.state == "running"
        }
        self._exporters: set[str] = set()
        self._refused_ns = 0
        self._to_acknowledge: set[str] = set()
        self._state_due_ns = 0
        self._clock_rows: list[dict[str, Any]] = []
        self._uncommitted: list[tuple[str, pa.RecordBatch]] = []

    @property
    def live_sources(self) -> int:
        return len(self._peers)

    @property
    def unacknowledged_sources(self) -> int:
        return len(self._to_acknowledge)

    def receive(self, frames: list[bytes], now_ns: int) -> None:
        try:
            message = parse_frames(frames)
            if message.type == "heartbeat":
                self._receive_heartbeat(message, now_ns)
            else:
                self._receive_numbered(message, now_ns)
        except WireError as error:
            self.intake.reject(error)

    def submit(self, submission: Submission, now_ns: int, *, has_room: bool) -> None:
        source = self._writer.source(submission.source)
        self._exporters.add(source.source)
        source.kind, source.role = "scrape", "exporter"
        source.host, source.program = submission.host, submission.program
        source.notes = dict(submission.notes)
        source.started_ns = source.started_ns or now_ns
        source.state = "running" if submission.answered else "silent"
        if submission.answered:
            source.heartbeat_ns = source.last_heard_ns = now_ns
        for table, rows in submission.rows.items():
            source.recorded = source.total + rows.num_rows
            if not has_room:
                ledger.drop(source, "collector_full", rows.num_rows)
            elif rows.num_rows:
                name = pa.repeat(source.source, rows.num_rows).dictionary_encode()
                stored = self.intake.append(table, rows.append_column("source", name))
                self._uncommitted.append((table, stored))
        self.needs_commit = True

    def prepare_commit(self, now_ns: int, *, last: bool = False) -> None:
        """Hands the writer all that has arrived."""
        self.needs_commit = False
        if self._link:
            self._writer.clock = self._link.at(now_ns)
        self._uncommitted += self.intake.write_rows()
        if now_ns < self._state_due_ns and not last:
            return
        self._state_due_ns = now_ns + _STATE_EVERY_NS
        self.intake.write_state()
        if self._clock_rows:
            self._writer.append("clocks", [row | self._reference(row) for row in self._clock_rows])
            self._clock_rows = []
        for name, peer in list(self._peers.items()):
            if last or now_ns - peer.heard_ns > _FORGET_AFTER_NS:
                self._writer.source(name).state = "silent"
                del self._peers[name]
        for name in self._exporters if last else ():
            if self._writer.sources[name].state == "running":
                self._writer.source(name).state = "closed"

    def finish_commit(self) -> tuple[dict[str, int], list[tuple[str, pa.RecordBatch]]]:
        """Once a commit has succeeded: what to acknowledge, and the rows that it stored."""
        sources = self._writer.sources
        committed = {name: ledger.last_seq(sources[name]) for name in self._to_acknowledge}
        stored, self._uncommitted = self._uncommitted, []
        self._to_acknowledge.clear()
        return committed, stored

    def _reference(self, row: dict[str, Any]) -> dict[str, Any]:
        if self._link is None:
            return {}
        clock = self._link.at(row["time_ns"])
        return {
            "reference": clock.reference,
            "reference_ns": clock.reference_ns,
            "reference_bound_ns": clock.bound_ns,
        }

    def _receive_heartbeat(self, message: Message, now_ns: int) -> None:
        name = message.source
        known = self._writer.sources.get(name)
        if known is None and len(self._peers) >= MAX_LIVE_SOURCES:
            self._refused_ns = now_ns
            raise WireError(
                "too_many_sources",
                f"one collector takes at most {MAX_LIVE_SOURCES:,} live sources, and further ones"
                " must wait; split the job between several collectors",
            )
        vitals = self.intake.take_heartbeat(message)
        if vitals.process.collectors:
            self._writer.collectors = vitals.process.collectors
        if self._link and vitals.process.first_collector:
            self._link.follow(vitals.process.first_collector)
        if known is None and now_ns - self._refused_ns < _FORGET_AFTER_NS:
            self.needs_resend = True
        if message.seq <= ledger.last_seq(self._writer.sources[name]):
            self._acknowledge(name)  # Its acknowledgement may have been lost.
        if not self._writer.sources[name].final:
            self._observe_clock(name, self._hear(name, now_ns), vitals, now_ns)

    def _receive_numbered(self, message: Message, now_ns: int) -> None:
        name = message.source
        source = self._writer.sources.get(name)
        if source is None or message.seq > ledger.last_seq(source) + 1:
            return  # Its source still holds it, and sends it again on the next subscription.
        self._acknowledge(name)
        if message.seq in source.batches or source.final:
            return
        peer = self._hear(name, now_ns)
        if goodbye := self.intake.take_numbered(message):
            peer.clock_row_due_ns = self._state_due_ns = 0
            self._observe_clock(name, peer, goodbye, now_ns)
            del self._peers[name]

    def _acknowledge(self, name: str) -> None:
        self._to_acknowledge.add(name)
        self.needs_commit = True

    def _hear(self, name: str, now_ns: int) -> _Peer:
        source = self._writer.source(name)
        peer = self._peers.get(name)
        if peer is None:
            peer = self._peers[name] = _Peer(now_ns)
            # Show it at once. The beacon that follows gives it its window and the time.
            self._state_due_ns, self.needs_commit = 0, True
        source.state = "running"
        source.last_heard_ns = peer.heard_ns = now_ns
        return peer

    def _observe_clock(self, name: str, peer: _Peer, vitals: Vitals, now_ns: int) -> None:
        peer.offset.observe(vitals.time_ns, now_ns, vitals.clock_max_ns)
        if now_ns >= peer.clock_row_due_ns and (known := peer.offset.offset_and_bound()):
            peer.clock_row_due_ns = now_ns + _CLOCK_ROW_EVERY_NS
            row = {"source": name, "host": vitals.process.host, "time_ns": now_ns}
            self._clock_rows.append(row | {"offset_ns": known[0], "bound_ns": known[1]})

    def _note_rejected(self, error: WireError) -> None:
        if self.intake.rejected[error.reason] == 1:
            self._writer.notes[f"rejected ({error.reason})"] = str(error)
            self._warn(f"rejected a message ({error.reason}): {error}. More such are only counted.")
