"""The index of a file: which times each block of its rows covers.

`run.json` describes the whole file and its last block. The blocks before that are records of
fixed size in `index/`. Where those are missing or damaged, the file counts as one block.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from rankscope.store import csv_text
from rankscope.store.columns import start_columns
from rankscope.store.manifest import FileEntry

INDEX = "index"
BLOCK_BYTES = 1 << 20

# A table that grows slowly also begins a new block this often, so that old ones stay as they are.
_BLOCK_NS = 10 * 10**9
_EARLIEST, _LATEST = -(1 << 63), (1 << 63) - 1
# These tables are indexed by the sum of these columns, and not by their rows' own times.
KEYS = {"clocks": ("time_ns", "offset_ns"), "group_calls": ("group",)}


class Block(NamedTuple):
    """Rows that follow each other in a file. A range that is empty ends before it begins."""

    rows: int
    bytes: int  # As CSV, also once the file is Parquet.
    min_ns: int  # The earliest start.
    max_ns: int  # The latest end, where a row with no duration ends as it starts.
    first_end_ns: int  # Of the rows that have a time and are not unfinished.
    last_end_ns: int
    timeless: int
    unfinished: int

    def joined(self, later: Block) -> Block:
        return Block(
            self.rows + later.rows,
            self.bytes + later.bytes,
            min(self.min_ns, later.min_ns),
            max(self.max_ns, later.max_ns),
            min(self.first_end_ns, later.first_end_ns),
            max(self.last_end_ns, later.last_end_ns),
            self.timeless + later.timeless,
            self.unfinished + later.unfinished,
        )


Blocks: TypeAlias = "npt.NDArray[Any]"  # With the fields of `Block`.
_RECORD = struct.Struct(f"<{len(Block._fields)}q")
_DTYPE = np.dtype([(name, "<i8") for name in Block._fields])


def index_name(entry: FileEntry) -> str:
    """The same for a CSV file and the Parquet file that takes its place."""
    return f"{INDEX}/{entry.table}.{entry.index}.blocks"


def as_array(blocks: Iterable[Sequence[int]]) -> Blocks:
    return np.frombuffer(b"".join(_RECORD.pack(*block) for block in blocks), _DTYPE)


def extent_of(entry: FileEntry) -> Sequence[int]:
    """The whole file as one block."""
    if _is_indexed(entry):
        return entry.extent
    size = max(entry.bytes - len(csv_text.header(entry.columns)), 0)
    if entry.table in KEYS:
        return Block(entry.rows, size, _EARLIEST, _LATEST, _EARLIEST, _LATEST, 0, 0)
    if entry.min_ns is None or entry.max_ns is None:
        return Block(entry.rows, size, _LATEST, _EARLIEST, _LATEST, _EARLIEST, entry.rows, 0)
    times = entry.min_ns, entry.max_ns
    return Block(entry.rows, size, *times, *times, timeless=0, unfinished=1)  # Any row may be.


def read_blocks(folder: Path, entry: FileEntry) -> Blocks:
    if _is_indexed(entry) and entry.blocks > 0:
        with suppress(OSError, OverflowError), open(folder / index_name(entry), "rb") as file:
            size = min(entry.blocks * _RECORD.size, os.fstat(file.fileno()).st_size)
            records = file.read(size)
            if zlib.crc32(records) == entry.blocks_crc32:
                last = _RECORD.pack(*entry.last_block) if entry.last_block else b""
                blocks = np.frombuffer(records + last, _DTYPE)
                if blocks["rows"].sum() == entry.rows:
                    return blocks
    return as_array([extent_of(entry)])


def _is_indexed(entry: FileEntry) -> bool:
    fields = len(Block._fields)
    is_whole = len(entry.extent) == fields and len(entry.last_block) in (0, fields)
    return is_whole and entry.extent[0] == entry.rows


def describe(
    table: str, rows: pa.RecordBatch, line_starts: npt.NDArray[Any] | None = None
) -> list[Block]:
    """Cuts rows into blocks, given where each line starts and the last ends. Else they are one."""
    size = 0 if line_starts is None else int(line_starts[-1])
    count = min(max(size // BLOCK_BYTES, 1), rows.num_rows)
    edges = np.arange(count + 1) * rows.num_rows // count
    start, end, timeless = _times(table, rows)
    unfinished = _unfinished(rows)

    def of_each(reduce: np.ufunc, values: Any, skipped: Any = None, neutral: int = 0) -> list[int]:
        if skipped is not None and skipped.any():
            values = np.where(skipped, neutral, values)
        found: list[int] = reduce.reduceat(values, edges[:-1], dtype=np.int64).tolist()
        return found

    unplaced = timeless | unfinished
    columns = (
        np.diff(edges).tolist(),
        [0] if line_starts is None else np.diff(line_starts[edges]).tolist(),
        of_each(np.minimum, start, timeless, _LATEST),
        of_each(np.maximum, end, timeless, _EARLIEST),
        of_each(np.minimum, end, unplaced, _LATEST),
        of_each(np.maximum, end, unplaced, _EARLIEST),
        of_each(np.add, timeless) if timeless.any() else [0] * count,
        of_each(np.add, unfinished) if unfinished.any() else [0] * count,
    )
    return [Block(*fields) for fields in zip(*columns, strict=True)]


def _times(table: str, rows: pa.RecordBatch) -> tuple[Any, Any, npt.NDArray[np.bool_]]:
    """Each row's start and end, and whether it has none."""
    names = KEYS[table][:1] if table in KEYS else start_columns(table)
    if not names:
        zeros = np.zeros(rows.num_rows, np.int64)
        return zeros, zeros, np.ones(rows.num_rows, np.bool_)
    known = rows.column(names[0])
    if known.null_count:
        known = pc.coalesce(*(rows.column(name) for name in names))
    start = end = _numbers(known)
    for name in KEYS.get(table, ())[1:]:
        start = end = _sum(start, _numbers(rows.column(name)))
    if "duration_ns" in rows.schema.names:
        end = _sum(start, _numbers(rows.column("duration_ns")))
    if not known.null_count:
        return start, end, np.zeros(rows.num_rows, np.bool_)
    return start, end, known.is_null().to_numpy(zero_copy_only=False)


