"""One rank's time, on its own clock: blocked in calls, or its *own time*.

Waiting happens inside calls. So a rank that is late only because it waited elsewhere has no more
own time than its peers, however long the chain, and the root of the chain has.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rankscope.analysis.why.loss.arrays import NOTHING, Cover, Ints, by_key
from rankscope.analysis.why.loss.teams import Member, member_table
from rankscope.analysis.why.matching import Matching
from rankscope.model.calls import TAG_CLASSES
from rankscope.model.clocks import load_readers, readers_table
from rankscope.model.kinds import RECV, SEND, SETUP
from rankscope.model.steps import numbered_steps

_BATCH_ROWS = 3_000_000
# A receive during whose wait its rank made this many calls is a listener thread's, or was polled.
_BESIDE_A_LISTENER = 8
# One that was cancelled never learnt its tag.
_MAY_LISTEN = f"flow = {RECV} AND (tag >= 0 OR status = 'cancelled')"
# Calls that overlap by less than this share only touch, as seen by two timers.
_OVERLAPPING = 0.05
_NO_STEP = -(1 << 62)


@dataclass
class Timeline:
    waits: Cover
    first_ns: int  # Of its calls, apart from set-up.
    last_ns: int
    numbered: tuple[Ints, Ints] | None  # The key and the end of each step, if the job gave them.
    sends_ns: Ints | None  # When a worker began each.
    on_gpu: bool
    overlaps: bool  # Whether its calls run beside each other.
    dropped: bool = False  # Whether its process dropped any row.
    gaps: Cover = NOTHING  # Where a call's row is missing.
    spans: Cover = NOTHING
    beside: Cover = NOTHING  # The spans that work on while a call runs.
    expected: Cover = NOTHING

    def own(self, times: Ints) -> Ints:
        """Up to each of `times`, from an arbitrary start."""
        if not self.beside.starts.size:
            return times - self.waits.until(times)
        return times - (self.waits | self.beside).until(times) + self.beside.until(times)

    def own_within(self, spans: Cover, own: Ints) -> Ints:
        """For each result of `own`, the part of it that `spans` cover."""
        if not spans.starts.size:
            return np.zeros_like(own)
        return Cover(self.own(spans.starts), self.own(spans.ends)).until(own)


def load_timelines(matching: Matching, members: list[Member]) -> dict[int, Timeline]:
    """By `who`. Spans are added later."""
    rows = f"(SELECT *, 0 AS lingered_ns FROM {matching.rows})"
    if any(seat.paired for member in members for seat in member.seats):
        rows = _with_lingering(matching)
    workers = {member.who for member in members if member.master is not None}
    timelines = {}
    for batch in batches(members):
        table = matching.run.sql(
            f"""SELECT who, start_ns + duration_ns - blocked_ns,
                       blocked_ns - coalesce(lingered_ns, 0), coalesce(step, {_NO_STEP}), flow,
                       coalesce({_MAY_LISTEN}, false)::TINYINT, on_gpu::TINYINT,
                       (blocked_ns = duration_ns AND tag IS NULL)::TINYINT
                FROM {rows} JOIN {member_table(matching, batch)} USING (party)
                WHERE start_ns IS NOT NULL"""
        )
        for who, columns in by_key(table):
            timelines[who] = _timeline(*columns, is_worker=who in workers)
    for member in members:
        process = matching.job.process(member.party)
        if process and process.dropped and member.who in timelines:
            timelines[member.who].dropped = True
    for who, (starts, ends) in _gaps(matching, [member for member in members if member.missing]):
        timelines[who].gaps = Cover(starts, ends)
    return timelines


def batches(members: list[Member]) -> Iterator[list[Member]]:
    """Ranks whose rows fit in memory together."""
    _, firsts = np.unique(np.cumsum([m.calls for m in members]) // _BATCH_ROWS, return_index=True)
    for first, stop in pairwise([*firsts, len(members)]):
        yield members[first:stop]


def _timeline(*columns: Ints, is_worker: bool) -> Timeline:
    from_ns, blocked_ns, step, flow, may_listen, on_gpu, whole = columns
    end_ns = from_ns + blocked_ns
    if may_listen.any():
        beside = np.searchsorted(from_ns, end_ns) - np.searchsorted(from_ns, from_ns, side="right")
        end_ns = np.where((may_listen > 0) & (beside >= _BESIDE_A_LISTENER), from_ns, end_ns)
    working = flow != SETUP if (flow != SETUP).any() else flow == SETUP
    in_step = working & (step != _NO_STEP)
    # A thread may spend one wait on several posted calls. Others overlap only if they run apart.
    alone_from, alone_end = from_ns[whole > 0], end_ns[whole > 0]
    overlap_ns = np.minimum(np.maximum.accumulate(alone_end)[:-1], alone_end[1:]) - alone_from[1:]
    return Timeline(
        waits=Cover(from_ns, end_ns),
        first_ns=int(from_ns[working][0]),
        last_ns=int(end_ns[working].max()),
        numbered=numbered_steps(step[in_step], end_ns[in_step]) if in_step.any() else None,
        sends_ns=from_ns[flow == SEND] if is_worker else None,
        on_gpu=bool(on_gpu.mean() > 0.5),
        overlaps=bool(overlap_ns[overlap_ns > 0].sum() > _OVERLAPPING * blocked_ns.sum()),
    )


def _with_lingering(matching: Matching) -> str:
    """The rows, each send with how long it stayed blocked after its receive had ended on one host.

    Its rank then waited for no one: it was stopped, or had no CPU.
    """
    readers = readers_table(matching.scratch, load_readers(matching.run))
    lingering = matching.scratch.table(
        f"""WITH leg AS NOT MATERIALIZED (
                SELECT *, start_ns + duration_ns - skew_ns AS end_ns, hash(clock) AS clock_key
                FROM {matching.legs} JOIN {readers} ON source_key = hash(source) WHERE shared)
            SELECT s.party, s.comm_key, s.peer, s.flow, tag, seq,
                   least(s.end_ns - r.end_ns, s.blocked_ns) AS lingered_ns
            FROM leg s JOIN leg r USING (channel, seq, tag, clock_key)
            WHERE s.flow = {SEND} AND r.flow = {RECV} AND s.end_ns > r.end_ns"""
    )
    keys = "party, comm_key, peer, flow, tag, seq"
    return f"(FROM {matching.rows} LEFT JOIN {lingering} USING ({keys}))"


def _gaps(matching: Matching, members: list[Member]) -> Iterator[tuple[int, list[Ints]]]:
    """Each missing call lies between its neighbours in `seq`."""
    if members:
        yield from by_key(
            matching.run.sql(
                f"""SELECT who, lag(start_ns + duration_ns) OVER series AS from_ns,
                           greatest(from_ns, start_ns)
                    FROM {matching.legs} JOIN {member_table(matching, members)} USING (party)
                    WHERE start_ns IS NOT NULL
                    WINDOW series AS (PARTITION BY who, channel, tag % {TAG_CLASSES} ORDER BY seq)
                    QUALIFY seq - lag(seq) OVER series > 1"""
            )
        )
