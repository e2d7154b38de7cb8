"""`rankscope import`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.errors import RankscopeError
from rankscope.importers.files import Imported, Kind, find_files
from rankscope.views.terminal import plural, safe, warn

if TYPE_CHECKING:
    from rankscope.store.writer import RunWriter

_MAX_WARNINGS = 20


def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH", help="Files, or folders to search.")
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="RUN", help="The run folder to create or add to.")
    ],
) -> None:
    """Import message files, Flight Recorder dumps or NCCL Inspector logs.

    Each file's kind is told from its content. Importing the same files again adds nothing.

    \b
    Example:
      rankscope import ./nccl-dumps --out hang
      rankscope why hang
    """
    from rankscope.store.writer import RunWriter

    found, skipped = find_files(paths, out)
    if not found:
        cause = skipped[0] if skipped else f"{paths[0]}: holds no files."
        raise RankscopeError(f"Nothing to import. {cause}")
    _warn_all(skipped)
    with RunWriter(out) as writer:
        results = {kind: _import(kind, files, writer) for kind, files in found.items()}
    _warn_all([warning for result in results.values() for warning in result.warnings])
    if not writer.sources or not any(result.files for result in results.values()):
        raise RankscopeError("None of the files could be imported.")
    for kind, result in results.items():
        line = f"{plural(result.files, kind.value)}: {plural(result.rows, 'row')} added to {out}"
        if result.repeated_rows:
            line += f", {result.repeated_rows:,} already there"
        print(safe(line))


def _import(kind: Kind, paths: list[Path], writer: RunWriter) -> Imported:
    from rankscope.collect.message_files import import_message_file
    from rankscope.importers.flight_recorder import import_dumps
    from rankscope.importers.inspector import import_logs

    if kind is Kind.FLIGHT_RECORDER:
        return import_dumps(paths, writer)
    if kind is Kind.INSPECTOR:
        return import_logs(paths, writer)
    result = Imported(files=len(paths))
    for path in paths:
        rows, problems = import_message_file(writer, path)
        writer.flush()
        result.rows += rows
        result.warnings += problems
    return result


def _warn_all(warnings: list[str]) -> None:
    for warning in warnings[:_MAX_WARNINGS]:
        warn(warning)
    if len(warnings) > _MAX_WARNINGS:
        warn(f"... and {len(warnings) - _MAX_WARNINGS:,} more like these.")
