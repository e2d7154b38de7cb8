"""The heat map: which rank worked while the others waited, and when.

A rank that passes a delay on has waited for it itself, so it stays cold.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.samples import Samples
from rankscope.analysis.page.suspects import choose_ranks
from rankscope.analysis.why.verdict import Verdict, ranks_of
from rankscope.model.query import records
from rankscope.store.run import Run

# How much longer the other ranks were in calls, on average. None where it has none to compare with.
Cells = list[int | None]

_CELLS = """
    WITH cell AS (
        SELECT rank, bucket, sum(samples) AS present, sum(if(in_call, samples, 0)) AS waited
        FROM {samples} WHERE calls GROUP BY ALL)
    SELECT rank, bucket, least(present, others_present / others) * $every * (
        (all_waited - waited) / others_present - waited / present) AS ns
    FROM (SELECT *, count(*) OVER now - 1 AS others, sum(waited) OVER now AS all_waited,
              sum(present) OVER now - present AS others_present
          FROM cell WINDOW now AS (PARTITION BY bucket))
    WHERE others > 0"""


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


def waiting_map(run: Run, samples: Samples, why: Verdict) -> WaitingMap | None:
    axis = samples.axis
    cells: dict[int, Cells] = defaultdict(lambda: [None] * axis.buckets)
    for row in records(run, _CELLS.format(samples=samples.table), {"every": samples.every_ns}):
        cells[row["rank"]][row["bucket"]] = max(round(row["ns"]), 0)
    for bucket, ns in _still_waiting(run, axis, why):
        for rank in ranks_of(why.culprits):
            cells[rank][bucket] = max(cells[rank][bucket] or 0, ns)
    if not cells:
        return None
    totals = {rank: sum(filter(None, row)) for rank, row in cells.items()}
    shown = choose_ranks(totals, why)
    rows = [WaitingRow(rank, totals[rank], cells[rank]) for rank in shown]
    if others := cells.keys() - set(shown):
        columns = zip(*(cells[rank] for rank in others), strict=True)
        worst = [max((ns for ns in column if ns is not None), default=None) for column in columns]
        rows.append(WaitingRow(None, max(totals[rank] for rank in others), worst))
    return WaitingMap(axis, len(cells), rows)


def _still_waiting(run: Run, axis: Axis, why: Verdict) -> Iterator[tuple[int, int]]:
    """By bucket, the mean time so far in the calls that a stall blocks.

    Its culprit may be dead, or in another call, and then is not seen to work.
    """
    if why.verdict not in ("stalled", "failed"):
        return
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
    for bucket in range(axis.buckets):
        begin = axis.start_ns + bucket * axis.bucket_ns
        overlaps = (min(w["until"], begin + axis.bucket_ns) - max(w["since"], begin) for w in waits)
        if ns := sum(max(overlap, 0) for overlap in overlaps):
            yield bucket, ns // len(waits)
