"""Applies an exporter's rules to its series: a reading for each card and each partition."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rankscope.collect.scrape.exporter import Device, Exporter, Rule
from rankscope.collect.scrape.exposition import Series
from rankscope.store.schema import TABLES

_INTEGERS = {column.name for column in TABLES["gpu"].columns if column.type == "int"}
_NEVER_ZERO = {"power_w", "energy_j", "temperature_c", "memory_temperature_c"}
_HIGHEST = {
    "util_pct": 100,
    "memory_util_pct": 100,
    "temperature_c": 254,
    "memory_temperature_c": 254,
}


@dataclass
class Reading:
    values: dict[str, float | str] = field(default_factory=dict)  # By column.
    refused: dict[str, str] = field(default_factory=dict)  # Why a column that was sent is empty.


class _Unusable(Exception):
    pass


def usable(exporter: Exporter, series: Series) -> float | None:
    return None if series.value is None or exporter.is_blank(series.value) else series.value


def read_devices(
    exporter: Exporter, located: Iterable[tuple[Series, Device | None]]
) -> dict[Device, Reading]:
    of_partition = {
        metric: rule.column in exporter.partition_columns
        for rule in exporter.rules
        for metric in rule.metrics
    }

    def order(series: Series) -> tuple[float, bool]:
        return exporter.order(series), usable(exporter, series) is None

    chosen: dict[Device, dict[str, Series]] = defaultdict(dict)
    for series, device in located:
        if device is None or (metric := exporter.metric(series, device)) not in of_partition:
            continue
        metrics = chosen[device.card if device.partition and not of_partition[metric] else device]
        if metric not in metrics or order(series) < order(metrics[metric]):
            metrics[metric] = series
    return {device: _read(exporter, metrics) for device, metrics in chosen.items()}


def _read(exporter: Exporter, metrics: Mapping[str, Series]) -> Reading:
    reading = Reading()
    for rule in exporter.rules:
        if rule.column in reading.values:
            continue
        terms = [metrics[metric] for metric in rule.metrics if metric in metrics]
        if len(terms) < (1 if rule.any_of else len(rule.metrics)):
            continue
        try:
            reading.values[rule.column] = _value(exporter, rule, terms)
            reading.refused.pop(rule.column, None)
        except _Unusable as why:
            reading.refused.setdefault(rule.column, str(why))
    return reading


def _value(exporter: Exporter, rule: Rule, terms: list[Series]) -> float | str:
    total = 0.0
    for series in terms:
        if series.value is None:
            raise _Unusable(f"{series.name} is not a number")
        if exporter.is_blank(series.value):
            raise _Unusable(f"{series.name} holds the exporter's blank value")
        total += series.value
    # Dividing gives the nearest double, which multiplying by 1e-3 does not.
    total = total * rule.scale if rule.scale >= 1 else total / round(1 / rule.scale)
    if total == 0 and rule.column in _NEVER_ZERO:
        raise _Unusable(f"{terms[0].name} is 0, as from a sensor that is not supported")
    if 0 <= total < 2**63:
        value = rule.convert(total) if rule.convert else total
        if isinstance(value, str):
            return value
        if value <= _HIGHEST.get(rule.column, value):
            return round(value) if rule.column in _INTEGERS else value
    raise _Unusable(f"{terms[0].name} is out of range")
