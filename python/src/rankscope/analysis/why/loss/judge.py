"""The verdict on a job that makes progress: `slow`, `healthy` or `inconclusive`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from rankscope.analysis.why.loss import blame, findings, sentences, text
from rankscope.analysis.why.loss.account import Account, settle
from rankscope.analysis.why.loss.arrivals import allow_for_offsets, with_estimated_waits
from rankscope.analysis.why.loss.doubts import Doubts, find_doubts
from rankscope.analysis.why.loss.pace import Pace
from rankscope.analysis.why.loss.sentences import Judged, Told
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.matching import Matching
from rankscope.analysis.why.settings import Settings
from rankscope.analysis.why.verdict import Evidence, Lost, Verdict, in_order
from rankscope.analysis.words import join_words
from rankscope.model.job import Job
from rankscope.model.query import records
from rankscope.model.scratch import Scratch


@dataclass(frozen=True)
class Judgement:
    """A verdict, and what is needed to join it with those on other parts of the run."""

    verdict: Verdict
    judged: Judged | None = None
    told: list[Told] = field(default_factory=list)
    remarks: list[Evidence] = field(default_factory=list)  # The findings that are of no one loss.
    pace: Pace | None = None

    @property
    def steps(self) -> StepTimes | None:
        """None unless the verdict is `slow` or `healthy`, and the wall time is known."""
        return StepTimes.in_verdict(self.verdict) if self.verdict.lost else None


def explain_losses(
    scratch: Scratch,
    job: Job,
    calls: str,
    spans: Callable[[], str],
    settings: Settings,
    within: tuple[int, int] | None = None,
    *,
    paced: bool = False,
) -> Judgement | None:
    """None for a job with no calls between ranks. `spans` is `Tables.timed_spans`.

    Steps outside `within` serve only to compare with.
    """
    calls, offsets = with_estimated_waits(scratch, job, calls)
    matching = Matching(scratch, job, calls)
    if not matching.seats:
        return None
    with warnings.catch_warnings(), np.errstate(invalid="ignore", divide="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # Steps with no data are expected.
        study = Study(matching, settings, spans)
        accounts = [settle(study, digest, settings.minimum) for digest in study.digests]
        if within:
            accounts = [found for account in accounts if (found := account.within(*within))]
            if not accounts:
                return None
        # Teams run side by side, so their losses do not add up. The worst one's are the job's.
        accounts.sort(key=lambda account: (not account.is_slow, -account.lost_ns))
        judgement = _judge(study, accounts, settings)
        pace = Pace.of(accounts[0]) if paced and judgement.judged else None
    verdict = allow_for_offsets(judgement.verdict, job, offsets, settings.minimum)
    verdict = replace(verdict, evidence=verdict.evidence + _unknown_spans(study, settings))
    of_losses = [found for told in judgement.told for found in told.evidence]
    remarks = [e for e in verdict.evidence if e not in of_losses and e.finding != "awaited"]
    return replace(judgement, verdict=verdict, remarks=remarks, pace=pace)


def _judge(study: Study, accounts: list[Account], settings: Settings) -> Judgement:
    blamed = [
        {row for loss in account.losses if account.blames(loss.found) for row in loss.found.ranks}
        for account in accounts
    ]
    teams = [(account, rows) for account, rows in zip(accounts, blamed, strict=True) if rows]
    culprits = [account.digest.team.members[row] for account, rows in teams for row in sorted(rows)]
    awaited = blame.find_awaited(study, culprits)
    unproven = bool(culprits) and not awaited
    doubts = find_doubts(study, accounts, unproven=unproven)
    if not accounts or (unproven and doubts.clocks_loose):
        return _inconclusive(doubts, findings.of_split(study))

    worst, told, evidence = accounts[0], [], []
    for account in [worst, *(other for other in accounts[1:] if other.is_slow)]:
        for loss in account.losses:
            readings = blame.read_beside(study, account, loss)
            item = text.tell(study, account, loss, readings)
            if account is worst:
                told.append(item)
            else:
                words = f"In another team of ranks: {item.loss.text}"
                evidence.append(Evidence("other_team", words, item.loss.ranks))
            evidence += item.evidence
    evidence += findings.of_waiting(study, awaited)
    evidence += findings.of_steps(study, worst) + findings.of_split(study)
    if not worst.is_slow and doubts.decisive:
        return _inconclusive(doubts, evidence)
    lost = Lost(worst.lost_ns / worst.wall_ns, round(worst.lost_ns))
    verdict = Verdict(
        "healthy",
        evidence=evidence + doubts.all,
        lost=lost if worst.digest.wall_known else None,
        losses=[item.loss for item in told],
    )
    judged = text.judged(worst)
    if not worst.is_slow:
        reason = sentences.healthy(judged, told, settings.minimum)
        return Judgement(replace(verdict, reason=reason), judged, told)
    verdict = replace(
        verdict,
        verdict="slow",
        culprits=in_order(member.party for member in culprits),
        waiting=in_order(party for team in teams for party in blame.find_waiters(*team)),
        blocking=list(dict.fromkeys(findings.blocking_call(study, a[0]) for a in awaited.values())),
        reason=sentences.headline(judged, told),
    )
    return Judgement(verdict, judged, told)


def _inconclusive(doubts: Doubts, evidence: list[Evidence]) -> Judgement:
    reason = (doubts.decisive or doubts.all)[0].text
    return Judgement(Verdict("inconclusive", reason=reason, evidence=doubts.all + evidence))


def _unknown_spans(study: Study, settings: Settings) -> list[Evidence]:
    if not settings.expected:
        return []
    query = f"SELECT DISTINCT name FROM {study.spans} WHERE name IN (SELECT unnest($names))"
    rows = records(study.matching.run, query, {"names": settings.expected}) if study.spans else []
    unknown = [f"`{name}`" for name in settings.expected if {"name": name} not in rows]
    words = f"--expect has no effect for {join_words(unknown)}: no rank has a span of that name."
    return [Evidence("unknown_span", words)] if unknown else []
