"""Digests of other tools' logs, which may not say when a call began.

Members of a synchronising call finish together, so the one that was in it the shortest came last.
"""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss.arrays import by_key
from rankscope.analysis.why.loss.digest import Digest, Steps, Sums
from rankscope.analysis.why.loss.teams import Team, member_table
from rankscope.analysis.why.matching import Matching
from rankscope.model.steps import MIN_STEP_ENDS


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
