"""The heat map: which rank kept the others waiting, and when."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.why import CausedWait, Verdict, waiting_by_time
from rankscope.analysis.why.verdict import ranks_of
from rankscope.model.query import records
from rankscope.store.run import Run

_BUCKETS = 80
_ROWS = 16  # One hot row among a thousand would be thinner than a pixel.

Cells = list[int | None]  # None where the rank finished no call that could be matched.


@dataclass(frozen=True)
class WaitingRow:
    rank: int | None  # None for the other ranks: the worst of them at each time.
    total_ns: int
    caused_ns: Cells


@dataclass(frozen=True)
class WaitingMap:
    axis: Axis
    ranks: int
    rows: list[WaitingRow]


def waiting_map(run: Run, calls: str, period: tuple[int, int], why: Verdict) -> WaitingMap | None:
    axis = Axis.over(*period, _BUCKETS)
    culprits = ranks_of(why.culprits)
    caused = waiting_by_time(run, calls, axis.bucket_ns)
    if why.verdict == "stalled":
        caused += _still_waiting(run, axis, why)
    cells: dict[int, Cells] = defaultdict(lambda: [None] * axis.buckets)
    for wait in caused:
        row, bucket = cells[wait.rank], axis.bucket(wait.time_ns)
        row[bucket] = (row[bucket] or 0) + wait.caused_ns
    if not cells:
        return None
    totals = {rank: sum(filter(None, row)) for rank, row in cells.items()}
    ranked = sorted(cells, key=lambda rank: (rank not in culprits, -totals[rank], rank))
    shown = len(ranked) if len(ranked) <= _ROWS else _ROWS - 1
    rows = [WaitingRow(rank, totals[rank], cells[rank]) for rank in sorted(ranked[:shown])]
    if others := ranked[shown:]:
        columns = zip(*(cells[rank] for rank in others), strict=True)
        worst = [max((ns for ns in column if ns is not None), default=None) for column in columns]
        rows.append(WaitingRow(None, max(totals[rank] for rank in others), worst))
    return WaitingMap(axis, len(cells), rows)


def _still_waiting(run: Run, axis: Axis, why: Verdict) -> list[CausedWait]:
    """The time so far in the calls that a stall blocks, shared equally among its culprits."""
    waits = records(
        run,
        """SELECT coalesce(max(pending.progress_ns) FILTER (blocked = 1), min(start_ns)) AS since,
                  max(heartbeat_ns) AS until
           FROM model.pending AS pending JOIN model.processes USING (source)
           WHERE what IN ('call', 'wait') AND start_ns < heartbeat_ns AND blocked IS DISTINCT FROM 0
               AND source IN (SELECT unnest($sources::TEXT[]))
               AND rank IN (SELECT unnest($ranks::BIGINT[]))
           GROUP BY source, rank""",
        {"sources": [party.source for party in why.waiting], "ranks": ranks_of(why.waiting)},
    )
    caused = []
    for bucket in range(axis.buckets):
        begin = axis.start_ns + bucket * axis.bucket_ns
        overlaps = (min(w["until"], begin + axis.bucket_ns) - max(w["since"], begin) for w in waits)
        if ns := sum(max(overlap, 0) for overlap in overlaps):
            caused += [
                CausedWait(r, begin, ns // len(why.culprits)) for r in ranks_of(why.culprits)
            ]
    return caused
