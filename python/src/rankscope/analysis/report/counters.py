"""Waits, counters and gauges. Their rows are cumulative, and are written only when they change."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, NamedTuple

from rankscope.analysis.merging.tally import in_order
from rankscope.engine import Kind, Tables, digests, is_complete, plan
from rankscope.model.query import records
from rankscope.store.run import Run

_LATEST = """
    SELECT name, kind, rank, source, device, latest.* FROM (
        SELECT name, kind, source, rank, device,
            arg_max({'value': value, 'calls': calls, 'total_ns': total_ns, 'max_ns': max_ns,
                     'errors': errors}, (time_ns, calls, value)) AS latest
        FROM model.counters GROUP BY ALL)
"""
_Series = tuple[str | None, str | None, int | None, str | None, str | None]


class Latest(NamedTuple):
    """A series' last row in a part."""

    name: str | None = None
    kind: str | None = None
    rank: int | None = None
    source: str | None = None
    device: str | None = None
    value: str | None = None  # As text, since JSON has no NaN or infinity.
    calls: int | None = None
    total_ns: int | None = None
    max_ns: int | None = None
    errors: int | None = None

    @property
    def series(self) -> _Series:
        return self[:5]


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


@dataclass(frozen=True)
class LatestCounters:
    """A kind of digest."""

    name: ClassVar[str] = "counters"
    result: ClassVar[object] = list[Latest]

    def digest(self, tables: Tables) -> list[Latest]:
        rows = records(tables.run, _LATEST) if tables.run.row_count("counters") else []
        for row in rows:
            row["value"] = None if row["value"] is None else repr(row["value"])
        return [Latest(**row) for row in rows]


class CounterTotals:
    def __init__(self) -> None:
        self._latest: dict[_Series, Latest] = {}

    def add(self, digest: list[Latest]) -> None:
        self._latest.update((row.series, row) for row in digest)

    def summarise(self, run: Run, lasting: Kind) -> tuple[list[WaitSummary], list[CounterSummary]]:
        """Waits by total time, longest first, and the counters and gauges by name.

        `lasting` is the kind of digest that keeps them, as `counters`, once rows have expired.
        """
        latest = sorted(self._latest.values(), key=lambda row: in_order(*row.series))
        before = _before_window(run, {row.series for row in latest if row.kind == "wait"}, lasting)
        waits, counters = [], []
        for (name, kind), rows in groupby(latest, key=lambda row: (row.name, row.kind)):
            if kind == "wait":
                waits.append(_wait(name, [(row, before.get(row.series, Latest())) for row in rows]))
            elif values := [float(row.value) for row in rows if row.value is not None]:
                counters.append(
                    CounterSummary(name, kind, len(values), sum(values), min(values), max(values))
                )
        return sorted(waits, key=lambda wait: -wait.total_ns), counters


def _before_window(run: Run, wanted: set[_Series], lasting: Kind) -> dict[_Series, Latest]:
    """Goes back only as far as it takes to find them."""
    found: dict[_Series, Latest] = {}
    if run.since_ns is None or not wanted:
        return found
    with run.within(None, run.since_ns - 1) as earlier:
        for part, [rows] in digests(earlier, [LatestCounters()], plan(earlier)[::-1]):
            if not is_complete(earlier, LatestCounters(), part):
                [(_, [summary])] = digests(earlier, [lasting], [part])
                rows = summary.counters
            found = {row.series: row for row in rows} | found
            if wanted <= found.keys():
                break
    return found


def _wait(name: str | None, series: list[tuple[Latest, Latest]]) -> WaitSummary:
    def rise(column: str) -> int:
        return sum(
            (getattr(now, column) or 0) - (getattr(then, column) or 0) for now, then in series
        )

    # A running maximum says something about the window only if it rose within it.
    longest = max((now.max_ns for now, _ in series if now.max_ns is not None), default=None)
    rose = any(now.max_ns == longest != then.max_ns for now, then in series)
    calls, total_ns = rise("calls"), rise("total_ns")
    mean_ns = total_ns // calls if calls else None
    return WaitSummary(name, calls, total_ns, mean_ns, longest if rose else None, rise("errors"))
