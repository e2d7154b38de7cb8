"""How values are spread: exact percentiles, or a logarithmic histogram that merges.

A bucket is 1% wide, so its middle is within 0.5% of all its values, and within 1% once it is
rounded to a whole number. The count, the total and both extremes are exact.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from rankscope.analysis.merging.tally import Aggregate

# `count`, `total`, `min`, `max`, and either `exact` percentiles or the counts of `buckets`.
Spread = dict[str, Any]

_RATIO = 1.01
MIDDLE_WITHIN = 0.0051  # With the rounding to five digits.
# Buckets of positive values have positive numbers. Anything nearer to 0 than this shares one.
_LEAST, _BUCKET_OF_ONE = 1e-21, 5000
_PER_LOG = 1 / math.log(_RATIO)


def bucket_sql(value: str) -> str:
    size = f"greatest(abs(({value})::DOUBLE), {_LEAST})"
    return f"sign({value}) * ((ln({size}) * {_PER_LOG}::DOUBLE)::INT + {_BUCKET_OF_ONE})"


def bucket_of(value: int) -> int:
    """As `bucket_sql`, for a length of time."""
    return round(math.log(value) * _PER_LOG) + _BUCKET_OF_ONE if value > 0 else 0


def spread(value: str, exact: str, summed: str = "NULL::INT") -> Aggregate:
    """Of finite values. `exact` is an aggregate for a list of percentiles; `summed` is whole."""
    shared = f"'count': count({value}), 'total': sum({summed})"
    shared += f", 'min': min({value}), 'max': max({value})"
    histogram = f"{{{shared}, 'buckets': histogram({bucket_sql(value)})}}"
    return Aggregate(histogram, _merge, _read, f"{{{shared}, 'exact': {exact}}}")


def _read(found: Spread) -> Spread:
    if found["total"] is not None:
        found["total"] = int(found["total"])
    if "buckets" in found:
        found["buckets"] = {str(bucket): n for bucket, n in found["buckets"] or ()}
    return found


def _merge(into: Spread, more: Spread) -> Spread:
    if not (into["count"] and more["count"]):
        return into if into["count"] else more
    into["count"] += more["count"]
    into["min"], into["max"] = min(into["min"], more["min"]), max(into["max"], more["max"])
    if more["total"] is not None:
        into["total"] += more["total"]
    buckets = into["buckets"]
    for bucket, n in more["buckets"].items():
        buckets[bucket] = buckets.get(bucket, 0) + n
    return into


def values_at(found: Spread, places: Sequence[int]) -> list[Any]:
    """About the values at these places, from 0, were all of them sorted."""
    buckets = sorted((int(bucket), n) for bucket, n in found["buckets"].items())
    passed = list(accumulate(n for _, n in buckets))
    low, high = found["min"], found["max"]

    def value_at(place: int) -> Any:
        if place in (0, found["count"] - 1):
            return high if place else low
        bucket = buckets[bisect_right(passed, place)][0]
        middle = bucket and math.copysign(_RATIO ** (abs(bucket) - _BUCKET_OF_ONE), bucket)
        return min(
            max(round(middle) if isinstance(low, int) else float(f"{middle:.5g}"), low), high
        )

    return [value_at(place) for place in places]
