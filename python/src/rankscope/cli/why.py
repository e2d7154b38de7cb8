"""`rankscope why`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.cli.options import Cluster, Expect, Json, Last, Runs, duration_option, parse_duration
from rankscope.cli.progress import showing_progress
from rankscope.cli.window import Since, Until, open_window

if TYPE_CHECKING:
    from rankscope.analysis.why import MinLateness


def why(
    runs: Runs,
    as_json: Json = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if the job is slow, stalled or failed.")
    ] = False,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch",
            help="Tell each stall of a live run, and give the verdict when the run ends. With"
            " --check, exit at the first stall.",
        ),
    ] = False,
    stalled_after_ns: Annotated[
        int,
        duration_option(
            "--stalled-after", "How long an open call or operation may make no progress.", "10s"
        ),
    ] = 10 * 10**9,
    min_lateness: Annotated[
        str,
        typer.Option(
            metavar="SHARE|DURATION",
            help="The least loss that is slow: a share of the time, or a time for each call (5ms).",
        ),
    ] = "10%",
    expect: Expect = None,
    last_ns: Last = None,
    since: Since = None,
    until: Until = None,
    attempt: Annotated[
        int | None, typer.Option(min=0, help="Which restart of the job. [default: the latest]")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Say how much time the job lost and why, or where it hangs.

    \b
    Examples:
      rankscope why my-run
      rankscope why my-run --last 5m --min-lateness 20% --check
      rankscope why my-run --expect checkpoint
      rankscope why run-a run-b --watch
    """
    from rankscope.analysis.why import diagnose
    from rankscope.views.terminal import console, print_json
    from rankscope.views.why import render

    minimum = _parse_lateness(min_lateness)
    if stalled_after_ns <= 0:
        raise typer.BadParameter("must be more than 0", param_hint="--stalled-after")
    watcher = None
    if watch:
        from rankscope.cli.why_watch import Watch

        if since or until or attempt is not None:
            message = "follows the job as it is now, so --since, --until and --attempt do not apply"
            raise typer.BadParameter(message, param_hint="--watch")
        if cluster is not None:
            message = "reads the folders itself, so --cluster does not apply"
            raise typer.BadParameter(message, param_hint="--watch")
        watcher = Watch(runs, stalled_after_ns, as_json=as_json)
        if watcher.follow(until_stall=check):
            raise typer.Exit(1)
    with open_window(runs, since, until, last_ns, cluster) as run, showing_progress("Judging"):
        verdict = diagnose(
            run,
            stalled_after_ns=stalled_after_ns,
            min_lateness=minimum,
            attempt=attempt,
            expect=expect or (),
        )
        if watcher:
            watcher.ended(run, verdict)
    if as_json and not watch:
        print_json(verdict)
    elif not watch:
        console().print(render(verdict))
    if check and verdict.verdict in ("slow", "stalled", "failed"):
        raise typer.Exit(1)


def _parse_lateness(text: str) -> MinLateness:
    from rankscope.analysis.why import MinLateness

    match = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*(%|[mun]?s)\s*", text)
    if not match or float(match[1]) == 0:
        raise typer.BadParameter(
            f"{text!r} is neither a share such as 10% nor a duration such as 5ms, above 0",
            param_hint="--min-lateness",
        )
    if match[2] == "%":
        return MinLateness(share=float(match[1]) / 100)
    return MinLateness(call_ns=parse_duration(text))
