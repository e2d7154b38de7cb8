"""Parses many rows of CSV once, and only some of their columns.

Arrow does that in less time than DuckDB, and needs no copy of a part of a file. To share the
work among cores it must be told where lines begin, which a file's index does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from rankscope.errors import RankscopeError
from rankscope.store import csv_text
from rankscope.store.blocks import Blocks
from rankscope.store.manifest import FileEntry
from rankscope.store.pieces import Stretch

_SLICE_BYTES = 2 << 20
_AT_ONCE_BYTES = 64 << 20  # Parsed rows take about as much memory as their lines.
_AT_ONCE_FILES = 32  # Each is open meanwhile.


@dataclass(frozen=True)
class Slice:
    """Whole lines of an open file."""

    path: Path
    entry: FileEntry
    file: pa.NativeFile
    offset: int
    bytes: int
    rows: int

    def parse(self, columns: Sequence[str]) -> pa.Table:
        try:
            lines = self.file.get_stream(self.offset, self.bytes).read_buffer(self.bytes)
            if lines.size != self.bytes:
                raise RankscopeError(f"{self.path}: was cut short while it was read.")
            rows = csv_text.decode_columns(self.entry.table, lines, self.entry.columns, columns)
        except (pa.ArrowInvalid, OSError) as error:
            raise RankscopeError(f"{self.path}: cannot be read: {error}") from None
        if rows.num_rows != self.rows:
            raise RankscopeError(
                f"{self.path}: cannot be read: its rows are not those of its index."
            )
        for name in set(self.entry.escaped).intersection(columns):
            rows = rows.set_column(columns.index(name), name, csv_text.unescaped(rows[name]))
        return rows


def can_slice(blocks: Blocks) -> bool:
    """A file with no index is one block."""
    return bool(blocks["bytes"].max() <= _AT_ONCE_BYTES)


def slices_of(
    path: Path, entry: FileEntry, file: pa.NativeFile, blocks: Blocks, stretches: Sequence[Stretch]
) -> list[Slice]:
    rows, offsets = (np.append(0, np.cumsum(blocks[name])) for name in ("rows", "bytes"))
    offsets += len(csv_text.header(entry.columns))
    found = []
    for stretch in stretches:
        first, end = np.searchsorted(rows, [stretch.first_row, stretch.first_row + stretch.rows])
        _, starts = np.unique(offsets[first:end] // _SLICE_BYTES, return_index=True)
        for start, stop in pairwise([*(first + starts), end]):
            size, count = int(offsets[stop] - offsets[start]), int(rows[stop] - rows[start])
            found.append(Slice(path, entry, file, int(offsets[start]), size, count))
    return found


def parse(slices: Iterable[Slice], columns: Sequence[str], threads: int) -> Iterator[pa.Table]:
    """Their rows in order, a few at a time."""
    with ThreadPoolExecutor(threads, "rankscope-parse") as pool:
        for group in _groups(slices):
            yield pa.concat_tables(pool.map(lambda one: one.parse(columns), group))


def _groups(slices: Iterable[Slice]) -> Iterator[list[Slice]]:
    group: list[Slice] = []
    for one in slices:
        group.append(one)
        files = {id(each.file) for each in group}
        if sum(each.bytes for each in group) >= _AT_ONCE_BYTES or len(files) >= _AT_ONCE_FILES:
            yield group
            group = []
    if group:
        yield group
