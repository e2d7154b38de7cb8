"""One run folder as of one commit, whether or not a writer is still at work in it."""

from __future__ import annotations

import io
import json
import os
import sys
import time
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.errors import RankscopeError
from rankscope.store import csv_text, integrity, lock
from rankscope.store.columns import SNAPSHOTS, arrow_schema, plain
from rankscope.store.manifest import (
    SILENT_AFTER_NS,
    FileEntry,
    Manifest,
    read_manifest,
    source_from_json,
)
from rankscope.store.schema import TABLES
from rankscope.store.sources import Source

RETIRED = "retired.jsonl"

_ATTEMPTS = 5


class Folder:
    """Checks each file against `run.json`, and offers its committed part. Never writes there."""

    def __init__(self, path: Path, *, locked: bool = False) -> None:
        """`locked` says that the caller holds the lock, so that nobody else is writing."""
        self.path = path
        self._absolute = path.absolute()
        self._locked = locked
        self._resources = ExitStack()
        self._scratch: Path | None = None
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
                        raise RankscopeError(f"{error.filename}: {_cause(error)}") from None
                    raise
            self.close()
            time.sleep(0.005)

    def close(self) -> None:
        self._resources.close()
        self._scratch = None

    def _has_moved_on(self) -> bool:
        try:
            return read_manifest(self.path)[0] != self.manifest
        except RankscopeError:
            return False

    def _load(self) -> bool:
        """False if the state files are from a later commit, and another try may do better."""
        self.manifest, active = read_manifest(self.path)
        self.live = self._has_writer()
        self.restored: dict[str, Path] = {}
        self._readable: dict[str, str] = {}
        self._open: dict[str, BinaryIO] = {}
        self._state: dict[str, bytes] = {}
        self._active = [source.source for source in active]
        self._retired: dict[str, dict[str, Any]] = {}

        in_step = True
        for entry in self.manifest.files:
            if entry.name == RETIRED:
                self._load_retired(entry)
            elif entry.table in SNAPSHOTS:
                in_step &= self._load_state(entry)
        newest = {entry.table: entry.name for entry in self.manifest.files}
        for entry in self.manifest.files:
            if entry.table in TABLES and entry.table not in SNAPSHOTS:
                self._check(entry, not self.manifest.finished and newest[entry.table] == entry.name)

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
            self._check(entry, may_grow=False)
        if entry.table == "sources":  # It is for people: `run.json` has the same, and more.
            return True
        data = self.restored.get(entry.name, self.path / entry.name).read_bytes()
        self._state[entry.name] = data
        return self.manifest.finished or zlib.crc32(data) == entry.crc32

    def _check(self, entry: FileEntry, may_grow: bool) -> None:
        path = self.path / entry.name
        may_grow &= path.suffix == ".csv"
        with ExitStack() as opened:
            file = opened.enter_context(open(path, "rb"))
            size = os.fstat(file.fileno()).st_size
            # A live writer has just checked or written the file itself.
            trusted = self.live and (size == entry.bytes or (may_grow and size > entry.bytes))
            if not trusted and not integrity.is_intact(file, entry, may_grow=may_grow):
                self.restored[entry.name] = self.scratch() / entry.name
                integrity.restore(path, entry, self.restored[entry.name])
                self._readable[entry.name] = str(self.restored[entry.name])
            elif may_grow:
                self._open[entry.name] = file
                self._resources.push(opened.pop_all())
            elif self.live and self.manifest.keep_bytes and sys.platform == "linux":
                # By this name it can be read even after it has expired.
                self._readable[entry.name] = f"/proc/self/fd/{file.fileno()}"
                self._resources.push(opened.pop_all())

    def scratch(self) -> Path:
        """A temporary folder that lasts until `close`."""
        if self._scratch is None:
            made = self._resources.enter_context(TemporaryDirectory(prefix="rankscope-"))
            self._scratch = Path(made)
        return self._scratch

    def readable_path(self, entry: FileEntry) -> str:
        """A file with exactly the committed bytes.

        DuckDB cannot stop at an offset, so a file that may still grow is copied that far.
        """
        if entry.name in self._readable:
            return self._readable[entry.name]
        path = self._absolute / entry.name
        try:
            if entry.name in self._open:
                path = self._copy(self._open[entry.name], entry)
            elif path.stat().st_size > entry.bytes:  # A writer has resumed the run since.
                with open(path, "rb") as file:
                    path = self._copy(file, entry)
            # SQL cannot name a path that is not UTF-8, and DuckDB's patterns split at a backslash.
            elif not str(path).isprintable() or "\\" in str(path):
                (self.scratch() / entry.name).symlink_to(path)
                path = self.scratch() / entry.name
        except OSError as error:
            raise RankscopeError(f"{path}: {_cause(error)}") from None
        return self._readable.setdefault(entry.name, str(path))

    def _copy(self, file: BinaryIO, entry: FileEntry) -> Path:
        copy = self.scratch() / entry.name
        try:
            with open(copy, "wb") as out:
                out.writelines(integrity.blocks(file, entry.bytes))
        except OSError as error:
            raise RankscopeError(
                f"{copy}: no temporary copy of a growing file could be made ({error.strerror}); "
                "set TMPDIR to a folder with room."
            ) from None
        return copy

    def sources_now(self) -> list[Source]:
        """With `silent` for each running source that nobody is hearing from."""
        deadline_ns = time.time_ns() - SILENT_AFTER_NS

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


def _cause(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "is missing, though run.json lists it; restore it from a copy."
    return f"cannot be read: {error.strerror}."
