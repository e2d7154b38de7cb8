"""Calls that ended badly, as when a watchdog ends a hang. They are rows, and no longer pending."""

from __future__ import annotations

from rankscope.analysis.why.hang.pending import Open, open_item
from rankscope.model.job import Job
from rankscope.model.kinds import FAILED_SQL
from rankscope.model.query import Row, records
from rankscope.model.relations import own_group_calls
from rankscope.model.windows import CALLS, around, last_active
from rankscope.store.run import Run


def any_call_failed(run: Run, calls: str) -> bool:
    """`calls` is `load_calls`' table."""
    return bool(records(run, f"FROM {calls} WHERE {FAILED_SQL} LIMIT 1"))


def load_aborted(
    run: Run, job: Job, stalled_after_ns: float, since_ns: int | None = None
) -> list[Open]:
    """The calls that ended badly after a party's last good one, as they stood before that.

    Those that had lasted `stalled_after_ns` count as started. Brief ones were queued behind them.
    """
    times = last_active(job.processes.values())
    return [
        open_item(job, row, (row["start_ns"] or 0) + (row["duration_ns"] or 0))
        for stretch, sources in around(run, CALLS, times, since_ns=since_ns or run.since_ns)
        for row in _last_failures(stretch, stalled_after_ns)
        if row["source"] in sources
    ]


def _last_failures(run: Run, stalled_after_ns: float) -> list[Row]:
    return records(
        run,
        f"""WITH good AS (
                SELECT source, rank, max(start_ns) AS last_ns
                FROM model.calls WHERE status = 'ok' AND kind <> 'teardown' GROUP BY ALL
            ), ended AS (
                SELECT c.* FROM model.calls c LEFT JOIN good
                    ON c.source = good.source AND c.rank IS NOT DISTINCT FROM good.rank
                WHERE {FAILED_SQL} AND coalesce(start_ns + duration_ns > last_ns, true)
            )
            SELECT e.* REPLACE (coalesce(g.seq, e.seq) AS seq, coalesce(g.kind, e.kind) AS kind,
                                coalesce(g.peer, e.peer) AS peer,
                                coalesce(g.bytes, e.bytes) AS bytes),
                   'call' AS what, NULL AS name, NULL AS thread, e.enqueue_ns AS "order",
                   NULL AS progress_ns, if(blocked_ns = 0 AND duration_ns > 0, 0, NULL) AS blocked,
                   coalesce(blocked_ns >= $limit, false) AS started
            FROM ended e LEFT JOIN {own_group_calls(run)} g USING (source, comm_id, "group")""",
        {"limit": stalled_after_ns},
    )
