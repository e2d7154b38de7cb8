"""Streams a run's events into a trace file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import pyarrow as pa

from rankscope.errors import RankscopeError
from rankscope.model.alignment import Shift, shifts
from rankscope.model.query import SOURCES_SQL, records
from rankscope.store.run import Run
from rankscope.views.terminal import format_ns
from rankscope.views.trace import events
from rankscope.views.trace.lanes import Lanes

_OWNERS = pa.schema(
    [("source", pa.string()), *((n, pa.int64()) for n in ("rank", "pid", "offset_ns", "heard_ns"))]
)


@dataclass(frozen=True)
class _Process:
    name: str
    label: str


def _us(ns: int) -> str:
    """Exact, where a float would not be."""
    return f"{ns // 1000}.{ns % 1000:03d}"


def _metadata(what: str, pid: int, tid: int, **arguments: object) -> str:
    event = {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": arguments}
    return json.dumps(event, separators=(",", ":"))


class Trace:
    """Selects and aligns a run's events in DuckDB, which spills what does not fit in memory."""

    def __init__(self, run: Run, op: str | None = None) -> None:
        self._run = run
        run.sql(events.SLICES, {"op": op})
        run.sql(events.FORGET_FINISHED)
        extent = run.sql(events.SLICE_EXTENT).to_pylist()[0]
        if op is not None and not extent["rows"]:
            raise RankscopeError(f"No row has the op {op!r}; `rankscope report` lists operations.")
        self.slices: int = extent["placed"]
        self.timeless_rows: int = extent["rows"] - self.slices

        first_ns = extent["first_ns"] or run.since_ns or run.start_ns or 0
        self._shifts = shifts(run, first_ns, extent["last_ns"] or run.end_ns or 0)
        run.sql(events.VALUES)
        if op is not None:
            offsets = [shift.offset_ns for shift in self._shifts.values()]
            run.register(
                "trace_shifts", pa.table({"source": [*self._shifts], "offset_ns": offsets})
            )
            run.sql(events.NARROW_VALUES)
        self.values: int = run.sql("SELECT count(*) FROM trace_values")[0][0].as_py()
        self._processes = self._assign_processes()
        run.sql(events.FLOWS)
        self._origin_ns: int = run.sql(events.ORIGIN)[0][0].as_py() or 0

    def write(self, out: TextIO, advance: Callable[[int], object] = int) -> None:
        """Calls `advance` with the slices and counter values of each step."""
        # As text, since a double cannot hold it.
        other = json.dumps({"origin_unix_ns": str(self._origin_ns)})
        out.write(f'{{"displayTimeUnit":"ns","otherData":{other},"traceEvents":[\n')
        separator = ""
        for part in (self._process_events(), self._slice_events(), self._value_events()):
            for lines, rows in part:
                if lines:
                    out.write(separator + ",\n".join(lines))
                    separator = ",\n"
                advance(rows)
        out.write("\n]}\n")

    def _assign_processes(self) -> list[_Process]:
        """One for each rank of each attempt, and one for what a source did with no rank.

        A process that shares its rank with another has one of its own.
        """
        sources = {row["source"]: row for row in records(self._run, f"FROM {SOURCES_SQL}")}
        owners = self._run.sql(events.OWNERS).to_pylist()
        hosts = {self._shifts[o["source"]].clock or sources[o["source"]]["host"] for o in owners}
        attempts = {sources[owner["source"]]["attempt"] for owner in owners}
        apart = self._run.identities.sharing_ranks
        found: dict[tuple[Any, ...], _Process] = {}
        for owner in owners:
            source = sources[owner["source"]]
            rank = source["sole_rank"] if owner["rank"] is None else owner["rank"]
            shift = self._shifts[owner["source"]]
            role = source["role"] or source["kind"]
            if rank is None:
                key: tuple[Any, ...] = (
                    source["attempt"],
                    role == "monitor",
                    role,
                    -1,
                    source["source"],
                )
                name = role
            else:
                key, name = (source["attempt"], False, "~", rank, role), f"rank {rank}"
                name += "" if role == "worker" else f" ({role})"
                if owner["source"] in apart:
                    key = (*key, owner["source"])
                    name += f", pid {source['pid']}"
            if len(attempts) > 1:
                name += f", attempt {source['attempt']}"
            found.setdefault(key, _Process(name, _label(source, shift, len(hosts) > 1)))
            owner.update(key=key, offset_ns=shift.offset_ns, heard_ns=source["heartbeat_ns"])
        pids = {key: pid for pid, key in enumerate(sorted(found), start=1)}
        rows = [owner | {"pid": pids[owner["key"]]} for owner in owners]
        self._run.register("trace_owners", pa.Table.from_pylist(rows, schema=_OWNERS))
        return [found[key] for key in pids]

    def _process_events(self) -> Iterator[tuple[list[str], int]]:
        for pid, process in enumerate(self._processes, start=1):
            lines = [
                _metadata("process_name", pid, pid, name=process.name),
                _metadata("process_labels", pid, pid, labels=process.label),
                _metadata("process_sort_index", pid, pid, sort_index=pid),
            ]
            yield lines, 0

    def _slice_events(self) -> Iterator[tuple[list[str], int]]:
        # Perfetto takes thread ids to be unique across processes, and a pid for a main thread.
        last_tid = len(self._processes)
        current_pid, current_track, lanes = 0, "", Lanes()
        places: list[str] = []
        for batch in self._run.stream(events.ORDERED_SLICES):
            lines = []
            for pid, track, start_ns, length_ns, fields, row, arrows in zip(
                *(column.to_pylist() for column in batch.columns), strict=True
            ):
                if track != current_track or pid != current_pid:
                    current_pid, current_track, lanes, places = pid, track, Lanes(), []
                lane = lanes.place(start_ns, start_ns + (length_ns or 0))
                if lane == len(places):
                    last_tid += 1
                    places.append(f'"pid":{pid},"tid":{last_tid}')
                    name = f"{track} ({lane + 1})" if lane else track
                    lines.append(_metadata("thread_name", pid, last_tid, name=name))
                where = f'{places[lane]},"ts":{_us(start_ns - self._origin_ns)}'
                if length_ns is None:
                    lines.append(f'{{"ph":"i","s":"t",{where},{fields}}}')
                else:
                    lines.append(f'{{"ph":"X",{where},"dur":{_us(length_ns)},{fields}}}')
                for arrow in arrows or ():  # Each is named after the slice that it points to.
                    end = '"ph":"f","bp":"e"' if arrow == row else '"ph":"s"'
                    lines.append(f'{{{end},{where},"id":{arrow + 1},"name":"op","cat":"flow"}}')
            yield lines, batch.num_rows

    def _value_events(self) -> Iterator[tuple[list[str], int]]:
        for batch in self._run.stream(events.ORDERED_VALUES):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            lines = [
                f'{{"ph":"C","pid":{pid},"ts":{_us(time_ns - self._origin_ns)},{fields}}}'
                for pid, time_ns, fields in rows
            ]
            yield lines, batch.num_rows


def _label(source: dict[str, Any], shift: Shift, several_hosts: bool) -> str:
    parts = [source["host"], source["pid"] and f"pid {source['pid']}"]
    if several_hosts:
        known = shift.bound_ns is not None
        parts.append(f"clock within {format_ns(shift.bound_ns)}" if known else "clock not aligned")
    return " ".join(part for part in parts if part)
