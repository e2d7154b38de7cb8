"""One operation, from its compile's passes to each worker's steps.

A worker's times are all on its own clock, so no figure here depends on the offset between hosts.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from rankscope.analysis.merging.tally import Tally
from rankscope.analysis.operation.model import (
    Compile,
    NamedParticipant,
    OpenItem,
    OperationPage,
    OperationReport,
    Step,
    Worker,
    WorkerStep,
)
from rankscope.analysis.operation.queries import EXTENT, QUERIES
from rankscope.analysis.passes import PLACES, pass_tree
from rankscope.analysis.words import join_words
from rankscope.engine import plan
from rankscope.model.passes import placed_passes
from rankscope.model.query import Row, records, select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

__all__ = [
    "OperationPage",
    "OperationReport",
    "list_operations",
    "operation_report",
    "operation_reports",
    "rank_labels",
]

_LABELS_A_RANK = 3  # Any further ones are only counted, so that they fit a table's cell.
_MARGIN_NS = 60 * 10**9  # For hosts' clocks, and for work that goes on after it was timed.


def operation_report(run: Run, op: str) -> OperationReport | None:
    """None if no row carries the id. Of a large run it reads only the operation's time, if every
    participant is found in that."""
    if during := _time_of(run, op):
        with run.within(*during) as narrowed:
            found = operation_reports(narrowed, [op])
        if found and found[0].complete:
            return found[0]
    return next(iter(operation_reports(run, [op])), None)


def _time_of(run: Run, op: str) -> tuple[int, int] | None:
    """None if it has no end, or if the run is small enough to be read whole."""
    if not run.row_count("operations") or len(plan(run)) == 1:
        return None
    [found] = records(run, EXTENT, {"ops": [op]})
    if not found["ended"]:
        return None
    since_ns, until_ns = found["start_ns"] - _MARGIN_NS, found["end_ns"] + _MARGIN_NS
    return max(_known([since_ns, run.since_ns])), min(_known([until_ns, run.until_ns]))


def list_operations(run: Run, offset: int = 0, limit: int | None = None) -> OperationPage:
    """Those that were timed or compiled, or are open. Oldest first, for stable pages."""
    ops = select(
        run,
        """
        SELECT op FROM (
            SELECT op, start_ns FROM model.operations
            UNION ALL SELECT op, start_ns FROM model.compiles
            UNION ALL SELECT op, start_ns FROM model.pending)
        WHERE op IS NOT NULL GROUP BY op ORDER BY min(start_ns), op
        """,
    )["op"]
    chosen = ops[offset : None if limit is None else offset + limit].to_pylist()
    return OperationPage(len(ops), offset, operation_reports(run, chosen))


def operation_reports(run: Run, ops: Sequence[str]) -> list[OperationReport]:
    """Of those of `ops` that the run knows, in their order, at one scan of each table for all."""
    if not ops:
        return []
    found: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for part, query in QUERIES.items():
        for row in records(run, query, {"ops": list(ops)}):
            found[row["op"]][part].append(row)
    if not found:
        return []
    places: dict[int, list[Row]] = defaultdict(list)
    with Scratch(run) as scratch:
        tally = Tally(("compile_key", *PLACES.keys), PLACES.columns)
        for row in map(tally.row, tally.of(run, placed_passes(scratch, ops), exact=True)):
            places[row["compile_key"]].append(row)
    return [_assemble(op, found[op], places) for op in ops if op in found]


def rank_labels(run: Run, op: str) -> dict[int, str]:
    """What the operation's plan calls the participants on each rank, where it names them."""
    return _labels(_by_rank(_latest(records(run, QUERIES["planned"], {"ops": [op]}))))


