"""Operations by name: end to end, compile, execution and bytes."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec
import pyarrow as pa

from rankscope.analysis.merging.straddlers import NEAR_ROWS, OPEN_ROWS, Straddlers, split
from rankscope.analysis.merging.tally import Group, Tally, Totals, count, in_order, last_by, total
from rankscope.analysis.stats import TROUBLES, Times, times
from rankscope.analysis.still_open import Ended, ended_since, still_open
from rankscope.engine import Part, Tables
from rankscope.model.query import select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run


@dataclass(frozen=True)
class OperationSummary:
    """`execution` is the longest worker's time from its first row to its last, on its own clock."""

    name: str | None
    count: int
    end_to_end: Times
    compile: Times
    execution: Times
    total_bytes: int | None
    failed: int
    unfinished: int
    slowest_op: str | None


_OWN = Tally(
    ("name",),
    {
        "count": count(),
        "end_to_end": times("duration_ns"),
        "total_bytes": total("bytes"),
        "slowest_op": last_by("coalesce(duration_ns, -1)", "op"),
        **TROUBLES,
    },
)
_PHASES = Tally(("name",), {"compile": times("compile_ns"), "execution": times("execution_ns")})

# What is known of each id is in rows for `split`. Its own rows are counted in `alike`, a compile's
# has its `compile_ns`, and the others are a worker's.
_OWN_FACTS = """
    SELECT hash(op) AS unit, true AS closes, hash(source) AS source_key, NULL::BIGINT AS rank, name,
        status IS DISTINCT FROM 'unfinished' AS finished, count(*) AS alike,
        false AS compiles, NULL::BIGINT AS compile_ns,
        min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns
    FROM {own} WHERE op IS NOT NULL GROUP BY ALL"""
_FACTS = f"""
    {_OWN_FACTS}
    UNION ALL BY NAME
    SELECT hash(op) AS unit, false AS closes, source_key, for_rank AS rank, true AS compiles,
        sum(duration_ns)::BIGINT AS compile_ns,
        min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns
    FROM {{compiles}} WHERE op IS NOT NULL GROUP BY ALL
    UNION ALL BY NAME
    SELECT op_key AS unit, false AS closes, source_key, rank, false AS compiles,
        min(start_ns) AS start_ns, max(end_ns) AS end_ns
    FROM {{work}} WHERE op_key IS NOT NULL AND (rank IS NOT NULL OR in_step) GROUP BY ALL"""

_EACH_OPERATION = """(
    WITH facts AS NOT MATERIALIZED (
        FROM {facts}
        LEFT JOIN (SELECT source_key, attempt FROM model.processes) USING (source_key)),
    longest AS (
        SELECT unit, attempt, compiles, max(ns) AS ns FROM (
            SELECT unit, attempt, compiles,
                if(compiles, sum(compile_ns)::BIGINT, max(end_ns) - min(start_ns)) AS ns
            FROM facts WHERE NOT closes GROUP BY unit, attempt, compiles, source_key, rank)
        GROUP BY ALL),
    executed AS (
        -- A coordinator may outlive its workers' attempts.
        SELECT source_key, unit, arg_max(ns, (attempt, coalesce(ns, -1))) AS execution_ns
        FROM (SELECT DISTINCT source_key, unit FROM facts WHERE closes)
        JOIN (SELECT hash(source) AS source_key, attempt FROM {starts}) USING (source_key)
        JOIN (FROM longest WHERE NOT compiles) USING (unit, attempt) GROUP BY source_key, unit)
    SELECT name, compiled.ns AS compile_ns, if(finished, execution_ns, NULL) AS execution_ns,
        unnest(range(alike))
    FROM (FROM facts WHERE closes)
    LEFT JOIN (FROM longest WHERE compiles) AS compiled USING (unit, attempt)
    LEFT JOIN executed USING (source_key, unit))"""


class OperationsDigest(msgspec.Struct):
    own: list[Group] = []
    phases: list[Group] = []
    carried: bytes = b""
    ended: Ended = []


def digest_operations(tables: Tables, compiles: str, work: str) -> OperationsDigest:
    """`compiles` is the table of `load_compiles`, and `work` has the rows of `work_sql`."""
    run, scratch, is_whole = tables.run, tables.scratch, tables.part.is_whole
    any_timed = run.row_count("operations") or run.row_count("pending")
    if is_whole and not any_timed:
        return OperationsDigest()
    own = scratch.table(
        "SELECT source, op, name, start_ns, duration_ns, bytes, status FROM model.operations"
    )
    ended = ended_since(scratch, "operation", own)
    if is_whole:  # Exact percentiles cannot be added to.
        own = f"(FROM {own} UNION ALL BY NAME FROM {still_open(scratch, 'operation', ended)})"
    facts = scratch.table(_FACTS.format(own=own, compiles=compiles, work=work))
    # A program may set millions of ids and time none of them.
    open_rows = OPEN_ROWS if run.row_count("operations") else NEAR_ROWS
    settled, carried = split(scratch, facts, tables.part, open_rows)
    phases = _phases(scratch, settled, is_whole) if any_timed else []
    return OperationsDigest(_OWN.of(run, own, is_whole), phases, carried, ended)


def _phases(scratch: Scratch, facts: str, exact: bool = False) -> list[Group]:
    starts = scratch.run.identities.starts
    taking_part = {
        "source": pa.array([name for names in starts.values() for name in names], pa.string()),
        "attempt": pa.array([n for n, names in starts.items() for _ in names], pa.int64()),
    }
    rows = _EACH_OPERATION.format(facts=facts, starts=scratch.rows(pa.table(taking_part)))
    return _PHASES.of(scratch.run, rows, exact)


class OperationTotals:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._own, self._phases = Totals(_OWN), Totals(_PHASES)
        self._straddlers = Straddlers(run, lambda *rows: self._phases.add(_phases(*rows)))
        self._ended: Ended = []
        self._has_open = False

    def add(self, part: Part, digest: OperationsDigest) -> None:
        self._own.add(digest.own)
        self._phases.add(digest.phases)
        self._straddlers.add(part, digest.carried)
        self._ended += digest.ended
        self._has_open = part.is_whole

    def summarise(self) -> list[OperationSummary]:
        """Longest total time first. One that is still open counts as unfinished."""
        run, facts = self._run, None
        if not self._has_open and run.row_count("pending"):
            with Scratch(run) as scratch:
                own = still_open(scratch, "operation", self._ended)
                self._own.add(_OWN.of(run, own))
                facts = select(run, _OWN_FACTS.format(own=own))
        if self._own.groups:
            self._straddlers.finish(facts)
        phases = {row["name"]: row for row in self._phases.rows()}
        found = []
        for row in self._own.rows():
            row |= phases.get(row["name"], {})
            row |= {key: Times.of(row.get(key)) for key in ("end_to_end", "compile", "execution")}
            row["slowest_op"] = row["slowest_op"] and row["slowest_op"][1]
            found.append(OperationSummary(**row))
        return sorted(found, key=lambda o: in_order(o.name, largest=o.end_to_end.total_ns))
