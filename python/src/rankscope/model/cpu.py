"""How a process used CPUs over time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from rankscope.model.alignment import shifts
from rankscope.model.query import select
from rankscope.store.run import Run

_TOTALS = ("cpu_ns", "cpu_wait_ns", "major_faults")
_BEYOND_NS = 20 * 10**9  # A row is stored at least twice in this time.


@dataclass(frozen=True)
class CpuUse:
    """What a process used in `wall_ns`, the part of some stretches that its heartbeats cover."""

    wall_ns: float
    cpu_ns: float  # Of all its threads, so it may exceed the wall time.
    wait_ns: float  # Of the thread that waited longest for a CPU.
    major_faults: float


@dataclass(frozen=True)
class CpuSeries:
    """One process's totals, at rising times on the collector's clock."""

    times_ns: npt.NDArray[np.int64]
    totals: list[npt.NDArray[np.int64]]

    def within(self, stretches: Sequence[tuple[int, int]]) -> CpuUse:
        """Between two heartbeats the totals are taken to rise evenly."""
        first, last = self.times_ns[0], self.times_ns[-1]
        edges = np.array(stretches, np.int64).reshape(-1, 2).clip(first, last) - first
        used = (
            float(np.diff(np.interp(edges, self.times_ns - first, values - values[0])).sum())
            for values in (self.times_ns, *self.totals)
        )
        return CpuUse(*used)


def _rows(run: Run) -> str:
    """A part also has the heartbeats on either side of it, which cover its first and last steps."""
    if run.after_ns is None and run.through_ns is None:
        return "model.cpu"
    firsts = (run.since_ns, None if run.after_ns is None else run.after_ns - _BEYOND_NS)
    lasts = (run.until_ns, None if run.through_ns is None else run.through_ns + _BEYOND_NS)
    return run.between(
        "cpu",
        max((ns for ns in firsts if ns is not None), default=None),
        min((ns for ns in lasts if ns is not None), default=None),
    )


def load_cpu(
    run: Run, sources: Collection[str], first_ns: int, last_ns: int
) -> dict[str, CpuSeries]:
    """By source, with clocks aligned as they were from `first_ns` to `last_ns`.

    A source whose system does not give all three totals is left out.
    """
    if not sources or not run.row_count("cpu"):
        return {}
    names = ("time_ns", *_TOTALS)
    rows = select(
        run,
        f"""SELECT source, {", ".join(f"list({n} ORDER BY time_ns) AS {n}" for n in names)}
            FROM {_rows(run)} WHERE source IN (SELECT unnest($sources::VARCHAR[]))
                AND {" AND ".join(f"{name} >= 0" for name in names)}
            GROUP BY source""",
        {"sources": list(sources)},
    )
    shift, found = shifts(run, first_ns, last_ns), {}
    for index, source in enumerate(rows["source"].to_pylist()):
        times_ns, *totals = (rows[name][index].values.to_numpy() for name in names)
        found[source] = CpuSeries(times_ns - shift[source].offset_ns, totals)
    return found
