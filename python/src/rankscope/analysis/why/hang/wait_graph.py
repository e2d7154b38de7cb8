"""Who waits on whom. A party points at the meetings it waits in, a meeting at who is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from rankscope.analysis.why.hang.messages import Messages, Route, route_of
from rankscope.analysis.why.hang.mismatch import UNEVEN_KINDS, Mismatch, Shape
from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.analysis.why.verdict import Party, ranks_of
from rankscope.model.job import Job, Member
from rankscope.model.kinds import POINT_TO_POINT
from rankscope.store.run import Run

Absence = Literal["never_enqueued", "not_started", "only_posted", "silent", "compiling"]

_UNKNOWN = Party(None, None, None)


@dataclass(eq=False)
class Meeting:
    """One collective, one send with its receive, or the compile that an operation needs."""

    present: list[Open] = field(default_factory=list)
    queued: list[Open] = field(default_factory=list)
    missing: dict[Party, Absence] = field(default_factory=dict)
    # For a receive, the tags of what a missing sender has sent instead.
    other_tags: dict[Party, list[int]] = field(default_factory=dict)
    waiters: list[Open] = field(default_factory=list)  # Of those present, who is not only posted.

    def enter(self, item: Open) -> None:
        self.present.append(item)
        if not item.posted:
            self.waiters.append(item)

    def release(self, calls: Container[Open]) -> None:
        """No thread waits for these any more."""
        self.present = [replace(c, blocked=False) if c in calls else c for c in self.present]
        self.waiters = [call for call in self.waiters if call not in calls]

    @cached_property
    def longest(self) -> Open:
        """The waiter that has waited longest, once the graph is built."""
        return max(self.waiters, key=lambda item: item.age_ns or 0)

    @property
    def first(self) -> Open:
        return (self.waiters or self.present or self.queued)[0]

    def variants(self) -> dict[Shape, list[Open]]:
        """The members' calls by their shape, most common first. Several is a mismatch."""
        calls = self.present + self.queued
        paired = self.first.kind in POINT_TO_POINT
        sized = all(call.bytes is not None and call.kind not in UNEVEN_KINDS for call in calls)
        # A receive that is matched by tag may offer more room than the message needs.
        sized = sized and not any(call.listens for call in calls)
        rooted = not paired and all(call.peer is not None for call in calls)
        groups = defaultdict(list)
        for call in calls:
            size, root = call.bytes if sized else None, call.peer if rooted else None
            groups[Shape(None if paired else call.kind, size, root)].append(call)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    def mismatch(self) -> Mismatch | None:
        """Sizes alone are not held against anyone while a member is missing: that explains more."""
        variants = self.variants()
        if len(variants) == 1 or (self.missing and len({shape.kind for shape in variants}) == 1):
            return None
        parties = {
            shape._replace(kind=calls[0].kind): [call.party for call in calls]
            for shape, calls in variants.items()
        }
        return Mismatch(self.first.call, parties, finished=False)


