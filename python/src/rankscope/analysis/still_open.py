"""The operations and compiles that are open, less those that have ended since the heartbeat."""

from __future__ import annotations

import pyarrow as pa

from rankscope.model.query import records, select
from rankscope.model.scratch import Scratch

Ended = list[tuple[str, int]]  # Each one's source and start.


def ended_since(scratch: Scratch, what: str, rows: str) -> Ended:
    """Those of a part's `rows` that a heartbeat still lists. A later one can only list fewer."""
    run = scratch.run
    if not run.row_count("pending") or not records(run, f"SELECT 1 FROM {rows} LIMIT 1"):
        return []
    with run.part(None, None) as whole:  # Only the last part has what is open.
        listed = select(whole, f"SELECT source, start_ns FROM model.pending WHERE what = '{what}'")
    query = f"FROM {scratch.rows(listed)} SEMI JOIN {rows} USING (source, start_ns)"
    return [(row["source"], row["start_ns"]) for row in records(run, query)]


def still_open(scratch: Scratch, what: str, ended: Ended) -> str:
    """As SQL for unfinished rows. `ended` is that of all parts."""
    columns = {
        "source": pa.array([source for source, _ in ended], pa.string()),
        "start_ns": pa.array([start_ns for _, start_ns in ended], pa.int64()),
    }
    return f"""(
        SELECT source, op, name, start_ns, NULL::BIGINT AS duration_ns, NULL::BIGINT AS bytes,
            'unfinished' AS status
        FROM model.pending ANTI JOIN {scratch.rows(pa.table(columns))} USING (source, start_ns)
        WHERE what = '{what}' AND source IN (SELECT source FROM model.processes WHERE unended))"""
