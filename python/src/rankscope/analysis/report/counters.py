"""Waits, counters and gauges. Their rows are cumulative, and are written only when they change."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from rankscope.model.query import Row, records
from rankscope.store.run import Run, open_run

_LATEST = """
    SELECT name, kind, source, rank, device, latest.* FROM (
        SELECT name, kind, source, rank, device,
            arg_max({'value': value, 'calls': calls, 'total_ns': total_ns, 'max_ns': max_ns,
                     'errors': errors}, (time_ns, calls, value)) AS latest
        FROM model.counters GROUP BY ALL)
    ORDER BY name, kind, rank, source, device
"""
_SERIES = ("name", "kind", "source", "rank", "device")


@dataclass(frozen=True)
class WaitSummary:
    """Summed over processes."""

    name: str | None
    calls: int
    total_ns: int
    mean_ns: int | None
    max_ns: int | None  # None if the longest wait came before the time asked for.
    errors: int


@dataclass(frozen=True)
class CounterSummary:
    """Of the latest value of each series, which is one process or device."""

    name: str | None
    kind: str | None
    series: int
    sum: float
    min: float
    max: float


def summarise_counters(run: Run) -> tuple[list[WaitSummary], list[CounterSummary]]:
    """Waits by total time, longest first, and the counters and gauges by name."""
    latest = records(run, _LATEST)
    before = _before_window(run) if latest else {}
    waits, counters = [], []
    for (name, kind), group in groupby(latest, key=lambda row: (row["name"], row["kind"])):
        rows = list(group)
        if kind == "wait":
            waits.append(_wait(name, [(row, before.get(_series(row), {})) for row in rows]))
        elif values := [row["value"] for row in rows if row["value"] is not None]:
            counters.append(
                CounterSummary(name, kind, len(values), sum(values), min(values), max(values))
            )
    return sorted(waits, key=lambda wait: -wait.total_ns), counters


def _series(row: Row) -> tuple[object, ...]:
    return tuple(row[key] for key in _SERIES)


def _before_window(run: Run) -> dict[tuple[object, ...], Row]:
    if run.since_ns is None:
        return {}
    with open_run(*run.paths, until_ns=run.since_ns - 1) as earlier:
        return {_series(row): row for row in records(earlier, _LATEST)}


def _wait(name: str | None, series: list[tuple[Row, Row]]) -> WaitSummary:
    def rise(column: str) -> int:
        return sum((now[column] or 0) - (then.get(column) or 0) for now, then in series)

    # A running maximum says something about the window only if it rose within it.
    longest = max(
        (now["max_ns"] for now, then in series if now["max_ns"] is not None), default=None
    )
    rose = any(now["max_ns"] == longest != then.get("max_ns") for now, then in series)
    calls, total_ns = rise("calls"), rise("total_ns")
    mean_ns = total_ns // calls if calls else None
    return WaitSummary(name, calls, total_ns, mean_ns, longest if rose else None, rise("errors"))
