"""Each network interface over the run."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.stats import exact_sum_sql
from rankscope.model.query import records
from rankscope.model.readings import once_sql
from rankscope.store.run import Run

# Counters and the clock are not read at one instant, so a full link may read a little over.
# As in src/monitor/sources/nic_source.cc.
_ABOVE_LINK = 1.1


@dataclass(frozen=True)
class NicSummary:
    """Means are over time. A gap, as after a counter's reset, counts neither as idle nor busy."""

    host: str | None
    interface: str | None
    kind: str | None
    samples: int
    link_bytes_per_s: float | None
    rx_mean_bytes_per_s: float | None
    rx_peak_bytes_per_s: float | None
    tx_mean_bytes_per_s: float | None
    tx_peak_bytes_per_s: float | None
    above_link_speed: bool  # The driver may count in another unit than the kernel documents.


def summarise_nics(run: Run, nic: str) -> list[NicSummary]:
    """`nic` is the table from `load_readings`."""
    if not run.row_count("nic"):
        return []

    def rates(way: str) -> str:
        rate = f"{way}_bytes_per_s"
        return f"""
            round(coalesce(
                {exact_sum_sql(f"{rate} * (interval_ns / 1e9)")} /
                    nullif(sum(interval_ns) FILTER ({rate} IS NOT NULL) / 1e9, 0),
                max({rate})), 3) AS {way}_mean_bytes_per_s,
            max({rate}) AS {way}_peak_bytes_per_s"""

    rows = records(
        run,
        f"""
        SELECT host, interface, min(kind) AS kind, count(*) AS samples,
            max(link_bytes_per_s) AS link_bytes_per_s, {rates("rx")}, {rates("tx")},
            coalesce(bool_or(fullness > {_ABOVE_LINK}), false) AS above_link_speed
        FROM ({once_sql(nic, "1")}) GROUP BY host, interface ORDER BY host, interface
        """,
    )
    return [NicSummary(**row) for row in rows]
