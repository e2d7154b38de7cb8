"""The findings of a slow job, in words and in values."""

from __future__ import annotations

from dataclasses import asdict

from rankscope.analysis.why import activities as causes
from rankscope.analysis.why.blame import Culprit
from rankscope.analysis.why.causes import find_readings
from rankscope.analysis.why.causes.inquiry import Inquiry
from rankscope.analysis.why.lateness import Lateness
from rankscope.analysis.why.matching import Matching
from rankscope.analysis.why.names import Names
from rankscope.analysis.why.transfer import SlowTransfer, split_time
from rankscope.analysis.why.verdict import (
    BlockingCall,
    Evidence,
    Party,
    name_communicator,
    ranks_of,
    sentence,
)
from rankscope.analysis.words import format_ns, join_words, plural


def explain_culprits(
    matching: Matching, names: Names, culprits: dict[Party, Culprit], waiting: int, spans: str
) -> tuple[str, list[Evidence]]:
    run, job = matching.run, matching.job
    activities = causes.find_activities(run, job, {p: c.excess for p, c in culprits.items()}, spans)
    ops = names.ops({c.awaited[0].op_key for c in culprits.values() if c.awaited[0].op_key})
    devices = (
        {
            row["key"]: row["device"]
            for row in run.sql(
                "SELECT DISTINCT hash(device) AS key, device FROM collectives"
            ).to_pylist()
        }
        if run.row_count("gpu")
        else {}
    )
    readings = {
        party: find_readings(
            Inquiry(
                run,
                job,
                "steady_rank",
                [party],
                [],
                [(0, 1 << 62)],
                c.excess.total_ns,
                {party: device} if (device := devices.get(c.awaited[0].device_key)) else {},
            )
        )
        for party, c in culprits.items()
    }
    throttled = [reading.evidence for found in readings.values() for reading in found]
    evidence, headlines = [], []
    for party, culprit in culprits.items():
        evidence += _late_evidence(job.name(party), names, culprit, ops)
        evidence += [causes.activity_evidence(job, party, a) for a in activities[party]]
        comm = name_communicator(*names.comm(culprit.awaited[0].comm_key))
        words = f"{job.name(party)} averages {format_ns(culprit.call_ns)} late for calls on {comm}"
        reasons = [activity.as_cause for activity in activities[party][:1]]
        reasons += [reading.clause for reading in readings[party] if reading.clause]
        headlines.append(words + f" because {join_words(reasons)}" * bool(reasons))
    if len(headlines) > 2:
        headlines = [f"{job.names(culprits)} are persistently late"]
    waits = f"{plural(waiting, 'rank')} {'waits' if waiting == 1 else 'wait'}"
    whom = "it" if len(culprits) == 1 else "them"
    return f"{'; '.join(headlines)}, and {waits} on {whom}", evidence + throttled


def _late_evidence(
    name: str, names: Names, culprit: Culprit, ops: dict[int, str]
) -> list[Evidence]:
    excess, worst = culprit.excess, culprit.awaited[0]
    ranks = ranks_of([excess.seat.party])
    share = excess.total_ns / excess.wall_ns
    peers = "the other workers for as many tasks" if excess.workers else "its peers"
    late = (
        f"{name} took {format_ns(excess.total_ns)} more time of its own than {peers}:"
        f" {share:.0%} of the {'last ' * excess.recent_only}{format_ns(excess.wall_ns)} compared,"
        f" and above the minimum in {excess.late_periods} of {plural(excess.periods, 'period')}"
    )
    late_data = {
        "late_ns": round(excess.total_ns),
        "late_per_call_ns": round(culprit.call_ns),
        "share": share,
        "recent_only": excess.recent_only,
    }
    comm, comm_id = names.comm(worst.comm_key)
    op = ops.get(worst.op_key or 0)
    origins = sorted({origin for row in culprit.awaited for origin in row.origins})
    awaited = (
        f"others waited {format_ns(worst.total_ns)} for {name} on"
        f" {name_communicator(comm, comm_id)}, longest in {worst.kind} #{worst.seq}"
    )
    if worst.by_clock:
        how = f"good to {format_ns(worst.bound_ns)}" if worst.bound_ns else "on one clock"
        awaited += f" (by arrival times, {how})"
    if op is not None:
        awaited += f"; affected: op {op}"
        awaited += f" and {worst.operations - 1:,} more" * (worst.operations > 1)
    if origins:
        awaited += f"; the calls come from pass {join_words([f'`{o}`' for o in origins], 4)}"
    awaited_data = {
        **asdict(BlockingCall(comm, comm_id, worst.seq, worst.kind)),
        "waited_ns": round(worst.total_ns),
        "clock_bound_ns": worst.bound_ns,
        "op": op,
        "origins": origins,
    }
    return [
        Evidence("late_rank", sentence(late), ranks, late_data),
        Evidence("awaited", sentence(awaited), ranks, awaited_data),
    ]


def transfer_evidence(names: Names, slow: SlowTransfer) -> Evidence:
    comm, comm_id = names.comm(slow.members[0].comm_key)
    usual = "on other such communicators" if slow.against_siblings else "earlier"
    words = (
        f"transfer on {name_communicator(comm, comm_id)} is slow for every member:"
        f" {format_ns(slow.call_ns)} a call, against {format_ns(slow.usual_call_ns)} {usual}"
    )
    data = {
        "comm": comm,
        "comm_id": comm_id,
        "call_ns": round(slow.call_ns),
        "usual_call_ns": round(slow.usual_call_ns),
        "calls": slow.calls,
    }
    return Evidence("slow_transfer", sentence(words), ranks_of(s.party for s in slow.members), data)


def asides(
    matching: Matching, lateness: Lateness, culprits: dict[Party, Culprit]
) -> list[Evidence]:
    """Lateness that is worth knowing of, and is no ground for blame."""
    evidence = []
    for finding, found, remark in (
        ("uneven_work", lateness.uneven, "as ranks with other work may"),
        ("passing_lateness", {} if culprits else lateness.passing, "but not persistently"),
    ):
        if found:
            share = max(excess.total_ns / excess.wall_ns for excess in found.values())
            words = (
                f"{matching.job.names(found)} took longer than others between calls, by up to"
                f" {share:.0%} of the time, {remark}"
            )
            evidence.append(Evidence(finding, sentence(words), ranks_of(found), {"share": share}))
    return evidence


def split_evidence(matching: Matching) -> list[Evidence]:
    split = split_time(matching)
    if not split.calls:
        return []
    words = (
        f"In {plural(split.calls, 'synchronising call')}, the ranks together spent"
        f" {format_ns(split.transfer_ns)} in transfer and {format_ns(split.waiting_ns)} waiting."
    )
    data = {name: round(value) for name, value in asdict(split).items()}
    return [Evidence("split", words, [], data)]
