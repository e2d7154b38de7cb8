"""Puts the charts' digests on one axis as they come, so that their number costs no memory."""

from __future__ import annotations

import pyarrow as pa

from rankscope.analysis.merging.packing import unpack
from rankscope.model.query import select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Params, Run

_HELD_ROWS = 500_000


class Folded:
    """`query` makes fewer of its `{rows}`. It must leave rows that it made itself as they are."""

    def __init__(self, run: Run, query: str, params: Params = None, **joined: pa.Table) -> None:
        self._run, self._query, self._params, self._joined = run, query, params, joined
        self._held: list[pa.Table] = []
        self._room = _HELD_ROWS

    def add(self, packed: bytes) -> None:
        if packed:
            self._held.append(unpack(packed))
            self._room -= self._held[-1].num_rows
        if self._room < 0:
            self._fold()

    def table(self, scratch: Scratch) -> str | None:
        """None if there are no rows."""
        return scratch.rows(self._fold()) if self._held else None

    def _fold(self) -> pa.Table:
        with Scratch(self._run) as scratch:
            held = pa.concat_tables(self._held)
            names = {
                key: scratch.rows(rows) for key, rows in {"rows": held, **self._joined}.items()
            }
            rows = select(self._run, self._query.format(**names), self._params)
        self._held = [rows.select(held.column_names).cast(held.schema)]
        self._room = max(_HELD_ROWS, rows.num_rows)
        return self._held[0]
