"""The writer's sources and their replaced rows, and which of them a commit has to write.

A commit rewrites the active sources. Once many have ended, they are retired to a file that only
grows, so that a long-lived collector's commits do not slow down. A change makes one active again.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.store.columns import REPLACED, SNAPSHOTS, arrow_schema, plain
from rankscope.store.sources import Source

_RETIRE_AT = 256
_encode = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


def _among(rows: pa.Table, names: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(rows["source"], pa.array(list(names), pa.string()))


class SourceState:
    def __init__(self, sources: dict[str, Source], rows: dict[str, pa.Table]) -> None:
        self.sources = sources
        self.stale_tables = set(SNAPSHOTS)
        self.retired_lines: list[bytes] = []  # Not yet written.
        self._rows = rows
        self._active = dict.fromkeys(sources, "")  # Each one's JSON; empty once it has changed.
        self._retired: dict[str, bytes] = {}

    def touch(self, name: str) -> Source:
        source = self.sources.get(name)
        if source is None:
            source = self.sources[name] = Source(name)
        self._active[name] = ""
        return source

    def replace(self, table: str, names: Collection[str], rows: pa.Table) -> None:
        for name in names:
            self.touch(name)
        self._revive()
        kept = self._rows[table].filter(pc.invert(_among(self._rows[table], names)))
        if rows.num_rows or kept.num_rows != self._rows[table].num_rows:
            self._rows[table] = pa.concat_tables([kept, rows]).combine_chunks()
            self.stale_tables.add(table)

    def settle(self, *, final: bool) -> None:
        """Before a commit. The final one lists every source."""
        if final:
            self._active |= dict.fromkeys(self._retired, "")
            self.retired_lines.clear()
        self._revive()
        ended = [name for name in self._active if self.sources[name].state != "running"]
        if len(ended) >= _RETIRE_AT and not final:
            self._retire(ended)
        for name, encoded in self._active.items():
            if not encoded:
                self._active[name] = _encode(self.sources[name].to_json())
                self.stale_tables.add("sources")

    def active_json(self) -> Collection[str]:
        return self._active.values()

    def active_rows(self, table: str) -> pa.Table:
        if table == "sources":
            return plain(table, [self.sources[name].to_row() for name in self._active])
        return self._rows[table]

    def _retire(self, names: list[str]) -> None:
        lines: dict[str, dict[str, Any]] = {n: {"source": self.sources[n].to_json()} for n in names}
        for table in REPLACED:
            leaving = _among(self._rows[table], names)
            for row in self._rows[table].filter(leaving).to_pylist():
                known = {key: value for key, value in row.items() if value is not None}
                lines[row["source"]].setdefault(table, []).append(known)
            self._rows[table] = self._rows[table].filter(pc.invert(leaving))
        for name, line in lines.items():
            del self._active[name]
            self._retired[name] = json.dumps(line).encode() + b"\n"
            self.retired_lines.append(self._retired[name])
        self.stale_tables |= set(SNAPSHOTS)

    def _revive(self) -> None:
        lines = [json.loads(self._retired.pop(n)) for n in self._active if n in self._retired]
        for table in REPLACED:
            if rows := [row for line in lines for row in line.get(table, ())]:
                self._rows[table] = pa.concat_tables([self._rows[table], plain(table, rows)])
                self.stale_tables.add(table)


def empty_state() -> SourceState:
    return SourceState({}, {table: arrow_schema(table).empty_table() for table in REPLACED})
