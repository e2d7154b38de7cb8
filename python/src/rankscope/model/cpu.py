"""How a process used CPUs over time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from rankscope.store.run import Run

_TOTALS = ("cpu_ns", "cpu_wait_ns", "major_faults")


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


def load_cpu(run: Run, sources: Collection[str]) -> dict[str, CpuSeries]:
    """By source. One whose system does not give all three totals is left out."""
    if not sources or not run.row_count("cpu"):
        return {}
    columns = ", ".join(f"list({name} ORDER BY time_ns) AS {name}" for name in _TOTALS)
    rows = run.sql(
        f"""WITH wanted AS (SELECT unnest($sources::VARCHAR[]) AS source),
            offsets AS (SELECT source, arg_min(offset_ns, bound_ns) AS offset_ns
                        FROM clocks JOIN wanted USING (source) GROUP BY source)
            SELECT source, list(time_ns - coalesce(offset_ns, 0) ORDER BY time_ns) AS times_ns,
                   {columns}
            FROM cpu JOIN wanted USING (source) LEFT JOIN offsets USING (source)
            WHERE least(time_ns, {", ".join(_TOTALS)}) >= 0
              AND {" AND ".join(f"{name} IS NOT NULL" for name in ("time_ns", *_TOTALS))}
            GROUP BY source""",
        {"sources": list(sources)},
    )
    return {
        source: CpuSeries(
            rows["times_ns"][index].values.to_numpy(),
            [rows[name][index].values.to_numpy() for name in _TOTALS],
        )
        for index, source in enumerate(rows["source"].to_pylist())
    }
