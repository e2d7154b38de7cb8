"""A run as Parquet: a file for each table, and a `run.json` that makes the folder a run."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from rankscope.errors import RankscopeError
from rankscope.store.blocks import INDEX, Indexer, describe
from rankscope.store.columns import SNAPSHOTS, arrow_schema, time_range
from rankscope.store.expiry import retention_of
from rankscope.store.integrity import checksum
from rankscope.store.manifest import MANIFEST, FileEntry, Manifest, source_from_json
from rankscope.store.run import Run
from rankscope.store.schema import TABLES
from rankscope.store.sources import Source

_ROW_GROUP_ROWS = 131072


def write_parquet(run: Run, folder: Path, advance: Callable[[int], object] = int) -> int:
    """Copies the whole run to a new or empty folder, and returns its records and readings.

    Calls `advance` with each step's rows. After a failure nothing is left in the folder.
    """
    if folder.exists() and (not folder.is_dir() or os.listdir(folder)):
        raise RankscopeError(f"{folder}: is not an empty folder; choose a new or empty one.")
    status, retention = run.status(), retention_of(run)
    manifest = Manifest(
        finished=True,
        updated_ns=run.updated_ns,
        rejected_messages=status.rejected_messages,
        notes=status.notes,
        collectors=1 + run.unread_folders,
        expired=status.expired_files,
        expired_from_ns=retention.expired_from_ns,
        expired_to_ns=retention.expired_to_ns,
    )
    if len(run.manifests) == 1:  # So that it can still be read beside other collectors' folders.
        manifest.writer_host, manifest.clock = run.manifests[0].writer_host, run.manifests[0].clock
    sources = [_source(row) for batch in run.as_recorded("sources") for row in batch.to_pylist()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for table in TABLES:
            manifest.files.append(_write_table(folder, table, run.as_recorded(table), advance))
        (folder / MANIFEST).write_bytes(manifest.encode(json.dumps(s.to_json()) for s in sources))
    except BaseException as error:
        for name in (MANIFEST, *(f"{table}.parquet" for table in TABLES)):
            with suppress(OSError):
                (folder / name).unlink()
        shutil.rmtree(folder / INDEX, ignore_errors=True)
        if isinstance(error, OSError):
            raise RankscopeError(f"{folder}: cannot write: {error.strerror or error}.") from None
        raise
    return status.stored


def _source(row: dict[str, Any]) -> Source:
    parsed = {key: json.loads(row[key]) for key in ("ranks", "notes")}
    return source_from_json(row | parsed | {"dropped": json.loads(row["dropped_by_reason"])})


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    group: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        group.append(batch)
        if sum(map(len, group)) >= _ROW_GROUP_ROWS:
            yield from pa.Table.from_batches(group).combine_chunks().to_batches()
            group = []
    if group:
        yield from pa.Table.from_batches(group).combine_chunks().to_batches()


def _write_table(
    folder: Path, table: str, batches: Iterable[pa.RecordBatch], advance: Callable[[int], object]
) -> FileEntry:
    schema = arrow_schema(table)
    entry = FileEntry(f"{table}.parquet", columns=schema.names)
    indexer = Indexer(folder)
    with open(folder / entry.name, "x+b") as file:
        with ParquetWriter(file, schema, compression="zstd") as parquet:
            for group in _row_groups(batch.cast(schema) for batch in batches):
                parquet.write_batch(group)
                before = replace(entry)
                entry.rows += group.num_rows
                if table not in SNAPSHOTS:
                    entry.widen(*time_range(table, group))
                    indexer.add(entry, before, describe(table, group))
                if TABLES[table].kind != "state":
                    advance(group.num_rows)
        file.flush()
        written = os.fstat(file.fileno())
        entry.bytes, entry.mtime_ns = written.st_size, written.st_mtime_ns
        entry.crc32 = checksum(file, entry.bytes)
    return entry
