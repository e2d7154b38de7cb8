"""Members that have not finished a call that their peers have, as when a GPU has faulted."""

from __future__ import annotations

from rankscope.analysis.why.hang.pending import Open
from rankscope.analysis.why.hang.wait_graph import Meeting
from rankscope.analysis.why.verdict import Party
from rankscope.model.job import Job
from rankscope.model.kinds import POINT_TO_POINT, SYNCHRONISING_KINDS
from rankscope.model.query import records
from rankscope.model.windows import CALLS, widening
from rankscope.store.run import Run


def ahead_of(run: Run, job: Job, meeting: Meeting, limit_ns: float) -> list[Party]:
    """The members that finished the call, if that puts the blame on those who are still in it.

    It does not where most are still in it, as behind a broken link. Nor where several are in a
    call that hands data on, such as a broadcast: one of them may be waiting for another.
    """
    call, left = meeting.first, {item.party for item in meeting.present}
    comm = job.communicators.get(call.comm_id or "")
    if comm is None or call.seq is None or call.kind in POINT_TO_POINT:
        return []
    if not all(item.stuck_for(limit_ns) for item in meeting.waiters):
        return []  # Their heartbeats may just be older than their peers'.
    ahead = {
        member.party
        for member in comm.members.values()
        if member.party not in left and (member.finished_seq or 0) >= call.seq
    }
    if ahead:  # `finished_seq` also counts a call that timed out or failed.
        ahead -= _failed_in(run, job, call, ahead)
    if call.kind in SYNCHRONISING_KINDS:
        return list(ahead) if len(left) <= len(ahead) else []
    return list(ahead) if len(left) == 1 and len(ahead) == comm.size - 1 else []


def _failed_in(run: Run, job: Job, call: Open, members: set[Party]) -> set[Party]:
    """Their rows are looked for from where the call began, until each has been found."""
    sought = {m for m in members if (process := job.process(m)) and not process.dropped}
    statuses: dict[Party, str | None] = {}
    for stretch in widening(run, CALLS, [None if call.stuck_ns is None else call.start_ns]):
        rows = records(
            stretch,
            "SELECT source, rank, status FROM model.calls WHERE comm_id = ? AND seq = ?"
            " AND kind NOT IN ('send', 'recv', 'group') ORDER BY status <> 'ok' NULLS FIRST",
            [call.comm_id, call.seq],
        )
        statuses = {
            job.party(row["source"], row["rank"]): row["status"]
            for row in rows
            if row["source"] in job.processes
        }
        if sought <= statuses.keys():
            break
    return {party for party, status in statuses.items() if status not in ("ok", None)}
