"""`--scrape-field`: further metrics of an exporter, as rows of counters.csv."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

from rankscope.collect.scrape.exporter import Device
from rankscope.collect.scrape.exposition import METRIC_NAME, Series
from rankscope.errors import RankscopeError

MAX_FIELD_SERIES = 10_000
_MAX_NAME_CHARACTERS = 1024


class FieldSeries(NamedTuple):
    """The fields are columns of counters.csv."""

    name: str
    kind: str
    device: str | None


class Fields:
    """The metrics asked for. A name also matches behind a prefix, as AMD's exporter may add one."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        for name in self.names:
            if not METRIC_NAME.fullmatch(name):
                raise RankscopeError(
                    f"--scrape-field {name!r}: not a metric's name; use one such as"
                    " DCGM_FI_PROF_SM_ACTIVE or gpu_xgmi_link_rx"
                )
        # AMD's prefix need not end in an underscore.
        self._suffixes = tuple(
            name if name.startswith(("gpu_", "pcie_")) else f"_{name}" for name in self.names
        )

    def wants(self, name: str) -> bool:
        return name in self.names or name.endswith(self._suffixes)

    def missing_from(self, seen: set[str]) -> list[str]:
        return [
            name
            for name, suffix in zip(self.names, self._suffixes, strict=True)
            if name not in seen and not any(other.endswith(suffix) for other in seen)
        ]


def field_series(
    series: Series, device: Device | None, device_labels: frozenset[str], counters: set[str]
) -> FieldSeries:
    """Named as `metric{link_index="3"}`, with only the labels that its device does not imply."""
    implied = device_labels if device else frozenset()
    labels = {key: value for key, value in series.labels.items() if value and key not in implied}
    if device and device.partition:
        labels.pop("GPU_I_ID", None)
        labels["partition"] = device.partition
    pairs = ",".join(
        f"{key}={json.dumps(labels[key], ensure_ascii=False)}" for key in sorted(labels)
    )
    name = f"{series.name}{{{pairs}}}" if pairs else series.name
    if len(name) > _MAX_NAME_CHARACTERS:
        name = name[: _MAX_NAME_CHARACTERS - 1] + "…"
    is_counter = series.name in counters or series.name.removesuffix("_total") in counters
    is_code = series.name.upper().endswith(("XID_ERRORS", "XID_ERROR"))
    kind = "counter" if is_counter and not is_code else "gauge"
    return FieldSeries(name, kind, device.uuid if device else None)
