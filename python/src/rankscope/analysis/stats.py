"""Summary statistics whose values do not depend on the order in which rows are read.

Percentiles go by nearest rank. In a run of one part they are exact, and otherwise within 1%.
Floats are summed as decimals, so a run and its Parquet copy agree to the last digit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from rankscope.analysis.merging.spread import Spread, spread, values_at
from rankscope.analysis.merging.tally import Aggregate, count
from rankscope.model.kinds import FAILED_SQL

TROUBLES = {"failed": count(FAILED_SQL), "unfinished": count("status = 'unfinished'")}


def percentiles(value: str, summed: str = "NULL::INT") -> Aggregate:
    """What `p50_and_p99` reads."""
    return spread(value, f"quantile_disc({value}, [0.5, 0.99])", summed)


def p50_and_p99(found: Spread) -> list[Any]:
    if not found["count"]:
        return [None, None]
    places = [(found["count"] * percent - 1) // 100 for percent in (50, 99)]
    return found.get("exact") or values_at(found, places)


def times(column: str, summed: str | None = None) -> Aggregate:
    """What `Times.of` reads. `summed` is another column for the total."""
    return percentiles(column, summed or column)


@dataclass(frozen=True)
class Times:
    """Of the rows that have a duration. With none, everything but `count` is None."""

    count: int
    total_ns: int | None
    p50_ns: int | None
    p99_ns: int | None
    max_ns: int | None

    @classmethod
    def of(cls, found: Spread | None) -> Times:
        if found is None:
            return cls(0, None, None, None, None)
        p50_ns, p99_ns = p50_and_p99(found)
        return cls(found["count"], found["total"], p50_ns, p99_ns, found["max"])


@dataclass(frozen=True)
class Readings:
    samples: int
    mean: float
    min: float
    max: float
    p50: float
    p99: float


def thousandths(value: float) -> float:
    """Rounded as SQL rounds: a half goes away from 0."""
    if not math.isfinite(value * 1000):
        return value
    fraction, whole = math.modf(value * 1000)
    return (whole + int(2 * fraction)) / 1000


def size_class_sql(column: str) -> str:
    """The power of two at or above a size, which bounds the groups when sizes vary freely."""
    return f"CASE WHEN {column} > 0 THEN ceil(log2({column}))::INT WHEN {column} = 0 THEN -1 END"
