"""`rankscope doctor`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from rankscope.cli.collecting import key_from_environment
from rankscope.cli.options import Json, duration_option

_LONGEST_TIMEOUT_NS = 3600 * 10**9


def doctor(
    endpoint: Annotated[
        str | None,
        typer.Option(
            "--endpoint",
            metavar="ENDPOINT",
            help="The one to test, or a list. Default: RANKSCOPE_ENDPOINT.",
        ),
    ] = None,
    timeout_ns: Annotated[
        int, duration_option("--timeout", "How long to wait for each answer.", "10s")
    ] = 10 * 10**9,
    sysfs: Annotated[
        Path, typer.Option("--sysfs", metavar="ROOT", help="Where sysfs is mounted.")
    ] = Path("/sys"),
    as_json: Json = False,
) -> None:
    """Say what works on this host, and what to do about what does not.

    It changes nothing, and contacts only the endpoints. It exits with 1 if it finds a problem.

    \b
    Example:
      rankscope doctor --endpoint tcp://head-node:5555
    """
    from rankscope.doctor import gpu, host
    from rankscope.doctor.capture import check_capture
    from rankscope.doctor.endpoint import check_endpoint
    from rankscope.views.doctor import render
    from rankscope.views.terminal import console, print_json

    if not 0 < timeout_ns <= _LONGEST_TIMEOUT_NS:
        raise typer.BadParameter("must be more than 0, and at most 1h", param_hint="--timeout")
    timeout_s = timeout_ns / 1e9
    if endpoint is None:
        endpoint = os.environ.get("RANKSCOPE_ENDPOINT")
    checks = [
        host.check_clock(sysfs),
        gpu.check_driver(timeout_s),
        gpu.check_nvml(timeout_s),
        gpu.check_amd(sysfs),
        host.check_nics(sysfs),
        host.check_rdma(sysfs),
        host.check_monitor(),
        *check_capture(timeout_s),
        check_endpoint(endpoint, key_from_environment(), timeout_s),
    ]
    if as_json:
        print_json({"checks": checks})
    else:
        console().print(render(checks))
    raise typer.Exit(int(any(check.state == "problem" for check in checks)))
