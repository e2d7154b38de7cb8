"""Streams a run's events into a trace file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import TextIO

from rankscope.analysis.trace import select_events
from rankscope.store.run import Run
from rankscope.views.trace.lanes import Lanes


def _us(ns: int) -> str:
    """Exact, where a float would not be."""
    return f"{ns // 1000}.{ns % 1000:03d}"


def _metadata(what: str, pid: int, tid: int, **arguments: object) -> str:
    event = {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": arguments}
    return json.dumps(event, separators=(",", ":"))


class Trace:
    """A run's events, or one operation's, ready to be written."""

    def __init__(self, run: Run, op: str | None = None) -> None:
        self._events = select_events(run, op)
        self.slices, self.values = self._events.slices, self._events.values
        self.timeless_rows = self._events.timeless_rows
        self._origin_ns = self._events.origin_ns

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

    def _process_events(self) -> Iterator[tuple[list[str], int]]:
        for pid, process in enumerate(self._events.processes, start=1):
            lines = [
                _metadata("process_name", pid, pid, name=process.name),
                _metadata("process_labels", pid, pid, labels=process.label),
                _metadata("process_sort_index", pid, pid, sort_index=pid),
            ]
            yield lines, 0

    def _slice_events(self) -> Iterator[tuple[list[str], int]]:
        # Perfetto takes thread ids to be unique across processes, and a pid for a main thread.
        last_tid = len(self._events.processes)
        current_pid, current_track, lanes = 0, "", Lanes()
        places: list[str] = []
        for batch in self._events.ordered_slices():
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
        for batch in self._events.ordered_values():
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            lines = [
                f'{{"ph":"C","pid":{pid},"ts":{_us(time_ns - self._origin_ns)},{fields}}}'
                for pid, time_ns, fields in rows
            ]
            yield lines, batch.num_rows
