"""`rankscope diff`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from rankscope.cli.options import Cluster, Json
from rankscope.cli.progress import showing_progress
from rankscope.errors import RankscopeError


def _percent(text: str) -> float:
    # A bare 0.1 could mean either 10% or 0.1%.
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?%", text.strip()):
        raise typer.BadParameter(f"{text!r} is not a percentage such as 10%")
    return float(text.strip()[:-1])


def diff(
    before: Annotated[Path, typer.Argument(metavar="A", help="The run to compare against.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The run that may have changed.")],
    fail_over: Annotated[
        float | None,
        typer.Option(
            "--fail-over",
            parser=_percent,
            metavar="PERCENT",
            help="Exit 1 if a time rose by more than this, beyond noise; 2 if it cannot be told.",
        ),
    ] = None,
    as_json: Json = False,
    show_all: Annotated[bool, typer.Option("--all", help="List every quantity.")] = False,
    cluster: Cluster = None,
) -> None:
    """Show what changed between two runs, and what is only noise.

    \b
    Example:
      rankscope diff main-run branch-run --fail-over 10%
    """
    from rankscope.analysis.diff import MIN_CHANGE_PCT, diff_runs, gate
    from rankscope.analysis.diff.compare import MIN_SAMPLES
    from rankscope.engine.cluster import open_run_on
    from rankscope.views.diff import gate_lines, print_diff
    from rankscope.views.terminal import console, print_json, to_plain, warn

    least = MIN_CHANGE_PCT if fail_over is None else min(MIN_CHANGE_PCT, fail_over)
    with (
        open_run_on(cluster, [before]) as old,
        open_run_on(cluster, [after]) as new,
        showing_progress("Comparing"),
    ):
        result = diff_runs(old, new, least)
    judged = None if fail_over is None else gate(result, fail_over)
    if as_json:
        print_json(to_plain(result) | {"gate": judged})
    else:
        print_diff(console(), result, show_all=show_all)
    if judged is None:
        return
    if judged.regressions:
        for line in gate_lines(judged):
            warn(line)
        raise typer.Exit(1)
    if result.broken:
        raise RankscopeError(
            f"{result.broken[0]} failed or never finished in B, so --fail-over cannot compare it."
        )
    if judged.undecided:
        first = judged.undecided[0]
        raise RankscopeError(
            f"{first.name} is {first.change_pct:.1f}% slower, but that may be noise: repeat the"
            f" work at least {MIN_SAMPLES} times in each run."
        )
    if not judged.compared:
        raise RankscopeError("The two runs have no time in common, so --fail-over checked nothing.")