def _numbers(values: pa.Array) -> Any:
    return (values.fill_null(pa.scalar(0, pa.int64())) if values.null_count else values).to_numpy()


def _sum(first: Any, second: Any) -> Any:
    """It stops at the ends of the range, where numpy would wrap around."""
    total = first + second
    wrapped = (total < first) != (second < 0)
    if wrapped.any():
        total[wrapped] = np.where(second[wrapped] < 0, _EARLIEST, _LATEST)
    return total


def _unfinished(rows: pa.RecordBatch) -> Any:
    if "status" in rows.schema.names:
        status, word = rows.column("status"), pa.scalar("unfinished", pa.string())
        words = status.dictionary if pa.types.is_dictionary(status.type) else status
        if (found := pc.equal(words, word)).true_count:
            found = found if words is status else found.take(status.indices)
            return found.fill_null(False).to_numpy(zero_copy_only=False)
    return np.zeros(rows.num_rows, np.bool_)


class Indexer:
    """Keeps the index of one table's newest file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened_ns: int | None = None  # The latest time when the last block was begun.

    def add(self, entry: FileEntry, before: FileEntry, blocks: Iterable[Block]) -> None:
        """Notes in `entry` the blocks by which it has grown since `before`."""
        extent = last = Block(*extent_of(before)) if before.rows else None
        if not _is_indexed(before):
            entry.blocks = entry.blocks_crc32 = 0
        elif entry.blocks:
            last = Block(*entry.last_block) if entry.last_block else None
        closed = []
        for block in blocks:
            extent = extent.joined(block) if extent else block
            if last and self._belongs_with(last, block):
                last = last.joined(block)
            else:
                closed += [last] if last else []
                last, self._opened_ns = block, block.max_ns
        self._append(entry, closed)
        entry.extent = list(extent or ())
        entry.last_block = list(last or ()) if entry.blocks else []

    def seal(self, entry: FileEntry) -> None:
        """For a file that is full: `run.json` then need not describe its last block."""
        if entry.last_block:
            self._append(entry, [Block(*entry.last_block)])
            entry.last_block = []

    def _belongs_with(self, last: Block, block: Block) -> bool:
        return (
            self._opened_ns is not None
            and 0 < block.bytes <= BLOCK_BYTES - last.bytes
            and block.max_ns - self._opened_ns <= _BLOCK_NS
            and (last.unfinished > 0 or not block.unfinished)
        )

    def _append(self, entry: FileEntry, blocks: list[Block]) -> None:
        """Never fails, and never waits for the disk: readers compare the checksum."""
        if not blocks:
            return
        records = b"".join(_RECORD.pack(*block) for block in blocks)
        with suppress(OSError):
            (self._folder / INDEX).mkdir(exist_ok=True)
            descriptor = os.open(self._folder / index_name(entry), os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.pwrite(descriptor, records, entry.blocks * _RECORD.size)
            finally:
                os.close(descriptor)
        entry.blocks += len(blocks)
        entry.blocks_crc32 = zlib.crc32(records, entry.blocks_crc32)
