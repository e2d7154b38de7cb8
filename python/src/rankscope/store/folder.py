"""One run folder as of one commit, whether or not a writer is still at work in it."""

from __future__ import annotations

import errno
import io
import json
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.errors import RankscopeError
from rankscope.store import csv_text, integrity, lock
from rankscope.store.blocks import Blocks, read_blocks
from rankscope.store.columns import SNAPSHOTS, arrow_schema, plain
from rankscope.store.host_time import now_on
from rankscope.store.manifest import (
    SILENT_AFTER_NS,
    FileEntry,
    Manifest,
    read_manifest,
    source_from_json,
)
from rankscope.store.pieces import Stretch, TableIndex
from rankscope.store.schema import TABLES
from rankscope.store.slices import Slice, can_slice, slices_of
from rankscope.store.sources import Source
from rankscope.store.stored_files import Readable, StoredFiles, cause
from rankscope.store.windows import Selection
from rankscope.store.workspace import Workspace

RETIRED = "retired.jsonl"

_ATTEMPTS = 5
_BYTES_AN_OPEN = 256 << 10  # Opening a file costs about as much as a checksum of these.
_FILES_HELD = 32  # Of each table, those that will expire first.


class Folder:
    """Checks each file against `run.json`, and offers its committed part. Never writes there."""

    def __init__(self, path: Path, *, locked: bool = False, check_bytes: int | None = None) -> None:
        """`locked` says that the caller holds the lock, so that nobody else is writing.

        If the folder has more than `check_bytes`, each file is checked only once it is needed.
        """
        self.path = path
        self._locked, self._check_bytes = locked, check_bytes
        self._workspace = Workspace()
        self.manifest = Manifest()
        # A commit can replace or expire a file between our reading `run.json` and that file.
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if self._load() or not attempts_left:
                    return
            except (RankscopeError, OSError) as error:
                if not attempts_left or not self._has_moved_on():
                    self.close()
                    if isinstance(error, OSError):
                        raise RankscopeError(f"{error.filename}: {cause(error)}") from None
                    raise
            self.close()
            time.sleep(0.005)

    def close(self) -> None:
        self._workspace.close()

    def _has_moved_on(self) -> bool:
        try:
            return read_manifest(self.path)[0] != self.manifest
        except RankscopeError:
            return False

    def _load(self) -> bool:
        """False if the state files are from a later commit, and another try may do better."""
        self.manifest, active = read_manifest(self.path)
        self.live = self._has_writer()
        self._workspace = Workspace()
        self.files = StoredFiles(self.path, self.manifest, self.live, self._workspace)
        self._entries: dict[str, list[FileEntry]] = defaultdict(list)
        self._indexes: dict[str, TableIndex] = {}
        self._state: dict[str, bytes] = {}
        self._active = [source.source for source in active]
        self._retired: dict[str, dict[str, Any]] = {}

        in_step = True
        for entry in self.manifest.files:
            if entry.name == RETIRED:
                self._load_retired(entry)
            elif (table := entry.table) in SNAPSHOTS:
                in_step &= self._load_state(entry)
            elif table in TABLES:
                self._entries[table].append(entry)
        self._check_growing_tables()

        retired = (source_from_json(line["source"]) for line in self._retired.values())
        self.sources = {source.source: source for source in (*retired, *active)}
        return in_step or not self.live

    def _has_writer(self) -> bool:
        if self.manifest.finished or self._locked:
            return False
        return lock.is_held(self.path) or self.manifest.is_written_elsewhere()

    def _load_retired(self, entry: FileEntry) -> None:
        with open(self.path / entry.name, "rb") as file:
            data = file.read(entry.bytes)
        if zlib.crc32(data) != entry.crc32:
            raise RankscopeError(f"{self.path / entry.name}: is damaged; restore it from a copy.")
        lines = (json.loads(line) for line in data.splitlines())
        self._retired = {line["source"]["source"]: line for line in lines}
        for source in self._active:
            self._retired.pop(source, None)

    def _load_state(self, entry: FileEntry) -> bool:
        if self.manifest.finished:
            self.files.check(entry, grows=False)
        if entry.table == "sources":  # It is for people: `run.json` has the same, and more.
            return True
        data = self.files.restored.get(entry.name, self.path / entry.name).read_bytes()
        self._state[entry.name] = data
        return self.manifest.finished or zlib.crc32(data) == entry.crc32

    def _check_growing_tables(self) -> None:
        if self.live and self.manifest.keep_bytes:
            for of_table in self._entries.values():
                for entry in of_table[:_FILES_HELD]:
                    self.files.hold(entry)
        entries = [entry for of_table in self._entries.values() for entry in of_table]
        cost = sum(entry.bytes for entry in entries) + len(entries) * _BYTES_AN_OPEN
        if self._check_bytes is None or cost <= self._check_bytes:
            for entry in entries:
                self.files.check(entry)
        elif missing := {entry.name for entry in entries}.difference(os.listdir(self.path)):
            raise FileNotFoundError(errno.ENOENT, "missing", str(self.path / min(missing)))

    def row_count(self, table: str) -> int:
        """Of a table that grows."""
        return sum(entry.rows for entry in self._entries.get(table, ()))

    def find(self, table: str, wanted: Selection) -> Iterator[tuple[FileEntry, list[Stretch]]]:
        """The files of a growing table that may hold such rows, and where in them."""
        if table not in self._indexes:
            self._indexes[table] = TableIndex(table, self._entries.get(table, []), self.blocks)
        return self._indexes[table].find(wanted)

    def blocks(self, entry: FileEntry) -> Blocks:
        return read_blocks(self.path, entry)

    def readable(
        self, entry: FileEntry, stretches: Sequence[Stretch], workspace: Workspace
    ) -> Readable:
        """Those rows in a file that lasts as long as `workspace`."""
        return self.files.readable(entry, stretches, workspace)

    def slices(self, entry: FileEntry, stretches: Sequence[Stretch]) -> list[Slice]:
        """The same rows for Arrow to parse; or none, if they must be made `readable`."""
        if not entry.name.endswith(".csv") or not can_slice(blocks := self.blocks(entry)):
            return []
        file = self.files.open_csv(entry)
        return slices_of(self.path / entry.name, entry, file, blocks, stretches) if file else []

    def sources_now(self) -> list[Source]:
        """With `silent` for each running source that nobody is hearing from."""
        deadline_ns = now_on(self.manifest.writer_host) - SILENT_AFTER_NS

        def is_silent(source: Source) -> bool:
            # Scrapes may be far apart, and their producer marks the failed ones itself.
            heard_ns = source.last_heard_ns if source.kind == "process" else None
            return not self.live or (heard_ns is not None and heard_ns < deadline_ns)

        return [
            replace(source, state="silent")
            if source.state == "running" and is_silent(source)
            else source
            for source in self.sources.values()
        ]

    def state(self, table: str) -> pa.Table:
        """The rows of `pending` or `communicators`."""
        parts = [arrow_schema(table).empty_table()]
        for entry in self.manifest.files:
            if entry.table == table:
                parts += [plain(table, rows) for rows in self._read_state(entry)]
        rows = pa.concat_tables(parts)
        rows = rows.filter(pc.is_in(rows["source"], pa.array(self._active, pa.string())))
        retired = [row for line in self._retired.values() for row in line.get(table, ())]
        return pa.concat_tables([rows, plain(table, retired)]) if retired else rows

    def _read_state(self, entry: FileEntry) -> list[pa.RecordBatch]:
        data, path = self._state[entry.name], self.path / entry.name
        try:
            if path.suffix == ".parquet":
                from pyarrow.parquet import ParquetFile

                return list(ParquetFile(pa.BufferReader(data)).iter_batches())
            if zlib.crc32(data) != entry.crc32:  # Of a later commit, or saved again.
                data = b"".join(integrity.as_written(path, io.BytesIO(data), entry))
            if zlib.crc32(data) != entry.crc32:  # Also the line ends within text were changed.
                data = data.replace(b"\r\n", b"\n")
            rows = io.BytesIO(data.partition(b"\n")[2])
            return list(csv_text.decode(entry.table, rows, entry.columns))
        except pa.ArrowInvalid as error:
            raise RankscopeError(f"{path}: cannot be read: {error}") from None
