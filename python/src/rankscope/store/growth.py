"""Reads only the rows that a folder has gained."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from rankscope.store import csv_text
from rankscope.store.manifest import FileEntry


def rows_added(
    folder: Path, entry: FileEntry, before: FileEntry | None = None
) -> Iterator[pa.RecordBatch]:
    """The committed rows of a file, less those that it had `before`, be it as CSV."""
    if before and before.rows >= entry.rows:
        return
    if entry.name.endswith(".parquet"):
        yield from _from_parquet(folder / entry.name, before.rows if before else 0)
        return
    with open(folder / entry.name, "rb") as file:
        offset = before.bytes if before and before.rows else len(file.readline())
        file.seek(offset)
        added = io.BytesIO(file.read(entry.bytes - offset))
    yield from csv_text.decode(entry.table, added, entry.columns)


def _from_parquet(path: Path, skipped: int) -> Iterator[pa.RecordBatch]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        for rows in file.iter_batches():
            yield rows.slice(min(skipped, rows.num_rows))
            skipped = max(0, skipped - rows.num_rows)
