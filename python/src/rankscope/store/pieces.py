"""The stretches of files that hold a run's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rankscope.store.blocks import Blocks, as_array, extent_of
from rankscope.store.manifest import FileEntry
from rankscope.store.windows import Mask, Selection

# A Parquet copy has a whole table in one file. Its pieces still say where the rows lie in time.
_PIECE_ROWS = 1 << 22


@dataclass(frozen=True)
class Piece:
    """Rows that follow each other in one file. Their ends lie between the two times.

    It stays the same when the file grows or is turned into Parquet.
    """

    folder: int  # Its place in `Run.paths`.
    table: str
    file: int
    first_row: int
    rows: int
    first_end_ns: int | None
    last_end_ns: int | None


class Stretch(NamedTuple):
    """Blocks that follow each other in a file."""

    first_row: int
    rows: int
    offset: int  # From the end of a CSV file's header.
    bytes: int
    first_end_ns: int  # After the last, if no row has an end.
    last_end_ns: int


class TableIndex:
    """Finds rows among a table's files. It reads the index only of those that are partly wanted."""

    def __init__(
        self, table: str, entries: list[FileEntry], blocks_of: Callable[[FileEntry], Blocks]
    ) -> None:
        self._table, self._blocks_of = table, blocks_of
        self._entries = [entry for entry in entries if entry.rows]
        self._extents = as_array(map(extent_of, self._entries))
        self._blocks: dict[int, Blocks] = {}

    def find(self, wanted: Selection) -> Iterator[tuple[FileEntry, list[Stretch]]]:
        places = np.flatnonzero(wanted.may_hold(self._table, self._extents))
        extents = self._extents[places]
        whole = wanted.covers(self._table, extents) & (extents["rows"] <= _PIECE_ROWS)
        facts = extents[["rows", "bytes", "first_end_ns", "last_end_ns"]].tolist()
        for place, is_whole, (rows, *rest) in zip(places.tolist(), whole, facts, strict=True):
            entry = self._entries[place]
            if is_whole:
                yield entry, [Stretch(0, rows, 0, *rest)]
                continue
            if place not in self._blocks:
                self._blocks[place] = self._blocks_of(entry)
            blocks = self._blocks[place]
            if stretches := _stretches(blocks, wanted.may_hold(self._table, blocks)):
                yield entry, stretches


def _stretches(blocks: Blocks, chosen: Mask) -> list[Stretch]:
    rows, offsets = (np.append(0, np.cumsum(blocks[name])) for name in ("rows", "bytes"))
    labels = np.where(chosen, rows[:-1] // _PIECE_ROWS, -1)
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(blocks)]
    return [
        Stretch(
            int(rows[first]),
            int(rows[end] - rows[first]),
            int(offsets[first]),
            int(offsets[end] - offsets[first]),
            int(blocks["first_end_ns"][first:end].min()),
            int(blocks["last_end_ns"][first:end].max()),
        )
        for first, end in pairwise(edges)
        if chosen[first]
    ]
