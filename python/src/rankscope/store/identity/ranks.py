"""Tells apart the processes of one start that claim the same rank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rankscope.store.identity.groups import Process, Seat
from rankscope.store.identity.starts import Start


@dataclass
class Dispute:
    """Ranks that several processes with one role claim."""

    ranks: set[int]
    claimants: list[Process]
    # For each process, its true rank by the one that it claimed; None where that is unknown.
    corrected: dict[Process, dict[int, int | None]] = field(default_factory=dict)
    judge: Seat | None = None  # In the communicator that settled it.


def find_disputes(start: Start) -> list[Dispute]:
    by_role: dict[str | None, list[Process]] = defaultdict(list)
    for process in start.own:
        by_role[process.source.role].append(process)
    found = []
    for processes in by_role.values():
        members = [process for process in processes if process.seats]
        dispute = _among_members(members) if members else _among_others(start, processes)
        if dispute is not None:
            found.append(dispute)
            for process in processes if members else ():  # Whose helper it is cannot be told.
                if not process.seats and (wrong := process.ranks & dispute.ranks):
                    dispute.corrected[process] = dict.fromkeys(wrong)
    return found


def _repeated(ranks: Iterable[int]) -> set[int]:
    return {rank for rank, count in Counter(ranks).items() if count > 1}


def _claims(member: Process) -> set[int]:
    """A communicator that lists its members gives calls the right rank, and leaves the other rows
    with the launcher's: that of the node or the script, which is the lower of the two."""
    ranks, seen = member.ranks, member.source.ranks
    return ranks | {seen[0]} if len(ranks) == 1 and len(seen) == 2 else ranks


def _among_members(members: Sequence[Process]) -> Dispute | None:
    claims = {member: _claims(member) for member in members}
    disputed = _repeated(rank for ranks in claims.values() for rank in ranks)
    if not disputed:
        return None
    claimants = [member for member in members if claims[member] & disputed]
    dispute = Dispute(disputed, claimants)
    world = world_seats(members)
    seats = [seat for held in world.values() for seat in held]
    listed = len({seat.rank for seat in seats} - {None}) == len(seats)
    for member, held in world.items():
        true = [seat.rank if listed else seat.comm_rank for seat in held]
        if len(held) == 1:
            dispute.corrected[member] = dict.fromkeys(claims[member], true[0])
            continue
        counts = Counter(seat.rank for seat in held)
        dispute.corrected[member] = {
            seat.rank: rank if counts[seat.rank] == 1 else None
            for seat, rank in zip(held, true, strict=True)
            if seat.rank is not None
        }
    ranks = (
        {dispute.corrected.get(member, {}).get(rank, rank) for rank in claims[member]}
        for member in members
    )
    if _repeated(rank for own in ranks for rank in own if rank is not None):
        # No communicator spans them, and no rank is better than a wrong one.
        dispute.corrected = {p: dict.fromkeys(claims[p] & disputed) for p in claimants}
    else:
        dispute.judge = seats[0]
    return dispute


def world_seats(members: Sequence[Process]) -> dict[Process, list[Seat]]:
    """The seats of the largest communicator. Of several, one that knows its members' ranks is
    best, then one that is called the world, then the oldest."""
    by_comm: dict[str, list[tuple[Process, Seat]]] = defaultdict(list)
    for member in members:
        for seat in member.seats:
            by_comm[seat.comm_id].append((member, seat))

    def fit(held: list[tuple[Process, Seat]]) -> tuple[int, bool, bool]:
        seat = held[0][1]
        distinct = len({seat.rank for _, seat in held}) == len(held)
        return seat.comm_size, distinct, "world" in (seat.comm or "").lower()

    world: dict[Process, list[Seat]] = defaultdict(list)
    for member, seat in max(by_comm.values(), key=fit):
        world[member].append(seat)
    return world


def _among_others(start: Start, processes: Sequence[Process]) -> Dispute | None:
    """With no communicator, it can only be said that they ran at the same time."""
    helpers = set(start.helpers())
    claimants = [p for p in processes if len(p.ranks) == 1 and p not in helpers]
    disputed, held_until = set(), dict[int, float]()
    for process in sorted(claimants, key=lambda process: process.began):
        (rank,) = process.ranks
        until = held_until.get(rank, process.began)
        if until > process.began:
            disputed.add(rank)
        held_until[rank] = max(until, process.seen)
    return Dispute(disputed, [p for p in claimants if p.ranks & disputed]) if disputed else None
