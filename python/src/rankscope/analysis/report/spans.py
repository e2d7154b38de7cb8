"""Spans by name."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.query import records
from rankscope.analysis.scratch import Scratch
from rankscope.analysis.stats import FAILED_SQL, Times, times_sql
from rankscope.store.run import Run


@dataclass(frozen=True)
class SpanSummary:
    """Times include nested spans. Host and GPU timings of one name are kept apart."""

    name: str | None
    timer: str | None
    time: Times
    failed: int
    unfinished: int


def load_spans(scratch: Scratch) -> str:
    """Parses the spans once for all who need them. Keys are hashes, as in `load_calls`."""
    return scratch.table(
        f"""
        SELECT hash(source) AS source_key, rank::INTEGER AS rank, name, start_ns, duration_ns,
            try_cast(depth AS SMALLINT) AS depth,
            try_cast(timer AS ENUM ('host', 'cuda_event')) AS timer,
            CASE WHEN op IS NOT NULL THEN hash(op) END AS op_key,
            CASE WHEN device IS NOT NULL THEN hash(device) END AS device_key,
            step IS NOT NULL AS in_step, {FAILED_SQL} AS failed, status = 'unfinished' AS unfinished
        FROM spans
        """,
    )


def with_sources(spans: str) -> str:
    """The table from `load_spans` as a relation that has `source` again."""
    keys = "SELECT source, hash(source) AS source_key FROM sources"
    return f"(FROM {spans} JOIN ({keys}) USING (source_key))"


def summarise_spans(run: Run, spans: str) -> list[SpanSummary]:
    """Longest total time first. `spans` is the table from `load_spans`."""
    rows = records(
        run,
        f"""
        SELECT name, timer::TEXT AS timer, {times_sql("duration_ns")} AS time,
            count(*) FILTER (failed) AS failed, count(*) FILTER (unfinished) AS unfinished
        FROM {spans} GROUP BY name, timer ORDER BY sum(duration_ns) DESC NULLS LAST, name, timer
        """,
    )
    return [SpanSummary(**{**row, "time": Times.from_sql(row["time"])}) for row in rows]
