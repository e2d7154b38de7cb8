"""`rankscope import`."""

from __future__ import annotations

from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.errors import RankscopeError
from rankscope.importers.files import Imported, Importer, Input, Kind, find_inputs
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

    Each file's kind is told from its content, also in gzip, tar and zip. Importing the same files
    again adds nothing.

    \b
    Example:
      rankscope import ./nccl-dumps --out hang
      rankscope why hang
    """
    from rankscope.collect.message_files import Homes
    from rankscope.store.folder_sets import collectors_in
    from rankscope.store.writer import RunWriter

    skipped: list[str] = []
    inputs = find_inputs(paths, out, skipped)
    first = next(inputs, None)
    if first is None:
        cause = skipped[0] if skipped else f"{paths[0]}: holds no files."
        raise RankscopeError(f"Nothing to import. {cause}")
    homes = Homes(collectors_in(out) or [out])
    writers: dict[Path, RunWriter] = {}
    importers: dict[tuple[Kind, Path], Importer] = {}
    with ExitStack() as opened:
        for given in chain([first], inputs):
            home = homes.of(given.path)
            if home not in writers:
                writers[home] = opened.enter_context(RunWriter(home))
            if (given.kind, home) not in importers:
                importers[given.kind, home] = _importer(given.kind, writers[home])
            importers[given.kind, home].add(given)
        results = {key: importer.finish() for key, importer in importers.items()}
    _warn_all(skipped)
    _warn_all([warning for result in results.values() for warning in result.warnings])
    if not any(result.files and writers[home].sources for (_, home), result in results.items()):
        raise RankscopeError("None of the files could be imported.")
    for (kind, home), result in results.items():
        line = f"{plural(result.files, kind.value)}: {plural(result.rows, 'row')} added to {home}"
        if result.repeated_rows:
            line += f", {result.repeated_rows:,} already there"
        print(safe(line))


def _importer(kind: Kind, writer: RunWriter) -> Importer:
    from rankscope.importers.flight_recorder import DumpImporter
    from rankscope.importers.inspector import LogImporter

    if kind is Kind.FLIGHT_RECORDER:
        return DumpImporter(writer)
    return LogImporter(writer) if kind is Kind.INSPECTOR else _MessageImporter(writer)


class _MessageImporter:
    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._result = Imported()

    def add(self, given: Input) -> None:
        from rankscope.collect.message_files import import_message_file

        rows, problems = import_message_file(self._writer, given.path, given.file)
        self._writer.flush()
        self._result.files += 1
        self._result.rows += rows
        self._result.warnings += problems

    def finish(self) -> Imported:
        return self._result


def _warn_all(warnings: list[str]) -> None:
    for warning in warnings[:_MAX_WARNINGS]:
        warn(warning)
    if len(warnings) > _MAX_WARNINGS:
        warn(f"... and {len(warnings) - _MAX_WARNINGS:,} more like these.")
