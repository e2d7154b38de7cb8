"""The verdict on a job that makes progress: `slow`, `healthy` or `inconclusive`."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from rankscope.analysis.why.loss import blame, findings, text
from rankscope.analysis.why.loss.account import Account, settle
from rankscope.analysis.why.loss.arrivals import allow_for_offsets, with_estimated_waits
from rankscope.analysis.why.loss.doubts import Doubts, find_doubts
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.matching import Matching
from rankscope.analysis.why.settings import Settings
from rankscope.analysis.why.verdict import Evidence, Lost, Verdict, in_order
from rankscope.analysis.words import join_words
from rankscope.model.job import Job
from rankscope.model.query import records
from rankscope.model.scratch import Scratch


def explain_losses(
    scratch: Scratch, job: Job, calls: str, spans: str | None, settings: Settings
) -> Verdict | None:
    """None for a job with no calls between ranks. `spans` is from `load_timed_spans`."""
    calls, offsets = with_estimated_waits(scratch, job, calls)
    matching = Matching(scratch, job, calls)
    if not matching.seats:
        return None
    with warnings.catch_warnings(), np.errstate(invalid="ignore", divide="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # Steps with no data are expected.
        study = Study(matching, settings, spans)
        accounts = [settle(study, digest, settings.minimum) for digest in study.digests]
        # Teams run side by side, so their losses do not add up. The worst one's are the job's.
        accounts.sort(key=lambda account: (not account.is_slow, -account.lost_ns))
        verdict = _verdict(study, accounts, settings)
    verdict = allow_for_offsets(verdict, job, offsets, settings.minimum)
    return replace(verdict, evidence=verdict.evidence + _unknown_spans(study, settings))


def _verdict(study: Study, accounts: list[Account], settings: Settings) -> Verdict:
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
            evidence += findings.of_loss(study, account, loss)
            evidence += [reading.evidence for reading in readings]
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
    if not worst.is_slow:
        return replace(verdict, reason=text.healthy(worst, told, settings.minimum))
    return replace(
        verdict,
        verdict="slow",
        culprits=in_order(member.party for member in culprits),
        waiting=in_order(party for team in teams for party in blame.find_waiters(*team)),
        blocking=list(dict.fromkeys(findings.blocking_call(study, a[0]) for a in awaited.values())),
        reason=text.headline(worst, told),
    )


def _inconclusive(doubts: Doubts, evidence: list[Evidence]) -> Verdict:
    reason = (doubts.decisive or doubts.all)[0].text
    return Verdict("inconclusive", reason=reason, evidence=doubts.all + evidence)


def _unknown_spans(study: Study, settings: Settings) -> list[Evidence]:
    if not settings.expected:
        return []
    query = f"SELECT DISTINCT name FROM {study.spans} WHERE name IN (SELECT unnest($names))"
    rows = records(study.matching.run, query, {"names": settings.expected}) if study.spans else []
    unknown = [f"`{name}`" for name in settings.expected if {"name": name} not in rows]
    words = f"--expect has no effect for {join_words(unknown)}: no rank has a span of that name."
    return [Evidence("unknown_span", words)] if unknown else []
