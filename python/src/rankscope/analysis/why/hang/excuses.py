"""Awaited members that are at work, and so are no cause of a stall however long others wait."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from rankscope.analysis.why.hang.activity import load_activity, stopped_beside
from rankscope.analysis.why.hang.pending import Pending
from rankscope.analysis.why.hang.wait_graph import Meeting
from rankscope.analysis.why.verdict import Party
from rankscope.model.job import Job, Process
from rankscope.model.query import records
from rankscope.model.windows import CALLS, around
from rankscope.store.run import Run

Awaited = Mapping[Party, list[Meeting]]


def _active(job: Job, awaited: Awaited, limit_ns: float, *absences: str) -> dict[Party, Process]:
    return {
        party: process
        for party, meetings in awaited.items()
        if (process := job.process(party)) and process.heartbeat_ns
        if process.state != "closed" and process.quiet_ns < limit_ns
        if all(meeting.missing[party] in absences for meeting in meetings)
    }


def working_with_others(run: Run, job: Job, awaited: Awaited, limit_ns: float) -> set[Party]:
    """Those that still finish calls, as a team does while spare ranks wait in a barrier.

    That excuses only a thread's wait: a GPU's call, or one that timed out, was meant to end soon.
    """

    @cache
    def holds_threads(meeting: Meeting) -> bool:
        return all(call.blocked for call in meeting.waiters)

    since_ns = {
        party: int((process.heartbeat_ns or 0) - limit_ns)
        for party, process in _active(job, awaited, limit_ns, "never_enqueued").items()
        if all(map(holds_threads, awaited[party]))
    }
    last_ns: dict[Party, int] = {}
    times = {party: since + int(limit_ns) for party, since in since_ns.items()}
    for stretch, parties in around(run, CALLS, times, before_ns=limit_ns):
        rows = records(
            stretch,
            """SELECT source, rank, max(start_ns + coalesce(duration_ns, 0)) AS ns
               FROM model.calls WHERE comm_size > 1 AND status = 'ok' GROUP BY source, rank""",
        )
        last_ns |= {
            party: row["ns"] or 0
            for row in rows
            if row["source"] in job.processes
            if (party := job.party(row["source"], row["rank"])) in parties
        }
    return {party for party, since in since_ns.items() if last_ns.get(party, 0) > since}


def pausing(
    run: Run, job: Job, pending: Pending, awaited: Awaited, limit_ns: float
) -> dict[Party, str]:
    """Those that keep finishing scopes or passes, as in a long checkpoint, and which."""

    @cache
    def longest_ns(meeting: Meeting) -> int | None:
        """None for a wait that timed out, which was no mere pause."""
        if any(call.ended for call in meeting.waiters):
            return None
        return max(call.stuck_ns or 0 for call in meeting.waiters)

    waits = {}
    for party, process in _active(job, awaited, limit_ns, "never_enqueued", "only_posted").items():
        ages = [longest_ns(meeting) for meeting in awaited[party]]
        if None not in ages:
            age_ns = max(age or 0 for age in ages)
            waits[party] = process, (process.heartbeat_ns or 0) - age_ns
    activity = load_activity(run, {wait[0].source: wait for wait in waits.values()}, limit_ns)
    found = {}
    for party, (process, since_ns) in waits.items():
        items = pending.of(process.source)
        stopped = stopped_beside(process, items, since_ns, limit_ns)
        if work := activity[process.source].leading(another_thread_stopped=stopped):
            found[party] = f"scopes `{work.name}`"
        elif any(item.what == "pass" and not item.stuck_for(limit_ns / 2) for item in items):
            found[party] = "passes"  # They become rows only when their compile ends.
    return found
