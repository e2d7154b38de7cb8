"""Joins the judgements of a run's parts into one verdict."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace

from rankscope.analysis.why.examination import Examination, Examined
from rankscope.analysis.why.loss import sentences, thresholds
from rankscope.analysis.why.loss.judge import Judgement
from rankscope.analysis.why.loss.sentences import Judged, Told
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.verdict import Evidence, Lost, Verdict, in_order, sentence
from rankscope.analysis.why.whole.seams import judge_seams
from rankscope.analysis.why.whole.sums import NAMING_RANKS, Sum, add_up
from rankscope.analysis.why.whole.trend import find_rises
from rankscope.analysis.words import format_ns, plural
from rankscope.store.run import Run


def join_parts(run: Run, kind: Examination, parts: Sequence[Examined]) -> Verdict | None:
    """None for a job with no calls between ranks."""
    found = [(part.calls, part.judgement) for part in parts if part.judgement]
    if not found:
        return None
    judged = [judgement for _, judgement in found if judgement.steps]
    if len(parts) == 1 or not judged:
        return max(found, key=lambda item: item[0])[1].verdict
    seams, expired_ns = judge_seams(run, kind, parts)
    verdict = _verdict(run, kind, judged, seams)
    words = (
        f"the run was judged in {plural(len(judged), 'part')}; the findings on a loss are from the"
        " part in which it was greatest"
    )
    evidence = [Evidence("parts", sentence(words), [], {"parts": len(judged)}), *verdict.evidence]
    wall_ns = sum(part.judged.wall_ns for part in judged if part.judged) + expired_ns
    if expired_ns > thresholds.LEAST_SEAM * wall_ns:
        words = f"{format_ns(expired_ns)} between parts could not be judged: the rows have expired."
        evidence.append(Evidence("expired_seams", words, [], {"ns": expired_ns}))
        calls = sum(part.judged.calls for part in judged if part.judged)
        is_much = expired_ns >= kind.settings.minimum.of(wall_ns, calls)
        if verdict.verdict == "healthy" and is_much:
            return Verdict("inconclusive", reason=words, evidence=evidence)
    unjudged = [(calls, judgement.verdict) for calls, judgement in found if not judgement.steps]
    share = sum(calls for calls, _ in unjudged) / sum(calls for calls, _ in found)
    if share >= thresholds.LEAST_SHARE:
        cause = max(unjudged, key=lambda item: item[0])[1].reason
        words = f"Parts with {sentences.percent(share)} of the calls could not be judged. {cause}"
        evidence.append(Evidence("unjudged_parts", words, [], {"share": share}))
        if verdict.verdict == "healthy" and share > thresholds.MAX_MISSING:
            return Verdict("inconclusive", reason=words, evidence=evidence)
    return replace(verdict, evidence=evidence)


def _verdict(
    run: Run, kind: Examination, parts: list[Judgement], seams: list[Judgement]
) -> Verdict:
    items = [(told, part) for part in (*parts, *seams) for told in part.told]
    times = [part.steps for part in (*parts, *seams) if part.steps]
    for rise in find_rises(parts):
        items += [(told, parts[rise.place]) for told in rise.losses()]
        times[rise.place] = rise.steps.mended_by(rise.work_ns, rise.ns - rise.work_ns)
    steps, minimum = StepTimes.joined(times), kind.settings.minimum
    judged = _judged([part.judged for part in (*parts, *seams) if part.judged])
    minimum_ns = max(minimum.of(judged.wall_ns, judged.calls), thresholds.LEAST_LOST_NS)
    sums = add_up(items, min(thresholds.LEAST_SHARE * judged.wall_ns, minimum_ns / 2))
    told = [_with_text(run, judged, one.told(steps)) for one in sums]
    lost_ns = sum(item.loss.ns for item in told if not item.loss.expected)
    blamed = _blamed(sums, judged, minimum_ns) if lost_ns >= minimum_ns else []
    witnesses = [one.worst[1] for one in blamed]
    culprits = {party for one in blamed for party in one.worst[0].parties}

    evidence = [found for item in told for found in item.evidence]
    evidence += {
        tuple(found.ranks): found
        for part in reversed(witnesses)
        for found in part.verdict.evidence
        if found.finding == "awaited" and any(party.rank in found.ranks for party in culprits)
    }.values()
    evidence = [e for e in evidence if blamed or e.finding != "late_rank"] + _shared(parts, steps)
    verdict = Verdict(
        "healthy",
        evidence=evidence,
        lost=Lost(lost_ns / judged.wall_ns, lost_ns),
        losses=[item.loss for item in told],
    )
    if lost_ns < minimum_ns:
        return replace(verdict, reason=sentences.healthy(judged, told, minimum))
    return replace(
        verdict,
        verdict="slow",
        culprits=in_order(culprits),
        waiting=in_order({p for part in witnesses for p in part.verdict.waiting} - culprits),
        blocking=list(dict.fromkeys(c for part in witnesses for c in part.verdict.blocking)),
        reason=sentences.headline(judged, told),
    )


def _judged(parts: list[Judged]) -> Judged:
    wall_ns = sum(part.wall_ns for part in parts)
    return replace(
        parts[0],
        wall_ns=wall_ns,
        calls=sum(part.calls for part in parts),
        ranks=max(part.ranks for part in parts),
        crowding=sum(part.crowding * part.wall_ns for part in parts) / wall_ns,
    )


def _with_text(run: Run, judged: Judged, told: Told) -> Told:
    text = sentences.of_loss(judged, told.loss, told.because, run.start_ns)
    return replace(told, loss=replace(told.loss, text=text))


def _blamed(sums: list[Sum], judged: Judged, minimum_ns: float) -> list[Sum]:
    """By the rule of `Account.blames`."""
    counted = [one for one in sums if not one.loss.expected]
    mended_ns = judged.wall_ns - sum(one.ns for one in counted)

    def is_large(one: Sum) -> bool:
        rest = (mended_ns + one.ns) / judged.wall_ns if one.loss.pattern == "steady_rank" else 1
        return one is counted[0] or one.ns >= minimum_ns * rest

    return [
        one
        for one in counted
        if one.loss.pattern in NAMING_RANKS and is_large(one)
        if 0 < len(one.worst[0].parties) < judged.ranks
    ]


def _shared(parts: list[Judgement], steps: StepTimes) -> list[Evidence]:
    """The findings that are of no one loss: summed, or else from the longest part with each."""
    usual_ns = statistics.median_low(steps.mean_ns)
    words = sentences.of_steps(steps.found_by, steps.steps, usual_ns, steps.wall_ns)
    found = {StepTimes.FINDING: Evidence(StepTimes.FINDING, words, [], asdict(steps))}
    splits = [e.data for part in parts for e in part.remarks if e.finding == "split"]
    if splits:
        sums = {name: sum(data[name] for data in splits) for name in splits[0]}
        found["split"] = sentences.of_split(**sums)
    for part in sorted(parts, key=lambda part: -part.steps.wall_ns if part.steps else 0):
        for remark in part.remarks:
            if remark.finding == "passing_lateness" and remark.data and part is not parts[0]:
                continue  # Only the first part has a warm-up.
            if remark.finding != "unknown_span" or all(remark in other.remarks for other in parts):
                found.setdefault(remark.finding, remark)
    return list(found.values())
