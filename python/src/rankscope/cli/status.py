"""`rankscope status`."""

from __future__ import annotations

from typing import Annotated

import typer

from rankscope.cli.options import Json, Runs


def status(
    runs: Runs,
    as_json: Json = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every source, however many there are.")
    ] = False,
) -> None:
    """Show who reported, and what was lost.

    \b
    Example:
      rankscope status my-run
    """
    from rankscope.store.run import open_run
    from rankscope.views.status import print_status
    from rankscope.views.terminal import console, print_json

    with open_run(*runs, check_all=True) as run:
        if as_json:
            print_json(run.status())
        else:
            print_status(console(), run.status(), show_all=show_all)
