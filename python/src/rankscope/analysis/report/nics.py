"""Each network interface over the run."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.merging.series import Extent, SeriesDigest, SeriesTally, SeriesTotals
from rankscope.analysis.merging.tally import (
    MILLIONTHS,
    count,
    in_order,
    least,
    millionths,
    most,
    total,
)
from rankscope.analysis.stats import thousandths
from rankscope.engine import Tables
from rankscope.model.query import Row
from rankscope.model.readings import once_sql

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


_WAYS = ("rx", "tx")
_NICS = SeriesTally(
    ("host", "interface"),
    {
        "kind": least("kind"),
        "samples": count(),
        "link_bytes_per_s": most("link_bytes_per_s"),
        "above_link_speed": most(f"fullness > {_ABOVE_LINK}"),
        **{f"{way}_peak": most(f"{way}_bytes_per_s") for way in _WAYS},
        **{f"{way}_bytes": millionths(f"{way}_bytes_per_s * (interval_ns / 1e9)") for way in _WAYS},
        **{
            f"{way}_ns": total(f"if({way}_bytes_per_s IS NULL, NULL, interval_ns)") for way in _WAYS
        },
    },
    edge=("host", "interface", "rx_bytes_per_s", "tx_bytes_per_s"),
)


def digest_nics(tables: Tables, nic: str) -> SeriesDigest:
    """`nic` is the table from `load_readings`."""
    if tables.part.is_whole:
        return _NICS.of_whole(tables.scratch, once_sql(nic, "1"))
    return _NICS.of_part(tables.scratch, nic, "1")


def _bridge(before: Extent, after: Extent) -> Row:
    """A part's first rates have held since the last sample before it."""
    host, interface, *rates = after.first
    row = {"host": host, "interface": interface, "at_ns": after.since}
    for way, rate in zip(_WAYS, rates, strict=True):
        if rate is not None and abs(rate) < 1e18:
            row[f"{way}_ns"] = interval_ns = after.since - before.until
            row[f"{way}_bytes"] = round(rate * (interval_ns / 1e9) * MILLIONTHS)
    return row


class NicTotals(SeriesTotals):
    def __init__(self) -> None:
        super().__init__(_NICS, _bridge)

    def summarise(self) -> list[NicSummary]:
        found = [
            NicSummary(
                **{key: row[key] for key in ("host", "interface", "kind", "samples")},
                link_bytes_per_s=row["link_bytes_per_s"],
                **_rates(row, "rx"),
                **_rates(row, "tx"),
                above_link_speed=bool(row["above_link_speed"]),
            )
            for row in self.merged(self.counted())
        ]
        return sorted(found, key=lambda nic: in_order(nic.host, nic.interface))


def _rates(row: Row, way: str) -> Row:
    mean = peak = row[f"{way}_peak"]
    if row[f"{way}_ns"] and row[f"{way}_bytes"] is not None:
        mean = row[f"{way}_bytes"] / MILLIONTHS / (row[f"{way}_ns"] / 1e9)
    return {f"{way}_mean_bytes_per_s": mean and thousandths(mean), f"{way}_peak_bytes_per_s": peak}
