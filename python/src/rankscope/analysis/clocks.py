"""How far each source's clock is from the collector's."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.store.run import Run

# How fast two clocks may run apart between measurements: twice what common crystals do.
MAX_DRIFT = 100e-6


@dataclass(frozen=True)
class Clock:
    """The source's clock minus the collector's is within `offset_ns` +- `bound_ns`."""

    offset_ns: int
    bound_ns: int


def load_clocks(run: Run) -> dict[str, Clock]:
    """By source, one interval that holds every measurement. Unmeasured sources are left out."""
    rows = run.sql(
        """SELECT source, min(offset_ns - bound_ns) AS low, max(offset_ns + bound_ns) AS high
           FROM clocks WHERE offset_ns + bound_ns IS NOT NULL GROUP BY source"""
    ).to_pylist()
    return {
        row["source"]: Clock((row["low"] + row["high"]) // 2, (row["high"] - row["low"] + 1) // 2)
        for row in rows
    }
