"""The heat map: which rank kept the others waiting, and when."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.why import waiting_by_time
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


def waiting_map(
    run: Run, calls: str, period: tuple[int, int], culprits: Collection[int]
) -> WaitingMap | None:
    axis = Axis.over(*period, _BUCKETS)
    cells: dict[int, Cells] = defaultdict(lambda: [None] * axis.buckets)
    for wait in waiting_by_time(run, calls, axis.bucket_ns):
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
