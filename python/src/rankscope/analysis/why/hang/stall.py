"""Why a job has stopped: the roots of its wait graph."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from rankscope.analysis.why.graph import next_hops, sinks
from rankscope.analysis.why.hang.behind import ahead_of
from rankscope.analysis.why.hang.call_stacks import call_stacks
from rankscope.analysis.why.hang.excuses import pausing, working_with_others
from rankscope.analysis.why.hang.mismatch_text import describe_mismatch
from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.analysis.why.hang.stall_text import StallText
from rankscope.analysis.why.hang.standstill import holders, stopped_steps, stuck_operation
from rankscope.analysis.why.hang.wait_graph import Absence, Meeting, WaitGraph
from rankscope.analysis.why.verdict import Evidence, Party, Verdict, in_order, sentence
from rankscope.model.job import Job
from rankscope.store.run import Run

# Heartbeats are a second apart, so a busy rank's may be older than the call that awaits it.
_HEARTBEAT_SKEW_NS = 2_000_000_000


@dataclass
class _Roots:
    culprits: list[Party] = field(default_factory=list)
    blocking: list[Meeting] = field(default_factory=list)
    findings: list[Evidence] = field(default_factory=list)
    headlines: list[str] = field(default_factory=list)

    def add(self, finding: Evidence, culprits: list[Party], headline: str | None = None) -> None:
        self.culprits += culprits
        self.findings.append(replace(finding, text=sentence(finding.text)))
        self.headlines.append(headline or finding.text)


def explain_stall(run: Run, job: Job, pending: Pending, stalled_after_ns: float) -> Verdict | None:
    """None unless a call, an operation or the job's steps have been stuck for `stalled_after_ns`.

    It is `inconclusive` if all who are awaited are only in a pause.
    """
    text = StallText(job, pending, stalled_after_ns)
    moving = _moving(job, pending, text.lost, stalled_after_ns)
    stuck = [item for item in pending.items if _is_stuck(item, stalled_after_ns, moving)]
    compiling = {item.op for item in stuck if item.what in ("compile", "pass")} - {None}
    if compiling or any(item.what == "call" for item in stuck):
        graph = WaitGraph(run, job, pending, stalled_after_ns)
        stalled = [m for m in graph.meetings if _is_stalled(m, stalled_after_ns, compiling, moving)]
        # A call that is only queued stalls the job if no started call explains it.
        stalled = [meeting for meeting in stalled if meeting.waiters] or stalled
        if stalled:
            return _from_graph(run, job, pending, graph, stalled, text, stalled_after_ns)
    if related := stuck_operation(run, job, pending, stalled_after_ns):
        return _from_operation(job, related, text)
    if scopes := stopped_steps(run, job, pending, stalled_after_ns):
        return _from_scopes(job, scopes, text)
    return None


def _moving(job: Job, pending: Pending, lost: set[str], limit_ns: float) -> set[str | None]:
    """The communicators in which some member makes progress, on a main thread that is not stuck."""
    busy = {
        process.source
        for process in job.processes.values()
        if process.state != "closed" and process.source not in lost and process.quiet_ns < limit_ns
        if not any(
            item.thread == process.pid and item.stuck_for(limit_ns)
            for item in pending.of(process.source)
        )
    }
    return {
        comm.comm_id
        for comm in job.communicators.values()
        if any(member.party.source in busy for member in comm.members.values())
    }


def _is_stuck(item: Open, limit_ns: float, moving: set[str | None]) -> bool:
    """One that listens for a message, or has finished, may wait for as long as others work."""
    patient = item.listens or item.kind == "teardown"
    return item.stuck_for(limit_ns) and not (patient and item.comm_id in moving)


def _is_stalled(
    meeting: Meeting, limit_ns: float, compiling: set[str | None], moving: set[str | None]
) -> bool:
    if meeting.first.what == "wait":
        return meeting.first.op in compiling
    return any(_is_stuck(call, limit_ns, moving) for call in meeting.waiters or meeting.queued)


def _from_graph(
    run: Run,
    job: Job,
    pending: Pending,
    graph: WaitGraph,
    stalled: list[Meeting],
    text: StallText,
    limit_ns: float,
) -> Verdict | None:
    awaited: dict[Party, list[Meeting]] = defaultdict(list)
    for meeting in graph.meetings:
        for party in meeting.missing if meeting.waiters else ():
            awaited[party].append(meeting)
    roots = _Roots()
    ends: dict[Party | Meeting, None] = {}

    for meeting in graph.meetings:
        odd = meeting.mismatch()
        if odd and meeting.waiters and meeting.first.stuck_for(graph.settled_ns):
            roots.add(describe_mismatch(job, odd), odd.culprits)
            roots.blocking.append(meeting)
            graph.edges[meeting] = []
            ends[meeting] = None

    found = sinks(graph.edges, [meeting for meeting in stalled if meeting.waiters])
    lone = [node for node, *rest in found if isinstance(node, Party) and not rest]
    working = working_with_others(run, job, {party: awaited[party] for party in lone}, limit_ns)
    alone = {party: awaited[party] for party in lone if party not in working}
    paused = pausing(run, job, pending, alone, limit_ns)
    pauses = text.pauses({party: paused[party] for party in in_order(paused)}, awaited)
    found = [nodes for nodes in found if nodes[0] not in working and nodes[0] not in paused]
    if (working or paused) and not found and not ends:
        return Verdict("inconclusive", reason=pauses[0].text, evidence=pauses) if pauses else None

    for component in found:
        parties = in_order(node for node in component if isinstance(node, Party))
        meetings = [node for node in component if isinstance(node, Meeting)]
        if parties and meetings:
            roots.add(text.cycle(parties, meetings), parties, text.crossed_tags(parties, meetings))
        elif parties:
            party = parties[0]
            meetings = sorted(awaited[party], key=lambda meeting: meeting.first.order)
            if not _is_settled(job, graph, party, meetings, limit_ns):
                return None
            meetings = _due_first(graph, meetings)
            absence = meetings[0].missing[party]
            headline = text.doing(party, absence, meetings)
            roots.add(text.absent(party, absence, meetings), parties, headline)
        elif meetings[0] in ends:
            continue
        elif ahead := ahead_of(run, job, meetings[0], limit_ns):
            behind = [call.party for call in meetings[0].waiters]
            roots.add(text.behind(meetings[0], ahead), behind)
        else:
            roots.add(text.all_entered(meetings[0]), [])
        roots.blocking += meetings
        ends |= dict.fromkeys(component)
    if not ends:
        first = min(stalled, key=lambda meeting: meeting.first.order)
        everyone = len(first.queued) >= (first.first.comm_size or 0) > 1
        culprits = [] if everyone else [call.party for call in first.queued]
        roots.add(text.none_started(first), culprits)
        roots.blocking.append(first)

    hops = next_hops(graph.edges, ends)
    culprits = in_order(roots.culprits)
    known = {node for node in hops if isinstance(node, Party) and not graph.is_lost(node)}
    waiting = in_order(known - set(culprits))
    calls = (meeting.first.call for meeting in roots.blocking if meeting.first.what == "call")
    return Verdict(
        "stalled",
        culprits,
        waiting,
        sorted(dict.fromkeys(calls), key=lambda call: (call.comm_id or "", call.seq or 0)),
        text.reason(roots.headlines, culprits, waiting),
        [
            *roots.findings,
            *pauses,
            *text.other_tags(roots.blocking),
            *text.chain(hops, set(culprits)),
            *text.bystanders({*culprits, *waiting}),
            *call_stacks(job, roots.blocking),
            *text.progress(roots.blocking),
            *text.queued(),
        ],
    )


def _due_first(graph: WaitGraph, meetings: list[Meeting]) -> list[Meeting]:
    """Of the calls that await a root, those that block: it can be due at only one place.

    A call that also lacks a blocked member comes later. Of the rest, the fullest is taken.
    """

    def rank(meeting: Meeting) -> tuple[bool, int]:
        return meeting in graph.due, len(meeting.waiters)

    best = max(map(rank, meetings))
    return [meeting for meeting in meetings if rank(meeting) == best]


def _is_settled(
    job: Job, graph: WaitGraph, party: Party, meetings: list[Meeting], limit_ns: float
) -> bool:
    """Whether the party's last heartbeat can be trusted to show it missing."""
    process = job.process(party)
    if process is None or process.state != "running" or process.quiet_ns >= graph.settled_ns:
        return True
    return any(
        item.what == "wait" or item.stuck_for(limit_ns + _HEARTBEAT_SKEW_NS)
        for meeting in meetings
        for item in meeting.present
    )


