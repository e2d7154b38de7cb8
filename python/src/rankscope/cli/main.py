"""The entry point, and the one place that turns errors into messages.

Command modules import heavy libraries inside their function, so that `--help` stays quick.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from rankscope._version import __version__
from rankscope.cli import (
    collect,
    compact,
    diff,
    doctor,
    env,
    export,
    import_,
    report,
    serve,
    status,
    why,
)
from rankscope.cli import run as run_command
from rankscope.errors import RankscopeError
from rankscope.views.terminal import warn

# 1 is left to commands whose answer is "no", such as `why --check`.
_EXIT_ERROR = 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

app.command("run", context_settings={"allow_interspersed_args": False})(run_command.run)
app.command("collect")(collect.collect)
app.command("env")(env.env)
app.command("status")(status.status)
app.command("why")(why.why)
app.command("report")(report.report)
app.command("diff")(diff.diff)
app.command("import")(import_.import_)
app.command("export")(export.export)
app.command("compact")(compact.compact)
app.command("serve")(serve.serve)
app.command("doctor")(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rankscope {__version__}")
        raise typer.Exit


@app.callback()
def _rankscope(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Records a distributed job, and says which rank made the others wait, and why.

    \b
    Examples:
      rankscope run --out my-run --capture mpi -- mpirun -n 4 ./my_job
      rankscope run --out my-run --capture torch -- torchrun --nproc-per-node 2 train.py
      rankscope run --out my-run -- ./job_that_embeds_rankscope
      rankscope why my-run
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. A command sets it with `typer.Exit`."""
    try:
        app(args=None if argv is None else list(argv), prog_name="rankscope")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except RankscopeError as error:
        warn(str(error))
        return _EXIT_ERROR
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return _EXIT_ERROR
    return 0


def _fill_closed_streams() -> None:
    """Else Python has no such stream, and the next file that we open takes its number.

    The stand-ins are not inherited, so a job finds closed what its caller closed.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def run() -> NoReturn:
    _fill_closed_streams()
    code = main()
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # Else the interpreter tries again, and complains.
    sys.exit(code)
