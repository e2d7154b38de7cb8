"""Collectives' time, calls and bytes in two runs, by origin and kind."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from rankscope.analysis.diff.compare import (
    MATERIAL,
    MIN_SAMPLES,
    Change,
    Comparison,
    Measured,
    Metric,
    Strata,
    measure,
)
from rankscope.analysis.stats import size_class_sql
from rankscope.model.calls import with_waits
from rankscope.model.kinds import OK_SQL
from rankscope.model.query import records
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_TOTALS: dict[Metric, str] = {
    "time_ns": "sum(waited_ns)",
    "calls": "count(*)",
    "bytes": "sum(bytes)",
}

_CALLS = f"""
    SELECT concat_ws(': ', origin, kind) AS key, bytes, start_ns, duration_ns, blocked_ns,
        hash(hash(comm_size, {size_class_sql("bytes")})) AS stratum,
        CASE WHEN op IS NOT NULL THEN hash(op) END AS op_key, source_key, rank
    FROM model.calls WHERE {OK_SQL}
"""

# A job that is run again into one folder may use its ids again. A rank's nth process to use an id
# belongs to the nth operation of that id.
_NUMBERED = """
    SELECT calls.* EXCLUDE (start_ns, duration_ns), nth FROM {waits} AS calls LEFT JOIN (
        SELECT op_key, source_key, rank, if(rank IS NULL, 1, row_number() OVER (
            PARTITION BY op_key, rank, role ORDER BY attempt, started_ns, source)) AS nth
        FROM (SELECT DISTINCT op_key, source_key, rank FROM {calls} WHERE op_key IS NOT NULL)
        JOIN model.processes USING (source_key)) AS uses
    ON calls.op_key = uses.op_key AND calls.source_key = uses.source_key
        AND calls.rank IS NOT DISTINCT FROM uses.rank
"""


@dataclass(frozen=True)
class _Side:
    measured: dict[tuple[Metric, str], Measured]  # By metric, and by what one sample is of.
    operations: dict[Hashable, int]  # 0 if some call has no `op`.
    total_ns: float

    def strata(self, key: Hashable, metric: Metric, per: str) -> Strata:
        return self.measured[metric, per].get(key, {})


def compare_collectives(runs: tuple[Run, Run], min_change: float) -> list[Change]:
    """For each operation where the calls carry one, so that runs of any length compare."""
    before, after = map(_side, runs)
    changes = []
    for key in {*before.operations, *after.operations}:
        operations = min(s.operations[key] for s in (before, after) if key in s.operations)
        for metric in _TOTALS:
            if metric == "time_ns":
                per = "operation" if operations >= MIN_SAMPLES else "call"
            else:
                per = "operation" if operations else "run"
            old, new = (side.strata(key, metric, per) for side in (before, after))
            comparison = Comparison(metric, per, 0)
            if metric == "time_ns":
                samples = max(sum(stratum.samples for stratum in old.values()), 1)
                comparison = Comparison(
                    metric, per, min_change, MATERIAL * before.total_ns / samples
                )
            if old or new:
                changes.append(comparison(str(key), old, new))
    return sorted(changes, key=Change.importance)


def _side(run: Run) -> _Side:
    with Scratch(run) as scratch:
        with Scratch(run) as briefly:
            rows_read = briefly.table(_CALLS)
            calls = scratch.table(_NUMBERED.format(calls=rows_read, waits=with_waits(rows_read)))
        measured: dict[tuple[Metric, str], Measured] = {
            (metric, per): measure(
                run, f"SELECT key, 0 AS stratum, {total} AS value FROM {calls} GROUP BY {group}"
            )
            for metric, total in _TOTALS.items()
            for per, group in (("operation", "key, op_key, nth"), ("run", "key"))
        }
        each = f"SELECT key, stratum, blocked_ns AS value FROM {calls}"
        measured["time_ns", "call"] = measure(run, each)
        rows = records(
            run,
            f"""SELECT key,
                    if(count(op_key) = count(*), count(DISTINCT (op_key, nth)), 0) AS operations
                FROM {calls} GROUP BY key""",
        )
    total_ns = sum(strata[0].median for strata in measured["time_ns", "run"].values())
    return _Side(measured, {row["key"]: row["operations"] for row in rows}, total_ns)
