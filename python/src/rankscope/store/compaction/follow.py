"""Lets a reader go on when a file of its snapshot is compacted."""

from __future__ import annotations

import os
import resource
from contextlib import ExitStack
from dataclasses import replace
from tempfile import NamedTemporaryFile

from rankscope.errors import RankscopeError
from rankscope.store.compaction.offers import parquet_name
from rankscope.store.folder import Folder
from rankscope.store.manifest import FileEntry, read_manifest

_HIGHEST_DESCRIPTOR = 768  # `select` in the same process can use none above 1,023.


def readable(folder: Folder, entry: FileEntry, held: ExitStack) -> tuple[FileEntry, str]:
    """The file or its Parquet copy, and a path at which it can be read until `held` is closed."""
    try:
        path = folder.readable_path(entry)
        return entry, _hold(path, held) if entry.name.endswith(".csv") else path
    except (RankscopeError, FileNotFoundError):
        copy = successor(folder, entry)
        if copy is None:
            return entry, folder.readable_path(entry)  # It, or the query, says what is wrong.
    if copy.rows == entry.rows:
        return copy, folder.readable_path(copy)
    return replace(copy, rows=entry.rows), _head(folder, copy, entry.rows)


def successor(folder: Folder, entry: FileEntry) -> FileEntry | None:
    """The Parquet file that has taken this one's place since the folder was opened."""
    name = parquet_name(entry)
    listed = read_manifest(folder.path)[0].files
    return next((e for e in listed if e.name == name and e.rows >= entry.rows), None)


def _hold(path: str, held: ExitStack) -> str:
    """On Linux, a name that outlasts the file's own."""
    descriptor = os.open(path, os.O_RDONLY)
    name, limit = f"/proc/self/fd/{descriptor}", resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptor > min(_HIGHEST_DESCRIPTOR, limit * 3 // 4) or not os.path.exists(name):
        os.close(descriptor)
        return path
    held.callback(os.close, descriptor)
    return name


def _head(folder: Folder, copy: FileEntry, rows: int) -> str:
    """The file had grown before it was compacted, and the snapshot has only its first rows."""
    from pyarrow.parquet import ParquetFile, ParquetWriter

    with (
        NamedTemporaryFile(suffix=".parquet", dir=folder.scratch(), delete=False) as file,
        ParquetFile(folder.readable_path(copy)) as whole,
        ParquetWriter(file, whole.schema_arrow) as head,
    ):
        for batch in whole.iter_batches():
            if rows > 0:
                head.write_batch(batch.slice(0, rows))
            rows -= batch.num_rows
    return file.name
