"""Collectives' time, calls and bytes in two runs, by origin and kind."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import msgspec

from rankscope.analysis.diff.compare import (
    MATERIAL,
    MIN_SAMPLES,
    Change,
    Comparison,
    Measured,
    Metric,
    Strata,
    Stratum,
    measure,
    quartiles,
)
from rankscope.analysis.merging.straddlers import NEAR_ROWS, OPEN_ROWS, Straddlers, split
from rankscope.analysis.merging.tally import Group, Tally, Totals, count, total
from rankscope.analysis.stats import size_class_sql
from rankscope.engine import Part, Tables
from rankscope.model.calls import with_waits
from rankscope.model.kinds import OK_SQL
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_METRICS: tuple[Metric, ...] = ("time_ns", "calls", "bytes")

_CALLS = f"""
    SELECT concat_ws(': ', origin, kind) AS key, bytes, start_ns, duration_ns, blocked_ns,
        hash(hash(comm_size, {size_class_sql("bytes")})) AS stratum,
        CASE WHEN op IS NOT NULL THEN hash(op) END AS op_key, source_key, rank
    FROM model.calls WHERE {OK_SQL}
"""
# As rows for `split`.
_EACH_RANK = """
    SELECT op_key AS unit, false AS closes, key, source_key, rank, min(start_ns) AS start_ns,
        max(start_ns + duration_ns) AS end_ns, sum(waited_ns)::BIGINT AS time_ns, count(*) AS calls,
        sum(bytes)::BIGINT AS bytes
    FROM {waits} GROUP BY ALL"""
_WITH_OPERATIONS = """(
    FROM {each_rank} WHERE unit IS NOT NULL
    UNION ALL BY NAME
    SELECT hash(op) AS unit, true AS closes, start_ns, start_ns + duration_ns AS end_ns
    FROM {operations} WHERE op IS NOT NULL)"""
# A job that is run again into one folder may use its ids again. A rank's nth process to use an id
# belongs to the nth operation of that id.
_EACH_OPERATION = """(
    WITH used AS NOT MATERIALIZED (FROM {rows} WHERE NOT closes)
    SELECT key, sum(time_ns) AS time_ns, sum(calls) AS calls, sum(bytes) AS bytes
    FROM used LEFT JOIN (
        SELECT unit, source_key, rank, if(rank IS NULL, 1, row_number() OVER (
            PARTITION BY unit, rank, role ORDER BY attempt, started_ns, source)) AS nth
        FROM (SELECT DISTINCT unit, source_key, rank FROM used)
        JOIN model.processes USING (source_key)) AS uses
    ON used.unit = uses.unit AND used.source_key = uses.source_key
        AND used.rank IS NOT DISTINCT FROM uses.rank
    GROUP BY key, used.unit, nth)"""

_PER_CALL = Tally(("key", "stratum"), {"value": quartiles("blocked_ns")})
_PER_OPERATION = Tally(("key",), {metric: quartiles(metric) for metric in _METRICS})
_PER_RUN = Tally(
    ("key",), {"no_op": count("unit IS NULL"), **{metric: total(metric) for metric in _METRICS}}
)


class CallsDigest(msgspec.Struct):
    per_call: list[Group]
    per_operation: list[Group]
    per_run: list[Group]
    carried: bytes


def digest_calls(tables: Tables, operations: str) -> CallsDigest:
    """`operations` is a table of the part's, which tells when each id is done with."""
    run, scratch, is_whole = tables.run, tables.scratch, tables.part.is_whole
    with Scratch(run) as briefly:
        calls = briefly.table(_CALLS)
        per_call = _PER_CALL.of(run, calls, is_whole)
        each_rank = scratch.table(_EACH_RANK.format(waits=with_waits(calls)))
    rows = _WITH_OPERATIONS.format(each_rank=each_rank, operations=operations)
    open_rows = OPEN_ROWS if run.row_count("operations") else NEAR_ROWS
    settled, carried = split(scratch, rows, tables.part, open_rows)
    per_operation = _per_operation(scratch, settled, is_whole)
    return CallsDigest(per_call, per_operation, _PER_RUN.of(run, each_rank), carried)


def _per_operation(scratch: Scratch, rows: str, exact: bool = False) -> list[Group]:
    return _PER_OPERATION.of(scratch.run, _EACH_OPERATION.format(rows=rows), exact)


@dataclass(frozen=True)
class CallSamples:
    measured: dict[tuple[Metric, str], Measured]  # By metric, and by what one sample is of.
    operations: dict[Hashable, int]  # 0 if some call has no `op`.
    total_ns: float

    def strata(self, key: Hashable, metric: Metric, per: str) -> Strata:
        return self.measured[metric, per].get(key, {})


class CallTotals:
    def __init__(self, run: Run) -> None:
        self._per_call, self._per_run = Totals(_PER_CALL), Totals(_PER_RUN)
        self._per_operation = totals = Totals(_PER_OPERATION)
        self._straddlers = Straddlers(run, lambda *rows: totals.add(_per_operation(*rows)))

    def add(self, part: Part, digest: CallsDigest) -> None:
        self._per_call.add(digest.per_call)
        self._per_operation.add(digest.per_operation)
        self._per_run.add(digest.per_run)
        self._straddlers.add(part, digest.carried)

    def samples(self) -> CallSamples:
        self._straddlers.finish()
        each, sums = self._per_operation.rows(), self._per_run.rows()
        measured: dict[tuple[Metric, str], Measured] = {}
        for metric in _METRICS:
            measured[metric, "operation"] = measure(each, metric)
            measured[metric, "run"] = {
                row["key"]: {0: Stratum(1, *[float(row[metric])] * 3)}
                for row in sums
                if row[metric] is not None
            }
        measured["time_ns", "call"] = measure(self._per_call.rows())
        counts = {row["key"]: row["calls"]["count"] for row in each}
        operations = {row["key"]: 0 if row["no_op"] else counts[row["key"]] for row in sums}
        return CallSamples(measured, operations, sum(row["time_ns"] or 0 for row in sums))


def compare_collectives(before: CallSamples, after: CallSamples, min_change: float) -> list[Change]:
    """For each operation where the calls carry one, so that runs of any length compare."""
    changes = []
    for key in {*before.operations, *after.operations}:
        operations = min(s.operations[key] for s in (before, after) if key in s.operations)
        for metric in _METRICS:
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