class WaitGraph:
    def __init__(self, run: Run, job: Job, pending: Pending, stalled_after_ns: float) -> None:
        self._job = job
        self._pending = pending
        # A call that began a moment ago says nothing: its peers' heartbeats may be older than it.
        self.settled_ns = min(1e9, stalled_after_ns / 4)
        self._lost = job.lost_sources(stalled_after_ns)
        self._alive = any(process.state == "running" for process in job.processes.values())
        self._waits: dict[Party, list[Open]] = defaultdict(list)
        for call in pending.calls:
            if not call.posted:
                self._waits[call.party].append(call)
        self.meetings = self._collectives() + self._transfers(run)
        self._drop_finished_parts()
        self.meetings = [m for m in self.meetings if m.waiters or m.queued] + self._compiles()
        self.edges: dict[Party | Meeting, list[Party | Meeting]] = defaultdict(list)
        for meeting in self.meetings:
            self.edges[meeting] = list(meeting.missing)
            for item in meeting.present:
                if self._is_settled(item) and not self.is_lost(item.party):
                    self.edges[item.party].append(meeting)
        self._excuse_missing_dumps()
        # Those that lack only parties that wait for nothing themselves.
        self.due = {m for m in self.meetings if not any(self.edges.get(p) for p in m.missing)}

    def _is_settled(self, item: Open) -> bool:
        """A polling loop's wait starts anew at each pause, so a quiet process is enough."""
        process = self._job.process(item.party)
        quiet_ns = process.quiet_ns if process and item.blocked else 0
        return item.stuck_for(self.settled_ns) or quiet_ns >= self.settled_ns

    def _excuse_missing_dumps(self) -> None:
        """A rank with no dump may be waiting in a call that a known root holds up anyway."""
        for meeting in self.meetings:
            if any(not self.is_lost(p) and not self.edges.get(p) for p in meeting.missing):
                for party in list(meeting.missing):
                    process = self._job.process(party)
                    if process and process.imported and process.state == "silent":
                        del meeting.missing[party]
                        self.edges[party].append(meeting)
                self.edges[meeting] = list(meeting.missing)

    def is_lost(self, party: Party) -> bool:
        return party.source is None or party.source in self._lost

    def _join(self, meeting: Meeting, call: Open) -> None:
        entered = call in self._pending.entered or call.unwatched
        (meeting.enter if entered else meeting.queued.append)(call)
        if self.is_lost(call.party) and not call.ended:  # Else it stayed in the call to its end.
            meeting.missing[call.party] = "silent"
        elif not entered:
            meeting.missing[call.party] = "not_started"

    def _miss(self, meeting: Meeting, member: Member) -> None:
        meeting.missing[member.party] = "silent" if self.is_lost(member.party) else "never_enqueued"

    def _member(self, call: Open, comm_rank: int) -> Member:
        comm = self._job.communicators.get(call.comm_id or "")
        known = comm.members.get(comm_rank) if comm else None
        return known or Member(_UNKNOWN)

    def _collectives(self) -> list[Meeting]:
        meetings: dict[tuple[str | None, int | None], Meeting] = defaultdict(Meeting)
        for call in self._pending.calls:
            if call.kind not in (*POINT_TO_POINT, "group"):
                self._join(meetings[call.comm_id, call.seq], call)
        for (_, seq), meeting in meetings.items():
            there = {call.comm_rank for call in meeting.present + meeting.queued}
            for comm_rank in range(meeting.first.comm_size or 0) if meeting.waiters else ():
                if comm_rank not in there:
                    member = self._member(meeting.first, comm_rank)
                    if (member.enqueued_seq or 0) < (seq or int(meeting.first.kind == "setup")):
                        self._miss(meeting, member)
            if _UNKNOWN in meeting.missing:
                self._eliminate(meeting)
        return list(meetings.values())

    @cached_property
    def _world(self) -> list[Party] | None:
        """The job's ranks, if they are all there."""
        job = self._job
        parties = [p for process in job.processes.values() for p in job.parties_of(process)]
        parties = [party for party in parties if party.rank is not None]
        return parties if ranks_of(parties) == list(range(len(parties))) else None

    def _eliminate(self, meeting: Meeting) -> None:
        """Names the members that are not listed, if the communicator has every rank of the job."""
        call, parties = meeting.first, self._world
        if parties is not None and len(parties) == call.comm_size:
            known = {self._member(call, comm_rank).party for comm_rank in range(len(parties))}
            known |= {other.party for other in meeting.present + meeting.queued}
            del meeting.missing[_UNKNOWN]
            for party in parties:
                if party not in known:
                    self._miss(meeting, Member(party))

    def _transfers(self, run: Run) -> list[Meeting]:
        """A send meets the receive with its tag and `seq`. In a dump, the oldest of a pair meet."""
        calls = [call for call in self._pending.calls if call.kind in POINT_TO_POINT]
        meetings: dict[Hashable, Meeting] = defaultdict(Meeting)
        wildcards: dict[Route, list[Open]] = defaultdict(list)
        for call in calls:
            route = route_of(call.comm_id, call.comm_rank, call.peer, call.kind)
            if call.wildcard:
                wildcards[route].append(call)
                self._join(meetings[call], call)
            elif call.peer is not None:
                meeting = meetings[route, call.tag, None if call.stuck_ns is None else call.seq]
                if all(other.kind != call.kind for other in meeting.present + meeting.queued):
                    self._join(meeting, call)
        unmet = [
            meeting
            for meeting in meetings.values()
            if len(meeting.waiters) == len(meeting.present + meeting.queued) == 1
            and meeting.first.comm_size is not None
        ]
        messages = Messages(run, self._job, calls, [meeting.first for meeting in unmet])
        for meeting in unmet:
            call = meeting.first
            route = route_of(call.comm_id, call.comm_rank, call.peer, call.kind)
            if messages.is_answered(call):
                if call.group is not None:
                    # This part of the group is done: the group is open for the sake of another.
                    meeting.present, meeting.waiters = [], []
            elif call.kind == "recv":
                for sender in self._senders(call):
                    member = self._member(call, sender)
                    self._miss(meeting, member)
                    tags = messages.unreceived_tags(route._replace(sender=sender))
                    if call.tag is not None and (others := [t for t in tags if t != call.tag]):
                        meeting.other_tags[member.party] = others
            else:
                takers = wildcards[route] + wildcards[route._replace(sender=None)]
                if taker := next((t for t in takers if t.tag in (None, call.tag)), None):
                    meeting.enter(replace(taker, blocked=False))
                else:
                    self._miss(meeting, self._member(call, call.peer or 0))
        return list(meetings.values())

    def _senders(self, call: Open) -> list[int]:
        """The members that could end a receive. Not those that are done, or wait for the receiver,
        unless all are like that."""
        if call.peer is not None:
            return [call.peer]
        everyone = [rank for rank in range(call.comm_size or 0) if rank != call.comm_rank]
        free, running = [], []
        for rank in everyone:
            party = self._member(call, rank).party
            if party in self._waits or not self._has_exited(party):
                running.append(rank)
                if not any(
                    wait.kind == "teardown"
                    or (wait.kind, wait.comm_id, wait.peer)
                    == ("recv", call.comm_id, call.comm_rank)
                    for wait in self._waits.get(party, ())
                ):
                    free.append(rank)
        return free or running or everyone

    def _has_exited(self, party: Party) -> bool:
        """Of its own accord: one that hung may have said goodbye when the job was killed."""
        process = self._job.process(party)
        if process is None or not process.final:
            return False
        return self._alive or process.quiet_ns < self.settled_ns

    def _drop_finished_parts(self) -> None:
        """A thread that waits for several calls shows them all as open until the last is done.

        Its wait is put down to the receives and collectives that lack someone; else to the sends
        that do, which may have been buffered; else to members that only posted their side.
        """
        causes: dict[Hashable, list[tuple[int, Meeting, Open]]] = defaultdict(list)
        for meeting in self.meetings:
            if meeting.waiters and not meeting.missing and len(meeting.variants()) == 1:
                for call in meeting.present:
                    if call.party not in self._waits:
                        meeting.missing[call.party] = "only_posted"
            lacks = set(meeting.missing.values()) - {"only_posted"}
            for call in meeting.present:
                if call.blocked:
                    doubt = 0 if lacks and call.kind != "send" else 1 if meeting.missing else 2
                    causes[call.party, call.thread].append((doubt, meeting, call))
        done: dict[Meeting, set[Open]] = defaultdict(set)
        for found in causes.values():
            least = min(doubt for doubt, _, _ in found)
            for doubt, meeting, call in found:
                if doubt > least:
                    done[meeting].add(call)
        for meeting, calls in done.items():
            meeting.release(calls)

    def _compiles(self) -> list[Meeting]:
        meetings: dict[str, Meeting] = defaultdict(Meeting)
        for item in self._pending.items:
            if item.what in ("compile", "pass") and item.op is not None:
                absence: Absence = "silent" if self.is_lost(item.party) else "compiling"
                meetings[item.op].missing[item.party] = absence
        for item in self._pending.items:
            meeting = meetings.get(item.op or "")
            if item.what == "wait" and meeting and item.party not in meeting.missing:
                meeting.enter(item)
        return [meeting for meeting in meetings.values() if meeting.present]
