"""Which processes were left in calls that need a process that has gone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from rankscope.analysis.why.crash.endings import Ending
from rankscope.analysis.why.hang.pending import Open
from rankscope.analysis.why.verdict import Party
from rankscope.model.job import Job, Member
from rankscope.model.kinds import POINT_TO_POINT

Wait = tuple[Ending, Open]


class Needs:
    def __init__(self, job: Job, endings: list[Ending]) -> None:
        self._job = job
        self._places: dict[str | None, list[tuple[str, int, Member]]] = defaultdict(list)
        for comm in job.communicators.values():
            for comm_rank, member in comm.members.items():
                self._places[member.party.source].append((comm.comm_id, comm_rank, member))
        # By communicator and peer, which is None for a call that any member may be needed for.
        self._waits: dict[tuple[str | None, int | None], list[Wait]] = defaultdict(list)
        for ending in endings:
            for call in ending.calls + ending.failed:
                peer = call.peer if call.kind in POINT_TO_POINT else None
                self._waits[call.comm_id, peer].append((ending, call))

    def unanswered_by(self, gone: Ending) -> Iterator[Wait]:
        """The calls that it never came to."""
        for comm_id, comm_rank, member in self._places[gone.process.source]:
            yield from (wait for wait in self._waits[comm_id, comm_rank] if wait[0] is not gone)
            for ending, call in self._waits[comm_id, None]:
                if ending is not gone and _lacks(call, member):
                    yield ending, call

    def missing_from(self, call: Open) -> list[Party]:
        """The members that are known never to have made a collective."""
        comm = self._job.communicators.get(call.comm_id or "")
        return [
            member.party
            for member in (comm.members.values() if comm else ())
            if member.enqueued_seq is not None and _lacks(call, member)
            if (process := self._job.process(member.party)) and process.state != "silent"
        ]

    def chain(self, gone: Collection[Ending]) -> tuple[list[Wait], list[Wait]]:
        """The waits for these, and the waits for those who wait.

        A silent process's call counts only if it was seen after they had gone.
        """
        after_ns = min(ending.at_ns for ending in gone)
        seen = set(gone)
        asked: set[tuple[str, int | None]] = set()
        rounds: list[list[Wait]] = []
        latest = list(gone)
        while latest:
            keys = {
                key
                for ending in latest
                for comm_id, comm_rank, _ in self._places[ending.process.source]
                for key in ((comm_id, comm_rank), (comm_id, None))
            }
            rounds.append(
                [
                    (ending, call)
                    for key in keys - asked
                    for ending, call in self._waits[key]
                    if ending not in seen and (ending.manner != "silent" or ending.at_ns > after_ns)
                ]
            )
            asked |= keys
            latest = list({ending for ending, _ in rounds[-1]})
            seen.update(latest)
        return rounds[0], [wait for found in rounds[1:] for wait in found]


def _lacks(call: Open, member: Member) -> bool:
    return call.kind not in POINT_TO_POINT and (member.enqueued_seq or 0) < (call.seq or 0)
