"""Collectives by kind and size."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.merging.tally import (
    Group,
    Tally,
    Totals,
    count,
    in_order,
    least,
    most,
    total,
)
from rankscope.analysis.stats import (
    TROUBLES,
    Times,
    p50_and_p99,
    percentiles,
    size_class_sql,
    times,
)
from rankscope.engine import Tables
from rankscope.model.calls import with_waits
from rankscope.model.query import records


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


COLLECTIVES = Tally(
    ("kind", "comm_size", "size_class"),
    {
        "min_bytes": least("bytes"),
        "max_bytes": most("bytes"),
        "total_bytes": total("bytes"),
        "count": count(),
        "time": times("blocked_ns", "waited_ns"),
        "busbw": percentiles("busbw"),
        **TROUBLES,
    },
)


def digest_collectives(tables: Tables) -> list[Group]:
    run, calls = tables.run, tables.calls
    if records(run, f"FROM {calls} WHERE blocked_ns < duration_ns LIMIT 1"):
        waits = with_waits(calls)
    else:  # None overlap.
        waits = f"(SELECT *, blocked_ns AS waited_ns FROM {calls})"
    rows = f"""(
        SELECT *, {size_class_sql("bytes")} AS size_class,
            if(isfinite(busbw_gb_per_s) AND blocked_ns = duration_ns, busbw_gb_per_s, NULL) AS busbw
        FROM {waits})"""
    return COLLECTIVES.of(run, rows, tables.part.is_whole)


def summarise_collectives(totals: Totals) -> list[CollectiveSummary]:
    """Longest total time first."""
    found = []
    for row in totals.rows():
        del row["size_class"]
        busbw, _ = p50_and_p99(row.pop("busbw"))
        row.update(time=Times.of(row["time"]), busbw_gb_per_s=busbw and float(f"{busbw:.6g}"))
        found.append(CollectiveSummary(**row))
    return sorted(
        found, key=lambda c: in_order(c.kind, c.comm_size, c.min_bytes, largest=c.time.total_ns)
    )
