"""Members that have not finished a call that their peers have, as when a GPU has faulted."""

from __future__ import annotations

from rankscope.analysis.why.hang.wait_graph import Meeting
from rankscope.analysis.why.verdict import Party
from rankscope.model.job import Job
from rankscope.model.kinds import POINT_TO_POINT, SYNCHRONISING_KINDS
from rankscope.model.query import records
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
        rows = records(
            run,
            "SELECT source, rank FROM model.calls WHERE comm_id = ? AND seq = ? AND status <> 'ok'"
            " AND kind NOT IN ('send', 'recv', 'group')",
            [call.comm_id, call.seq],
        )
        ahead -= {job.party(r["source"], r["rank"]) for r in rows if r["source"] in job.processes}
    if call.kind in SYNCHRONISING_KINDS:
        return list(ahead) if len(left) <= len(ahead) else []
    return list(ahead) if len(left) == 1 and len(ahead) == comm.size - 1 else []