def _from_operation(job: Job, related: list[Open], text: StallText) -> Verdict:
    """For an operation, or a compile for one, that is stuck outside of any call."""
    operation, busy = related[0], [item.party for item in holders(related)]
    lost = [
        party
        for process in job.processes.values()
        if process.source in text.lost
        for party in job.parties_of(process)
    ]
    waits = [item.party for item in related if item.what == "wait"]
    alone = not waits and text.inside(operation.party)
    culprits = in_order(busy or lost or ([operation.party] if alone else []))
    waiting = in_order({item.party for item in related} - set(culprits))
    roots = _Roots()
    for party in culprits:
        absence: Absence = "silent" if party.source in text.lost else "compiling"
        roots.add(text.holds_up(party, absence, operation), [], text.doing(party, absence, []))
    if not culprits:
        roots.add(text.no_progress(operation), [])
    reason = text.reason(roots.headlines, culprits, waiting)
    return Verdict("stalled", culprits, waiting, [], reason, roots.findings)


def _from_scopes(job: Job, scopes: list[Open], text: StallText) -> Verdict:
    """For a job that has stopped stepping. What stops most of its ranks is no one rank's fault."""
    by_name: dict[str | None, list[Open]] = defaultdict(list)
    for scope in scopes:
        by_name[scope.name].append(scope)
    ranks = sum(len(process.ranks) for process in job.processes.values())
    roots = _Roots()
    for same in sorted(by_name.values(), key=len):
        few = 2 * len(same) <= ranks or len(job.processes) == 1
        roots.add(text.stopped_stepping(same), [scope.party for scope in same] if few else [])
    culprits = in_order(roots.culprits)
    reason = text.reason(roots.headlines, culprits, [])
    return Verdict("stalled", culprits, [], [], reason, roots.findings)
