"""One commit of a folder, in any process. Where its files are not at hand, rows come as Parquet."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from rankscope.errors import RankscopeError
from rankscope.store.blocks import Blocks
from rankscope.store.columns import SNAPSHOTS, UNCOUNTED
from rankscope.store.folder import Folder
from rankscope.store.manifest import FileEntry
from rankscope.store.pieces import Stretch
from rankscope.store.schema import TABLES
from rankscope.store.slices import Slice
from rankscope.store.sources import Source
from rankscope.store.sql_views import literal, view_query
from rankscope.store.stored_files import Readable, StoredFiles
from rankscope.store.windows import Window
from rankscope.store.workspace import Workspace

# Given a folder's number, a function and arguments, calls it on that `HeldFolder` on a worker.
Ask: TypeAlias = Callable[..., Any]

_INDEXES_AT_ONCE = 64


@dataclass(frozen=True)
class Parcel:
    """Stretches of one file, as Parquet."""

    file: str
    stretches: Sequence[Stretch]
    data: bytes

    def __sizeof__(self) -> int:
        """By this, Dask chooses the worker that has most of what a task needs."""
        return len(self.data)

    def holds(self, stretch: Stretch) -> bool:
        end = stretch.first_row + stretch.rows
        return any(
            own.first_row <= stretch.first_row and end <= own.first_row + own.rows
            for own in self.stretches
        )


# By folder, those that the task on this thread was sent. What else it reads is asked for.
DELIVERED: ContextVar[Mapping[int, Sequence[Parcel]]] = ContextVar("delivered")


def freeze(folder: Folder) -> bytes:
    """All that it knows but its rows: the manifest and the state."""
    local = ("path", "files", "_workspace", "_indexes")
    state = {name: value for name, value in vars(folder).items() if name not in local}
    return zlib.compress(pickle.dumps(state | {"_sources_then": folder.sources_now()}), 1)


class _Thawed(Folder):
    _sources_then: list[Source]

    def __init__(self, path: Path, frozen: bytes) -> None:
        vars(self).update(pickle.loads(zlib.decompress(frozen)))
        self.path, self._workspace, self._indexes = path, Workspace(), {}

    def sources_now(self) -> list[Source]:
        return self._sources_then


class HeldFolder(_Thawed):
    """On a worker that has the files. Raises if they are not those of the commit."""

    def __init__(self, location: Path, frozen: bytes) -> None:
        super().__init__(location, frozen)
        self.files = StoredFiles(location, self.manifest, self.live, self._workspace)
        try:
            self._check_growing_tables()
        except BaseException:
            self.close()
            raise

    def indexes(self, entries: Sequence[FileEntry]) -> dict[str, Blocks]:
        return {entry.name: self.blocks(entry) for entry in entries}

    def parcels(self, window: Window) -> list[Parcel]:
        """Its records and readings of that time."""
        return [
            self.parcel(entry, stretches)
            for table in TABLES
            if table not in (*SNAPSHOTS, *UNCOUNTED)
            for entry, stretches in self.find(table, window)
        ]

    def parcel(self, entry: FileEntry, stretches: Sequence[Stretch]) -> Parcel:
        import duckdb

        with Workspace() as workspace:
            rows = view_query(entry.table, [self.readable(entry, stretches, workspace)], "true")
            path = workspace.new_path("parcel.parquet")
            config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False}
            try:
                with duckdb.connect(config=config) as database:
                    database.execute("SET enable_progress_bar = false")
                    database.execute(f"COPY ({rows}) TO {literal(str(path))} (COMPRESSION zstd)")
            except duckdb.IOException as error:
                raise _no_room(path, str(error)) from None
            return Parcel(entry.name, stretches, path.read_bytes())


class ClusterFolder(_Thawed):
    """What a `Run` reads. Its path is as it was given, so every process has the same answers."""

    def __init__(
        self, path: str, frozen: bytes, number: int, ask: Ask, held: HeldFolder | None = None
    ) -> None:
        super().__init__(Path(path), frozen)
        self._number, self._ask, self._held = number, ask, held
        self._fetched: dict[str, Blocks] = {}

    def blocks(self, entry: FileEntry) -> Blocks:
        if self._held:
            return self._held.blocks(entry)
        if entry.name not in self._fetched:
            of_table = self._entries[entry.table]
            first = of_table.index(entry) // _INDEXES_AT_ONCE * _INDEXES_AT_ONCE
            near = of_table[first : first + _INDEXES_AT_ONCE]
            self._fetched |= self._ask(self._number, HeldFolder.indexes, near)
        return self._fetched[entry.name]

    def readable(
        self, entry: FileEntry, stretches: Sequence[Stretch], workspace: Workspace
    ) -> Readable:
        sent = (p for p in DELIVERED.get({}).get(self._number, ()) if p.file == entry.name)
        parcel = next((p for p in sent if all(map(p.holds, stretches))), None)
        if parcel is None and self._held:
            return self._held.readable(entry, stretches, workspace)
        parcel = parcel or self._ask(self._number, HeldFolder.parcel, entry, stretches)
        name = f"{entry.table}.parquet"
        path = workspace.new_path(name)
        try:
            path.write_bytes(parcel.data)
        except OSError as error:
            raise _no_room(path, str(error.strerror)) from None
        return Readable(FileEntry(name, columns=list(TABLES[entry.table].column_names)), str(path))

    def slices(self, entry: FileEntry, stretches: Sequence[Stretch]) -> list[Slice]:
        return self._held.slices(entry, stretches) if self._held else []


def _no_room(path: Path, cause: str) -> RankscopeError:
    return RankscopeError(
        f"{path}: rows could not be put there ({cause}); set TMPDIR to a folder with room."
    )
