"""Each rank's *own time*: its time outside of calls, period by period.

Waiting happens inside calls. So a rank that is late only because it waited elsewhere has no more
own time than its peers, however long the chain, and the root of the chain has. Members cut their
periods at the same calls, and each uses only its own clock.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from rankscope.analysis.why.matching import PERIODS, Matching, Seat

Floats = npt.NDArray[np.float64]
Ints = npt.NDArray[np.int64]

_BATCH_ROWS = 3_000_000


@dataclass(frozen=True)
class OwnTime:
    """Nanoseconds by [seat, period]. The latest period is last; one with no data is NaN."""

    own: Floats
    wall: Floats
    overlap: Floats  # Time in calls that ran beside an earlier one.


def measure_own_time(matching: Matching) -> OwnTime:
    """DuckDB's window functions would cost more than all the rest of `why`, so numpy sums."""
    seats = matching.seats
    points = _Columns(
        matching.run.sql(
            f"""SELECT who, seat, (last_seq - seq) // stride AS back, start_ns,
                       start_ns + duration_ns AS end_ns
                FROM {matching.legs} JOIN {matching.seat_table} USING (party, channel)
                WHERE periods > 0 AND (last_seq - seq) % stride = 0 AND back BETWEEN 0 AND periods
                  AND start_ns IS NOT NULL"""
        )
    )
    imported = {s.who for s in seats if (p := matching.job.process(s.party)) and p.imported}
    totals = np.full((3, len(seats), 2 * PERIODS), np.nan)
    for batch in _batches(seats):
        rows = _Columns(
            matching.run.sql(
                f"""SELECT who, start_ns, duration_ns FROM {matching.rows}
                    JOIN (SELECT DISTINCT party, who FROM {matching.seat_table}
                          WHERE who >= {batch.start} AND who < {batch.stop}) USING (party)
                    WHERE start_ns IS NOT NULL"""
            )
        )
        for who in batch:
            seat, back, point_ns, end_ns = points.of(who)
            if seat.size:
                start_ns, duration_ns = rows.of(who)
                start_ns, own_ns, overlap_ns = _running_totals(
                    start_ns, duration_ns, who in imported
                )
                at = np.searchsorted(start_ns, point_ns)
                totals[:, seat, -1 - back] = own_ns[at], end_ns - start_ns[0], overlap_ns[at]
    own, wall, overlap = np.diff(totals, axis=-1)
    return OwnTime(own, np.maximum(wall, np.abs(own)), overlap)


def _running_totals(start_ns: Ints, duration_ns: Ints, imported: bool) -> tuple[Ints, Ints, Ints]:
    """One party's calls in order: their starts, and its own time and overlap up to each."""
    order = np.argsort(start_ns, kind="stable")
    start_ns, duration_ns = start_ns[order], duration_ns[order]
    if imported:
        # Other tools' logs have no reliable start. Less time in calls then stands for own time.
        return start_ns, -np.cumsum(duration_ns), np.zeros_like(start_ns)
    end_ns = start_ns + duration_ns
    busy_until = np.concatenate([start_ns[:1], np.maximum.accumulate(end_ns)[:-1]])
    own_ns = np.maximum(start_ns - busy_until, 0)
    overlap_ns = np.maximum(np.minimum(end_ns, busy_until) - start_ns, 0)
    return start_ns, np.cumsum(own_ns), np.cumsum(overlap_ns)


def _batches(seats: list[Seat]) -> Iterator[range]:
    """Parties whose rows fit in memory together."""
    calls = np.bincount([seat.who for seat in seats], [seat.calls for seat in seats])
    _, firsts = np.unique(np.cumsum(calls) // _BATCH_ROWS, return_index=True)
    for first, stop in pairwise([*firsts, len(calls)]):
        yield range(first, stop)


class _Columns:
    """A query's integer columns, looked up by the first of them."""

    def __init__(self, table: pa.Table) -> None:
        key, *self._columns = (column.to_numpy() for column in table.columns)
        # Narrow keys get numpy's radix sort.
        self._order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
        self._ends = np.concatenate([[0], np.cumsum(np.bincount(key))])

    def of(self, key: int) -> tuple[Ints, ...]:
        first, stop = self._ends[key : key + 2] if key + 1 < len(self._ends) else (0, 0)
        return tuple(column[self._order[first:stop]] for column in self._columns)
