"""How a job is recorded without a collector, and what it left in its message files."""

from __future__ import annotations

import os
import struct
from collections import Counter
from pathlib import Path
from typing import Any

from kit.machine import KIT
from kit.part import Part
from rankscope.launch.capture import capture_for, variables_of
from rankscope.wire.message import Message
from rankscope.wire.message_file import read_messages

Row = dict[str, Any]
_FORMATS = {"i16": "h", "i32": "i", "i64": "q", "f64": "d", "s16": "H"}


def recording(env: dict[str, str], folder: Path, *captures: str) -> dict[str, str]:
    """`env` as `rankscope run --capture` would leave it, but writing to files."""
    if {"all", "nccl"} & set(captures):
        env = env | {"NCCL_PROFILER_PLUGIN": "rankscope"}  # In place of any that the site has.
    path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = f"{KIT / 'bin'}:{path}"  # The libraries are found from the monitor.
    try:
        variables = variables_of(capture_for(captures, env))
    finally:
        os.environ["PATH"] = path
    folder.mkdir(parents=True, exist_ok=True)
    return env | variables | {"RANKSCOPE_ENDPOINT": f"file://{folder}"}


class Recorded:
    """The package's own decoder of rows needs NumPy and Arrow, which this machine may lack."""

    def __init__(self, folder: Path) -> None:
        self.tables: dict[str, list[Row]] = {}
        self.pending: list[Row] = []  # Of each source's last heartbeat.
        self.dropped: Counter[str] = Counter()
        self.notes: dict[str, str] = {}
        for path in sorted(folder.glob("*.rankscope")):
            with path.open("rb") as file:
                messages = [each for each in read_messages(file) if isinstance(each, Message)]
            for batch in (each for each in messages if each.type == "batch"):
                for table, rows in _tables(batch).items():
                    self.tables.setdefault(table, []).extend(rows)
            for last in [each for each in messages if each.type != "batch"][-1:]:
                self.pending += _tables(last).get("pending", [])
                self.dropped.update(last.dropped())
                self.notes.update(last.header.get("notes", {}))

    def rows(self, table: str, **wanted: object) -> list[Row]:
        """In the order in which they began."""
        found = [row for row in self.tables.get(table, []) if wanted.items() <= row.items()]
        return sorted(found, key=lambda row: row.get("enqueue_ns") or row.get("start_ns") or 0)

    def describe(self, part: Part) -> None:
        calls = Counter((row["timer"], row["status"]) for row in self.rows("collectives"))
        for (timer, status), count in calls.items():
            part.observe(f"{count} calls with timer {timer} and status {status}")
        for subject, note in self.notes.items():
            part.observe(f"note on {subject}: {note}")
        part.expect(not self.dropped, f"no row was dropped {dict(self.dropped) or ''}".strip())


def _tables(message: Message) -> dict[str, list[Row]]:
    strings = [None, *message.header.get("strings", [])]

    def value(kind: str, raw: Any) -> Any:
        if kind == "s16":
            return strings[raw]
        return None if raw != raw or raw == -(1 << (int(kind[1:]) - 1)) else raw

    tables, offset = {}, 0
    for table in message.header.get("tables", []):
        fields = [field.split(":") for field in table["fields"].split(",")]
        layout = struct.Struct("<" + "".join(_FORMATS[kind] for _, kind in fields))
        end = offset + layout.size * table["rows"]
        tables[table["name"]] = [
            {name: value(kind, raw) for (name, kind), raw in zip(fields, row, strict=True)}
            for row in layout.iter_unpack(message.payload[offset:end])
        ]
        offset = end
    return tables
