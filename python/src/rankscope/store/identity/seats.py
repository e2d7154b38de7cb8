"""Joins what the members of a communicator each know only of themselves, as under NCCL."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.store.identity.groups import Process
from rankscope.store.identity.ranks import world_seats
from rankscope.store.identity.starts import Start

# As the recorder does: in a larger communicator only the first few members list them all.
_ALL_LIST_UP_TO, _LISTERS = 64, 4


def ranks_for_rankless(start: Start) -> dict[Process, int]:
    """Where no launcher gave any member a rank, those in a communicator that spans them all."""
    members = [process for process in start.own if process.seats]
    if not members or any(process.source.ranks for process in members):
        return {}
    world = world_seats(members)
    if len(world) < len(members) or any(len(seats) > 1 for seats in world.values()):
        return {}
    return {process: seat.comm_rank for process, (seat,) in world.items()}


def with_members(communicators: pa.Table, attempts: Mapping[str, int]) -> pa.Table:
    """Lists the members of each communicator that has no list, if all of them have reported."""
    listed = communicators.filter(pc.is_valid(communicators["members"]))["comm_id"].unique()
    lacking = pc.invert(pc.is_in(communicators["comm_id"], listed))
    if not pc.any(lacking).as_py():
        return communicators
    names = ("source", "comm_id", "comm_rank", "comm_size", "rank")
    columns = (communicators.filter(lacking)[name].to_pylist() for name in names)
    rows = [
        ((attempts.get(source), comm_id), place, size, rank)
        for source, comm_id, place, size, rank in zip(*columns, strict=True)
    ]
    seats: dict[object, list[tuple[int, int]]] = defaultdict(list)
    for comm, place, _, rank in rows:
        if place is not None and rank is not None:
            seats[comm].append((place, rank))
    lists = {
        comm: json.dumps([rank for _, rank in sorted(held)], separators=(",", ":"))
        for comm, held in seats.items()
        if {place for place, _ in held} == set(range(len(held)))
        if len({rank for _, rank in held}) == len(held)
    }
    joined = [
        lists.get(comm) if len(seats[comm]) == size and _lists(place, size) else None
        for comm, place, size, _ in rows
    ]
    members = pc.replace_with_mask(
        communicators["members"].combine_chunks(),
        lacking.combine_chunks(),
        pa.array(joined, pa.string()),
    )
    return communicators.set_column(
        communicators.schema.get_field_index("members"), "members", members
    )


def _lists(place: int | None, size: int) -> bool:
    return size <= _ALL_LIST_UP_TO or (place or 0) < _LISTERS
