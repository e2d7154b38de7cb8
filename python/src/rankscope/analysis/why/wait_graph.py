"""Who waits on whom. A party points at the meetings it waits in, a meeting at who is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from rankscope.analysis.why.job import Job, Member
from rankscope.analysis.why.pending import POINT_TO_POINT, Open, Pending
from rankscope.analysis.why.verdict import Party
from rankscope.store.run import Run

Absence = Literal["never_enqueued", "not_started", "silent", "compiling"]

# These calls may move a different number of bytes on each member.
_UNEVEN_KINDS = ("all_to_all", "gather", "scatter")


@dataclass(eq=False)
class Meeting:
    """One collective, one send with its receive, or the compile that an operation needs."""

    present: list[Open] = field(default_factory=list)
    queued: list[Open] = field(default_factory=list)
    missing: dict[Party, Absence] = field(default_factory=dict)

    @property
    def first(self) -> Open:
        return (self.present or self.queued)[0]

    def variants(self) -> dict[tuple[str | None, int | None, int | None], list[Open]]:
        """The members' calls by (kind, bytes, root), most common first. Several is a mismatch."""
        calls = self.present + self.queued
        paired = self.first.kind in POINT_TO_POINT
        sized = all(call.bytes is not None and call.kind not in _UNEVEN_KINDS for call in calls)
        rooted = not paired and all(call.peer is not None for call in calls)
        groups = defaultdict(list)
        for call in calls:
            kind = None if paired else call.kind
            groups[kind, call.bytes if sized else None, call.peer if rooted else None].append(call)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    def mismatched(self) -> list[Party]:
        """Those whose call differs from the majority's; everyone if there is no majority.

        Sizes alone are not held against anyone while a member is missing: that explains more.
        """
        variants = self.variants()
        groups = list(variants.values())
        if len(groups) == 1 or (self.missing and len({kind for kind, _, _ in variants}) == 1):
            return []
        odd = groups[1:] if len(groups[0]) > len(groups[1]) else groups
        return [call.party for group in odd for call in group]


