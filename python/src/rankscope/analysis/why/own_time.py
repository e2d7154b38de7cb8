"""Each rank's *own time*: its time outside of calls, period by period.

Waiting happens inside calls. So a rank that is late only because it waited elsewhere has no more
own time than its peers, however long the chain, and the root of the chain has. Members cut their
periods at the same calls, and each uses only its own clock.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from rankscope.analysis.why.matching import PERIODS, Matching

Floats = npt.NDArray[np.float64]


@dataclass(frozen=True)
class OwnTime:
    """Nanoseconds by [seat, period]. The latest period is last; one with no data is NaN."""

    own: Floats
    wall: Floats
    overlap: Floats  # Time in calls that ran beside an earlier one.


def measure_own_time(matching: Matching) -> OwnTime:
    # Imported logs have durations but no reliable start, so there own time is minus time in calls.
    gap = f"if({matching.imported}, -duration_ns, greatest(0, start_ns - busy_until))"
    covered = f"if({matching.imported}, 0, greatest(0, least(end_ns, busy_until) - start_ns))"
    points = matching.run.sql(
        f"""WITH row AS (
                SELECT party, source_key, start_ns, duration_ns, start_ns + duration_ns AS end_ns,
                       coalesce(max(start_ns + duration_ns) OVER (
                           PARTITION BY party ORDER BY start_ns
                           ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                       ), start_ns) AS busy_until
                FROM {matching.rows} WHERE start_ns IS NOT NULL
            ), clock AS (
                SELECT party, start_ns, sum(({gap})::DOUBLE) OVER so_far AS own_ns,
                       sum(({covered})::DOUBLE) OVER so_far AS overlap_ns
                FROM row WINDOW so_far AS (PARTITION BY party ORDER BY start_ns)
            ), point AS (
                SELECT seat, party, start_ns, start_ns + duration_ns AS end_ns,
                       (last_seq - seq) // stride AS back
                FROM {matching.legs} JOIN {matching.seat_table} USING (party, channel)
                WHERE periods > 0 AND (last_seq - seq) % stride = 0 AND back BETWEEN 0 AND periods
            )
            SELECT seat, back, own_ns, overlap_ns,
                   (end_ns - min(end_ns) OVER (PARTITION BY seat))::DOUBLE AS end_ns
            FROM clock JOIN point USING (party, start_ns)"""
    )
    at = (points["seat"].to_numpy(), -1 - points["back"].to_numpy())

    def by_period(column: str) -> Floats:
        totals = np.full((len(matching.seats), 2 * PERIODS), np.nan)
        totals[at] = points[column].to_numpy()
        return np.diff(totals, axis=1)

    own = by_period("own_ns")
    return OwnTime(own, np.maximum(by_period("end_ns"), np.abs(own)), by_period("overlap_ns"))
