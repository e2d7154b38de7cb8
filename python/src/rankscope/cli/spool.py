"""What a job of `rankscope run` left in its spool, imported once the collectors have stopped."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from rankscope.cli.collecting import Settings


def spool_files(spool: Path) -> list[Path]:
    return sorted(spool.glob("*.rankscope"))


def import_spool(
    files: list[Path], shares: list[Settings], warn: Callable[[str], None], *, remove: bool
) -> None:
    if not files:
        return
    from rankscope.collect.message_files import Homes

    homes = Homes([Path(share.out) for share in shares])
    for share in shares:
        if own := [path for path in files if homes.of(path) == Path(share.out)]:
            _import_into(share, own, warn, remove=remove)


def _import_into(
    settings: Settings, files: list[Path], warn: Callable[[str], None], *, remove: bool
) -> None:
    from rankscope.collect.message_files import import_message_file

    imported = []
    with settings.reopen() as writer:
        for path in files:
            problems = import_message_file(writer, path)[1]
            source = writer.sources.get(path.stem.partition("_")[0])
            # A process that outlives the job may be writing its file right now.
            if not problems and (source is None or not source.final):
                problems = [
                    f"{path} has no goodbye, so more may follow; it is kept, for"
                    f" `rankscope import {path.parent} --out {settings.whole_run or settings.out}`"
                ]
            for problem in problems:
                warn(problem)
            if not problems:
                imported.append(path)
    for path in imported if remove else ():
        path.unlink()
