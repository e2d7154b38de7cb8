"""A run's events on one clock. They stay in DuckDB, which spills what does not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rankscope.analysis.trace import queries
from rankscope.analysis.words import format_ns
from rankscope.errors import RankscopeError
from rankscope.model.alignment import Shift, shifts
from rankscope.model.query import records, select, stream
from rankscope.store.run import Run

_OWNERS = pa.schema(
    [("source", pa.string()), *((n, pa.int64()) for n in ("rank", "pid", "offset_ns", "heard_ns"))]
)


@dataclass(frozen=True)
class Process:
    name: str
    label: str


@dataclass(frozen=True)
class Events:
    """They can be read until the run is closed, or others are selected from it."""

    run: Run
    processes: list[Process]  # A `pid` is the place in this list, from 1.
    slices: int
    values: int
    timeless_rows: int  # Left out, for having no start.
    origin_ns: int

    def ordered_slices(self) -> Iterator[pa.RecordBatch]:
        """`pid`, `track`, `start_ns`, `length_ns`, `fields`, and the `id` and `arrows` of flows."""
        return stream(self.run, queries.ORDERED_SLICES)

    def ordered_values(self) -> Iterator[pa.RecordBatch]:
        """`pid`, `time_ns` and `fields`."""
        return stream(self.run, queries.ORDERED_VALUES)


def select_events(run: Run, op: str | None = None) -> Events:
    select(run, queries.SLICES, {"op": op})
    select(run, queries.FORGET_FINISHED)
    (extent,) = records(run, queries.SLICE_EXTENT)
    if op is not None and not extent["rows"]:
        raise RankscopeError(f"No row has the op {op!r}; `rankscope report` lists operations.")
    first_ns = extent["first_ns"] or run.since_ns or run.start_ns or 0
    moved = shifts(run, first_ns, extent["last_ns"] or run.end_ns or 0)
    select(run, queries.VALUES)
    if op is not None:
        offsets = [shift.offset_ns for shift in moved.values()]
        run.register("trace_shifts", pa.table({"source": [*moved], "offset_ns": offsets}))
        select(run, queries.NARROW_VALUES)
    processes = _assign_processes(run, moved)
    select(run, queries.FLOWS)
    return Events(
        run,
        processes,
        slices=extent["placed"],
        values=select(run, "SELECT count(*) FROM trace_values")[0][0].as_py(),
        timeless_rows=extent["rows"] - extent["placed"],
        origin_ns=select(run, queries.ORIGIN)[0][0].as_py() or 0,
    )


def _assign_processes(run: Run, moved: dict[str, Shift]) -> list[Process]:
    """One for each rank of each attempt, and one for what a source did with no rank.

    A process that shares its rank with another has one of its own.
    """
    sources = {row["source"]: row for row in records(run, "FROM model.processes")}
    owners = records(run, queries.OWNERS)
    hosts = {moved[o["source"]].clock or sources[o["source"]]["host"] for o in owners}
    attempts = {sources[owner["source"]]["attempt"] for owner in owners}
    apart = run.identities.sharing_ranks
    found: dict[tuple[Any, ...], Process] = {}
    for owner in owners:
        source = sources[owner["source"]]
        rank, shift = owner["rank"], moved[owner["source"]]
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
        found.setdefault(key, Process(name, _label(source, shift, len(hosts) > 1)))
        owner.update(key=key, offset_ns=shift.offset_ns, heard_ns=source["heartbeat_ns"])
    pids = {key: pid for pid, key in enumerate(sorted(found), start=1)}
    rows = [owner | {"pid": pids[owner["key"]]} for owner in owners]
    run.register("trace_owners", pa.Table.from_pylist(rows, schema=_OWNERS))
    return [found[key] for key in pids]


def _label(source: dict[str, Any], shift: Shift, several_hosts: bool) -> str:
    parts = [source["host"], source["pid"] and f"pid {source['pid']}"]
    if several_hosts:
        known = shift.bound_ns is not None
        parts.append(f"clock within {format_ns(shift.bound_ns)}" if known else "clock not aligned")
    return " ".join(part for part in parts if part)
