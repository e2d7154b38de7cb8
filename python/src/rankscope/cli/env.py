"""`rankscope env`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from typing import Annotated

import typer

from rankscope.cli.options import CaptureList, Json, parse_capture
from rankscope.errors import RankscopeError
from rankscope.launch.capture import capture_for, variables_of
from rankscope.views.terminal import print_json, warn


def env(
    capture: CaptureList,
    env_file: Annotated[
        bool,
        typer.Option(
            "--env-file",
            help="Print a file for a container's --env-file: no quoting, none of this shell's own"
            " values, and the folders to mount as comments.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Print the variables that make an unmodified job record its calls.

    They are for a job that `collect` serves, which needs RANKSCOPE_ENDPOINT as well: one
    collector, or several with commas.

    \b
    Examples:
      eval "$(rankscope env --capture mpi,torch)"
      rankscope env --capture torch --env-file > rankscope.env
    """
    if env_file and as_json:
        raise typer.BadParameter("cannot be used with --json", param_hint="--env-file")
    captures = capture_for(parse_capture(capture), {} if env_file else os.environ, warn)
    variables = variables_of(captures)
    folders = sorted({str(folder) for each in captures.values() for folder in each.folders})
    if as_json:
        print_json({"variables": variables, "folders": folders})
        return
    if env_file:
        lines = _env_file(variables, folders)
    else:
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    sys.stdout.buffer.write(os.fsencode("".join(f"{line}\n" for line in lines)))  # Paths are bytes.


def _env_file(variables: Mapping[str, str], folders: list[str]) -> list[str]:
    lines = [f"# Mount at the same path: {folder}" for folder in folders]
    lines += [f"{name}={value}" for name, value in variables.items()]
    for line in lines:
        if "\n" in line:
            raise RankscopeError(f"an --env-file cannot hold the line break in {line!r}")
    return lines
