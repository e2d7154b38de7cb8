"""The files of one table that grows: appending, going on in a new file, and expiring."""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from rankscope.store import csv_text, integrity
from rankscope.store.blocks import Block, Indexer, describe
from rankscope.store.columns import conform, rows_by_source, time_range
from rankscope.store.manifest import FileEntry, file_name
from rankscope.store.schema import TABLES


def extend(folder: Path, entry: FileEntry, blocks: Iterable[bytes], sync: bool) -> FileEntry:
    """Writes after the committed length, over whatever a failed try left there."""
    descriptor = os.open(folder / entry.name, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        size, checksum = entry.bytes, entry.crc32
        for block in blocks:
            checksum = zlib.crc32(block, checksum)
            rest = memoryview(block)
            while rest:
                written = os.pwrite(descriptor, rest, size)
                size, rest = size + written, rest[written:]
        if os.fstat(descriptor).st_size > size:
            os.ftruncate(descriptor, size)
        if sync:
            os.fsync(descriptor)
        return replace(entry, bytes=size, crc32=checksum, mtime_ns=os.fstat(descriptor).st_mtime_ns)
    except OSError:
        os.ftruncate(descriptor, entry.bytes)  # No torn line while the disk is full.
        raise
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class _Chunk:
    lines: pa.Buffer
    escaped: list[str]
    times: tuple[int | None, int | None]
    rows_by_source: dict[str, int]
    blocks: list[Block]


class TableFiles:
    def __init__(
        self, folder: Path, table: str, entries: list[FileEntry], roll_bytes: int, sync: bool
    ) -> None:
        self.entries = entries
        self.queued_bytes = 0
        self._folder = folder
        self._table = table
        self._roll_bytes = roll_bytes
        self._sync = sync
        self._queue: list[_Chunk] = []
        self._indexer = Indexer(folder)
        self._counts: dict[int, Counter[str]] = {}  # Of the files that this writer began.

    def queue(self, rows: pa.RecordBatch) -> dict[str, int]:
        """Encodes the rows for the next `flush`, and counts them by source."""
        counts = rows_by_source(rows.column("source"))
        assembled, escaped = csv_text.assemble(rows)
        lines = assembled.finish()
        blocks = describe(self._table, rows, assembled.starts)
        self._queue.append(_Chunk(lines, escaped, time_range(self._table, rows), counts, blocks))
        self.queued_bytes += lines.size
        return counts

    def flush(self, count_sources: bool) -> None:
        """Writes the queue. After a failure, what was not written is still queued."""
        columns = TABLES[self._table].column_names
        while self._queue:
            last = self.entries[-1] if self.entries else None
            if last is not None and last.columns == columns and self._can_grow(last):
                entry, header = last, []
            else:
                name = file_name(self._table, last.index + 1 if last else 0)
                entry, header = FileEntry(name, columns=columns), [csv_text.header(columns)]
            chunks, size = [], entry.bytes
            for chunk in self._queue:
                chunks.append(chunk)
                size += chunk.lines.size
                if size >= self._roll_bytes:
                    break
            grown = extend(self._folder, entry, header + [c.lines for c in chunks], self._sync)

            if entry is last:
                self.entries[-1] = grown
            else:
                self.entries.append(grown)
                if count_sources:
                    self._counts[grown.index] = Counter()
            for chunk in chunks:
                grown.rows += sum(chunk.rows_by_source.values())
                grown.widen(*chunk.times)
                grown.escaped = sorted({*grown.escaped, *chunk.escaped})
                if grown.index in self._counts:
                    self._counts[grown.index].update(chunk.rows_by_source)
                self.queued_bytes -= chunk.lines.size
            del self._queue[: len(chunks)]
            self._indexer.add(grown, entry, (block for chunk in chunks for block in chunk.blocks))
            if grown.bytes >= self._roll_bytes:
                self._indexer.seal(grown)

    def _can_grow(self, entry: FileEntry) -> bool:
        """A file that was deleted, cut or saved again meanwhile is left as it is."""
        if entry.bytes >= self._roll_bytes or not entry.name.endswith(".csv"):
            return False
        try:
            with open(self._folder / entry.name, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size <= entry.bytes:
                    return size == entry.bytes
                return integrity.checksum(file, entry.bytes) == entry.crc32  # After a failed try.
        except FileNotFoundError:
            return False

    def forget_oldest(self) -> tuple[FileEntry, Counter[str]]:
        """Takes the oldest file off the list, and says whose rows it holds."""
        entry = self.entries[0]
        counts = self._counts.pop(entry.index, None)
        if counts is None:
            counts = Counter()
            with open(self._folder / entry.name, "rb") as file:
                if entry.name.endswith(".csv"):
                    file.readline()
                    batches = csv_text.decode(self._table, file, entry.columns)
                else:
                    from pyarrow.parquet import ParquetFile

                    batches = ParquetFile(file).iter_batches(columns=["source"], use_threads=False)
                for batch in batches:
                    counts.update(rows_by_source(conform(self._table, batch).column("source")))
        return self.entries.pop(0), counts
