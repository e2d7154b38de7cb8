"""How long something held on a device, inside some stretches of time and outside them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from rankscope.model.alignment import shifts
from rankscope.model.scratch import Scratch

_BEFORE_ALL_NS = -(1 << 62)


@dataclass(frozen=True)
class Exposure:
    """Sums over a device's intervals, so those of two parts of a run add up."""

    held_ns: float
    read_ns: float  # The time for which it is known whether it held.

    @property
    def share(self) -> float:
        return min(1.0, self.held_ns / self.read_ns) if self.read_ns else 0.0


# The aggregates of `Exposure`, over rows of `with_inside`.
EXPOSURES_SQL = """
    {'held_ns': sum(held * inside_ns), 'read_ns': sum(weight * inside_ns)} AS inside,
    {'held_ns': sum(held * (to_ns - from_ns - inside_ns)),
     'read_ns': sum(weight * (to_ns - from_ns - inside_ns))} AS outside"""


def with_inside(scratch: Scratch, intervals: str, stretches: Sequence[tuple[int, int]]) -> str:
    """`intervals` with `inside_ns`, the part of each that lies in the stretches.

    An interval has `source_key`, and `from_ns` and `to_ns` on that source's clock. The stretches
    are in order, apart, and on the collector's clock.
    """
    moved = shifts(scratch.run, stretches[0][0], stretches[-1][1])
    offsets = scratch.rows(
        pa.table({"source": [*moved], "offset_ns": [shift.offset_ns for shift in moved.values()]})
    )
    lengths = [0, *(end - start for start, end in stretches)]
    known = scratch.rows(
        pa.table(
            {
                "start_ns": [_BEFORE_ALL_NS, *(start for start, _ in stretches)],
                "length_ns": lengths,
                "earlier_ns": [0, *accumulate(lengths[:-1])],
            }
        )
    )

    def up_to(time: str, stretch: str) -> str:
        """The length of the stretches before a time, given the last one to start before it."""
        begun = f"least({time}::HUGEINT - {stretch}.start_ns, {stretch}.length_ns)::BIGINT"
        return f"({stretch}.earlier_ns + {begun})"

    return f"""(
        SELECT own.*, {up_to("own.to_at", "b")} - {up_to("own.from_at", "a")} AS inside_ns
        FROM (SELECT i.*, from_ns - offset_ns AS from_at, to_ns - offset_ns AS to_at
              FROM {intervals} AS i JOIN {offsets} AS o ON i.source_key = hash(o.source)) AS own
        ASOF JOIN {known} AS a ON own.from_at >= a.start_ns
        ASOF JOIN {known} AS b ON own.to_at >= b.start_ns)"""
