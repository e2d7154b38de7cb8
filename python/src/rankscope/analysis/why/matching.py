"""Calls, matched across ranks.

A *channel* is a communicator's collectives, or the sends from one of its members to another. Its
calls are told apart by `seq` and `tag`. A *leg* is one member's part in one call.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from rankscope.analysis.why.verdict import Party
from rankscope.model.calls import FLOW, RECV, SEND, SETUP, SYNCHRONISING, TAG_CLASSES
from rankscope.model.job import Job, Process
from rankscope.model.scratch import Scratch

# A channel's calls are cut into at least this many periods, if it has as many, and under twice.
PERIODS = 16
MIN_PERIODS = 4
# With sends between all pairs a rank has as many channels as the job has ranks.
_CHANNELS_A_RANK = 16
_LEAST_TASKS = MIN_PERIODS - 1
# The channel of a seat that stands for all of a party's calls.
WHOLE = 0


@dataclass(frozen=True)
class Seat:
    """One party in one channel."""

    party: Party
    party_key: int
    who: int  # The party's number, from 0.
    channel: int
    comm_key: int
    size: int
    synchronising: bool  # Whether most of the channel's calls are.
    calls: int
    expected_calls: int
    long_call_ns: float  # The mean duration, with each call weighted by its own.
    pattern: int  # The same for parties that use their channels alike.
    periods: int  # 0 if the channel has too few calls, or the party too many channels.
    stride: int  # Calls in a period.
    flow: int  # SEND or RECV at an end of a pair.
    tagged: bool
    duty: Literal["master", "worker"] | None = None


class Matching:
    """The tables that the analyses of a slow job share. Attributes in SQL are queries or names.

    Attributes:
        imported: The condition that a row comes from another tool's log.
        rows: The job's timed rows, with `party`, a key for (source, rank).
        legs: Its finished calls, those of a group each with the group's times.
        seat_table: `seats` with `seat`, the index in that list, and the channel's `last_seq`.
            Those in the channel `WHOLE` are only in the list.
        meetings: A row for each synchronising call, over its legs.
    """

    def __init__(self, scratch: Scratch, job: Job, calls: str) -> None:
        self.scratch, self.run, self.job = scratch, scratch.run, job
        processes = job.processes.values()
        self._sources = {process.key: process.source for process in processes}
        self._callers = set(self.run.sql(f"SELECT DISTINCT source_key FROM {calls}")[0].to_pylist())
        self.imported = self._is_one_of([process for process in processes if process.imported])
        # A log may give many calls one time stamp; adding `seq` keeps them in order.
        self.rows = f"""(SELECT * REPLACE (start_ns + if({self.imported}, seq, 0) AS start_ns),
                                hash(source_key, rank) AS party
                         FROM {calls} WHERE duration_ns >= 0 AND {self._is_one_of(processes)})"""
        self.legs = self._legs()
        self.seat_table = self._seat_table()
        self.seats = [
            Seat(party=self.party(row.pop("source_key"), row.pop("rank")), **row)
            for row in self.run.sql(
                f"""SELECT source_key, rank, party AS party_key, * EXCLUDE
                        (source_key, rank, party, seat, last_seq)
                    FROM {self.seat_table} ORDER BY seat"""
            ).to_pylist()
        ]
        if any(seat.tagged for seat in self.seats):
            self.seats += _whole_seats(self.seats)
        self.meetings = scratch.table(
            f"""SELECT channel, seq, count(*)::INTEGER AS present, max(size) AS size,
                       min(blocked_ns) AS transfer_ns, max(blocked_ns) AS longest_ns,
                       sum(blocked_ns::DOUBLE) AS total_ns, max(bytes) AS bytes,
                       bool_and(blocked_ns = duration_ns) AS blocking,
                       hash(any_value(kind)) AS kind_key
                FROM {self.legs} WHERE synchronising GROUP BY channel, seq"""
        )

    def party(self, source_key: int, rank: int | None) -> Party:
        return self.job.party(self._sources[source_key], rank)

    def _is_one_of(self, processes: Collection[Process]) -> str:
        """Mostly a constant, which saves every query a join."""
        keys = self._callers & {process.key for process in processes}
        if len(keys) in (0, len(self._callers)):
            return "true" if keys else "false"
        listed = pa.table({"key": pa.array(keys, pa.uint64())})
        return f"source_key IN (FROM {self.scratch.rows(listed)})"

    def _legs(self) -> str:
        # NCCL's Inspector numbers each kind of collective on its own.
        by_kind = [p for p in self.job.processes.values() if p.program == "nccl-inspector"]
        finished = f"""(SELECT * FROM {self.rows}
                        WHERE comm_size > 1 AND coalesce(status = 'ok', true))"""
        shared = """party, source_key, rank, comm_key, comm_rank, comm_size, start_ns, duration_ns,
                    blocked_ns, coalesce(tag, -1) AS tag"""
        legs = f"""SELECT {shared}, op_key, device_key, origin, seq, kind, peer, bytes,
                          flow, flow = {SYNCHRONISING} AS synchronising
                   FROM {finished} WHERE seq IS NOT NULL"""
        if self.run.row_count("group_calls"):
            grouped = self.scratch.table(
                f"""SELECT {shared}, op_key, device_key, coalesce(c.origin, g.origin) AS origin,
                           c.seq, c.kind, c.peer, c.bytes, c.flow, false AS synchronising
                    FROM (SELECT hash(source) AS source_key, hash(comm_id) AS comm_key, "group",
                                 origin, seq, kind, peer::INTEGER AS peer, bytes, {FLOW} AS flow
                          FROM group_calls WHERE seq IS NOT NULL) c
                    JOIN (FROM {finished} WHERE kind = 'group') g
                    USING (source_key, comm_key, "group")"""
            )
            legs += f" UNION ALL FROM {grouped}"
        return f"""(SELECT *, flow >= {SEND} AS paired, if(paired, 2, comm_size) AS size,
                           CASE flow WHEN {SEND} THEN hash(comm_key, comm_rank, peer, 0)
                                     WHEN {RECV} THEN hash(comm_key, peer, comm_rank, 0)
                                     ELSE if({self._is_one_of(by_kind)}, hash(comm_key, kind),
                                             comm_key) END AS channel
                    FROM ({legs}) WHERE if(flow >= {SEND}, peer <> comm_rank, true))"""

    def _seat_table(self) -> str:
        """The periods cover the calls that most members have, ending at the last of them."""
        return self.scratch.table(
            f"""WITH series AS (
                    SELECT party, channel, any_value(source_key) AS source_key,
                           any_value(rank) AS rank, any_value(comm_key) AS comm_key,
                           max(size) AS size, count(*) AS calls, max(flow) AS flow,
                           count_if(synchronising) AS synchronising_calls, max(tag) >= 0 AS tagged,
                           sum(blocked_ns::DOUBLE * blocked_ns) AS squares,
                           sum(blocked_ns::DOUBLE) AS blocked_ns,
                           max(seq) - min(seq) + 1 AS expected_calls,
                           min(seq) FILTER (flow <> {SETUP}) AS first_seq,
                           max(seq) FILTER (flow <> {SETUP}) AS last_seq,
                           max(hash(comm_size, if(paired, comm_rank, -1))) AS use
                    FROM {self.legs} GROUP BY party, channel, tag % {TAG_CLASSES}
                ), seat AS (
                    SELECT party, channel, sum(COLUMNS('calls$'))::BIGINT,
                           sum(squares) / greatest(1, sum(blocked_ns)) AS long_call_ns,
                           max(COLUMNS(['source_key', 'rank', 'comm_key', 'size', 'flow', 'tagged',
                                        'first_seq', 'last_seq', 'use']))
                    FROM series WHERE last_seq IS NOT NULL GROUP BY party, channel
                ), channel AS (
                    SELECT channel, quantile_disc(last_seq, 0.5) AS last_seq,
                           quantile_disc(last_seq, 0.5) - quantile_disc(first_seq, 0.5) AS steps,
                           greatest(1, steps // {PERIODS}) AS stride, count(*) AS members,
                           2 * sum(synchronising_calls) >= sum(calls) AS synchronising
                    FROM seat GROUP BY channel
                ), party AS (
                    SELECT party, bit_xor(DISTINCT use) AS pattern,
                           (row_number() OVER (ORDER BY party) - 1)::INTEGER AS who
                    FROM seat GROUP BY party
                )
                SELECT row_number() OVER (ORDER BY channel, party) - 1 AS seat, party, source_key,
                       rank, channel, comm_key, size, synchronising, calls, pattern, stride, who,
                       c.last_seq, expected_calls, long_call_ns, flow, tagged,
                       if(members > 1 AND steps >= {MIN_PERIODS} AND NOT tagged
                          AND row_number() OVER (
                              PARTITION BY party
                              ORDER BY synchronising DESC, steps DESC, channel
                          ) <= {_CHANNELS_A_RANK}, steps // stride, 0) AS periods
                FROM seat s JOIN channel c USING (channel) JOIN party USING (party)"""
        )


def _whole_seats(seats: list[Seat]) -> list[Seat]:
    """A seat for each party that stands for all its calls, counted as in its busiest channel."""
    masters = _masters(seats)
    serving = set(masters.values())
    busiest: dict[int, Seat] = {}
    for seat in sorted(seats, key=lambda s: (s.who in masters and s.flow == SEND, s.calls)):
        busiest[seat.who] = seat
    return [
        replace(
            seat,
            channel=WHOLE,
            size=0,
            synchronising=False,
            long_call_ns=0.0,
            pattern=masters.get(who, seat.pattern),
            periods=PERIODS,
            stride=max(1, seat.calls // PERIODS),
            duty="worker" if who in masters else "master" if who in serving else None,
        )
        for who, seat in sorted(busiest.items())
    ]


def _masters(seats: list[Seat]) -> dict[int, int]:
    """Each worker's master. Workers are two or more parties that mostly talk to one, and send to or
    receive from no other."""
    ends: dict[int, list[int]] = defaultdict(list)
    lead: Counter[int] = Counter()  # Of a party's sends and receives over its collectives.
    for seat in seats:
        lead[seat.who] += seat.calls if seat.flow >= SEND else -seat.calls
        if seat.flow >= SEND:
            ends[seat.channel].append(seat.who)
    partners: dict[int, set[int]] = defaultdict(set)
    for pair in ends.values():
        for who in pair:
            partners[who].update(other for other in pair if other != who)
    senders = {seat.who for seat in seats if seat.flow == SEND and seat.calls >= _LEAST_TASKS}
    masters = {w: min(partners[w]) for w in senders if len(partners[w]) == 1 and lead[w] > 0}
    workers = Counter(masters.values())
    return {who: master for who, master in masters.items() if workers[master] > 1}