class WaitGraph:
    def __init__(self, run: Run, job: Job, pending: Pending, stalled_after_ns: float) -> None:
        self._job = job
        self._pending = pending
        # A call that began a moment ago says nothing: its peers' heartbeats may be older than it.
        self.settled_ns = min(1e9, stalled_after_ns / 4)
        self._lost = job.lost_sources(stalled_after_ns)
        self.meetings = self._collectives() + self._transfers(run) + self._compiles()
        self.edges: dict[Party | Meeting, list[Party | Meeting]] = defaultdict(list)
        for meeting in self.meetings:
            self.edges[meeting] = list(meeting.missing)
            for item in meeting.present:
                if item.stuck_for(self.settled_ns) and not self.is_lost(item.party):
                    self.edges[item.party].append(meeting)
        self._excuse_missing_dumps()
        # Those that lack only parties that wait for nothing themselves.
        self.due = {m for m in self.meetings if not any(self.edges.get(p) for p in m.missing)}

    def _excuse_missing_dumps(self) -> None:
        """A rank with no dump may be waiting in a call that a known root holds up anyway."""
        for meeting in self.meetings:
            if any(not self.is_lost(p) and not self.edges.get(p) for p in meeting.missing):
                for party in list(meeting.missing):
                    process = self._job.process(party)
                    if process and process.imported and process.state == "silent":
                        del meeting.missing[party]
                        self.edges[meeting].remove(party)
                        self.edges[party].append(meeting)

    def is_lost(self, party: Party) -> bool:
        return party.source is None or party.source in self._lost

    def _join(self, meeting: Meeting, call: Open) -> None:
        entered = call in self._pending.entered or call.unwatched
        (meeting.present if entered else meeting.queued).append(call)
        if self.is_lost(call.party):
            meeting.missing[call.party] = "silent"
        elif not entered:
            meeting.missing[call.party] = "not_started"

    def _miss(self, meeting: Meeting, member: Member) -> None:
        meeting.missing[member.party] = "silent" if self.is_lost(member.party) else "never_enqueued"

    def _member(self, call: Open, comm_rank: int) -> Member:
        comm = self._job.communicators.get(call.comm_id or "")
        known = comm.members.get(comm_rank) if comm else None
        return known or Member(Party(None, None, None))

    def _collectives(self) -> list[Meeting]:
        meetings: dict[tuple[str | None, int | None], Meeting] = defaultdict(Meeting)
        for call in self._pending.calls:
            if call.kind not in (*POINT_TO_POINT, "group"):
                self._join(meetings[call.comm_id, call.seq], call)
        for (_, seq), meeting in meetings.items():
            there = {call.comm_rank for call in meeting.present + meeting.queued}
            for comm_rank in range(meeting.first.comm_size or 0) if meeting.present else ():
                if comm_rank not in there:
                    member = self._member(meeting.first, comm_rank)
                    if (member.enqueued_seq or 0) < (seq or 0):
                        self._miss(meeting, member)
        return list(meetings.values())

    def _transfers(self, run: Run) -> list[Meeting]:
        """Sends and receives pair off in order, so the oldest open ones of a pair meet."""
        ends: dict[tuple[str | None, int | None, int | None, str | None], Open] = {}
        for call in self._pending.calls:
            if call.kind in POINT_TO_POINT and call.peer is not None:
                ends.setdefault((call.comm_id, call.comm_rank, call.peer, call.kind), call)
        meetings, unmet = [], []
        for (comm_id, comm_rank, peer, kind), call in ends.items():
            other = ends.get((comm_id, peer, comm_rank, _opposite(kind)))
            if other is not None and not _numbered_apart(call, other):
                if kind == "send":
                    meetings.append(Meeting())
                    self._join(meetings[-1], call)
                    self._join(meetings[-1], other)
                continue
            meetings.append(Meeting())
            self._join(meetings[-1], call)
            if meetings[-1].present and call.comm_size is not None:
                unmet.append(meetings[-1])
        finished = _last_finished(run, self._job, [meeting.first for meeting in unmet])
        for meeting in unmet:
            call = meeting.first
            member = self._member(call, call.peer or 0)
            theirs = (member.party, call.comm_id, call.comm_rank, _opposite(call.kind))
            other = ends.get((call.comm_id, call.peer, call.comm_rank, _opposite(call.kind)))
            reached = (other.seq or 0) - 1 if other else finished.get(theirs, 0)
            if call.seq is None or reached < call.seq:
                self._miss(meeting, member)
            elif call.group is not None:
                # This part of the group is done: the group is open for the sake of another.
                meeting.present.clear()
        return [meeting for meeting in meetings if meeting.present or meeting.queued]

    def _compiles(self) -> list[Meeting]:
        meetings: dict[str, Meeting] = defaultdict(Meeting)
        for item in self._pending.items:
            if item.what in ("compile", "pass") and item.op is not None:
                absence: Absence = "silent" if self.is_lost(item.party) else "compiling"
                meetings[item.op].missing[item.party] = absence
        for item in self._pending.items:
            meeting = meetings.get(item.op or "")
            if item.what == "wait" and meeting and item.party not in meeting.missing:
                meeting.present.append(item)
        return [meeting for meeting in meetings.values() if meeting.present]


def _opposite(kind: str | None) -> str:
    return "recv" if kind == "send" else "send"


def _numbered_apart(one: Open, other: Open) -> bool:
    """A dump's numbers are not counted for each pair, so only their order can be trusted."""
    return one.stuck_ns is not None and None not in (one.seq, other.seq) and one.seq != other.seq


def _last_finished(
    run: Run, job: Job, calls: Collection[Open]
) -> dict[tuple[Party, str | None, int | None, str | None], int]:
    """The last finished `seq` by (party, communicator, peer, kind), which no heartbeat carries."""
    timed = [call for call in calls if call.stuck_ns is not None]
    if not timed:
        return {}
    rows = run.sql(
        """SELECT source, rank, comm_id, peer, kind, max(seq) AS seq
           FROM (SELECT source, rank, comm_id, peer, kind, seq FROM collectives WHERE status = 'ok'
                 UNION ALL SELECT source, rank, comm_id, peer, kind, seq FROM group_calls)
           WHERE kind IN ('send', 'recv') AND seq IS NOT NULL
             AND comm_id IN (SELECT unnest($ids::VARCHAR[]))
           GROUP BY ALL""",
        {"ids": list({call.comm_id for call in timed})},
    ).to_pylist()
    return {
        (job.party(row["source"], row["rank"]), row["comm_id"], row["peer"], row["kind"]): row[
            "seq"
        ]
        for row in rows
        if row["source"] in job.processes
    }
