"""Jobs in the NCCL plugin's light mode, of whose calls only the time of the enqueue is known.

A call cannot end before its last member has enqueued it. That shows its hangs.
"""

from __future__ import annotations

from dataclasses import replace

from rankscope.analysis.why.hang.pending import Open, Pending, open_item
from rankscope.analysis.why.verdict import Evidence, Verdict, ranks_of, sentence
from rankscope.model.job import Job, Process
from rankscope.model.query import records
from rankscope.store.run import Run

_NOTE = "NCCL kernels"

# Of each series of calls, the first that a member has enqueued and another has not. The calls of a
# member that has no rows are counted in `communicators`, and its sends and receives are none.
_UNMET = """
    WITH enqueued AS (
        SELECT *, kind IN ('send', 'recv') AS paired FROM model.calls
        WHERE timer = 'enqueue' AND seq IS NOT NULL),
    reached AS (SELECT comm_id, min(enqueued_seq) AS seq FROM model.communicators GROUP BY ALL),
    answered AS (
        SELECT comm_id, peer AS comm_rank, comm_rank AS peer,
               if(kind = 'send', 'recv', 'send') AS kind, max(seq) AS seq
        FROM enqueued WHERE paired GROUP BY ALL)
    SELECT e.*, 'call' AS what, NULL AS name, NULL AS thread, e.start_ns AS "order",
           NULL AS progress_ns, NULL AS blocked, true AS started
    FROM enqueued e JOIN reached r USING (comm_id)
    LEFT JOIN answered a USING (comm_id, comm_rank, peer, kind)
    WHERE e.seq = 1 + if(paired, coalesce(a.seq, 0), r.seq) AND e.source IN (
        SELECT unnest($sources::VARCHAR[]))"""


def light_processes(job: Job) -> list[Process]:
    return [process for process in job.processes.values() if _NOTE in process.notes]


def with_unmet_calls(run: Run, job: Job, pending: Pending, limit_ns: float) -> Pending:
    """Adds the calls that must still be open. Rows are read only once a process has stood still."""
    light = light_processes(job)
    if not any(process.quiet_ns >= limit_ns for process in light):
        return pending
    # The heartbeat of one that is at work may just be newer than its peers'.
    still = [process.source for process in light if process.quiet_ns >= limit_ns / 2]

    def identity(call: Open) -> tuple[object, ...]:
        return call.party, call.comm_id, call.kind, call.peer, call.seq

    unmet = [open_item(job, row) for row in records(run, _UNMET, {"sources": still})]
    found = set(map(identity, unmet))
    return Pending([item for item in pending.items if identity(item) not in found] + unmet)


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
