"""What limits a verdict on a job with several collectors: clocks that were never compared, a
collector that stopped early, and folders that are not read."""

from __future__ import annotations

from dataclasses import replace

from rankscope.analysis.why.verdict import Evidence, Verdict, ranks_of, sentence
from rankscope.analysis.words import plural
from rankscope.model.job import Job
from rankscope.store.collector_clocks import UNHEARD


def allow_for_collectors(verdict: Verdict, job: Job) -> Verdict:
    return _allow_for_unread(_allow_for_stopped(_note_clocks(verdict, job), job), job)


def _note_clocks(verdict: Verdict, job: Job) -> Verdict:
    notes = {process.heard_on for process in job.processes.values()}
    if len(notes) < 2:
        return verdict
    apart = [party for p in job.processes.values() if p.heard_on for party in job.parties_of(p)]
    words = (
        f"the times of {job.names(apart)} cannot be compared with the others', so no one is"
        " blamed for coming later or going earlier across collectors. Of the collectors'"
        f" clocks, {min(filter(None, notes))}"
    )
    told = Evidence("collector_clocks", sentence(words), ranks_of(apart))
    return replace(verdict, evidence=[*verdict.evidence, told])


def _allow_for_stopped(verdict: Verdict, job: Job) -> Verdict:
    """Its processes' last heartbeats are from before whatever happened since."""
    processes = [process for process in job.processes.values() if process.unheard]
    unheard = {party for process in processes for party in job.parties_of(process)}
    notes = {process.notes[UNHEARD] for process in processes}
    if job.stopped_collectors and (absent := {p for p in verdict.culprits if not p.source}):
        unheard, notes = unheard | absent, notes.union(job.stopped_collectors)
    if not unheard:
        return verdict
    others = f", as did {plural(len(notes) - 1, 'other')}" if len(notes) > 1 else ""
    words = sentence(
        f"{min(notes)}{others}, alone or with its node. What {job.names(unheard)} did since is"
        " unknown"
    )
    told = Evidence("collector_stopped", words, ranks_of(unheard))
    verdict = replace(verdict, evidence=[*verdict.evidence, told])
    if verdict.verdict == "failed":
        reason = f"{words} One of them may have failed first. Of the others: {verdict.reason}"
        return replace(verdict, culprits=[], reason=reason)
    if verdict.verdict == "inconclusive":
        return replace(verdict, reason=f"{words} {verdict.reason}")
    if verdict.verdict != "stalled" or unheard.isdisjoint(verdict.culprits):
        return verdict
    if culprits := [party for party in verdict.culprits if party not in unheard]:
        return replace(verdict, culprits=culprits, reason=f"{words} {verdict.reason}")
    waiting = [party for party in verdict.waiting if party not in unheard]
    reason = f"The job is stalled, and who holds it up cannot be told. {words}"
    return Verdict("stalled", [], waiting, verdict.blocking, reason, [told])


def _allow_for_unread(verdict: Verdict, job: Job) -> Verdict:
    """There may be the member that seems never to have reported, or one that failed earlier."""
    if not job.unread_folders:
        return verdict
    words = sentence(
        f"this is only part of the job, which had {plural(job.unread_folders, 'more collector')}:"
        " name all their folders together"
    )
    told = Evidence("unread_folders", words, [], {"folders": job.unread_folders})
    return replace(
        verdict,
        verdict="inconclusive" if verdict.verdict in ("healthy", "idle") else verdict.verdict,
        culprits=[p for p in verdict.culprits if p.source and verdict.verdict != "failed"],
        reason=f"{words} By this part alone: {verdict.reason}",
        evidence=[*verdict.evidence, told],
    )
