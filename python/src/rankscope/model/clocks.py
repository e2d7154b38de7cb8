"""Which sources share a clock, and how far each source's clock is from the collector's."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa

from rankscope.model.clock_rows import NEAR_NS, extent, rows_near
from rankscope.model.query import Row
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# How fast two clocks may run apart between measurements: twice what common crystals do.
MAX_DRIFT = 100e-6

# Machines that were restored from one snapshot have one boot id, and clocks of their own.
_ONE_WALL_CLOCK_NS = 1_000_000_000
# Of the measurements of a shared clock, the best in each such stretch stands for all.
_POOLED_NS = 10_000_000_000


@dataclass(frozen=True)
class Reader:
    """How a source reads a clock: its times less `skew_ns` are those of the source `clock`."""

    clock: str
    skew_ns: int = 0
    shared: bool = False  # Whether another source reads it too.


def load_readers(run: Run) -> dict[str, Reader]:
    """By source. One that does not name its clock has a clock of its own."""
    rows = run.table("sources").select(["source", "host", "clock_id", "clock_base_ns"]).to_pylist()
    by_id: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row["clock_id"] and row["clock_base_ns"] is not None:
            by_id[row["clock_id"]].append(row)
    first: dict[tuple[str, str | None], Row] = {}
    leaders: dict[str, Row] = {}
    for clock_id, readers in by_id.items():
        bases = [row["clock_base_ns"] for row in readers]
        by_host = max(bases) - min(bases) > _ONE_WALL_CLOCK_NS
        for row in readers:
            key = (clock_id, row["host"] if by_host else None)
            leaders[row["source"]] = first.setdefault(key, row)
    counts = Counter(leader["source"] for leader in leaders.values())
    found = {row["source"]: Reader(row["source"]) for row in rows}
    for row in rows:
        if leader := leaders.get(row["source"]):
            skew_ns = row["clock_base_ns"] - leader["clock_base_ns"]
            found[row["source"]] = Reader(leader["source"], skew_ns, counts[leader["source"]] > 1)
    return found


def readers_table(scratch: Scratch, readers: dict[str, Reader]) -> str:
    """The same as a table: `source`, `clock`, `skew_ns` and `shared`."""
    columns = {
        "source": pa.array(readers, pa.string()),
        "clock": pa.array([r.clock for r in readers.values()], pa.string()),
        "skew_ns": pa.array([r.skew_ns for r in readers.values()], pa.int64()),
        "shared": pa.array([r.shared for r in readers.values()], pa.bool_()),
    }
    return scratch.rows(pa.table(columns))


def _measurements(rows: str, readers: str) -> str:
    """Rows of `clocks` by `clock`: any source's measurement holds for all that share it."""
    return f"""(SELECT clock, time_ns, offset_ns - skew_ns AS offset_ns, bound_ns
                FROM {rows} JOIN {readers} USING (source)
                WHERE offset_ns + bound_ns + time_ns IS NOT NULL
                QUALIFY NOT shared OR row_number() OVER (
                    PARTITION BY clock, time_ns // {_POOLED_NS}
                    ORDER BY bound_ns, time_ns, source) = 1)"""


def nearest_sql(scratch: Scratch, readers: dict[str, Reader], first_ns: int, last_ns: int) -> str:
    """Each clock's measurements in that time and close to it, or else those that are nearest."""
    rows = rows_near(scratch.run, first_ns, last_ns)
    measured = "time_ns::HUGEINT + offset_ns"
    away = f"greatest({first_ns:d} - ({measured}), {measured} - {last_ns:d}, 0)"
    return f"""(SELECT *, {away} AS away_ns
                FROM {_measurements(rows, readers_table(scratch, readers))}
                QUALIFY away_ns <= min(away_ns) OVER (PARTITION BY clock) + {NEAR_NS})"""


def with_arrivals(scratch: Scratch, rows: str) -> str:
    """A query for `rows`, which have a `source_key`, with their `start_ns` made comparable.

    Between rows with the same `clock_key`, `local_ns` compares exactly. Between others
    `arrive_ns` does, each within its `doubt_ns`, which is null if the clock was never measured.
    """
    readers = readers_table(scratch, load_readers(scratch.run))
    measurements = _measurements(rows_near(scratch.run, *extent(scratch.run)), readers)
    return f"""(
        WITH measured AS (
            SELECT hash(clock) AS clock_key, offset_ns, bound_ns,
                   time_ns + offset_ns AS measured_ns,
                   if(time_ns = min(time_ns) OVER (PARTITION BY clock), -(1::BIGINT << 62),
                      measured_ns) AS from_ns
            FROM {measurements}
            -- In DuckDB 1.4 and 1.5, an ASOF LEFT JOIN with no rows can give no rows.
            UNION ALL SELECT 0::UBIGINT, NULL, NULL, NULL, 0)
        SELECT l.*, local_ns - coalesce(m.offset_ns, 0) AS arrive_ns,
               (m.bound_ns + abs(local_ns - measured_ns) * {MAX_DRIFT})::BIGINT AS doubt_ns
        FROM (SELECT t.*, hash(r.clock) AS clock_key, start_ns - r.skew_ns AS local_ns
              FROM {rows} t JOIN {readers} r ON t.source_key = hash(r.source)) l
        ASOF LEFT JOIN measured m ON l.clock_key = m.clock_key AND l.local_ns >= m.from_ns)"""


def typical_bounds(scratch: Scratch, readers: dict[str, Reader]) -> dict[str, float]:
    """By clock, the median bound in the run's time. Those that were not measured are left out."""
    rows = scratch.run.sql(
        f"""SELECT clock, median(bound_ns) AS ns
            FROM {nearest_sql(scratch, readers, *extent(scratch.run))}
            WHERE bound_ns >= 0 GROUP BY clock"""
    )
    return {row["clock"]: row["ns"] for row in rows.to_pylist()}
