"""The evidence beside the losses, in words and in values."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np

from rankscope.analysis.why.loss import sentences
from rankscope.analysis.why.loss.account import Account, Explained
from rankscope.analysis.why.loss.arrays import lower_median
from rankscope.analysis.why.loss.sentences import crowded, percent
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.loss.thresholds import CROWDED, LEAST_SHARE, LEAST_UNTIMED_WAIT
from rankscope.analysis.why.loss.transfer import split_time
from rankscope.analysis.why.verdict import (
    BlockingCall,
    Evidence,
    name_communicator,
    ranks_of,
    sentence,
)
from rankscope.analysis.why.waiting import Awaited
from rankscope.analysis.words import format_ns, join_words, plural
from rankscope.model.job import Party


def of_loss(study: Study, account: Account, explained: Explained) -> list[Evidence]:
    found, members = explained.found, account.digest.team.members
    parties = [members[row].party for row in found.ranks or found.extra]
    name, ranks = study.matching.job.names(parties), ranks_of(parties) if found.ranks else []
    evidence = []
    if account.blames(found):
        evidence += [_late_rank(study, account, explained, row) for row in sorted(found.extra)]
    if found.pattern == "uneven_stages":
        share = found.ns / account.wall_ns
        words = (
            f"{name} {'has' if len(parties) == 1 else 'have'} more work than ranks of other kinds"
        )
        words += "; a slow rank that is alone in its stage would look the same" * (
            len(parties) == 1
        )
        evidence.append(Evidence("uneven_work", sentence(words), ranks, {"share": share}))
    usual = "on peers" if found.usual_steps is None else "in as many usual steps"
    for activity in explained.activities:
        again = explained.recompiles if activity.what == "recompile" else None
        what = plural(again.times, "recompile") if again else f"{activity.what} `{activity.name}`"
        ns, usual_ns = (round(ns / len(found.extra)) for ns in (activity.ns, activity.usual_ns))
        who = name if found.ranks else "in the steps that lost time, a late rank"
        words = f"{who} spent {format_ns(ns)} in {what}, against {format_ns(usual_ns)} {usual}"
        data = {"name": activity.name, "ns": ns, "peers_ns": usual_ns}
        if again:
            words += f"; `{again.name}` was last recompiled because: {again.reason}"
            data |= asdict(again)
        evidence.append(Evidence(f"longer_{activity.what}", sentence(words), ranks, data))
    for slow in found.data.get("channels", ()):
        seats = [seat for seat in study.matching.seats if seat.channel == slow.channel]
        comm, comm_id = study.names.comm(seats[0].comm_key)
        earlier = "on other such communicators" if slow.against_siblings else "earlier"
        words = (
            f"transfer on {name_communicator(comm, comm_id)} between"
            f" {study.matching.job.names(seat.party for seat in seats)} takes"
            f" {format_ns(slow.call_ns)} a call, against {format_ns(slow.usual_call_ns)} {earlier}"
        )
        data = {"comm": comm, "comm_id": comm_id, "calls": slow.calls}
        data |= {"call_ns": round(slow.call_ns), "usual_call_ns": round(slow.usual_call_ns)}
        ends = ranks_of(seat.party for seat in seats)
        evidence.append(Evidence("slow_transfer", sentence(words), ends, data))
    return evidence


def _late_rank(study: Study, account: Account, explained: Explained, row: int) -> Evidence:
    found, party = explained.found, account.digest.team.members[row].party
    extra = found.extra[row]
    calls = account.calls * (np.mean(extra > 0) if found.pattern == "episode" else 1)
    if "tasks" in found.data:
        calls = found.data["tasks"][found.ranks.index(row)]
    share = float(extra.sum() / account.wall_ns)
    words = f"{study.matching.job.name(party)} had {format_ns(extra.sum())} of extra work"
    words += (
        f", {percent(share)} of the {format_ns(account.wall_ns)} judged" * account.digest.wall_known
    )
    data = {
        "late_ns": round(extra.sum()),
        "late_per_call_ns": round(extra.sum() / calls),
        "share": share,
        "recent_only": bool(found.pattern == "episode" and extra[-1] > 0),
    }
    return Evidence("late_rank", sentence(words), ranks_of([party]), data)


def blocking_call(study: Study, worst: Awaited) -> BlockingCall:
    return BlockingCall(*study.names.comm(worst.comm_key), worst.seq, worst.kind)


def of_waiting(study: Study, awaited: dict[Party, list[Awaited]]) -> list[Evidence]:
    ops = study.names.ops({rows[0].op_key for rows in awaited.values() if rows[0].op_key})
    evidence = []
    for party, rows in awaited.items():
        worst, call = rows[0], blocking_call(study, rows[0])
        op = ops.get(worst.op_key or 0)
        origins = sorted({origin for row in rows for origin in row.origins})
        words = (
            f"others waited {format_ns(worst.total_ns)} for {study.matching.job.name(party)} on"
            f" {name_communicator(call.comm, call.comm_id)}, longest in {worst.kind} #{worst.seq}"
        )
        if worst.by_clock:
            how = f"good to {format_ns(worst.bound_ns)}" if worst.bound_ns else "on one clock"
            words += f" (by arrival times, {how})"
        if op is not None:
            words += f"; affected: op {op}"
            words += f" and {worst.operations - 1:,} more" * (worst.operations > 1)
        if origins:
            words += f"; the calls come from pass {join_words([f'`{o}`' for o in origins], 4)}"
        data = asdict(call) | {"waited_ns": round(worst.total_ns), "op": op, "origins": origins}
        data["clock_bound_ns"] = worst.bound_ns
        evidence.append(Evidence("awaited", sentence(words), ranks_of([party]), data))
    return evidence


def of_steps(study: Study, account: Account) -> list[Evidence]:
    """What was judged, and what was set aside."""
    digest, job = account.digest, study.matching.job
    members, steps = digest.team.members, digest.steps.wall.size
    usual_ns = float(np.median(digest.steps.wall))
    words = sentences.of_steps(digest.found_by, steps, usual_ns, account.wall_ns)
    evidence = [Evidence(StepTimes.FINDING, words, [], asdict(StepTimes.of(account)))]
    if not digest.wall_known:
        words = "the logs do not say when calls began, so only their durations were compared"
        evidence = [Evidence("durations_only", sentence(words))]
    if warm_up := account.warm_up:
        first = warm_up.steps.wall.size
        ns = float(warm_up.steps.wall.sum() - first * np.median(digest.steps.wall))
        own = np.nansum(warm_up.sums.own, axis=1)
        late = [members[row].party for row in np.flatnonzero(own - lower_median(own) > ns / 2)]
        words = f"warm-up, which is not judged, added {format_ns(ns)} to {plural(first, 'step')}"
        words += f", on {job.names(late)}" if late else ""
        evidence.append(
            Evidence(
                "passing_lateness",
                sentence(words),
                ranks_of(late),
                {"share": ns / (account.wall_ns + ns)},
            )
        )
    if account.crowding >= CROWDED:
        data = {"wait_share": account.crowding / (1 + account.crowding)}
        evidence.append(Evidence("crowded", sentence(crowded(account.crowding)), [], data))
    if (share := account.jitter_ns / account.wall_ns) >= LEAST_SHARE:
        words = f"ordinary jitter among the ranks costs another {percent(share)}, which is no fault"
        evidence.append(Evidence("jitter", sentence(words), [], {"share": share}))
    if (longer := account.long_steps_ns).sum() >= account.minimum_ns:
        share, each = float(longer.sum() / account.wall_ns), format_ns(longer[longer > 0].mean())
        words = (
            f"in {np.mean(longer > 0):.0%} of the steps every rank works {each} longer, which is"
            f" {percent(share)} of the time. That may be the job's own work, and is not counted"
        )
        evidence.append(Evidence("long_steps", sentence(words), [], {"share": share}))
    on_gpu = any(study.timelines[m.who].on_gpu for m in members if m.who in study.timelines)
    if account.is_slow and (digest.hides_work or (on_gpu and not digest.sums.timed.any())):
        words = "work that runs beside a waiting call is not timed here, so the loss may be smaller"
        evidence.append(Evidence("hidden_work", sentence(words)))
    rows = np.flatnonzero(account.untimed_ns >= LEAST_UNTIMED_WAIT * account.wall_ns)
    if parties := [members[row].party for row in rows]:
        share = float(account.untimed_ns.max() / account.wall_ns)
        words = (
            f"for up to {percent(share)} of the time {job.names(parties)} had neither span nor call"
            " open while another rank worked; that is taken for an untimed wait"
        )
        evidence.append(
            Evidence("untimed_wait", sentence(words), ranks_of(parties), {"share": share})
        )
    return evidence


def of_split(study: Study) -> list[Evidence]:
    split = split_time(study.matching)
    return [sentences.of_split(**asdict(split))] if split.calls else []
