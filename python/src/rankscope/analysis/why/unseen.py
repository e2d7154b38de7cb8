"""Processes that say they may wait outside any call. Such waiting looks like work, or a hang."""

from __future__ import annotations

from dataclasses import replace

from rankscope.analysis.why.verdict import Evidence, Party, Verdict, ranks_of, sentence
from rankscope.analysis.words import join_words
from rankscope.model.job import Job

_PREFIX = "unseen "


def allow_for_unseen(verdict: Verdict, job: Job) -> Verdict:
    """Qualifies a verdict that rests on such a process, and withdraws blame for its lateness."""
    unseen: dict[Party, list[str]] = {
        party: subjects
        for process in job.processes.values()
        if (subjects := [n.removeprefix(_PREFIX) for n in process.notes if n.startswith(_PREFIX)])
        for party in job.parties_of(process)
    }
    doubted = [party for party in verdict.culprits if party in unseen]
    parties = doubted or list(unseen)
    if not parties or verdict.verdict == "failed":
        return verdict
    subjects = sorted({subject for party in parties for subject in unseen[party]})
    words = f"{job.names(parties)} may wait for others unseen, in {join_words(subjects)}"
    remark = Evidence("unseen_waits", sentence(words), ranks_of(parties), {"unseen": subjects})
    verdict = replace(verdict, evidence=[*verdict.evidence, remark])
    if doubted or verdict.verdict in ("healthy", "idle", "inconclusive"):
        verdict = replace(verdict, reason=f"{verdict.reason} But {words}.")
    if verdict.verdict == "idle":
        return replace(verdict, verdict="inconclusive")
    if not doubted or verdict.verdict != "slow":
        return verdict
    culprits = [party for party in verdict.culprits if party not in unseen]
    if culprits or verdict.losses[0].pattern in ("slow_transfer", "drift"):
        return replace(verdict, culprits=culprits)
    return Verdict("inconclusive", reason=verdict.reason, evidence=verdict.evidence)