def _assemble(
    op: str, found: dict[str, list[Row]], places: dict[int, list[Row]]
) -> OperationReport:
    # A requeued job uses its ids again, and only its latest attempt counts. A coordinator may
    # outlive that of its workers, so each part has a latest of its own.
    timed, compiled, planned, opened, work = (_latest(found[part]) for part in QUERIES)
    attempt = max(row["attempt"] for rows in found.values() for row in rows)
    opened = [row for row in opened if row["attempt"] == attempt or row["state"] == "running"]

    shares = _by_rank(planned)
    instructions = {rank: _sum(rows, "instructions") for rank, rows in shares.items()}
    participants: set[int] | None = {rank for rank, count in instructions.items() if count != 0}
    if not shares:
        participants = {rank for row in work for rank in row["partners"] or ()} or None
    # That the plan's ranks have reported says nothing of its participants that have no rank.
    all_known = participants is not None and not (
        shares and any(row["rank"] is None and row["instructions"] != 0 for row in planned)
    )
    workers = _workers(work, instructions, _labels(shares))
    reported = {worker.rank for worker in workers if worker.rank is not None}
    missing = sorted((participants or set()) - reported)
    at_work = any(row["what"] != "operation" for row in opened) or any(
        r["unfinished"] for r in work
    )

    own = timed[0] if timed else next((r for r in opened if r["what"] == "operation"), {})
    ended = [row["status"] for row in timed]
    status = next((s for s in ended if s != "ok"), "ok") if timed else "open" if opened else None
    compile_ns: dict[tuple[str, int | None], int] = defaultdict(int)
    for row in compiled:
        if row["duration_ns"] is not None:
            compile_ns[row["source"], row["for_rank"]] += row["duration_ns"]
    starts = _known(row["start_ns"] for row in (*compiled, *work, *opened))
    return OperationReport(
        op=op,
        name=own.get("name"),
        status=status,
        attempt=attempt,
        start_ns=own.get("start_ns", min(starts, default=None)),
        duration_ns=own.get("duration_ns"),
        compile_ns=max(compile_ns.values(), default=None),
        execution_ns=max(_known(worker.duration_ns for worker in workers), default=None),
        bytes=own.get("bytes"),
        attributes=_attributes(own.get("attributes")),
        complete=False if missing or at_work else True if all_known else None,
        participants=None if participants is None else sorted(participants),
        missing=missing,
        open=[OpenItem(**_fields(OpenItem, row)) for row in opened],
        compiles=[
            Compile(**_fields(Compile, {**row, "passes": pass_tree(places[row["compile_key"]])}))
            for row in compiled
        ],
        steps=_steps(workers, reported | (participants or set())),
        workers=workers,
        named=[
            NamedParticipant(
                row["label"],
                row["rank"],
                row["instructions"],
                reported=None if row["rank"] is None else row["rank"] in reported,
            )
            for row in planned
            if row["label"] is not None
        ],
    )


def _by_rank(planned: list[Row]) -> dict[int, list[Row]]:
    shares: dict[int, list[Row]] = defaultdict(list)
    for row in planned:
        if row["rank"] is not None:
            shares[row["rank"]].append(row)
    return shares


def _labels(shares: dict[int, list[Row]]) -> dict[int, str]:
    named = {rank: [r["label"] for r in rows if r["label"]] for rank, rows in shares.items()}
    return {rank: join_words(words, _LABELS_A_RANK) for rank, words in named.items() if words}


def _latest(rows: list[Row]) -> list[Row]:
    attempt = max((row["attempt"] for row in rows), default=0)
    return [row for row in rows if row["attempt"] == attempt]


def _fields(kind: type[OpenItem] | type[Compile], row: Row) -> Row:
    return {name: row[name] for name in kind.__dataclass_fields__}


def _known(values: Iterable[int | None]) -> list[int]:
    return [value for value in values if value is not None]


def _sum(rows: list[Row], column: str) -> int | None:
    values = _known(row[column] for row in rows)
    return sum(values) if values else None


def _extent(rows: list[Row]) -> int | None:
    starts, ends = (_known(row[column] for row in rows) for column in ("start_ns", "end_ns"))
    return max(ends) - min(starts) if ends else None


def _attributes(text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"attributes": text}


def _workers(
    work: list[Row], instructions: dict[int, int | None], labels: dict[int, str]
) -> list[Worker]:
    grouped: dict[tuple[int | None, str], list[Row]] = defaultdict(list)
    for row in work:
        # A process with no rank is a worker only if it makes calls or takes steps.
        if row["rank"] is not None or row["calls"] or row["step"] is not None:
            grouped[row["rank"], row["source"]].append(row)
    return [
        Worker(
            rank=rank,
            source=source,
            label=None if rank is None else labels.get(rank),
            host=rows[0]["host"],
            instructions=None if rank is None else instructions.get(rank),
            duration_ns=_extent(rows),
            collective_ns=_sum(rows, "collective_ns"),
            calls=sum(row["calls"] for row in rows),
            bytes=_sum(rows, "bytes"),
            failed=sum(row["failed"] for row in rows),
            steps=[
                WorkerStep(
                    row["step"], None if row["unfinished"] else _extent([row]), row["collective_ns"]
                )
                for row in rows
                if row["step"] is not None
            ],
        )
        for (rank, source), rows in grouped.items()
    ]


def _steps(workers: list[Worker], expected: set[int]) -> list[Step]:
    taken: dict[int, list[tuple[int | None, WorkerStep]]] = defaultdict(list)
    for worker in workers:
        for step in worker.steps:
            taken[step.step].append((worker.rank, step))
    return [_step(number, taken[number], expected) for number in sorted(taken)]


def _step(number: int, taken: list[tuple[int | None, WorkerStep]], expected: set[int]) -> Step:
    timed = [(rank, s.duration_ns, s.busy_ns) for rank, s in taken if s.duration_ns is not None]
    missing = sorted(expected - {rank for rank, _, _ in timed})
    if not timed:
        return Step(number, 0, None, None, None, None, None, None, None, missing)
    slowest, max_ns, _ = max(timed, key=itemgetter(1))
    fastest, min_ns, _ = min(timed, key=itemgetter(1))
    busiest, _, busy_ns = max(timed, key=itemgetter(2))
    spread_ns = max_ns - min_ns
    return Step(
        number, len(timed), max_ns, min_ns, spread_ns, slowest, fastest, busiest, busy_ns, missing
    )
