"""Puts messages into a run folder's writer, whether they came from a socket or a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from rankscope.collect import ledger
from rankscope.collect.cpu_rows import CpuRows
from rankscope.store.columns import REPLACED, plain
from rankscope.store.schema import TABLES
from rankscope.store.sources import Source
from rankscope.store.writer import RunWriter
from rankscope.wire.message import Message, Vitals, WireError
from rankscope.wire.rows import Decoder, Part, decode

_COLUMNS = {
    name: {column.name: column.type for column in table.columns if column.name != "source"}
    for name, table in TABLES.items()
}


@dataclass(slots=True)
class _State:
    vitals: Vitals
    parts: list[Part]


class Intake:
    """Holds rows as bytes until `write_rows`, and each source's last state until `write_state`.

    Call `write_rows` before every commit: the ledger already counts the rows that are held.
    """

    def __init__(self, writer: RunWriter, on_rejected: Callable[[WireError], None]) -> None:
        self.held_bytes = 0
        self.rejected: Counter[str] = Counter()
        self._writer = writer
        self._on_rejected = on_rejected
        self._row_decoder = Decoder(
            {n: c for n, c in _COLUMNS.items() if TABLES[n].kind != "state"}
        )
        self._state_decoder = Decoder({name: _COLUMNS[name] for name in REPLACED})
        self._parts: list[Part] = []
        self._states: dict[str, _State] = {}
        self._cpu = CpuRows()

    def take_heartbeat(self, message: Message, *, may_skip: bool = True) -> Vitals:
        """Raises `WireError`, having changed nothing, if it is malformed.

        With `may_skip`, missing batches before its oldest count as stored elsewhere.
        """
        dropped, state = message.dropped(), self._read_state(message)
        source = self._writer.source(message.source)
        if may_skip:
            ledger.skip_released(source, message)
        ledger.note_totals(source, message.first_row, dropped)
        ledger.note_ending(source, state.vitals)
        if not source.final:
            self._hold_state(source, state)
        return state.vitals

    def take_numbered(self, message: Message) -> Vitals | None:
        """Takes a batch or a goodbye that the folder does not hold. Returns a goodbye's vitals.

        One that cannot be decoded still uses up its number, or its source would stick.
        """
        source = self._writer.source(message.source)
        ledger.use_up(source, message)
        try:
            ledger.note_totals(source, message.first_row + message.rows, message.dropped())
            if message.type == "goodbye":
                state = self._read_state(message)
                self._hold_state(source, state, last=True)
                ledger.note_ending(source, state.vitals)
                source.state = "died" if state.vitals.died else "closed"
                return state.vitals
            parts = self._row_decoder.split(message)
        except WireError as error:
            self._lose(source, message.rows, error)
        else:
            self._parts += parts
            self.held_bytes += message.size
            ledger.drop(source, "unknown_table", message.rows - sum([p.rows for p in parts]))
        return None

    def reject(self, error: WireError) -> None:
        self._writer.rejected_messages += 1
        self.rejected[error.reason] += 1
        self._on_rejected(error)

    def write_rows(self) -> list[tuple[str, pa.RecordBatch]]:
        """Hands the held rows to the writer, and returns them as it will store them."""
        parts, self._parts, self.held_bytes = self._parts, [], 0
        tables = decode(
            parts,
            lambda part, error: self._lose(self._writer.source(part.source), part.rows, error),
        )
        return [(name, self.append(name, rows)) for name, rows in tables]

    def append(self, table: str, rows: pa.Table) -> pa.RecordBatch:
        """Adds rows whose `source` column is dictionary-encoded, giving readings their host."""
        if TABLES[table].kind == "reading" and "host" not in rows.column_names:
            source = rows["source"].combine_chunks()
            hosts = [self._writer.sources[name].host for name in source.dictionary.to_pylist()]
            rows = rows.append_column("host", pa.array(hosts, pa.string()).take(source.indices))
        return self._writer.append(table, rows)

    def write_state(self) -> None:
        """Replaces what is known of each source that has sent a heartbeat or a goodbye."""
        states, self._states = self._states, {}
        if not states:
            return
        if cpu := self._cpu.take():
            self._writer.append("cpu", cpu)
        for name, state in states.items():
            ledger.describe(self._writer.source(name), state.vitals)
        parts = (part for state in states.values() for part in state.parts)
        decoded = list(decode(parts, lambda _, error: self.reject(error)))
        for table in REPLACED:
            found = [plain(table, rows) for name, rows in decoded if name == table]
            # What is recovered of a dead process cannot say where its threads were.
            known = [
                n for n, state in states.items() if table != "threads" or not state.vitals.died
            ]
            self._writer.replace(table, known, pa.concat_tables(found) if found else [])

    def _read_state(self, message: Message) -> _State:
        return _State(message.vitals(), self._state_decoder.split(message))

    def _hold_state(self, source: Source, state: _State, *, last: bool = False) -> None:
        held = self._states.get(source.source)
        known_ns = held.vitals.time_ns if held else source.heartbeat_ns or 0
        if source.heartbeat_ns is None:  # Its first rows need its host.
            ledger.describe(source, state.vitals)
        if state.vitals.time_ns > known_ns:
            self._cpu.add(source.source, state.vitals, last=last)
        if state.vitals.time_ns >= known_ns:
            self._states[source.source] = state

    def _lose(self, source: Source, rows: int, error: WireError) -> None:
        ledger.drop(source, "undecodable", rows)
        self.reject(WireError(error.reason, f"a batch from {source.source}: {error}"))
