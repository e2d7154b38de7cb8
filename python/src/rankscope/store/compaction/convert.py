"""One CSV file as Parquet, with the same rows in the same order."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from rankscope.errors import RankscopeError
from rankscope.store import csv_text, integrity
from rankscope.store.columns import arrow_schema
from rankscope.store.manifest import FileEntry

_GROUP_ROWS = 131072
# These mostly rise a little from row to row, so their differences are far shorter than they are.
_RISING = ("time_ns", "start_ns", "enqueue_ns", "seq", "step")


def convert(
    path: Path, entry: FileEntry, copy: Path, advance: Callable[[int], object]
) -> FileEntry:
    """Writes the committed rows of `path` to `copy`, and calls `advance` with each step's rows.

    The original will be deleted, so its checksum is always compared, whatever its time stamp.
    """
    with open(path, "rb") as file, TemporaryDirectory(prefix="rankscope-") as scratch:
        if integrity.checksum(file, entry.bytes) == entry.crc32:
            return _write(file, entry, copy, advance)
        integrity.restore(path, entry, Path(scratch, entry.name))
        with open(Path(scratch, entry.name), "rb") as restored:
            return _write(restored, entry, copy, advance)


def _write(
    file: BinaryIO, entry: FileEntry, copy: Path, advance: Callable[[int], object]
) -> FileEntry:
    known = arrow_schema(entry.table)
    schema = pa.schema(
        known.field(name) if name in known.names else (name, pa.string()) for name in entry.columns
    )
    numbers = [field.name for field in schema if field.type == pa.int64()]
    rising = [name for name in numbers if name in _RISING]
    with open(copy, "w+b") as out:
        with ParquetWriter(
            out,
            schema,
            compression="zstd",
            use_dictionary=[field.name for field in schema if field.type == pa.string()],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        ) as parquet:
            for group in _groups(_rows(file, entry)):
                parquet.write_table(group, row_group_size=group.num_rows)
                advance(group.num_rows)
        out.flush()
        # Files expire in the order of this time.
        os.utime(out.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))
        os.fsync(out.fileno())
        if (rows := ParquetFile(out).metadata.num_rows) != entry.rows:
            raise RankscopeError(
                f"{file.name}: has {rows:,} rows, and run.json says {entry.rows:,}."
            )
        found = os.fstat(out.fileno())
        return replace(
            entry,
            name=copy.name,
            bytes=found.st_size,
            crc32=integrity.checksum(out, found.st_size),
            mtime_ns=found.st_mtime_ns,
            escaped=[],
        )


def _rows(file: BinaryIO, entry: FileEntry) -> Iterator[pa.RecordBatch]:
    start = len(csv_text.header(entry.columns))
    committed = pa.PythonFile(file, "r").get_stream(start, entry.bytes - start)
    return csv_text.decode_some(entry.table, committed, entry.columns) if entry.rows else iter(())


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    for batch in batches:
        group.append(batch)
        if sum(map(len, group)) >= _GROUP_ROWS:
            yield pa.Table.from_batches(group)
            group = []
    if group:
        yield pa.Table.from_batches(group)
