"""Collectives by kind and size."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.stats import Times, size_class_sql, times_sql, whole
from rankscope.model.calls import with_waits
from rankscope.model.kinds import FAILED_SQL
from rankscope.model.query import records
from rankscope.store.run import Run


@dataclass(frozen=True)
class CollectiveSummary:
    """Calls of one kind, communicator size and power-of-two class of sizes; one call a rank."""

    kind: str | None
    comm_size: int | None
    min_bytes: int | None
    max_bytes: int | None
    total_bytes: int | None
    count: int  # With those that have no duration, as in some imports.
    time: Times  # In which a thread was blocked. The total has a wait for several calls once.
    busbw_gb_per_s: float | None  # The median blocking call's.
    failed: int
    unfinished: int


def summarise_collectives(run: Run, calls: str) -> list[CollectiveSummary]:
    """Longest total time first. `calls` is the table from `load_calls`."""
    waits, summed = calls, "blocked_ns"
    if records(run, f"FROM {calls} WHERE blocked_ns < duration_ns LIMIT 1"):  # Else none overlap.
        waits, summed = with_waits(calls), "waited_ns"
    rows = records(
        run,
        f"""
        SELECT kind::TEXT AS kind, comm_size, min(bytes) AS min_bytes, max(bytes) AS max_bytes,
            sum(bytes) AS total_bytes, count(*) AS count,
            {times_sql("blocked_ns", summed)} AS time,
            quantile_disc(busbw_gb_per_s, 0.5)
                FILTER (isfinite(busbw_gb_per_s) AND blocked_ns = duration_ns) AS busbw,
            count(*) FILTER ({FAILED_SQL}) AS failed,
            count(*) FILTER (status = 'unfinished') AS unfinished
        FROM {waits} AS calls GROUP BY calls.kind, comm_size, {size_class_sql("bytes")}
        ORDER BY sum({summed}) DESC NULLS LAST, 1, 2, 3
        """,
    )
    return [
        CollectiveSummary(
            row["kind"],
            row["comm_size"],
            row["min_bytes"],
            row["max_bytes"],
            whole(row["total_bytes"]),
            row["count"],
            Times.from_sql(row["time"]),
            None if row["busbw"] is None else float(f"{row['busbw']:.6g}"),
            row["failed"],
            row["unfinished"],
        )
        for row in rows
    ]
