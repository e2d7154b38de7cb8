"""Each rank's *own time*: the time in which it is blocked in no call, period by period.

Waiting happens inside calls. So a rank that is late only because it waited elsewhere has no more
own time than its peers, however long the chain, and the root of the chain has. Members cut their
periods at the same calls, and each uses only its own clock. Tags leave calls in no one order, so a
job that has them is cut into slices of time instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from rankscope.analysis.why.matching import PERIODS, WHOLE, Matching, Seat
from rankscope.model.calls import RECV, SEND, SETUP
from rankscope.model.clocks import load_readers, readers_table

Floats = npt.NDArray[np.float64]
Ints = npt.NDArray[np.int64]

_BATCH_ROWS = 3_000_000
# A receive during whose wait its party made this many calls is a listener thread's.
_BESIDE_A_LISTENER = 8


@dataclass(frozen=True)
class OwnTime:
    """Nanoseconds by [seat, period]. The latest period is last; one with no data is NaN."""

    own: Floats
    wall: Floats
    overlap: Floats  # Time in calls that ran beside an earlier one.
    calls: Floats  # Not nanoseconds. A worker's are its sends, which stand for its tasks.


def measure_own_time(matching: Matching) -> OwnTime:
    """DuckDB's window functions would cost more than all the rest of `why`, so numpy sums."""
    seats = matching.seats
    points = _Columns(
        matching.run.sql(
            f"""SELECT who, seat, (last_seq - seq) // stride AS back,
                       start_ns + duration_ns - blocked_ns AS from_ns,
                       start_ns + duration_ns AS end_ns
                FROM {matching.legs} JOIN {matching.seat_table} USING (party, channel)
                WHERE periods > 0 AND (last_seq - seq) % stride = 0 AND back BETWEEN 0 AND periods
                  AND start_ns IS NOT NULL"""
        )
    )
    imported = {s.who for s in seats if (p := matching.job.process(s.party)) and p.imported}
    whole = {seat.who: index for index, seat in enumerate(seats) if seat.channel == WHOLE}
    totals = np.full((4, len(seats), 2 * PERIODS), np.nan)
    strides = np.array([seat.stride for seat in seats])
    all_rows = (
        _with_lingering(matching) if whole else f"(SELECT *, 0 AS lingered_ns FROM {matching.rows})"
    )
    for batch in _batches(seats):
        rows = _Columns(
            matching.run.sql(
                f"""SELECT who, start_ns + duration_ns - blocked_ns AS from_ns,
                           blocked_ns - coalesce(lingered_ns, 0), flow,
                           (blocked_ns < duration_ns OR tag IS NOT NULL)::TINYINT AS shared
                    FROM {all_rows}
                    JOIN (SELECT DISTINCT party, who FROM {matching.seat_table}
                          WHERE who >= {batch.start} AND who < {batch.stop}) USING (party)
                    WHERE start_ns IS NOT NULL"""
            )
        )
        for who in batch:
            seat, back, point_ns, end_ns = points.of(who)
            if not seat.size and who not in whole:
                continue
            waits = _Waits(*rows.of(who), imported=who in imported)
            if seat.size:
                at = np.searchsorted(waits.from_ns[:-1], point_ns)
                calls = -back * strides[seat]
                wall_ns = end_ns - waits.from_ns[0]
                totals[:, seat, -1 - back] = waits.own_ns[at], wall_ns, waits.overlap_ns[at], calls
            if who in whole:
                totals[:, whole[who], -1 - PERIODS :] = waits.slices(seats[whole[who]])
    periods = np.diff(totals, axis=-1)
    own, wall, overlap, counts = np.where(periods[3] > 0, periods, np.nan)
    return OwnTime(own, np.maximum(wall, np.abs(own)), overlap, counts)


def _with_lingering(matching: Matching) -> str:
    """The rows, each send with how long it stayed blocked after its receive had ended on one host.

    Its rank then waited for no one: it was stopped, or had no CPU.
    """
    readers = readers_table(matching.scratch, load_readers(matching.run))
    lingering = matching.scratch.table(
        f"""WITH leg AS NOT MATERIALIZED (
                SELECT *, start_ns + duration_ns - skew_ns AS end_ns, hash(clock) AS clock_key
                FROM {matching.legs} JOIN {readers} ON source_key = hash(source) WHERE shared)
            SELECT s.party, s.comm_key, s.peer, s.flow, tag, seq,
                   least(s.end_ns - r.end_ns, s.blocked_ns) AS lingered_ns
            FROM leg s JOIN leg r USING (channel, seq, tag, clock_key)
            WHERE s.flow = {SEND} AND r.flow = {RECV} AND s.end_ns > r.end_ns"""
    )
    keys = "party, comm_key, peer, flow, tag, seq"
    return f"(FROM {matching.rows} LEFT JOIN {lingering} USING ({keys}))"


class _Waits:
    """One party's waits in order, with its own time and its overlap up to the start of each.

    A wait is `shared` if a thread may spend it on several calls, which then hide no work.
    """

    def __init__(self, *columns: Ints, imported: bool) -> None:
        order = np.argsort(columns[0], kind="stable")
        self.from_ns, blocked_ns, self._flow, shared = (column[order] for column in columns)
        self._end_ns = end_ns = self.from_ns + blocked_ns
        if imported:
            # Other tools' logs have no reliable start. Less time in calls then stands for own time.
            self.own_ns, self.overlap_ns = -np.cumsum(blocked_ns), np.zeros_like(end_ns)
            return
        if shared.any():
            after = np.searchsorted(self.from_ns, self.from_ns, side="right")
            beside = np.searchsorted(self.from_ns, end_ns) - after
            listens = (self._flow == RECV) & (shared > 0) & (beside >= _BESIDE_A_LISTENER)
            self._end_ns = end_ns = np.where(listens, self.from_ns, end_ns)
        busy_until = np.concatenate([self.from_ns[:1], np.maximum.accumulate(end_ns)[:-1]])
        overlap_ns = np.maximum(np.minimum(end_ns, busy_until) - self.from_ns, 0)
        self.own_ns = np.cumsum(np.maximum(self.from_ns - busy_until, 0))
        self.overlap_ns = np.cumsum(np.where(shared, 0, overlap_ns))

    def slices(self, seat: Seat) -> Floats:
        """Own time, wall time, overlap and calls, up to the ends of equal slices of time.

        A slice runs on to the end of a call, so one long pause or wait fills only one of them.
        """
        marks = np.flatnonzero(self._flow == SEND if seat.duty == "worker" else self._flow != SETUP)
        if not marks.size:
            return np.full((4, PERIODS + 1), np.nan)
        each = seat.calls / marks.size
        if seat.duty == "worker" and marks[0]:
            marks = np.concatenate([marks[:1] - 1, marks])  # Its first task began before a send.
        wall_ns = np.maximum.accumulate(self._end_ns)[marks] - self.from_ns[0]
        cuts = np.searchsorted(wall_ns, np.linspace(wall_ns[0], wall_ns[-1], PERIODS + 1))
        cuts = np.minimum(cuts, marks.size - 1)
        at, calls = marks[cuts], cuts * each
        return np.stack([self.own_ns[at], wall_ns[cuts], self.overlap_ns[at], calls])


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
