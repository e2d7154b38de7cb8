"""One operation on a terminal."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rankscope.analysis.operation.model import (
    Compile,
    NamedParticipant,
    OperationReport,
    Step,
    Worker,
)
from rankscope.analysis.words import join_words
from rankscope.store.status import Status
from rankscope.views.report import losses
from rankscope.views.report_sheets import tree_sheet
from rankscope.views.sheet import Column, Sheet, print_sheet
from rankscope.views.source_names import source_names
from rankscope.views.status import accounting
from rankscope.views.terminal import format_bytes, format_count, format_ns, format_ranks, safe

_ROWS = 12
_COMPILES = 2
_GRID_WORKERS = 8  # Up to so many workers get a column each.


def print_operation(
    out: Console, report: OperationReport, status: Status, *, show_all: bool = False
) -> None:
    limit = None if show_all else _ROWS
    title = Text(f"{safe(report.name or 'Operation')} {safe(report.op)}", style="bold")
    if report.status is not None:
        title.append(": ").append(safe(report.status), "green" if report.status == "ok" else "red")
    out.print(title)
    out.print(
        f"End to end {format_ns(report.duration_ns)}, compile {format_ns(report.compile_ns)},"
        f" execution {format_ns(report.execution_ns)}, bytes {format_bytes(report.bytes)}"
    )
    out.print(participation(report), style="" if report.complete is not False else "bold red")
    out.print(accounting(status))
    for line in losses(status):
        out.print(line, style="yellow")
    if report.attributes:
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in report.attributes.items())
        out.print(safe(" ".join(pairs)), style="dim")

    names = source_names(status.sources)
    if report.open:
        print_sheet(out, _open(report, names), limit)
    compiles = report.compiles if show_all else report.compiles[:_COMPILES]
    for compiled in compiles:
        out.print()
        out.print(_compile_line(compiled))
        if compiled.passes:
            print_sheet(out, tree_sheet(compiled.passes, compiled.duration_ns), limit)
    if len(compiles) < len(report.compiles):
        out.print(f"... and {len(report.compiles) - len(compiles):,} more compiles", style="dim")
    sheets = [_named(report), _workers(report, names), _steps(report)]
    if len(report.workers) <= _GRID_WORKERS:
        sheets.append(_grid(report, names))
    for sheet in sheets:
        if sheet.items:
            print_sheet(out, sheet, limit)


def participation(report: OperationReport) -> str:
    rankless = sum(p.rank is None and p.instructions != 0 for p in report.named)
    unknown = f" The plan gives no rank for {rankless:,} of its participants." if rankless else ""
    if report.participants is None:
        unknown = unknown or " No plan names the participants."
        return f"Workers that reported: {len(report.workers):,}.{unknown}"
    count = len(report.participants)
    reported = f"{count - len(report.missing):,} of {count:,} participants reported"
    if report.missing:
        ranks = f"rank{'s' * (len(report.missing) != 1)} {format_ranks(report.missing)}"
        labels = [p.label for p in report.named if p.reported is False and p.instructions != 0]
        names = f" ({safe(join_words(labels))})" if labels else ""
        return f"Missing: {ranks}{names}. {reported}.{unknown}"
    unfinished = ", but not all have finished" if report.complete is False else ""
    return f"{reported}{unfinished}.{unknown}"


def _compile_line(compiled: Compile) -> str:
    facts = [format_ns(compiled.duration_ns)]
    if compiled.instructions is not None:
        facts.append(f"{compiled.instructions:,} instructions")
    if compiled.plan_hash is not None:
        facts.append(f"plan {compiled.plan_hash}")
    if compiled.status not in ("ok", None):
        facts.append(f"{compiled.status}")
    if compiled.reason is not None:
        facts.append(f"reason: {compiled.reason}")
    return safe(f"Compile {compiled.name}: {', '.join(facts)}")


def _who(rank: int | None, source: str, names: Mapping[str, str]) -> str:
    return names.get(source, source) if rank is None else f"rank {rank}"


def _open(report: OperationReport, names: Mapping[str, str]) -> Sheet[Any]:
    return Sheet(
        [
            Column("Still open", lambda item: _who(item.rank, item.source, names)),
            Column("what", lambda item: item.what, left=True),
            Column("name", lambda item: item.name, left=True),
            Column("step", lambda item: format_count(item.step), optional=1),
            Column("for", lambda item: format_ns(item.open_ns)),
        ],
        report.open,
    )


def _named(report: OperationReport) -> Sheet[Any]:
    def absent(participant: NamedParticipant) -> bool:
        return participant.reported is False and participant.instructions != 0

    return Sheet(
        [
            Column("Participants", lambda p: p.label),
            Column("rank", lambda p: None if p.rank is None else str(p.rank), optional=1),
            Column("instructions", lambda p: format_count(p.instructions)),
            Column("reported", lambda p: "no" if absent(p) else "", optional=1, alert=True),
        ],
        report.named,
        choose=lambda named, limit: sorted(
            named, key=lambda p: (not absent(p), -(p.instructions or 0))
        )[:limit],
    )


def _workers(report: OperationReport, names: Mapping[str, str]) -> Sheet[Any]:
    def busiest(workers: Sequence[Worker], limit: int) -> list[Worker]:
        return sorted(workers, key=lambda w: (w.collective_ns or 0) - (w.duration_ns or 0))[:limit]

    return Sheet(
        [
            Column("Workers", lambda w: _who(w.rank, w.source, names)),
            Column("participant", lambda w: w.label, left=True, optional=2),
            Column("host", lambda w: w.host, left=True, optional=3),
            Column("instructions", lambda w: format_count(w.instructions), optional=2),
            Column("steps", lambda w: format_count(len(w.steps))),
            Column("time", lambda w: format_ns(w.duration_ns)),
            Column("in calls", lambda w: format_ns(w.collective_ns)),
            Column("calls", lambda w: format_count(w.calls)),
            Column("bytes", lambda w: format_bytes(w.bytes)),
            Column("not ok", lambda w: f"{w.failed:,}" if w.failed else "", optional=1, alert=True),
        ],
        report.workers,
        choose=busiest,
    )


def _telling(steps: Sequence[Step], limit: int) -> list[Step]:
    """The first steps that someone missed, then the longest."""
    ranked = sorted(steps, key=lambda s: (0, s.step) if s.missing else (1, -(s.max_ns or 0)))
    return sorted(ranked[:limit], key=lambda step: step.step)


def _steps(report: OperationReport) -> Sheet[Any]:
    def by(ns: int | None, rank: int | None) -> str:
        return format_ns(ns) + ("" if rank is None else f" (r{rank})")

    def missing(step: Step) -> str:
        return format_ranks(step.missing) if step.missing else ""

    return Sheet(
        [
            Column("Steps", lambda s: str(s.step)),
            Column("max", lambda s: by(s.max_ns, s.slowest_rank)),
            Column("min", lambda s: by(s.min_ns, s.fastest_rank)),
            Column("spread", lambda s: format_ns(s.spread_ns)),
            Column("most outside calls", lambda s: by(s.busiest_ns, s.busiest_rank), optional=2),
            Column("missing", missing, left=True, optional=1, alert=True),
        ],
        report.steps,
        choose=_telling,
    )


def _grid(report: OperationReport, names: Mapping[str, str]) -> Sheet[Any]:
    def column(worker: Worker) -> Column[Step]:
        times = {step.step: step.duration_ns for step in worker.steps}
        header = _who(worker.rank, worker.source, names)
        return Column(header, lambda step: format_ns(times.get(step.step)), optional=2)

    columns = [Column[Step]("Steps by worker", lambda s: str(s.step)), *map(column, report.workers)]
    return Sheet(columns, report.steps, choose=_telling)
