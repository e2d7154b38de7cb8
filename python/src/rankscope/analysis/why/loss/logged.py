"""Digests of calls that lack a start or an end, as in other tools' logs.

Members of a synchronising call finish together. So the one that was in it the shortest came last,
and where only arrivals are known, each waited at least until the last of them.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from rankscope.analysis.why.loss.arrays import by_key
from rankscope.analysis.why.loss.digest import Digest, Steps, Sums
from rankscope.analysis.why.loss.teams import Team, member_table
from rankscope.analysis.why.matching import Matching
from rankscope.model.clocks import with_arrivals
from rankscope.model.job import Job, Party
from rankscope.model.kinds import OK_SQL, SYNCHRONISING
from rankscope.model.scratch import Scratch
from rankscope.model.steps import MIN_STEP_ENDS


def from_arrivals(scratch: Scratch, job: Job, calls: str) -> tuple[str, dict[Party, float]]:
    """`calls` with the wait for the last member as each one's duration.

    On clocks that were never compared, what a rank is always late by may be its clock's offset.
    That is taken off, and returned as a share of the time between calls.
    """
    sources = {process.key: process.source for process in job.processes.values()}
    ours = scratch.rows(pa.table({"key": pa.array(sources, pa.uint64())}))
    rows = f"""(FROM {calls} WHERE flow = {SYNCHRONISING} AND {OK_SQL} AND start_ns IS NOT NULL
                AND seq IS NOT NULL AND source_key IN (FROM {ours}))"""
    arrived = scratch.table(
        f"""SELECT *, if(count(DISTINCT clock_key) OVER call = 1, local_ns, arrive_ns) AS at_ns,
                   count(DISTINCT clock_key) OVER call > 1 AND doubt_ns IS NULL AS unknown
            FROM {with_arrivals(scratch, rows)} WINDOW call AS (PARTITION BY comm_key, seq)
            QUALIFY count(*) OVER call = comm_size"""
    )
    offsets = scratch.table(
        f"""SELECT source_key, rank,
                   coalesce(median(late_ns) FILTER (unknown), 0)::BIGINT AS offset_ns,
                   (max(at_ns) - min(at_ns)) / greatest(count(*) - 1, 1) AS between_ns
            FROM (SELECT *, at_ns - quantile_disc(at_ns, 0.5) OVER (PARTITION BY comm_key, seq)
                         AS late_ns FROM {arrived})
            GROUP BY source_key, rank"""
    )
    waited = "max(at_ns - offset_ns) OVER (PARTITION BY comm_key, seq) - (at_ns - offset_ns)"
    table = scratch.table(
        f"""SELECT * REPLACE ({waited} AS duration_ns, {waited} AS blocked_ns)
            FROM {arrived} JOIN {offsets} USING (source_key, rank)"""
    )
    return table, {
        job.party(sources[row["source_key"]], row["rank"]): row["offset_ns"] / row["between_ns"]
        for row in scratch.run.sql(
            f"FROM {offsets} WHERE offset_ns > 0 AND between_ns > 0"
        ).to_pylist()
    }


def digest_log(matching: Matching, team: Team) -> Digest | None:
    """A step is a call of the lead's least used channel. The others' calls are spread evenly over
    those, since nothing orders them. Less time in calls then stands for more work."""
    counts = [seat.calls for seat in team.lead.seats if seat.regular and seat.synchronising]
    if not counts:
        return None
    steps = min(count for count in counts if count * MIN_STEP_ENDS**2 >= max(counts))
    table = matching.run.sql(
        f"""WITH call AS (
                SELECT channel, seq, transfer_ns, bytes, (row_number() OVER ours - 1) * {steps}
                       // count(*) OVER (PARTITION BY channel) AS step
                FROM {matching.meetings}
                WINDOW ours AS (PARTITION BY channel ORDER BY seq)
                QUALIFY present = max(present) OVER (PARTITION BY channel))
            SELECT who, step, blocked_ns, transfer_ns, coalesce(call.bytes, 0),
                   coalesce(start_ns + duration_ns, 0)
            FROM {matching.legs} JOIN call USING (channel, seq)
            JOIN {member_table(matching, team.members)} USING (party) WHERE synchronising"""
    )
    columns = dict(by_key(table))
    if len(columns) < len(team.members):
        return None
    ours = [columns[member.who] for member in team.members]
    blocked = np.array([np.bincount(step, ns, steps) for step, ns, *_ in ours], np.float64)
    step, _, transfer, moved, end_ns = columns[team.lead.who]
    longest = blocked.max(axis=0)
    # Time stamps that leave no room for the calls themselves are those of a flush.
    elapsed_ns = float(np.ptp(end_ns)) * steps / (steps - 1) if end_ns.all() else 0
    wall_known = bool(elapsed_ns >= longest.sum())
    wall = longest + (elapsed_ns - longest.sum()) / steps * wall_known
    edges_ns = end_ns.min() * wall_known + np.concatenate([[0], np.cumsum(wall)]).astype(np.int64)
    nothing = np.zeros_like(blocked)
    return Digest(
        team,
        "repeats",
        Sums(wall - blocked, nothing, nothing, nothing > 0),
        Steps(
            wall=wall,
            transfer=np.minimum(np.bincount(step, transfer, steps), blocked.min(axis=0)),
            bytes=np.bincount(step, moved, steps).astype(np.float64),
            calls=np.ones(steps),
            start_ns=edges_ns[:-1],
            end_ns=edges_ns[1:],
        ),
        cuts_ns=None,
        wall_known=wall_known,
    )
