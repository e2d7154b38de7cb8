"""A hang that a watchdog ended: its calls were aborted, so they are rows and no longer pending."""

from __future__ import annotations

from rankscope.analysis.why.hang.pending import Open, open_item
from rankscope.model.calls import BLOCKED_SQL
from rankscope.model.job import Job
from rankscope.store.run import Run


def load_aborted(run: Run, job: Job, calls: str, stalled_after_ns: float) -> list[Open]:
    """The calls that ended badly after a party's last good one, as they stood before that.

    Empty unless one of them had lasted `stalled_after_ns`. Brief ones were queued behind it.
    """
    if job.went_on:
        return []
    bad = "status IN ('aborted', 'failed', 'threw')"
    limit = {"limit": stalled_after_ns}
    if not run.sql(f"FROM {calls} WHERE {bad} AND blocked_ns >= $limit LIMIT 1", limit):
        return []
    rows = run.sql(
        f"""WITH good AS (
                SELECT source_key, rank, max(start_ns) AS last_ns FROM {calls}
                WHERE status = 'ok' GROUP BY ALL
            ), ended AS (
                SELECT c.* FROM collectives c LEFT JOIN good
                    ON hash(source) = source_key AND c.rank IS NOT DISTINCT FROM good.rank
                WHERE {bad} AND coalesce(start_ns + duration_ns > last_ns, true)
            )
            SELECT e.* REPLACE (coalesce(g.seq, e.seq) AS seq, coalesce(g.kind, e.kind) AS kind,
                                coalesce(g.peer, e.peer) AS peer,
                                coalesce(g.bytes, e.bytes) AS bytes),
                   'call' AS what, NULL AS name, NULL AS thread, e.enqueue_ns AS "order",
                   NULL AS progress_ns, NULL AS blocked,
                   coalesce({BLOCKED_SQL} >= $limit, false) AS started
            FROM ended e LEFT JOIN group_calls g USING (source, comm_id, "group")""",
        limit,
    ).to_pylist()
    rows = [row for row in rows if row["source"] in job.processes]
    if not any(row["started"] for row in rows):
        return []
    return [open_item(job, row, (row["start_ns"] or 0) + (row["duration_ns"] or 0)) for row in rows]
