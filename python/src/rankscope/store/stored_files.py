"""A folder's files as of one commit: checked against it, and made readable for DuckDB."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from rankscope.errors import RankscopeError
from rankscope.store import csv_text, integrity
from rankscope.store.manifest import FileEntry, Manifest, read_manifest
from rankscope.store.pieces import Stretch
from rankscope.store.workspace import Workspace

# Copying a byte costs about a tenth of parsing it, so beyond this share a copy gains nothing.
_IN_PLACE_SHARE = 0.9


@dataclass(frozen=True)
class Readable:
    """A file with the rows that were asked for. It may have others of the same commit."""

    entry: FileEntry  # Gives its format and columns.
    path: str
    # Of a Parquet file that is only partly wanted, each range's first row and the one after it.
    ranges: Sequence[tuple[int, int]] = ()
    has_later_rows: bool = False  # Outside those ranges.


class StoredFiles:
    """Each file is checked once, before it is first read. Threads may share it."""

    def __init__(self, folder: Path, manifest: Manifest, live: bool, workspace: Workspace) -> None:
        self.restored: dict[str, Path] = {}  # The original of each file that was saved again.
        self._folder, self._absolute = folder, folder.absolute()
        self._manifest, self._live, self._workspace = manifest, live, workspace
        self._newest = {entry.table: entry.name for entry in manifest.files}
        self._checked: set[str] = set()
        self._held: dict[str, Path] = {}
        self._listed_since: dict[str, FileEntry] = {}
        self._lock = threading.Lock()

    def hold(self, entry: FileEntry) -> None:
        """Keeps a file readable after it has expired."""
        self._held[entry.name] = self._workspace.hold(self._absolute / entry.name)

    def check(self, entry: FileEntry, *, grows: bool = True) -> Path:
        """Where the committed bytes are. Only a table that `grows` may have more behind them."""
        path = self._held.get(entry.name) or self._absolute / entry.name
        with self._lock:
            if entry.name not in self._checked:
                if not self._is_intact(path, entry, grows):
                    copy = self._workspace.new_path(entry.name)
                    integrity.restore(self._folder / entry.name, entry, copy)
                    self.restored[entry.name] = copy
                self._checked.add(entry.name)
        return self.restored.get(entry.name, path)

    def _is_intact(self, path: Path, entry: FileEntry, grows: bool) -> bool:
        with open(path, "rb") as file:
            extra = os.fstat(file.fileno()).st_size - entry.bytes
            may_grow = grows and self._is_newest(entry)
            if may_grow and self._manifest.finished:  # Unless a writer has resumed the run since.
                may_grow = extra > 0 and self._was_resumed()
            # A live writer has just checked or written the file itself.
            trusted = self._live and (extra == 0 or (may_grow and extra > 0))
            return trusted or integrity.is_intact(file, entry, may_grow=may_grow)

    def _is_newest(self, entry: FileEntry) -> bool:
        return self._newest[entry.table] == entry.name and entry.name.endswith(".csv")

    def _was_resumed(self) -> bool:
        return read_manifest(self._folder)[0].updated_ns != self._manifest.updated_ns

    def readable(
        self, entry: FileEntry, stretches: Sequence[Stretch], workspace: Workspace
    ) -> Readable:
        with named_errors(self._folder / entry.name):
            if entry.name.endswith(".parquet"):
                return self._parquet(entry, entry, stretches, workspace)
            try:
                return Readable(entry, self._csv(entry, stretches, workspace))
            except FileNotFoundError:
                if (successor := self._successor(entry)) is None:
                    if entry.name in self._listed_since:
                        raise
                    raise RankscopeError(
                        f"{self._folder / entry.name}: has expired under --keep since the run was "
                        "opened; ask again, or narrow the time with --last."
                    ) from None
                return self._parquet(successor, entry, stretches, workspace)

    def open_csv(self, entry: FileEntry) -> pa.NativeFile | None:
        """None if it has gone since the commit. `readable` then knows what to do."""
        with named_errors(self._folder / entry.name), suppress(FileNotFoundError):
            return pa.OSFile(os.fsencode(self.check(entry)))
        return None

    def _csv(self, entry: FileEntry, stretches: Sequence[Stretch], workspace: Workspace) -> str:
        """DuckDB can neither begin nor stop at an offset, so a part of a file is copied."""
        path = self.check(entry)
        may_grow = self._is_newest(entry) and not self._manifest.finished
        is_most = sum(stretch.rows for stretch in stretches) >= _IN_PLACE_SHARE * entry.rows
        if is_most and not may_grow and path.stat().st_size == entry.bytes:
            return _for_sql(workspace.hold(path), workspace)  # It may be compacted meanwhile.
        header = csv_text.header(entry.columns)
        copy = workspace.new_path(entry.name)
        with open(path, "rb") as file:
            try:
                with open(copy, "wb") as out:
                    out.write(header)
                    for stretch in stretches:
                        start = len(header) + stretch.offset
                        out.writelines(integrity.chunks(file, start + stretch.bytes, start))
                    size = out.tell()
            except OSError as error:
                raise RankscopeError(
                    f"{copy}: no temporary copy of a part of a file could be made "
                    f"({error.strerror}); set TMPDIR to a folder with room."
                ) from None
        if size != len(header) + sum(stretch.bytes for stretch in stretches):
            raise RankscopeError(f"{self._folder / entry.name}: was cut short while it was read.")
        return str(copy)

    def _parquet(
        self, file: FileEntry, entry: FileEntry, stretches: Sequence[Stretch], workspace: Workspace
    ) -> Readable:
        """`file` begins with the rows of `entry`."""
        path = _for_sql(self.check(file), workspace)
        if sum(stretch.rows for stretch in stretches) == file.rows:
            return Readable(file, path)
        ranges = [(stretch.first_row, stretch.first_row + stretch.rows) for stretch in stretches]
        return Readable(file, path, ranges, file.rows > entry.rows)

    def _successor(self, entry: FileEntry) -> FileEntry | None:
        """The Parquet file that has taken this one's place since the commit."""
        name = entry.name.removesuffix(".csv") + ".parquet"
        if name not in self._listed_since:
            self._listed_since = {e.name: e for e in read_manifest(self._folder)[0].files}
        found = self._listed_since.get(name)
        return found if found and found.rows >= entry.rows else None


def _for_sql(path: Path, workspace: Workspace) -> str:
    """SQL cannot name a path that is not UTF-8, and DuckDB's patterns split at a backslash."""
    if str(path).isprintable() and "\\" not in str(path):
        return str(path)
    link = workspace.new_path(path.name)
    link.symlink_to(path)
    return str(link)


def cause(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "is missing, though run.json lists it; restore it from a copy."
    return f"cannot be read: {error.strerror}."


@contextmanager
def named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RankscopeError(f"{path}: {cause(error)}") from None
