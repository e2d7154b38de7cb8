"""The heat map: which rank worked while the others waited, and when.

A rank that passes a delay on has waited for it itself, so it stays cold.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.samples import Samples
from rankscope.analysis.page.suspects import choose_ranks
from rankscope.analysis.why.verdict import Verdict, ranks_of
from rankscope.model.query import select
from rankscope.store.run import Run

# How much longer the other ranks were in calls, on average. None where it has none to compare with.
Cells = list[int | None]
_UNKNOWN = -1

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
    axis, culprits = samples.axis, ranks_of(why.culprits)
    found = select(run, _CELLS.format(samples=samples.table), {"every": samples.every_ns})
    rank, bucket, ns = (column.to_numpy() for column in found.columns)
    blocked = dict(_still_waiting(run, axis, why))
    ranks = np.union1d(rank, np.array(culprits if blocked else [], np.int64))
    if not len(ranks):
        return None
    cells = np.full((len(ranks), axis.buckets), _UNKNOWN)
    cells[ranks.searchsorted(rank), bucket] = np.maximum(ns.round(), 0)
    blamed = np.isin(ranks, culprits)
    for at, waited_ns in blocked.items():
        cells[blamed, at] = np.maximum(cells[blamed, at], waited_ns)
    totals = cells.clip(0).sum(axis=1)
    shown = np.isin(ranks, choose_ranks(dict(zip(ranks.tolist(), totals, strict=True)), why))
    rows = [_row(int(ranks[at]), totals[at], cells[at]) for at in np.flatnonzero(shown)]
    if not shown.all():
        rows.append(_row(None, totals[~shown].max(), cells[~shown].max(axis=0)))
    return WaitingMap(axis, len(ranks), rows)


def _row(rank: int | None, total_ns: int, cells: Iterable[int]) -> WaitingRow:
    return WaitingRow(rank, int(total_ns), [None if ns == _UNKNOWN else int(ns) for ns in cells])


def _still_waiting(run: Run, axis: Axis, why: Verdict) -> Iterator[tuple[int, int]]:
    """By bucket, the mean time so far in the calls that a stall blocks.

    Its culprit may be dead, or in another call, and then is not seen to work.
    """
    if why.verdict not in ("stalled", "failed"):
        return
    waits = select(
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
    since, until = (column.to_numpy() for column in waits.columns)
    for bucket in range(axis.buckets):
        begin = axis.start_ns + bucket * axis.bucket_ns
        overlaps = (until.clip(max=begin + axis.bucket_ns) - since.clip(min=begin)).clip(0)
        if overlaps.any():
            yield bucket, int(overlaps.mean())
