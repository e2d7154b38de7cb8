"""`rankscope report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rankscope.cli.options import Cluster, Expect, Json, Last, Runs, parse_op
from rankscope.cli.progress import showing_progress
from rankscope.cli.window import Since, Until, open_window
from rankscope.errors import RankscopeError


def report(
    runs: Runs,
    op: Annotated[
        str | None,
        typer.Option(
            "--op",
            metavar="ID",
            parser=parse_op,
            help="One operation, from its passes to its steps.",
        ),
    ] = None,
    expect: Expect = None,
    last_ns: Last = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    csv: Annotated[
        Path | None, typer.Option("--csv", metavar="FOLDER", help="Also write the tables as CSV.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Also write a web page that needs no network."),
    ] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every row, not only what fits one screen.")
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Summarise a run: the verdict, what was lost, and where the time went.

    \b
    Example:
      rankscope report my-run --last 5m
      rankscope report my-run --since 14:05 --until 14:20
      rankscope report my-run --op 42
      rankscope report my-run --html my-run.html
    """
    from rankscope.analysis.operation import OperationReport, list_operations, operation_report
    from rankscope.analysis.page import build_page
    from rankscope.analysis.report import Report, build_report
    from rankscope.views.operation import print_operation
    from rankscope.views.report import print_report
    from rankscope.views.summary_csv import write_summary
    from rankscope.views.terminal import console, print_json, warn

    with open_window(runs, since, until, last_ns, cluster) as run:
        result: Report | OperationReport | None
        with showing_progress("Summarising"):
            page = None if html is None else build_page(run, op, expect or ())
            if op is not None:
                result = operation_report(run, op)
            else:
                result = build_report(run, expect=expect or ()) if page is None else page.report
        if result is None:
            known = ", ".join(found.op for found in list_operations(run, limit=3).reports)
            where = "The run" if run.since_ns is run.until_ns is None else "That part of the run"
            hint = (
                f"Its first: {known}."
                if known
                else "No operation was timed or compiled in it: see `rankscope::Operation`."
            )
            raise RankscopeError(f"{where} has no operation {op!r}. {hint}")
        if html is not None and page is not None:
            from rankscope.views.page import write_page

            write_page(html, page)
            warn(f"wrote {html}")
        if csv is not None:
            warn(f"wrote {len(write_summary(csv, result))} tables to {csv}")
        if as_json:
            print_json(result)
        elif isinstance(result, Report):
            print_report(console(), result, show_all=show_all)
        else:
            print_operation(console(), result, run.status(), show_all=show_all)
