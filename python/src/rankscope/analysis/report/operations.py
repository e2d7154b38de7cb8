"""Operations by name: end to end, compile, execution and bytes."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.stats import Times, times_sql, whole
from rankscope.model.kinds import FAILED_SQL
from rankscope.model.query import records
from rankscope.store.run import Run


@dataclass(frozen=True)
class OperationSummary:
    """`execution` is the longest worker's time from its first row to its last, on its own clock."""

    name: str | None
    count: int
    end_to_end: Times
    compile: Times
    execution: Times
    total_bytes: int | None
    failed: int
    unfinished: int
    slowest_op: str | None


def summarise_operations(run: Run, calls: str, spans: str) -> list[OperationSummary]:
    """Longest total time first. One that is still open counts as unfinished."""
    if not run.row_count("operations") and not run.row_count("pending"):
        return []
    parts = [(name, number) for number, names in run.identities.starts.items() for name in names]
    rows = records(
        run,
        f"""
        WITH attempts AS (SELECT source, source_key, attempt, unended FROM model.processes),
        ended AS MATERIALIZED (
            SELECT source, op, name, start_ns, duration_ns, bytes, status FROM model.operations),
        own AS (
            FROM ended UNION ALL BY NAME
            SELECT source, op, name, 'unfinished' AS status
            FROM model.pending ANTI JOIN ended USING (source, start_ns)
            WHERE what = 'operation' AND source IN (SELECT source FROM attempts WHERE unended)),
        work AS (
            SELECT op_key, source_key, rank, true AS in_step, min(start_ns) AS start_ns,
                max(start_ns + duration_ns) AS end_ns
            FROM {calls} GROUP BY op_key, source_key, rank
            UNION ALL
            SELECT op_key, source_key, rank, in_step, start_ns, start_ns + duration_ns
            FROM {spans}),
        workers AS (
            SELECT op_key, attempt, max(end_ns) - min(start_ns) AS ns
            FROM work JOIN attempts USING (source_key)
            WHERE op_key IS NOT NULL AND (rank IS NOT NULL OR in_step)
            GROUP BY op_key, attempt, source_key, rank),
        executed AS (
            -- A coordinator may outlive its workers' attempts.
            SELECT source, op, arg_max(ns, (attempt, coalesce(ns, -1))) AS ns
            FROM (SELECT DISTINCT source, op FROM own)
            JOIN (SELECT unnest($sources::TEXT[]) AS source, unnest($attempts::BIGINT[]) AS attempt)
                USING (source)
            JOIN (SELECT op_key, attempt, max(ns) AS ns FROM workers GROUP BY ALL) USING (attempt)
            WHERE op_key = hash(op) GROUP BY source, op),
        compiled AS (
            SELECT op, attempt, max(ns) AS ns FROM (
                SELECT op, source, sum(duration_ns)::BIGINT AS ns
                FROM model.compiles GROUP BY op, source, for_rank)
            JOIN attempts USING (source) GROUP BY ALL)
        SELECT name, count(*) AS count, {times_sql("duration_ns")} AS end_to_end,
            {times_sql("compiled.ns")} AS compile, {times_sql("executed.ns")} AS execution,
            sum(bytes) AS total_bytes, count(*) FILTER ({FAILED_SQL}) AS failed,
            count(*) FILTER (status = 'unfinished') AS unfinished,
            arg_max(own.op, (coalesce(duration_ns, -1), own.op)) AS slowest_op
        FROM own
        LEFT JOIN attempts USING (source)
        LEFT JOIN compiled ON compiled.op = own.op AND compiled.attempt = attempts.attempt
        LEFT JOIN executed ON executed.op = own.op AND executed.source = own.source
            AND status IS DISTINCT FROM 'unfinished'
        GROUP BY name ORDER BY sum(duration_ns) DESC NULLS LAST, name
        """,
        {"sources": [source for source, _ in parts], "attempts": [number for _, number in parts]},
    )
    for row in rows:
        row["total_bytes"] = whole(row["total_bytes"])
        row.update(
            {key: Times.from_sql(row[key]) for key in ("end_to_end", "compile", "execution")}
        )
    return [OperationSummary(**row) for row in rows]
