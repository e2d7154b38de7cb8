"""Spans by name."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.merging.tally import Group, Tally, Totals, count, in_order
from rankscope.analysis.stats import Times, times
from rankscope.engine import Tables
from rankscope.model.kinds import FAILED_SQL


@dataclass(frozen=True)
class SpanSummary:
    """Times include nested spans. Host and GPU timings of one name are kept apart."""

    name: str | None
    timer: str | None
    time: Times
    failed: int
    unfinished: int


SPANS = Tally(
    ("name", "timer"),
    {"time": times("duration_ns"), "failed": count("failed"), "unfinished": count("unfinished")},
)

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


def digest_spans(tables: Tables) -> tuple[list[Group], str]:
    """The groups of `SPANS`, and a table of `work_sql`. Leaves `tables.spans`."""
    tables.spans = spans = tables.scratch.scan(_ROWS)
    groups = SPANS.of(tables.run, spans, tables.part.is_whole)
    return groups, tables.scratch.table(work_sql(spans, "in_step"))


def work_sql(rows: str, in_step: str) -> str:
    """From when to when each rank was at work on each operation and device."""
    return f"""
        SELECT source_key, rank, op_key, device_key, {in_step} AS in_step,
            min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns
        FROM {rows} WHERE op_key IS NOT NULL OR device_key IS NOT NULL GROUP BY ALL"""


def summarise_spans(totals: Totals) -> list[SpanSummary]:
    """Longest total time first."""
    found = [SpanSummary(time=Times.of(row.pop("time")), **row) for row in totals.rows()]
    return sorted(found, key=lambda s: in_order(s.name, s.timer, largest=s.time.total_ns))
