"""Jobs in the NCCL plugin's light mode, of whose calls only the time of the enqueue is known.

A call cannot end before its last member has enqueued it. That shows its hangs.
"""

from __future__ import annotations

from dataclasses import replace

from rankscope.analysis.why.hang.pending import Open, Pending, open_item
from rankscope.analysis.why.verdict import Evidence, Verdict, ranks_of, sentence
from rankscope.model.job import Job, Process
from rankscope.model.query import Row, records
from rankscope.model.windows import CALLS, last_active, widening
from rankscope.store.run import Run

_NOTE = "NCCL kernels"

# Of each series of calls, the first that a member has enqueued and another has not. The calls of a
# member that has no rows are counted in `communicators`, and its sends and receives are none.
# In a stretch of the run, a series whose other end has no rows there begins with its first row.
_UNMET = """
    WITH enqueued AS (
        SELECT *, kind IN ('send', 'recv') AS paired FROM model.calls
        WHERE timer = 'enqueue' AND seq IS NOT NULL),
    reached AS (SELECT comm_id, min(enqueued_seq) AS seq FROM model.communicators GROUP BY ALL),
    series AS (
        SELECT comm_id, comm_rank, peer, kind, min(seq) AS first, max(seq) AS last
        FROM enqueued WHERE paired GROUP BY ALL),
    answered AS (
        SELECT comm_id, peer AS comm_rank, comm_rank AS peer,
               if(kind = 'send', 'recv', 'send') AS kind, last AS seq FROM series)
    SELECT e.*, 'call' AS what, NULL AS name, NULL AS thread, e.start_ns AS "order",
           NULL AS progress_ns, NULL AS blocked, true AS started,
           NOT paired OR e.seq = 1 + coalesce(a.seq, 0) AS is_first
    FROM enqueued e JOIN reached r USING (comm_id)
    LEFT JOIN series s USING (comm_id, comm_rank, peer, kind)
    LEFT JOIN answered a USING (comm_id, comm_rank, peer, kind)
    WHERE e.seq = if(paired, greatest(1 + coalesce(a.seq, 0), s.first), 1 + r.seq)
      AND e.source IN (SELECT unnest($sources::VARCHAR[]))"""


def light_processes(job: Job) -> list[Process]:
    return [process for process in job.processes.values() if _NOTE in process.notes]


def with_unmet_calls(run: Run, job: Job, pending: Pending, limit_ns: float) -> Pending:
    """Adds the calls that must still be open. Rows are read only once a process has stood still."""
    light = light_processes(job)
    if not any(process.quiet_ns >= limit_ns for process in light):
        return pending
    # The heartbeat of one that is at work may just be newer than its peers'.
    still = [process for process in light if process.quiet_ns >= limit_ns / 2]

    def identity(call: Open) -> tuple[object, ...]:
        return call.party, call.comm_id, call.kind, call.peer, call.seq

    unmet = [open_item(job, row) for row in _find_unmet(run, job, still)]
    found = set(map(identity, unmet))
    return Pending([item for item in pending.items if identity(item) not in found] + unmet)


def _find_unmet(run: Run, job: Job, still: list[Process]) -> list[Row]:
    """Searches outwards from where they stopped, until no rows beyond can change the answer."""
    sources = {process.source for process in still}
    complete = {process.source for process in still if not process.dropped}
    sought = set()
    for comm in job.communicators.values():
        seqs = [(member.party.source, member.enqueued_seq) for member in comm.members.values()]
        reached = min((seq for _, seq in seqs if seq is not None), default=0)
        sought |= {(s, comm.comm_id) for s, seq in seqs if s in complete and (seq or 0) > reached}

    def is_settled(message: Row, stretch: Run) -> bool:
        comm = job.communicators.get(message["comm_id"])
        peer = comm.members.get(message["peer"]) if comm else None
        peer_is_seen = stretch.through_ns is None or not peer or peer.party.source in sources
        return peer_is_seen and (message["is_first"] or message["source"] not in complete)

    rows: list[Row] = []
    for stretch in widening(run, CALLS, last_active(still).values()):
        rows = records(stretch, _UNMET, {"sources": list(sources)})
        found = {(row["source"], row["comm_id"]) for row in rows if not row["paired"]}
        if sought <= found and all(is_settled(row, stretch) for row in rows if row["paired"]):
            break
    return [row for row in rows if row["is_first"]]


def allow_for_enqueues(verdict: Verdict, job: Job) -> Verdict:
    """A call that every member has enqueued may hang unseen, so such a job is never called idle."""
    parties = [party for process in light_processes(job) for party in job.parties_of(process)]
    if not parties:
        return verdict
    words = (
        f"on {job.names(parties)} only the enqueues of NCCL's calls are seen, and not their GPUs;"
        " run without RANKSCOPE_NCCL=light to see those"
    )
    remark = Evidence("enqueues_only", sentence(words), ranks_of(parties))
    verdict = replace(verdict, evidence=[*verdict.evidence, remark])
    if verdict.verdict != "idle":
        return verdict
    reason = f"{verdict.reason} But a GPU may hang in a call that every member has enqueued."
    return replace(verdict, verdict="inconclusive", reason=reason)
