"""`rankscope export`."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from rankscope.cli.options import Last, Runs, parse_op
from rankscope.cli.window import Since, Until, open_window
from rankscope.errors import RankscopeError
from rankscope.views.progress import progress_bar
from rankscope.views.terminal import console, plural, safe, warn

if TYPE_CHECKING:
    from rankscope.store.run import Run


def export(
    runs: Runs,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a trace for Perfetto; compressed if FILE is .gz."),
    ] = None,
    parquet: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Copy the run as Parquet, to a new or empty folder."),
    ] = None,
    op: Annotated[
        str | None, typer.Option(metavar="ID", parser=parse_op, help="Only this operation.")
    ] = None,
    last: Last = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write a run as a trace for Perfetto, or as Parquet for other engines.

    \b
    Example:
      rankscope export my-run --trace my-run.json --last 30s
      rankscope export my-run --parquet my-run-parquet
    """
    from rankscope.engine.catalog import catalog_of
    from rankscope.store.parquet import write_parquet

    if trace is None and parquet is None:
        raise RankscopeError("Say what to write: --trace FILE or --parquet FOLDER.")
    if parquet is not None and any(given is not None for given in (op, last, since, until)):
        raise RankscopeError(
            "--op, --last, --since and --until select for --trace only: --parquet copies it all."
        )
    with open_window(runs, since, until, last) as run:
        if parquet is not None:
            with progress_bar("Parquet", run.status().stored) as advance:
                rows = write_parquet(run, parquet, advance)
            if run.status().expired:
                catalog_of(run).shelf.copy_to(parquet)
            print(safe(f"{parquet}: {plural(rows, 'row')}"))
        if trace is not None:
            _export_trace(run, trace, op)


def _export_trace(run: Run, path: Path, op: str | None) -> None:
    from rankscope.store.manifest import MANIFEST, table_of
    from rankscope.store.schema import TABLES
    from rankscope.views.trace.writer import Trace

    if (path.parent / MANIFEST).exists() and (
        path.name == MANIFEST or table_of(path.name) in TABLES
    ):
        raise RankscopeError(f"{path}: belongs to a run; choose another name for the trace.")
    with _replacing(path) as out:
        with console(stderr=True).status("Selecting events"):
            trace = Trace(run, op)
        with progress_bar("Trace", trace.slices + trace.values) as advance:
            trace.write(out, advance)
    if trace.timeless_rows:
        warn(f"Left out for having no start time: {plural(trace.timeless_rows, 'row')}.")
    counts = f"{plural(trace.slices, 'slice')}, {plural(trace.values, 'counter value')}"
    print(safe(f"{path}: {counts}. Open it at https://ui.perfetto.dev"))


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():
        raise RankscopeError(f"{path}: is not a regular file; name a file for the trace.")
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if path.suffix == ".gz":
            with gzip.open(partial, "wt", compresslevel=1, encoding="utf-8") as out:
                yield out
        else:
            with open(partial, "w", encoding="utf-8") as out:
                yield out
        os.replace(partial, target)
    except OSError as error:
        raise RankscopeError(f"{path}: cannot write: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()
