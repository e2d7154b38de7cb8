"""Which heartbeats' CPU totals are stored.

A row a second for 1,024 ranks would be 600 million in a week. The values are totals, so a row that
is left out loses only the detail of when they rose.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rankscope.collect.clock import SECOND_NS
from rankscope.wire.message import Vitals

_ALL_FOR_NS = 300 * SECOND_NS  # A short job is judged in stretches of a second or two.
_THEN_EVERY_NS = 10 * SECOND_NS
# The start and end of a shortage are kept too: a change of this much in the share of waiting.
_WAIT_CHANGE = 0.2

_Row = dict[str, Any]


@dataclass(slots=True)
class _Series:
    stored: _Row
    latest: _Row
    wait_share: float = 0  # Just before the row that was stored.


class CpuRows:
    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._series: dict[str, _Series] = {}

    def add(self, source: str, vitals: Vitals, *, last: bool) -> None:
        """Each of a source's heartbeats must be later than the one before."""
        if not vitals.cpu:
            return
        row: _Row = {"source": source, "time_ns": vitals.time_ns, **vitals.cpu}
        series = self._series.setdefault(source, _Series(row, row))
        before, series.latest = series.latest, row
        waited_ns = (row["cpu_wait_ns"] or 0) - (before["cpu_wait_ns"] or 0)
        share = waited_ns / max(vitals.time_ns - before["time_ns"], 1)
        changed = abs(share - series.wait_share) >= _WAIT_CHANGE
        if changed and before is not series.stored:
            self._rows.append(before)
        young = vitals.time_ns - (vitals.process.started_ns or 0) < _ALL_FOR_NS
        due = before is row or vitals.time_ns - series.stored["time_ns"] >= _THEN_EVERY_NS
        if changed or young or due or last:
            self._rows.append(row)
            series.stored, series.wait_share = row, share
        if last:
            del self._series[source]

    def take(self) -> list[_Row]:
        rows, self._rows = self._rows, []
        return rows
