"""The run of several collectors: a folder that holds a run folder `collector-*` for each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from rankscope.errors import RankscopeError
from rankscope.store.manifest import MANIFEST

PREFIX = "collector-"
_COUNTED = re.compile(rf"{PREFIX}[0-9]+-of-([0-9]{{1,4}})")


def counted_folders(run: Path, count: int) -> list[Path]:
    """Named so that a reader can tell when one is missing."""
    return [run / f"{PREFIX}{number}-of-{count}" for number in range(count)]


def collectors_in(run: Path) -> list[Path]:
    """Empty for a plain run folder, and for what is no run at all."""
    try:
        if (run / MANIFEST).exists():
            return []
        found = [path for path in run.glob(f"{PREFIX}*") if path.is_dir()]
    except OSError:
        return []
    return sorted(found, key=lambda path: (len(path.name), path.name))


def missing_from(run: Path, found: list[Path]) -> list[Path]:
    """The folders that the names of those say there are too."""
    counts = {int(match[1]) for each in found if (match := _COUNTED.fullmatch(each.name))}
    expected = {folder for count in counts for folder in counted_folders(run, count)}
    return sorted(expected - set(found))


def run_folders(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The run folders that these paths stand for, each once."""
    folders: list[Path] = []
    for path in map(Path, paths):
        found = collectors_in(path)
        if missing := missing_from(path, found):
            more = f" and {len(missing) - 1:,} more" if missing[1:] else ""
            raise RankscopeError(
                f"{path}: lacks {missing[0].name}{more}. To read only what is there, name"
                f" {path / PREFIX}*"
            )
        folders += found or [path]
    return list({os.path.realpath(folder): folder for folder in folders}.values())


def shortest(folders: list[Path]) -> list[Path]:
    """The same, or the one path that stands for exactly these."""
    parent = folders[0].parent
    return [parent] if folders[1:] and set(collectors_in(parent)) == set(folders) else folders
