"""What changed between two runs, on a terminal."""

from __future__ import annotations

from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from rankscope.analysis.diff import Diff, Gate
from rankscope.analysis.diff.compare import MIN_SAMPLES, Change, Estimate
from rankscope.analysis.diff.hashes import Hashes
from rankscope.views.sheet import Column, Sheet, print_sheet
from rankscope.views.terminal import UNKNOWN, format_bytes, format_ns, safe

_ROWS = 9
_FORMATS: dict[str, Callable[[float], str]] = {
    "time_ns": format_ns,
    "bytes": format_bytes,
    "calls": lambda count: f"{count:,.1f}".removesuffix(".0"),
}
_TIME_WORDS = {"higher": "slower", "lower": "faster"}
_WORDS = {"higher": "more", "lower": "fewer", "too_few_samples": "too few"}


def print_diff(out: Console, diff: Diff, *, show_all: bool = False) -> None:
    every = [*diff.operations, *diff.compiles, *diff.passes, *diff.collectives]
    out.print(_summary(every))
    out.print(safe(_hashes(diff.hashes)))
    for warning in diff.warnings:
        out.print(warning, style="yellow")
    if diff.approximate_percentiles:
        out.print(
            "In a run this large, medians are within 1%; spreads allow for that.", style="dim"
        )
    for title, changes, name in (
        ("End to end", diff.operations, _name),
        ("Compiles", diff.compiles, _name),
        ("Passes, self time", diff.passes, _name),
        ("Collectives", diff.collectives, _name_and_metric),
    ):
        if changes:
            print_sheet(out, _sheet(title, changes, name), None if show_all else _ROWS)
    if any(change.finding == "too_few_samples" for change in every):
        out.print(
            f"\n'too few': it takes {MIN_SAMPLES} samples in each run to tell a change from noise.",
            style="dim",
        )


def gate_lines(gate: Gate) -> list[str]:
    limit = f"{gate.limit_pct:g}%"
    return [
        f"{c.name} is {c.change_pct:.1f}% slower; the limit is {limit}." for c in gate.regressions
    ]


def _summary(changes: list[Change]) -> Text:
    if not changes:
        return Text("Neither run has operations, compiles or collectives to compare.", "bold")
    words = [_finding(change) for change in changes]
    styles = {"slower": "bold red", "faster": "bold green"}
    parts = [
        Text(f"{words.count(word):,} {word}", styles.get(word, "bold"))
        for word in ("slower", "faster", "more", "fewer", "added", "removed")
        if word in words
    ]
    line = Text(", ").join(parts) if parts else Text("No change beyond the noise", "bold")
    line.append(f" among {len(changes):,} quantities")
    if thin := words.count("too few"):
        line.append(f"; {thin:,} with too few samples to tell", "yellow")
    return line.append(".")


def _hashes(hashes: Hashes) -> str:
    first = hashes.first
    if first is None:
        if not hashes.compared:
            return "No output hashes to compare."
        return f"Output hashes agree in {hashes.compared:,} of {hashes.compared:,} compiles."
    where = "the plan" if first.path is None else f"pass {first.path}"
    which = f"{first.compile}" + (f" #{first.nth}" if first.nth > 1 else "")
    which += "" if first.rank is None else f" on rank {first.rank}"
    return (
        f"Output first differs at {where} of {which} ({first.before} -> {first.after});"
        f" {hashes.differing:,} of {hashes.compared:,} compiles differ."
    )


def _name(change: Change) -> str:
    return change.name


def _name_and_metric(change: Change) -> str:
    per = "op" if change.per == "operation" else change.per
    return f"{change.name} {change.metric.removesuffix('_ns')}/{per}"


def _finding(change: Change) -> str:
    words = _WORDS | _TIME_WORDS if change.metric == "time_ns" else _WORDS
    return words.get(change.finding, change.finding)


def _value(change: Change, side: Estimate | None) -> str:
    return UNKNOWN if side is None else _FORMATS[change.metric](side.value)


def _spread(side: Estimate | None) -> str:
    if side is None or side.samples < 2 or not side.value:
        return ""
    share = (side.high - side.low) / 2 / side.value
    return f"+-{share:.0%}" if share < 9.995 else "wide"


def _percent(change: float) -> str:
    return f"{change:+.1f}%" if change < 900 else f"x{change / 100 + 1:,.0f}"


def _sheet(title: str, changes: list[Change], name: Callable[[Change], str]) -> Sheet[Change]:
    def samples(change: Change) -> str:
        return "/".join(
            f"{side.samples if side else 0:,}" for side in (change.before, change.after)
        )

    return Sheet(
        [
            Column(title, name),
            Column("A", lambda c: _value(c, c.before)),
            Column("", lambda c: _spread(c.before), left=True, optional=1),
            Column("B", lambda c: _value(c, c.after)),
            Column("", lambda c: _spread(c.after), left=True, optional=1),
            Column("samples", samples, optional=2),
            Column("change", lambda c: UNKNOWN if c.change_pct is None else _percent(c.change_pct)),
            Column("", _finding, left=True),
        ],
        changes,
    )
