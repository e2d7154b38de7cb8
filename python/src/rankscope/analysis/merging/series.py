"""Readings with each device counted once, as in `model.readings`, over the parts of a run.

Which series counts at a time depends on the first and last times of its rivals in the whole run. So
a part tallies every series, apart for each stretch between such times, and the merge chooses. The
merge also adds the interval that crosses a cut.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import pyarrow as pa

from rankscope.analysis.merging.tally import Aggregate, Group, Tally, Totals, least
from rankscope.model.query import Row, records
from rankscope.model.readings import LAGGED_SQL, MIDDLE_SQL, SENSIBLE_SQL
from rankscope.model.scratch import Scratch


class Extent(msgspec.Struct, array_like=True):
    """A series from its first row to its last, with the values that those have."""

    series: int
    device: int
    of_partition: bool
    scraped: bool
    tiebreak: int
    samples: int
    since: int
    until: int
    first: list[Any]
    last: list[Any]

    def preference(self) -> tuple[int, ...]:
        return (self.of_partition, self.scraped, -self.samples, self.tiebreak)


class SeriesDigest(msgspec.Struct):
    extents: list[Extent] = []
    groups: list[Group] = []


class SeriesTally:
    """Of a table for `once_sql`. `keys` say what a row is of; `edge` is what `Extent.first` holds.

    With `changes` a row is the interval since the series' previous one.
    """

    def __init__(
        self,
        keys: tuple[str, ...],
        columns: Mapping[str, Aggregate],
        edge: tuple[str, ...] = (),
        changes: bool = False,
    ) -> None:
        self.tally = Tally(("series", "stretch", *keys), {"at_ns": least("at_ns"), **columns})
        self._edge, self._changes = edge, changes

    def of_whole(self, scratch: Scratch, counted: str) -> SeriesDigest:
        """`counted` is a query for the rows that count."""
        rows = f"(SELECT * REPLACE (0 AS series), 0 AS stretch, 0 AS at_ns FROM ({counted}))"
        return SeriesDigest([], self.tally.of(scratch.run, rows, exact=True))

    def of_part(self, scratch: Scratch, table: str, value: str, more: str = "") -> SeriesDigest:
        """`more` are further columns, each behind a comma."""
        valued = f"(SELECT *, {value} AS value FROM {table} WHERE {SENSIBLE_SQL})"
        edge = ", ".join(f"{column} := {column}" for column in ("time_ns", *self._edge))
        found = records(
            scratch.run,
            f"""SELECT series, device, partition IS NOT NULL AS of_partition, scraped, tiebreak,
                    count(*) AS samples, min(struct_pack({edge})) AS first,
                    max(struct_pack({edge})) AS last
                FROM {valued} GROUP BY ALL""",
        )
        extents = []
        for row in found:
            (since, *first), (until, *last) = row.pop("first").values(), row.pop("last").values()
            extents.append(Extent(**row, since=since, until=until, first=first, last=last))
        if not extents:
            return SeriesDigest()
        rows = f"(SELECT *, time_ns AS at_ns {more} FROM {valued})"
        if self._changes:
            lagged = f"WITH valued AS {valued} SELECT * {LAGGED_SQL}"
            rows = f"(SELECT *, {MIDDLE_SQL} AS at_ns {more} FROM ({lagged}))"
        if pairs := [(key, ns) for key, times in _bounds(extents).items() for ns in times]:
            devices, times = zip(*pairs, strict=True)
            bounds = pa.table({"shared": pa.array(devices, pa.uint64()), "stretch": times})
            rows += (
                f" ASOF LEFT JOIN {scratch.rows(bounds)} ON device = shared AND at_ns >= stretch"
            )
        else:
            rows = f"(SELECT *, 0 AS stretch FROM {rows})"
        return SeriesDigest(extents, self.tally.of(scratch.run, rows))


class SeriesTotals:
    """`bridge` gives what the interval between two extents adds, and its `at_ns`, if anything."""

    def __init__(
        self, of: SeriesTally, bridge: Callable[[Extent, Extent], Row] | None = None
    ) -> None:
        self._tally, self._bridge = of.tally, bridge
        self._extents: dict[int, Extent] = {}
        self._totals = Totals(self._tally)

    def add(self, digest: SeriesDigest) -> None:
        groups = digest.groups
        for extent in digest.extents:
            held = self._extents.setdefault(extent.series, extent)
            if held is not extent:
                if self._bridge is not None:
                    bridged = self._bridge(held, extent) | {"series": held.series}
                    groups.append(self._tally.group(bridged))
                held.samples += extent.samples
                held.until, held.last = extent.until, extent.last
        # Stretches that only an earlier cut had kept apart become one.
        if bounds := _bounds(self._extents.values()):
            groups += self._totals.groups.values()
            self._totals = Totals(self._tally)
        at = len(self._tally.keys)
        for group in groups:
            times = bounds.get(self._extents[group[0]].device, ()) if bounds else ()
            group[1] = bisect_right(times, group[at])
        self._totals.add(groups)

    def counted(self) -> Iterator[Row]:
        """The groups at whose time no better series covers the device."""
        rivals = _by_device(self._extents.values())
        for row in self._totals.rows():
            own = self._extents.get(row["series"])
            if own is None or not any(
                rival.preference() < own.preference() and rival.since <= row["at_ns"] <= rival.until
                for rival in rivals[own.device]
            ):
                yield row

    def merged(self, rows: Iterable[Row], **same: Any) -> list[Row]:
        """Those of all series together, and of all values of the keys in `same`."""
        same |= {"series": 0, "stretch": 0}
        return Totals(self._tally, (self._tally.group(row | same) for row in rows)).rows()


def _by_device(extents: Iterable[Extent]) -> dict[int, list[Extent]]:
    found = defaultdict(list)
    for extent in extents:
        found[extent.device].append(extent)
    return found


def _bounds(extents: Iterable[Extent]) -> dict[int, list[int]]:
    """For each device with several series, the times from which one is there or is gone."""
    return {
        device: sorted({ns for extent in rivals for ns in (extent.since, extent.until + 1)})
        for device, rivals in _by_device(extents).items()
        if len(rivals) > 1
    }
