"""Which ranks hold each other back, and which of them do the same kind of work."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from rankscope.analysis.why.graph import components
from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.matching import Matching, Seat
from rankscope.model.job import Party
from rankscope.model.kinds import RECV, SEND, SETUP

# A worker with fewer tasks than this cannot be judged by them.
_LEAST_TASKS = 3
# A stage works between receiving and sending on for at least this share of its time for one send.
# An exchange of halos only turns round.
_WORKS_BETWEEN = 0.1
_FIRST_MESSAGES = 8


@dataclass(eq=False)
class Member:
    party: Party
    key: int
    who: int  # Its number in the job, from 0.
    seats: list[Seat] = field(default_factory=list)
    stage: int = 0  # How many ranks work on an item before it does.
    master: int | None = None  # If it is a worker, the `who` of the rank that gives it tasks.

    @property
    def calls(self) -> int:
        return sum(seat.calls for seat in self.seats)

    @property
    def missing(self) -> float:
        """The share of its calls that have no row."""
        missing = sum(seat.missing for seat in self.seats)
        return missing / (missing + self.calls)


@dataclass(frozen=True)
class Team:
    """Ranks that keep making calls with each other."""

    members: list[Member]

    @cached_property
    def lead(self) -> Member:
        """A typical member, whose calls say where the steps end."""
        whole = [member for member in self.members if not member.missing] or self.members
        return sorted(whole, key=lambda member: member.calls)[(len(whole) - 1) // 2]

    @property
    def kinds(self) -> list[tuple[str | None, int, bool]]:
        return [(m.party.role, m.stage, m.master is not None) for m in self.members]

    @property
    def has_workers(self) -> bool:
        return any(member.master is not None for member in self.members)

    @property
    def is_chain(self) -> bool:
        """Whether messages only go from a stage to its neighbours."""
        stages: dict[int, list[int]] = defaultdict(list)
        for member in self.members:
            for seat in member.seats:
                if seat.paired and seat.regular:
                    stages[seat.channel].append(member.stage)
        return all(abs(ends[0] - ends[1]) == 1 for ends in stages.values() if len(ends) == 2)

    @property
    def shared_channels(self) -> set[int]:
        """Those of collectives that every member joins."""
        seats = (seat for member in self.members for seat in member.seats)
        counts = Counter(seat.channel for seat in seats if seat.regular and not seat.paired)
        return {channel for channel, count in counts.items() if count == len(self.members)}


def find_members(matching: Matching) -> list[Member]:
    members: dict[int, Member] = {}
    for seat in matching.seats:
        member = Member(seat.party, seat.party_key, len(members))
        members.setdefault(seat.party_key, member).seats.append(seat)
    found = list(members.values())
    feeders = _feeders(matching, found)
    for member in found:
        chain = [member.who]
        while (feeder := feeders.get(chain[-1])) is not None and feeder not in chain:
            chain.append(feeder)
        member.stage = len(chain) - 1 if feeder is None else 0
    _mark_workers(found)
    return found


def find_teams(members: list[Member]) -> list[Team]:
    """Leaves out the ranks that have too few calls, or lost too many rows."""
    channels: dict[int, list[int]] = defaultdict(list)
    for member in members:
        for seat in member.seats:
            if seat.regular:
                channels[seat.channel].append(member.who)
    groups = [group for group in channels.values() if len(set(group)) > 1]
    groups += [[member.who, member.master] for member in members if member.master is not None]
    teams: dict[int, list[Member]] = defaultdict(list)
    for who, number in sorted(components(groups).items()):
        if members[who].missing <= thresholds.MAX_MISSING:
            teams[number].append(members[who])
    return [Team(team) for team in teams.values() if len(team) > 1]


def member_table(matching: Matching, members: list[Member]) -> str:
    """`party` and `who`, for a join."""
    columns = {
        "party": pa.array([member.key for member in members], pa.uint64()),
        "who": pa.array([member.who for member in members], pa.int32()),
    }
    return matching.scratch.rows(pa.table(columns))


def _feeders(matching: Matching, members: list[Member]) -> dict[int, int]:
    """For each rank that must receive its n-th item and work before it sends its own n-th, who
    sends it that. This is what tells a pipeline from ranks that exchange results."""
    pairs = [(m, s) for m in members for s in m.seats if s.paired and s.calls >= _LEAST_TASKS]
    if not pairs:
        return {}
    first: dict[int, int] = defaultdict(int)
    for member, seat in pairs:
        first[member.key] = max(first[member.key], seat.first_seq)
    firsts = pa.table({"party": pa.array(first, pa.uint64()), "first_seq": list(first.values())})
    rows = matching.run.sql(
        f"""WITH item AS (
                SELECT party, min(start_ns + duration_ns) FILTER (flow = {RECV}) AS received_ns,
                       min(start_ns) FILTER (flow = {SEND}) AS sent_ns,
                       arg_min(channel, start_ns + duration_ns) FILTER (flow = {RECV}) AS channel
                FROM {matching.legs} JOIN {matching.scratch.rows(firsts)} USING (party)
                WHERE paired AND seq - first_seq BETWEEN 0 AND {_FIRST_MESSAGES - 1}
                  AND {matching.among("channel", {seat.channel for _, seat in pairs})}
                GROUP BY party, seq
            ), whole AS (
                SELECT party, max(start_ns + duration_ns) - min(start_ns) AS wall_ns
                FROM {matching.rows} WHERE flow <> {SETUP} GROUP BY party
            )
            SELECT party, mode(channel) AS channel, median(sent_ns - received_ns) AS between_ns,
                   any_value(wall_ns) AS wall_ns
            FROM item JOIN whole USING (party) WHERE channel IS NOT NULL GROUP BY party"""
    ).to_pylist()
    senders = {seat.channel: member.who for member, seat in pairs if seat.flow == SEND}
    by_key = {member.key: member for member in members}
    feeders = {}
    for row in rows:
        member = by_key[row["party"]]
        sends = max((seat.calls for seat in member.seats if seat.flow == SEND), default=1)
        own_ns = max(0, (row["wall_ns"] or 0) - sum(seat.blocked_ns for seat in member.seats))
        works = row["between_ns"] is None or row["between_ns"] > _WORKS_BETWEEN * own_ns / sends
        if works and row["channel"] in senders:
            feeders[member.who] = senders[row["channel"]]
    return feeders


def _mark_workers(members: list[Member]) -> None:
    """Workers mostly send and receive, and all with one and the same rank."""
    ends: dict[int, list[int]] = defaultdict(list)
    for member in members:
        for seat in member.seats:
            if seat.paired:
                ends[seat.channel].append(member.who)
    stars: dict[int, list[Member]] = defaultdict(list)
    for member in members:
        pairs = [seat for seat in member.seats if seat.paired]
        partners = {who for seat in pairs for who in ends[seat.channel]} - {member.who}
        sends = any(seat.flow == SEND and seat.calls >= _LEAST_TASKS for seat in pairs)
        if len(partners) == 1 and sends and 2 * sum(s.calls for s in pairs) > member.calls:
            stars[partners.pop()].append(member)
    for master, workers in stars.items():
        # Two might be the ends of a chain of three, unless both get their work from the middle.
        if len(workers) > 2 or (len(workers) == 2 and all(w.stage == 1 for w in workers)):
            members[master].stage = 0
            for worker in workers:
                worker.master, worker.stage = master, 1
