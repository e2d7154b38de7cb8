"""Each GPU's levels, such as its power, and its changes, such as the energy that it used.

All measures are tallied at once, from a table with a row for each reading and measure.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from rankscope.analysis.merging.series import Extent, SeriesDigest, SeriesTally, SeriesTotals
from rankscope.analysis.merging.spread import bucket_of, bucket_sql
from rankscope.analysis.merging.tally import MILLIONTHS, count, distinct, least, millionths
from rankscope.analysis.stats import Readings, p50_and_p99, percentiles, thousandths
from rankscope.engine import Tables
from rankscope.model.kinds import listed
from rankscope.model.query import Row
from rankscope.model.readings import (
    GAP_INTERVALS,
    POWER_SQL,
    RISE_SQL,
    THROTTLED_SQL,
    once_sql,
    rise,
)

LEVELS = {
    "util_pct": "util_pct",
    "memory_used_bytes": "memory_used_bytes",
    "power_w": POWER_SQL,
    "temperature_c": "temperature_c",
}
_BY_PARTITION = ("util_pct", "memory_used_bytes")
_COUNTERS = ("energy_j", "throttled_ns", "ecc_errors")
_INTEGRALS = {"watt_seconds": POWER_SQL, "throttled_seconds": THROTTLED_SQL}
_IS_INTEGRAL = f"measure IN {listed(_INTEGRALS)}"

_LEVELS = SeriesTally(
    ("measure", "card", "share"),
    {
        "times": distinct("if(measure = 'samples', time_ns, NULL)"),
        "sum": millionths("value"),
        "spread": percentiles("if(measure = 'samples', NULL, value)"),
    },
)
# An integral leaves out the gaps in which nothing was read. Only the whole run tells what is a
# gap, so its intervals are kept apart by their `length`, which is a bucket.
_CHANGES = SeriesTally(
    ("measure", "card", "length"),
    {
        "intervals": count(),
        "elapsed_ns": least("elapsed_ns"),
        "sum": millionths(
            f"""CASE measure WHEN 'watt_seconds' THEN (value + previous) / 2 * (elapsed_ns / 1e9)
                    WHEN 'throttled_seconds' THEN previous * (elapsed_ns / 1e9)
                    ELSE {RISE_SQL} END"""
        ),
    },
    edge=("amount", "measure", "card"),
    changes=True,
)


@dataclass
class Measured:
    samples: int = 0
    levels: dict[tuple[str, str | None], Readings] = field(default_factory=dict)  # By partition.
    changes: dict[str, float] = field(default_factory=dict)


class ReadingsDigest(msgspec.Struct):
    levels: SeriesDigest = msgspec.field(default_factory=SeriesDigest)
    changes: SeriesDigest = msgspec.field(default_factory=SeriesDigest)


def digest_readings(tables: Tables, gpu: str) -> ReadingsDigest:
    """`gpu` is the table from `load_readings`."""
    scratch = tables.scratch
    levels = _by_measure(gpu, LEVELS | {"samples": "1"})
    changes = _by_measure(gpu, {name: name for name in _COUNTERS} | _INTEGRALS)
    if not tables.part.is_whole:
        length = f", if({_IS_INTEGRAL}, {bucket_sql('elapsed_ns')}, 0) AS length"
        return ReadingsDigest(
            _LEVELS.of_part(scratch, levels, "amount"),
            _CHANGES.of_part(scratch, changes, "amount", length),
        )
    without_gaps = f"""
        SELECT *, 0 AS length FROM ({once_sql(changes, "amount", changes=True)})
        QUALIFY NOT {_IS_INTEGRAL} OR elapsed_ns <=
            {GAP_INTERVALS} * quantile_disc(elapsed_ns, 0.5) OVER (PARTITION BY series)"""
    return ReadingsDigest(
        _LEVELS.of_whole(scratch, once_sql(levels, "amount")),
        _CHANGES.of_whole(scratch, without_gaps),
    )


def _by_measure(gpu: str, measures: Mapping[str, str]) -> str:
    """Each measure of a card, or of a `share` of it, is a device with series of its own."""
    selects = (
        f"""SELECT '{name}' AS measure, hash(device) AS card,
                {"partition" if name in _BY_PARTITION else "NULL::TEXT"} AS share,
                hash(hash(card, share, measure)) AS device, hash(hash(series, measure)) AS series,
                partition, scraped, tiebreak, time_ns, ({value})::DOUBLE AS amount
            FROM {gpu}"""
        for name, value in measures.items()
    )
    return f"({' UNION ALL '.join(selects)})"


def _bridge(before: Extent, after: Extent) -> Row:
    previous, (value, measure, card) = before.last[0], after.first
    elapsed_ns = after.since - before.until
    if measure in _INTEGRALS:
        height = (value + previous) / 2 if measure == "watt_seconds" else previous
        amount, length = height * (elapsed_ns / 1e9), bucket_of(elapsed_ns)
    else:
        amount, length = rise(previous, value), 0
    row = {"measure": measure, "card": card, "length": length, "sum": round(amount * MILLIONTHS)}
    return row | {"intervals": 1, "elapsed_ns": elapsed_ns, "at_ns": after.since - elapsed_ns // 2}


class ReadingTotals:
    def __init__(self) -> None:
        self._levels, self._changes = SeriesTotals(_LEVELS), SeriesTotals(_CHANGES, _bridge)

    def add(self, digest: ReadingsDigest) -> None:
        self._levels.add(digest.levels)
        self._changes.add(digest.changes)

    def by_card(self) -> dict[int, Measured]:
        """By the hash of its `device`."""
        cards: dict[int, Measured] = defaultdict(Measured)
        for row in self._levels.merged(self._levels.counted()):
            if row["measure"] == "samples":
                cards[row["card"]].samples = row["times"]
            else:
                cards[row["card"]].levels[row["measure"], row["share"]] = _readings(row)
        for row in self._changes.merged(_without_gaps(self._changes.counted()), length=0):
            if row["sum"] is not None:
                cards[row["card"]].changes[row["measure"]] = row["sum"] / MILLIONTHS
        return cards


def _readings(row: Row) -> Readings:
    found = row["spread"]
    values = [found["min"], found["max"], *p50_and_p99(found)]
    if row["measure"] == "memory_used_bytes":
        values = [round(value) for value in values]
    return Readings(found["count"], thousandths(row["sum"] / MILLIONTHS / found["count"]), *values)


def _without_gaps(rows: Iterable[Row]) -> Iterator[Row]:
    by_length = sorted(
        rows, key=lambda row: (row["series"], row["card"], row["measure"], row["length"])
    )
    for _, group in groupby(
        by_length, key=lambda row: (row["series"], row["card"], row["measure"])
    ):
        alike = list(group)
        before_median = (sum(row["intervals"] for row in alike) - 1) // 2
        for usual in alike:
            before_median -= usual["intervals"]
            if before_median < 0:
                break
        for row in alike:
            if not row["length"] or row["elapsed_ns"] <= GAP_INTERVALS * usual["elapsed_ns"]:
                yield row
