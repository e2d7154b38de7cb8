"""What the charts need of one part of a large run, and how the parts are put together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import msgspec

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.part_samples import MergedSamples, cells_a_part, digest_samples
from rankscope.analysis.page.trends import SERIES, digest_series, merged_series, series_of
from rankscope.engine import Tables
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run


class ChartsDigest(msgspec.Struct):
    times: bytes = b""
    lives: bytes = b""
    series: dict[str, bytes] = {}


@dataclass(frozen=True)
class Charts:
    """A kind of digest."""

    name: ClassVar[str] = "page"
    result: ClassVar[object] = ChartsDigest

    def digest(self, tables: Tables) -> ChartsDigest:
        extent = _extent(tables)
        if extent is None:
            return ChartsDigest()
        times, lives = digest_samples(tables, *extent)
        if not (tables.run.row_count("gpu") or tables.run.row_count("nic")):
            return ChartsDigest(times, lives)
        series = series_of(tables.scratch).items()
        packed = {name: digest_series(tables.run, name, rows, *extent) for name, rows in series}
        return ChartsDigest(times, lives, packed)


def _extent(tables: Tables) -> tuple[int, int] | None:
    """The time in which the part's rows end, as far as the index tells."""
    run = tables.run
    ends = [ns for p in run.pieces() for ns in (p.first_end_ns, p.last_end_ns) if ns is not None]
    if not ends:
        return None
    first_ns = max(ns for ns in (min(ends), run.after_ns, run.since_ns) if ns is not None)
    last_ns = min(ns for ns in (max(ends), run.through_ns, run.until_ns) if ns is not None)
    return min(first_ns, last_ns), last_ns


class MergedCharts:
    """It has no more buckets than its parts have cells."""

    def __init__(
        self, run: Run, period: tuple[int, int], parts: int, buckets: int, trend_axis: Axis
    ) -> None:
        axis = Axis.over(*period, min(buckets, parts * cells_a_part(run)))
        self.samples = MergedSamples(run, axis, period)
        self._series = {name: merged_series(run, name, trend_axis) for name in SERIES}

    def add(self, digest: ChartsDigest) -> None:
        self.samples.add(digest.times, digest.lives)
        for name, packed in digest.series.items():
            self._series[name].add(packed)

    def series(self, scratch: Scratch) -> dict[str, str]:
        """As `series_of`, less those that have no rows."""
        tables = {name: folded.table(scratch) for name, folded in self._series.items()}
        return {name: f"FROM {table}" for name, table in tables.items() if table}
