"""`RunWriter`: the only code that adds to a run folder."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from rankscope.errors import RankscopeError, WriteError
from rankscope.store import csv_text, lock
from rankscope.store.bandwidth import with_bandwidths
from rankscope.store.blocks import index_name
from rankscope.store.columns import REPLACED, SNAPSHOTS, UNCOUNTED, Rows, conform, plain
from rankscope.store.compaction.offers import take_offers
from rankscope.store.expiry import awaits_digests, note_expired_times
from rankscope.store.folder import RETIRED, Folder
from rankscope.store.folder_sets import collectors_in
from rankscope.store.manifest import (
    MANIFEST,
    EncodedFiles,
    Expired,
    FileEntry,
    Manifest,
    read_manifest,
    table_of,
)
from rankscope.store.schema import TABLES
from rankscope.store.source_state import SourceState, empty_state
from rankscope.store.sources import Source
from rankscope.store.table_files import TableFiles, extend, sync_folder

ROLL_BYTES = 256 << 20

_FILES_KEPT = 8  # Under a small `keep_bytes`, files shrink so that about this many fit.
# Readers take sources from run.json, so sources.csv may lag where rewriting it is costly.
_SOURCES_CSV_EVERY_S = 1.0
_SOURCES_CSV_S_A_SOURCE = 0.005
_STAGED = ".new"


def _staged(name: str) -> str:
    return f".{name}{_STAGED}"


class RunWriter:
    """Creates or resumes a run folder, and holds its lock. For one thread at a time.

    Changes stay in memory until `commit`, which makes all of them visible or none.
    With `sync`, a commit also survives a power cut. With `wait_for_digests`, files outlast
    `keep_bytes` by a little until `expiry.release` lets them go.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        keep_bytes: int | None = None,
        wait_for_digests: bool = False,
        sync: bool = True,
        roll_bytes: int = ROLL_BYTES,
    ) -> None:
        self.path = Path(path).absolute()
        self._sync, self._waits_for_digests = sync, wait_for_digests
        self._lock: int | None = None
        if keep_bytes is not None:
            roll_bytes = min(roll_bytes, keep_bytes // _FILES_KEPT)
        try:
            self._claim()
            self._manifest, self._state = self._resume()
            self._manifest.keep_bytes = keep_bytes
            self._manifest.writer_host = socket.gethostname()
            self._manifest.writer_pid = os.getpid()
            self.rejected_messages = self._manifest.rejected_messages
            self.notes = self._manifest.notes
            self.collectors, self.clock = self._manifest.collectors, self._manifest.clock
            files = self._manifest.files
            self._tables = {
                name: TableFiles(
                    self.path, name, [e for e in files if e.table == name], roll_bytes, sync
                )
                for name in TABLES
                if name not in SNAPSHOTS
            }
            # The state files, and the tables of later versions.
            self._others = {e.name: e for e in files if e.table not in self._tables}
            self._unlisted: list[str] = []
            self._encoded: EncodedFiles = {}
            self._sources_csv_due = 0.0
            self.commit()
        except BaseException as error:
            self.abandon()
            if isinstance(error, OSError):
                raise RankscopeError(
                    f"{path}: cannot write a run folder there: {error.strerror}; choose another."
                ) from None
            raise

    def __enter__(self) -> RunWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abandon()

    @property
    def sources(self) -> Mapping[str, Source]:
        """For reading. Change a source only through `source`."""
        return self._state.sources

    @property
    def buffered_bytes(self) -> int:
        return sum(files.queued_bytes for files in self._tables.values())

    def source(self, name: str) -> Source:
        """The source, new if need be. The next commit saves what the caller changes in it."""
        return self._state.touch(name)

    def append(self, table: str, rows: Rows) -> pa.RecordBatch:
        """Adds records, readings or clocks, and counts them as their sources' `stored`.

        Missing columns are null, and unknown ones are ignored. Returns the rows as stored.
        """
        batch = conform(table, rows)
        if table == "collectives":
            batch = with_bandwidths(batch)
        if batch.num_rows:
            counts = self._tables[table].queue(batch)
            if table not in UNCOUNTED:
                for name, count in counts.items():
                    self.source(name).stored += count
        return batch

    def replace(self, table: str, sources: Collection[str], rows: Rows) -> None:
        """Replaces all rows that these sources have in one of the `REPLACED` tables."""
        self._state.replace(table, sources, plain(table, rows))

    def flush(self) -> None:
        """Frees the memory of appended rows by writing them. They stay unseen until `commit`."""
        with self._writing():
            for files in self._tables.values():
                files.flush(count_sources=self._manifest.keep_bytes is not None)

    def commit(self) -> None:
        """Raises `WriteError` with every change still in hand, so that it can be called again."""
        self._commit(final=False)

    def close(self) -> None:
        """Commits, marks the run finished, and gives up the folder even if that fails."""
        try:
            if self._lock is not None:
                self._commit(final=True)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Gives up the folder as of the last commit."""
        if self._lock is not None:
            lock.release(self._lock)
            self._lock = None

    def _claim(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise RankscopeError(f"{self.path}: is a file; a run needs a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        names = set(os.listdir(self.path))
        if MANIFEST in names:
            read_manifest(self.path)  # Refuses another program's before anything is written.
        elif collectors := collectors_in(self.path):
            raise RankscopeError(
                f"{self.path}: holds the folders of several collectors; name one, such as "
                f"{collectors[0].name}, or a new folder."
            )
        elif lock.LOCK_FILE not in names and (foreign := sorted(names - {"lost+found"})):
            raise RankscopeError(
                f"{self.path}: holds other files, such as {foreign[0]}, and is not a run folder; "
                "choose a new or empty folder."
            )
        self._lock = lock.acquire(self.path)
        if self._lock is None:
            holder = ""
            with suppress(RankscopeError):
                manifest = read_manifest(self.path)[0]
                holder = f" (pid {manifest.writer_pid} on {manifest.writer_host})"
            raise RankscopeError(
                f"{self.path}: another rankscope{holder} is writing there; "
                "stop it, or choose another folder."
            )

    def _resume(self) -> tuple[Manifest, SourceState]:
        if not (self.path / MANIFEST).exists():
            if foreign := {*os.listdir(self.path)} - {
                lock.LOCK_FILE,
                _staged(MANIFEST),
                "lost+found",
            }:
                raise RankscopeError(
                    f"{self.path}: holds {min(foreign)} but no {MANIFEST}; "
                    "choose a new or empty folder."
                )
            self._stage(MANIFEST, [Manifest().encode(())])
            self._publish([MANIFEST])
            return Manifest(), empty_state()
        with closing(Folder(self.path, locked=True)) as folder:
            manifest = folder.manifest
            if any(entry.name == "sources.parquet" for entry in manifest.files):
                raise RankscopeError(f"{self.path}: is a Parquet export, which cannot grow.")
            if folder.files.restored:
                raise RankscopeError(
                    f"{self.path / min(folder.files.restored)}: another program saved it again, "
                    "so it can be read but not added to; choose a new folder."
                )
            state = SourceState(folder.sources, {table: folder.state(table) for table in REPLACED})
        self._cut_back(manifest)
        return manifest, state

    def _cut_back(self, manifest: Manifest) -> None:
        """Removes what a killed writer wrote after its last commit, or had yet to delete."""
        if manifest.finished:
            return
        committed = {entry.name: entry.bytes for entry in manifest.files}
        for path in self.path.iterdir():
            table = table_of(path.name)
            if path.suffix != ".csv" and not (
                path.suffix == ".parquet" and table in manifest.expired
            ):
                continue
            if table not in TABLES or table in SNAPSHOTS:
                continue
            if path.name not in committed:
                path.unlink()
            elif path.stat().st_size > committed[path.name]:
                os.truncate(path, committed[path.name])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._lock is None:
            raise WriteError(f"{self.path}: this writer is closed.")
        try:
            if not lock.still_guards(self._lock, self.path):
                raise WriteError(
                    f"{self.path}: cannot write: the folder or its {lock.LOCK_FILE} was moved or "
                    "deleted; move it back, or start rankscope again."
                )
            yield
        except OSError as error:
            raise WriteError(f"{self.path}: cannot write: {error.strerror or error}.") from error

    def _commit(self, *, final: bool) -> None:
        self.flush()
        with self._writing():
            self._unlisted += take_offers(self.path, (f.entries for f in self._tables.values()))
            self._expire()
            self._state.settle(final=final)
            self._write_retired(final)
            staged = self._stage_state(final)

            manifest = self._manifest
            manifest.finished, manifest.updated_ns = final, time.time_ns()
            manifest.rejected_messages, manifest.notes = self.rejected_messages, self.notes
            manifest.collectors, manifest.clock = self.collectors, self.clock
            manifest.files = [e for files in self._tables.values() for e in files.entries]
            manifest.files += (self._others | staged).values()
            self._stage(MANIFEST, [manifest.encode(self._state.active_json(), self._encoded)])
            self._publish([*staged, MANIFEST])
        self._others |= staged
        self._state.stale_tables -= {entry.table for entry in staged.values()}
        while self._unlisted:
            with suppress(OSError):
                (self.path / self._unlisted.pop(0)).unlink()

    def _expire(self) -> None:
        """Unlists whole files, oldest first, but never the one that a table is growing in."""
        keep_bytes = self._manifest.keep_bytes
        if keep_bytes is None:
            return
        size = sum(entry.bytes for files in self._tables.values() for entry in files.entries)
        while size > keep_bytes:
            full = [files for files in self._tables.values() if len(files.entries) > 1]
            if not full:
                return
            oldest = min(full, key=lambda files: files.entries[0].mtime_ns)
            excess = size - keep_bytes
            if self._waits_for_digests and awaits_digests(self.path, oldest.entries[0], excess):
                return
            entry, counts = oldest.forget_oldest()
            note_expired_times(self._manifest, entry)
            self._unlisted += [entry.name, index_name(entry)]
            size -= entry.bytes
            gone = self._manifest.expired.get(entry.table, Expired())
            self._manifest.expired[entry.table] = gone + Expired(1, entry.rows, entry.bytes)
            if entry.table not in UNCOUNTED:
                for name, count in counts.items():
                    source = self.source(name)
                    source.stored -= count
                    source.expired += count

    def _write_retired(self, final: bool) -> None:
        if final and RETIRED in self._others:
            del self._others[RETIRED]
            self._unlisted.append(RETIRED)
        if lines := self._state.retired_lines:
            entry = self._others.get(RETIRED, FileEntry(RETIRED))
            grown = extend(self.path, entry, [b"".join(lines)], self._sync)
            self._others[RETIRED] = replace(grown, rows=entry.rows + len(lines))
            lines.clear()

    def _stage_state(self, final: bool) -> dict[str, FileEntry]:
        staged = {}
        for table in sorted(self._state.stale_tables):
            if table == "sources":
                if time.monotonic() < self._sources_csv_due and not final:
                    continue
                wait_s = len(self._state.active_json()) * _SOURCES_CSV_S_A_SOURCE
                self._sources_csv_due = time.monotonic() + max(_SOURCES_CSV_EVERY_S, wait_s)
            rows = conform(table, self._state.active_rows(table))
            lines, escaped = csv_text.encode(rows)
            entry = self._stage(f"{table}.csv", [csv_text.header(rows.schema.names), lines])
            staged[entry.name] = replace(
                entry, rows=rows.num_rows, columns=rows.schema.names, escaped=escaped
            )
        return staged

    def _stage(self, name: str, blocks: list[bytes]) -> FileEntry:
        return replace(extend(self.path, FileEntry(_staged(name)), blocks, self._sync), name=name)

    def _publish(self, names: list[str]) -> None:
        for name in names:
            os.replace(self.path / _staged(name), self.path / name)
        if self._sync:
            sync_folder(self.path)
