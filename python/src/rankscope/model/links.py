"""What each rank sent to each other over the network, and which of those links were slow.

`LINKS` is a query with a row for each row of links.csv that can be timed:

    source, comm_id     As stored.
    from_rank, to_rank  World ranks. Null where a member's is unknown.
    link                A key for the two ends in this communicator.
    start_ns, end_ns    On the source's clock.
    steps, bytes        What was sampled: one call in `one_in`.
    busy_ns             The time in which any of those steps was on its way.
    bytes_per_s         While it was busy.
"""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.model.alignment import shifts
from rankscope.model.query import records
from rankscope.store.run import Run

LINKS = """(
    SELECT l.source, l.comm_id, l.rank AS from_rank, m.rank AS to_rank,
           hash(l.source, l.comm_id, l.comm_rank, l.peer) AS link, l.start_ns,
           l.start_ns + l.duration_ns AS end_ns, steps, bytes, busy_ns,
           greatest(one_in, 1) AS one_in, bytes / (busy_ns / 1e9) AS bytes_per_s
    FROM model.links l LEFT JOIN (
        SELECT comm_id, comm_rank, max(rank) AS rank FROM model.communicators GROUP BY ALL) m
        ON l.comm_id = m.comm_id AND l.peer = m.comm_rank
    WHERE steps > 0 AND bytes > 0 AND busy_ns > 0 AND l.start_ns + l.duration_ns IS NOT NULL)"""

# A port or a PCIe link that has fallen back runs at half its speed or less.
_SLOW = 0.6
# With fewer, one preemption of NCCL's thread would be enough.
_LEAST_STEPS = 32
# Small steps are bound by latency, so only those within this factor of each other are compared.
_LIKE_SIZES = 4

# A link is compared with the others of its communicator whose senders have as many peers, since
# those share a port alike. It is slow as a whole, or in three of its seconds in a row.
_SLOW_LINKS = f"""
    WITH sampled AS (
        SELECT *, round(log({_LIKE_SIZES}, bytes / steps)) AS size,
               count(DISTINCT link) OVER (PARTITION BY source, comm_id, from_rank) AS peers
        FROM {LINKS}),
    whole AS (
        SELECT link, comm_id, size, peers, sum(bytes) / (sum(busy_ns) / 1e9) AS rate
        FROM sampled GROUP BY ALL),
    usual AS (
        SELECT comm_id, size, peers, -quantile_disc(-rate, 0.5) AS usual, count(*) AS alike
        FROM whole GROUP BY ALL HAVING alike > 1),
    judged AS (
        SELECT *, bytes_per_s < {_SLOW} * usual AS slow,
               count_if(slow) OVER (in_order ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS near
        FROM sampled JOIN whole USING (link, comm_id, size, peers)
        JOIN usual USING (comm_id, size, peers)
        WINDOW in_order AS (PARTITION BY link ORDER BY start_ns)),
    found AS (
        FROM judged QUALIFY slow AND (rate < {_SLOW} * usual OR max(near) OVER (
            PARTITION BY link ORDER BY start_ns ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) = 3))
    SELECT source, comm_id, from_rank, to_rank, sum(bytes) / (sum(busy_ns) / 1e9) AS bytes_per_s,
           sum(bytes) / sum(bytes / usual) AS usual_bytes_per_s,
           least(sum((busy_ns - 1e9 * bytes / usual) * one_in),
                 max(end_ns) - min(start_ns))::BIGINT AS lost_ns,
           min(start_ns) AS from_ns, max(end_ns) AS to_ns
    FROM found GROUP BY link, source, comm_id, from_rank, to_rank
    HAVING sum(steps) >= {_LEAST_STEPS}
    -- Where most are slow, it is the network and no link.
    QUALIFY 2 * count(*) OVER (PARTITION BY comm_id) <= max(alike)
    ORDER BY lost_ns DESC, comm_id, from_rank, to_rank"""


@dataclass(frozen=True)
class SlowLink:
    """The rates are those of its slow time, which lies between two times on the collector's clock.

    `lost_ns` is how much longer its bytes took than at the usual rate, scaled up from the sample.
    """

    comm_id: str
    from_rank: int | None
    to_rank: int | None
    bytes_per_s: float
    usual_bytes_per_s: float
    lost_ns: int
    from_ns: int
    to_ns: int


def slow_links(run: Run) -> list[SlowLink]:
    """The costliest first, in all attempts. Reads nothing if no links were sampled."""
    rows = records(run, _SLOW_LINKS) if run.row_count("links") else []
    if not rows:
        return []
    shift = shifts(run, min(row["from_ns"] for row in rows), max(row["to_ns"] for row in rows))
    for row in rows:
        source = shift.get(row.pop("source"))
        for edge in "from_ns", "to_ns":
            row[edge] -= source.offset_ns if source else 0
    return [SlowLink(**row) for row in rows]
