"""Tells a change from noise.

Samples are compared in strata of like with like, such as calls of one size or compiles of one
source file. A quantity is the weighted mean of its strata's medians, and its spread is the same
mean of their quartiles. It has changed when the two runs' spreads do not overlap; with few samples
they must also lie well apart. Quartiles, so that one cold start neither is nor hides a change.
In a run of several parts they come from a histogram, and are moved apart by its error.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from rankscope.analysis.merging.spread import MIDDLE_WITHIN, Spread, spread, values_at
from rankscope.analysis.merging.tally import Aggregate
from rankscope.model.query import Row

Finding = Literal[
    "higher", "lower", "same", "minor", "noise", "too_few_samples", "added", "removed"
]
Metric = Literal["time_ns", "calls", "bytes"]

MIN_SAMPLES = 3  # The fewest that have a median with a quartile on each side.
_MIN_PAIRS = 5  # So many all move one way by chance once in 32 times.
# Among hundreds of passes some move by chance, so a part must move this share of the whole.
MATERIAL = 0.01
# The quartiles of a few samples are rough. The gap that is asked for falls to none at 23 samples.
_APART_SCALE, _APART_OFFSET = 16, 0.7


class Stratum(NamedTuple):
    samples: int
    median: float
    low: float
    high: float


Strata = dict[Hashable, Stratum]
Measured = Mapping[Hashable, Strata]  # By what is compared.


@dataclass(frozen=True)
class Estimate:
    samples: int
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Change:
    name: str
    metric: Metric
    per: str  # What one value is of: an operation, a compile, a call or the run.
    before: Estimate | None
    after: Estimate | None
    change_pct: float | None
    finding: Finding

    def importance(self) -> tuple[object, ...]:
        """A key that sorts changes first, times before counts, and then the largest first."""
        old, new = (side.value if side else 0 for side in (self.before, self.after))
        changed = self.finding in ("higher", "lower", "added", "removed")
        return (not changed, get_args(Metric).index(self.metric), -abs(new - old), self.name)


def quartiles(value: str) -> Aggregate:
    """What `stratum_of` reads."""
    value = f"({value})::DOUBLE"
    return spread(value, f"quantile_cont({value}, [0.5, 0.25, 0.75])")


def stratum_of(found: Spread) -> Stratum:
    samples = found["count"]
    if "exact" in found:
        return Stratum(samples, *found["exact"])
    places = [(samples - 1) * share for share in (0.5, 0.25, 0.75)]
    below, above = (values_at(found, list(map(way, places))) for way in (math.floor, math.ceil))
    median, low, high = (
        a + (b - a) * (place % 1) for a, b, place in zip(below, above, places, strict=True)
    )
    if samples > 2:  # The extremes are exact.
        low = max(low - MIDDLE_WITHIN * abs(low), found["min"])
        high = min(high + MIDDLE_WITHIN * abs(high), found["max"])
    return Stratum(samples, median, low, high)


def measure(rows: Iterable[Row], column: str = "value") -> dict[Hashable, Strata]:
    """The strata of each `key`, from rows with a column of `quartiles` and perhaps a `stratum`."""
    found: dict[Hashable, Strata] = defaultdict(dict)
    for row in rows:
        if row[column]["count"]:
            found[row["key"]][row.get("stratum", 0)] = stratum_of(row[column])
    return found


def estimate(strata: Iterable[Stratum]) -> Estimate | None:
    listed = list(strata)
    samples = sum(stratum.samples for stratum in listed)
    if not samples:
        return None
    median, low, high = (
        round(math.fsum(s.samples * s[field] for s in listed) / samples, 3) for field in (1, 2, 3)
    )
    return Estimate(samples, median, low, high)


@dataclass(frozen=True)
class Comparison:
    """Up to `min_change`, a share, a quantity is the same; up to `floor` its change is minor."""

    metric: Metric
    per: str
    min_change: float
    floor: float = 0

    def __call__(self, name: str, before: Strata, after: Strata) -> Change:
        before, after = _same_mix(before, after)
        old, new = estimate(before.values()), estimate(after.values())
        if old is None or new is None:
            return Change(
                name, self.metric, self.per, old, new, None, "removed" if old else "added"
            )
        change_pct = round(100 * (new.value / old.value - 1), 2) if old.value else None
        finding: Finding = "higher" if new.value > old.value else "lower"
        if abs(new.value - old.value) <= self.min_change * old.value:
            finding = "same"
        elif abs(new.value - old.value) <= self.floor:
            finding = "minor"
        elif not (apart := self._apart(before, after, old, new)):
            finding = "too_few_samples" if apart is None else "noise"
        return Change(name, self.metric, self.per, old, new, change_pct, finding)

    def _apart(self, before: Strata, after: Strata, old: Estimate, new: Estimate) -> bool | None:
        gap = max(new.low - old.high, old.low - new.high)
        if self.metric != "time_ns":  # Counted, not measured: one sample is exact.
            return gap > 0
        depth = min(_depth(before), _depth(after))
        if depth >= MIN_SAMPLES:
            return gap > _margin(depth) * (old.high - old.low + new.high - new.low) / 2
        ratios = [
            after[key].median / before[key].median
            for key in before.keys() & after.keys()
            if before[key].median
        ]
        if len(ratios) < _MIN_PAIRS:
            return None
        # Many strata seen once each, as in two builds: pair them, and see if they moved together.
        low, _, high = statistics.quantiles(ratios, method="inclusive")
        gap = low - 1 if new.value > old.value else 1 - high
        return gap > _margin(len(ratios)) * (high - low) / 2


def _margin(samples: int) -> float:
    """The gap needed, in spreads. With normal noise, under 1% of equal pairs pass it."""
    return max(_APART_SCALE / samples - _APART_OFFSET, 0)


def _same_mix(before: Strata, after: Strata) -> tuple[Strata, Strata]:
    """The strata that both have, equally weighted, so that more cheap calls are no speed-up."""
    shared = before.keys() & after.keys()
    if not shared or len(before) == len(after) == 1:
        return before, after
    weights = {key: min(before[key].samples, after[key].samples) for key in shared}
    old, new = (
        {key: side[key]._replace(samples=weight) for key, weight in weights.items()}
        for side in (before, after)
    )
    return old, new


def _depth(strata: Strata) -> int:
    """The number of samples in the strata that hold the better-sampled half of the time."""
    remaining = math.fsum(s.samples * s.median for s in strata.values()) / 2
    for stratum in sorted(strata.values(), reverse=True):
        remaining -= stratum.samples * stratum.median
        if remaining <= 0:
            return stratum.samples
    return 0
