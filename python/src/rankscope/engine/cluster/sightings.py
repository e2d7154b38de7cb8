"""Which folders the paths name, on machines that may each have other disks."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from rankscope.engine.cluster.connection import Connection
from rankscope.errors import RankscopeError
from rankscope.store.folder_sets import collectors_in, missing_from
from rankscope.store.manifest import MANIFEST, read_manifest

_NAMED = 16  # Of the folders that are missing.


@dataclass(frozen=True)
class Sighting:
    """A folder as one process found it."""

    path: str  # As it was given.
    places: Sequence[str]  # Where it was looked for.
    location: Path  # With links resolved.
    origin: tuple[str, int, str]  # The writer's host and process, and its first source.
    finished: bool
    updated_ns: int

    def is_like(self, other: Sighting) -> bool:
        """Whether they are one folder or copies of it, perhaps at different commits."""
        may_differ = not (self.finished and other.finished)
        return self.origin == other.origin and (may_differ or self.updated_ns == other.updated_ns)


Seen: TypeAlias = dict[str, Sighting]  # One folder, by the address of each worker that has it.


def sight(path: str, places: Sequence[str]) -> list[Sighting]:
    """The run folders at the first of those places that has any. Raises at a damaged one."""
    for place in map(Path, places):
        if os.path.lexists(place / MANIFEST):
            return [_sighting(path, places, place)]
        if names := [folder.name for folder in collectors_in(place)]:
            return [
                _sighting(
                    os.path.join(path, name), [os.path.join(p, name) for p in places], place / name
                )
                for name in names
            ]
    return []


def _sighting(path: str, places: Sequence[str], folder: Path) -> Sighting:
    manifest, sources = read_manifest(folder)
    origin = manifest.writer_host, manifest.writer_pid, sources[0].source if sources else ""
    return Sighting(path, places, folder.resolve(), origin, manifest.finished, manifest.updated_ns)


def locate(connection: Connection, paths: Sequence[str]) -> list[Seen]:
    """Each folder once, in the order of the paths. Raises if no worker has one of them."""
    here = {path: sight(path, [path]) for path in paths}
    # A relative path is tried where it leads from here, and in each worker's own directory.
    places = {path: [os.path.abspath(path), path] if here[path] else [path] for path in here}
    workers = connection.threads()
    connection.check(workers)
    answers = sorted(connection.call(workers, _look, places).items())
    if missing := [path for path in here if not any(found[path] for _, found in answers)]:
        raise _nowhere(missing, len(answers))
    folders: dict[object, Seen] = {}
    for path in here:
        by_name: dict[str, Seen] = defaultdict(dict)
        for address, found in answers:
            for one in found[path]:
                by_name[one.path][address] = one
        for own in here[path]:
            by_name[own.path] = {
                at: one for at, one in by_name[own.path].items() if one.is_like(own)
            }
            if not by_name[own.path]:
                raise RankscopeError(
                    f"{own.path}: the workers have another run of this name, or none. Start a"
                    " worker on this machine, or leave out --cluster."
                )
        if absent := missing_from(Path(path), [Path(name) for name in by_name if name != path]):
            raise _nowhere(list(map(str, absent)), len(answers))
        for name in sorted(by_name, key=lambda name: (len(name), name)):
            seen = _current(by_name[name])
            folders[min(seen), seen[min(seen)].location] = seen
    return list(folders.values())


def _look(worker: Any, places: dict[str, list[str]]) -> dict[str, list[Sighting]]:
    return {path: sight(path, places[path]) for path in places}


def _nowhere(paths: Sequence[str], workers: int) -> RankscopeError:
    more = f" and {len(paths) - _NAMED:,} more" if paths[_NAMED:] else ""
    return RankscopeError(
        f"{', '.join(paths[:_NAMED])}{more}: no worker has such a run folder ({workers}"
        " answered). Give the path as the workers see it, or start one where the folder is."
    )


def _current(seen: Seen) -> Seen:
    """Without the copies that are known to be behind.

    Were different folders of one name read as one run, nobody could tell that one is missing.
    """
    newest = max(seen, key=lambda address: seen[address].updated_ns)
    for address, one in seen.items():
        if not one.is_like(seen[newest]):
            raise RankscopeError(
                f"{one.path}: the workers {newest} and {address} have different folders of this"
                " name. Give each a name of its own."
            )
    return {at: one for at, one in seen.items() if one.finished == seen[newest].finished}
