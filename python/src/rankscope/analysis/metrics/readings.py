"""The latest reading of each GPU and network interface."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rankscope.analysis.metrics.histograms import Labels

_MAX_DEVICES = 10_000  # More could not be shown within the limit on series.


@dataclass(frozen=True)
class Field:
    column: str
    metric: str  # A counter if it ends in `_total`.
    help: str
    scale: float = 1


@dataclass(frozen=True)
class Sampled:
    """A table of readings."""

    labels: tuple[str, ...]
    fields: tuple[Field, ...]

    @property
    def columns(self) -> list[str]:
        return [*self.labels, "source", "time_ns", *(field.column for field in self.fields)]


SAMPLED = {
    "gpu": Sampled(
        ("host", "index", "uuid", "partition", "via"),
        (
            Field("util_pct", "utilization_ratio", "The share of time busy.", 0.01),
            Field("power_w", "power_watts", "Power drawn by the card."),
            Field("memory_used_bytes", "memory_used_bytes", "Memory in use."),
            Field("temperature_c", "temperature_celsius", "The GPU's temperature."),
            Field("throttled_ns", "throttled_seconds_total", "Time throttled.", 1e-9),
            Field("sm_clock_mhz", "sm_clock_hertz", "The SM clock.", 1e6),
            Field("energy_j", "energy_joules_total", "Energy used by the card."),
            Field("ecc_errors", "ecc_errors_total", "ECC errors."),
            Field("memory_total_bytes", "memory_capacity_bytes", "Memory installed."),
        ),
    ),
    "nic": Sampled(
        ("host", "interface", "kind"),
        (
            Field("rx_bytes_per_s", "receive_bytes_per_second", "The latest receive rate."),
            Field("tx_bytes_per_s", "transmit_bytes_per_second", "The latest transmit rate."),
            Field("rx_bytes", "receive_bytes_total", "Bytes received."),
            Field("tx_bytes", "transmit_bytes_total", "Bytes transmitted."),
        ),
    ),
}


Series = tuple[str, Labels]  # A source and a device: times of different sources do not compare.
Reading = tuple[int, tuple[float | None, ...]]  # A time, and a value for each field.


class LatestReadings:
    def __init__(self) -> None:
        self.by_table: dict[str, dict[Series, Reading]] = {table: {} for table in SAMPLED}

    def add(self, table: str, rows: pa.RecordBatch) -> None:
        sampled, latest = SAMPLED[table], self.by_table[table]
        keys = {name: rows.column(name).cast(pa.string()) for name in ("source", *sampled.labels)}
        ordered = pa.table(
            {name: column.fill_null("") for name, column in keys.items()}
            | {"time_ns": rows.column("time_ns").fill_null(0)}
            | {field.column: rows.column(field.column) for field in sampled.fields}
        ).sort_by("time_ns")
        last = (
            ordered.append_column("row", pa.array(np.arange(ordered.num_rows)))
            .group_by(list(keys), use_threads=False)
            .aggregate([("row", "max")])
        )
        for row in zip(*ordered.take(last["row_max"]).to_pydict().values(), strict=True):
            series, (time_ns, *values) = (row[0], row[1 : len(keys)]), row[len(keys) :]
            if series not in latest or latest[series][0] <= time_ns:
                latest.pop(series, None)  # So that the first is the one longest unheard.
                latest[series] = (time_ns, tuple(values))
                if len(latest) > _MAX_DEVICES:
                    del latest[next(iter(latest))]
