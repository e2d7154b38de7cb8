"""`rankscope serve`."""

from __future__ import annotations

import contextlib
import time
from typing import Annotated

import typer

from rankscope.cli.collecting import STALLED_AFTER_NS, stop_signals, token_from_environment
from rankscope.cli.options import Cluster, Runs, duration_option
from rankscope.views.terminal import warn


def serve(
    runs: Runs,
    http: Annotated[
        str,
        typer.Option("--http", metavar="ADDRESS", help="PORT or HOST:PORT. 0 is any free port."),
    ] = "127.0.0.1:8080",
    stalled_after_ns: Annotated[
        int,
        duration_option(
            "--stalled-after", "How long an open call or operation may make no progress.", "10s"
        ),
    ] = STALLED_AFTER_NS,
    cluster: Cluster = None,
) -> None:
    """Serve a run's page, reports and metrics over HTTP, until SIGINT or SIGTERM.

    Beyond loopback it needs a bearer token, in RANKSCOPE_HTTP_TOKEN.

    \b
    Example:
      rankscope serve my-run --http 8080
    """
    from rankscope.engine.cluster import open_run_on
    from rankscope.views.http.service import HttpService

    if stalled_after_ns <= 0:
        raise typer.BadParameter("must be more than 0", param_hint="--stalled-after")
    open_run_on(cluster, runs).close()  # Refuses what is not a run.
    with (
        stop_signals() as received,
        contextlib.closing(
            HttpService(
                runs,
                http,
                token=token_from_environment(),
                warn=warn,
                stalled_after_ns=stalled_after_ns,
                cluster=cluster,
            )
        ) as service,
    ):
        warn(f"serving {service.url}")
        while not received:
            time.sleep(0.1)
