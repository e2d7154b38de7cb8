"""Summary statistics whose values do not depend on the order in which rows are read.

Percentiles are exact and are values that occurred (nearest rank). Floating-point columns are
summed as decimals, so a run and its Parquet copy agree to the last digit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Times:
    """Of the rows that have a duration. With none, everything but `count` is None."""

    count: int
    total_ns: int | None
    p50_ns: int | None
    p99_ns: int | None
    max_ns: int | None

    @classmethod
    def from_sql(cls, value: dict[str, Any]) -> Times:
        p50, p99 = value["quantiles"] or (None, None)
        total = None if value["total"] is None else int(value["total"])
        return cls(value["count"], total, p50, p99, value["max"])


def times_sql(column: str, summed: str | None = None) -> str:
    """The aggregate that `Times.from_sql` reads. `summed` is another column for the total."""
    return (
        f"{{'count': count({column}), 'total': sum({summed or column}), 'max': max({column}),"
        f" 'quantiles': quantile_disc({column}, [0.5, 0.99])}}"
    )


@dataclass(frozen=True)
class Readings:
    samples: int
    mean: float
    min: float
    max: float
    p50: float
    p99: float


def exact_sum_sql(expression: str) -> str:
    return f"sum(try_cast({expression} AS DECIMAL(38, 6)))::DOUBLE"


def readings_sql(column: str) -> str:
    """The fields of `Readings`, as a struct."""
    return (
        f"{{'samples': count(*), 'mean': round({exact_sum_sql(column)} / count(*), 3),"
        f" 'min': min({column}), 'max': max({column}),"
        f" 'p50': quantile_disc({column}, 0.5), 'p99': quantile_disc({column}, 0.99)}}"
    )


def size_class_sql(column: str) -> str:
    """The power of two at or above a size, which bounds the groups when sizes vary freely."""
    return f"CASE WHEN {column} > 0 THEN ceil(log2({column}))::INT WHEN {column} = 0 THEN -1 END"


def whole(value: Any) -> int | None:
    """A SQL sum of integers arrives as a Decimal."""
    return None if value is None else int(value)
