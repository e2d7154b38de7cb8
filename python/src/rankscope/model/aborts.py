"""Calls that an abort ended, though their kernels stamped an end like any other.

The NCCL plugin leaves the status of such a call empty, since one rank cannot tell. But no call has
succeeded that another member never enqueued, or in which another was cut short.
"""

from __future__ import annotations

import json

from rankscope.model.kinds import SYNCHRONISING_KINDS, listed
from rankscope.store.run import Run
from rankscope.store.sql_views import literal

_NOTE = "NCCL's last calls"
# A heartbeat says how far a member had not come, only for calls that ended well before it.
_CLOCKS_APART_NS = 1_000_000_000

_FURTHEST_BEHIND = f"""
    SELECT comm_id, min(reached) AS reached, arg_min(until_ns, (reached, -until_ns)) AS until_ns
    FROM (SELECT c.comm_id, if(c.state = 'aborted', finished_seq, enqueued_seq) AS reached,
                 if(c.state = 'open' AND s.state <> 'closed', heartbeat_ns - {_CLOCKS_APART_NS},
                    1::BIGINT << 62) AS until_ns
          FROM communicators c JOIN sources s USING (source))
    WHERE reached + until_ns IS NOT NULL AND comm_id IN (
        SELECT comm_id FROM communicators WHERE source IN (SELECT unnest($sources::VARCHAR[])))
    GROUP BY comm_id HAVING min(reached) < max(reached)"""


def status_sql(run: Run) -> str:
    """A call's status, as an expression over a stored row."""
    rows = run.sql(
        "SELECT source, notes FROM sources WHERE contains(notes, ?)", [_NOTE]
    ).to_pylist()
    doubtful = [row["source"] for row in rows if _NOTE in json.loads(row["notes"])]
    behind = run.sql(_FURTHEST_BEHIND, {"sources": doubtful}).to_pylist() if doubtful else []
    if not behind:
        return "status"
    unmet = " OR ".join(
        f"(comm_id = {literal(row['comm_id'])} AND seq > {row['reached']:d}"
        f" AND start_ns + duration_ns < {row['until_ns']:d})"
        for row in behind
    )
    return f"""coalesce(status, if(timer = 'kernel' AND kind IN {listed(SYNCHRONISING_KINDS)}
                                   AND ({unmet}), 'aborted', NULL))"""
