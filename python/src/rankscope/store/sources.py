"""What a run folder knows of each source, and the accounting of its rows."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

_MAX_CELL = 2**63 - 1  # A faulty publisher's claims can add up to more.


@dataclass
class SequenceRanges:
    """A set of batch numbers, as sorted, inclusive ranges that do not touch."""

    ranges: list[list[int]] = field(default_factory=list)

    @property
    def last(self) -> int:
        return self.ranges[-1][1] if self.ranges else 0

    def __contains__(self, number: int) -> bool:
        index = bisect_left(self.ranges, number, key=lambda pair: pair[1])
        return index < len(self.ranges) and self.ranges[index][0] <= number

    def __len__(self) -> int:
        return sum(high - low + 1 for low, high in self.ranges)

    def add(self, low: int, high: int | None = None) -> None:
        high = low if high is None else high
        if high < low:
            return
        if self.ranges and self.ranges[-1][1] + 1 == low:
            self.ranges[-1][1] = high
            return
        first = end = bisect_left(self.ranges, low - 1, key=lambda pair: pair[1])
        while end < len(self.ranges) and self.ranges[end][0] <= high + 1:
            low, high = min(low, self.ranges[end][0]), max(high, self.ranges[end][1])
            end += 1
        self.ranges[first:end] = [[low, high]]


@dataclass
class Source:
    """One process, scraped endpoint or imported file."""

    source: str
    kind: str = "process"
    host: str | None = None
    pid: int | None = None
    program: str | None = None
    role: str | None = None
    ranks: list[int] = field(default_factory=list)
    attempt: int = 0
    state: str = "running"
    started_ns: int | None = None
    heartbeat_ns: int | None = None
    progress_ns: int | None = None
    last_heard_ns: int | None = None
    clock_id: str | None = None  # Of the monotonic clock that it reads.
    clock_base_ns: int | None = None  # What it adds to that clock.
    ended_ns: int | None = None  # When the process ended, or began to exit, on its own clock.
    exit_code: int | None = None
    signal: str | None = None  # The name of the one that ended it.
    recorded: int = 0  # As the source last said; see `total`.
    stored: int = 0  # Counted by the writer.
    elsewhere: int = 0
    expired: int = 0  # Counted by the writer.
    dropped: dict[str, int] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    batches: SequenceRanges = field(default_factory=SequenceRanges)
    extra: dict[str, Any] = field(default_factory=dict)  # What its producer needs to resume.

    @property
    def final(self) -> bool:
        """Whether its goodbye is here, be it its own or the one recovered after its death."""
        return self.state in ("closed", "died")

    @property
    def _accounted(self) -> int:
        return self.stored + sum(self.dropped.values()) + self.elsewhere + self.expired

    @property
    def total(self) -> int:
        """Rows known to be recorded. Batches can be newer than the last heartbeat."""
        return max(self.recorded, self._accounted)

    @property
    def unconfirmed(self) -> int:
        return max(0, self.recorded - self._accounted)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "batches": self.batches.ranges}

    def to_row(self) -> dict[str, Any]:
        """Its row of the table `sources`."""
        return {
            **vars(self),
            "ranks": str(self.ranks),
            "recorded": min(self.total, _MAX_CELL),
            "dropped": min(sum(self.dropped.values()), _MAX_CELL),
            "unconfirmed": min(self.unconfirmed, _MAX_CELL),
            "dropped_by_reason": json.dumps(self.dropped) if self.dropped else "{}",
            "notes": json.dumps(self.notes) if self.notes else "{}",
        }


def newest(copies: Iterable[Source]) -> Source:
    """Of one source's records in several folders, the one that heard from it last."""
    return max(copies, key=lambda s: (s.heartbeat_ns or 0, s.final, s.batches.last))


def merge(copies: Sequence[Source]) -> Source:
    """One source as several folders saw it: what one calls `elsewhere`, another has stored."""
    latest = newest(copies)
    if len(copies) == 1:
        return latest
    batches = SequenceRanges()
    for copy in copies:
        for low, high in copy.batches.ranges:
            batches.add(low, high)
    stored, expired = sum(s.stored for s in copies), sum(s.expired for s in copies)
    held_by_others = stored + expired - latest.stored - latest.expired
    merged = replace(
        latest,
        recorded=max(copy.total for copy in copies),
        stored=stored,
        expired=expired,
        elsewhere=max(0, latest.elsewhere - held_by_others),
        batches=batches,
    )
    if repeated := merged.total - merged.recorded:
        note = f"{repeated:,} rows are in more than one of these folders, and count twice"
        merged.notes = {**merged.notes, "folders": note}
    return merged
