"""Processes, alone or together: when they lived, and what they claimed to be."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple

import pyarrow as pa

from rankscope.store.sources import Source

# A process that has not said goodbye may have lived this long after its last heartbeat.
_UNHEARD_NS = 1_250_000_000


class Seat(NamedTuple):
    """A row of `communicators`."""

    comm_id: str
    comm_rank: int
    comm_size: int
    rank: int | None
    comm: str | None


@dataclass(frozen=True, eq=False)
class Process:
    """Times are on the collector's clock, and minus infinity where the start is unknown."""

    source: Source
    seats: list[Seat]  # In communicators with other members.
    alone: bool  # Whether it has one of itself alone. Every process may, under one id.
    began: float
    seen: float

    @property
    def ranks(self) -> set[int]:
        """A member may tag rows with other ranks than its own, so its seats say more."""
        if self.seats:
            return {seat.rank for seat in self.seats if seat.rank is not None}
        # An importer has made its ranks distinct, and they may be those of recorded processes.
        return set(self.source.ranks if self.source.kind == "process" else ())


class Group:
    """Processes that are taken to belong to one start."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self.processes = sorted(processes, key=lambda process: process.began)
        self.began = self.processes[0].began
        self.seen = max(process.seen for process in processes)
        self.until = max(p.seen + _UNHEARD_NS * (not p.source.final) for p in processes)
        self.attempts = {process.source.attempt for process in processes}
        self.claims = {(p.source.role, rank): p for p in self.processes for rank in p.ranks}
        places = [place for p in processes for place in {seat[:2] for seat in p.seats}]
        self.places = set(places)
        self.comms = {comm_id for comm_id, _ in self.places}
        self.tangled = len(self.places) < len(places)  # Two of them hold one place.

    @staticmethod
    def of(groups: Sequence[Group]) -> Group:
        return groups[0] if len(groups) == 1 else Group([p for g in groups for p in g.processes])

    @property
    def mostly_seen(self) -> float:
        """When most had ended. One that lingers does not keep its start alive."""
        return median_high(process.seen for process in self.processes)

    def precedes(self, other: Group) -> bool:
        """Whether all had ended when `other` began."""
        if math.isinf(self.began) or math.isinf(other.began):
            return max(self.attempts) < min(other.attempts)
        return self.until <= other.began or (self.seen <= other.began and other.seen > self.until)

    def overlaps(self, other: Group) -> bool:
        return not self.precedes(other) and not other.precedes(self)


def load_processes(sources: Sequence[Source], communicators: pa.Table) -> list[Process]:
    seats: dict[str, list[Seat]] = defaultdict(list)
    alone = set()
    columns = (communicators[name].to_pylist() for name in ("source", *Seat._fields))
    for source, *cells in zip(*columns, strict=True):
        seat = Seat(*cells)
        if seat.comm_size == 1:
            alone.add(source)
        elif None not in (seat.comm_id, seat.comm_rank, seat.comm_size):
            seats[source].append(seat)
    ahead = _clocks_ahead(sources)
    processes = []
    for source in sources:
        began = seen = -math.inf
        if source.started_ns is not None:
            shift = ahead.get(source.clock_id or source.host, 0)
            began = source.started_ns - shift
            seen = max(source.started_ns, source.heartbeat_ns or 0) - shift
        own = seats[source.source] if source.kind == "process" else []
        processes.append(Process(source, own, source.source in alone, began, seen))
    return processes


def _clocks_ahead(sources: Sequence[Source]) -> dict[str | None, int]:
    """Roughly, by host: from the last heartbeat that was quickest to reach the collector."""
    ahead: dict[str | None, int] = {}
    for source in sources:
        sent, heard = source.heartbeat_ns, source.last_heard_ns
        if sent is not None and heard is not None and sent != heard:  # Equal if read from a file.
            clock = source.clock_id or source.host
            ahead[clock] = max(ahead.get(clock, sent - heard), sent - heard)
    return ahead
