"""Spans by name."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.stats import Times, times_sql
from rankscope.model.kinds import FAILED_SQL
from rankscope.model.query import records
from rankscope.model.scratch import Scratch
from rankscope.model.spans import load_timed_spans


@dataclass(frozen=True)
class SpanSummary:
    """Times include nested spans. Host and GPU timings of one name are kept apart."""

    name: str | None
    timer: str | None
    time: Times
    failed: int
    unfinished: int


# Keys are hashes, as in `load_calls`.
_ROWS = f"""
    SELECT source_key, rank::INTEGER AS rank, name, start_ns, duration_ns,
        try_cast(depth AS SMALLINT) AS depth, try_cast(thread AS INTEGER) AS thread, on_gpu,
        try_cast(timer AS ENUM ('host', 'cuda_event')) AS timer,
        CASE WHEN op IS NOT NULL THEN hash(op) END AS op_key,
        CASE WHEN device IS NOT NULL THEN hash(device) END AS device_key,
        step IS NOT NULL AS in_step, {FAILED_SQL} AS failed, status = 'unfinished' AS unfinished
    FROM model.spans
"""


def load_spans(scratch: Scratch) -> tuple[list[SpanSummary], str, str]:
    """The summaries, longest total first, a table of each worker's spans merged by name, and
    `load_timed_spans`' table.

    In the first a row is of one operation and device; `duration_ns` reaches from the first start
    to the last end, and `total_ns` is the sum. The wide rows are let go, for the calls' sake.
    """
    with Scratch(scratch.run) as briefly:
        spans = briefly.table(_ROWS)
        rows = records(
            scratch.run,
            f"""
            SELECT name, timer::TEXT AS timer, {times_sql("duration_ns")} AS time,
                count(*) FILTER (failed) AS failed, count(*) FILTER (unfinished) AS unfinished
            FROM {spans} GROUP BY name, timer ORDER BY sum(duration_ns) DESC NULLS LAST, name, timer
            """,
        )
        merged = scratch.table(
            f"""
            SELECT source, merged.* FROM (
                SELECT source_key, rank, name, op_key, device_key, in_step, max(depth) AS depth,
                    min(start_ns) AS start_ns, sum(duration_ns) AS total_ns,
                    max(start_ns + duration_ns) - min(start_ns) AS duration_ns
                FROM {spans} GROUP BY source_key, rank, name, op_key, device_key, in_step) AS merged
            JOIN model.processes USING (source_key)
            """
        )
        timed = load_timed_spans(scratch, spans)
    summaries = [SpanSummary(**{**row, "time": Times.from_sql(row["time"])}) for row in rows]
    return summaries, merged, timed
