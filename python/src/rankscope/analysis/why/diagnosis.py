"""Chooses the verdict: failed or stalled, else slow, else idle, inconclusive or healthy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rankscope.analysis.why import mixups
from rankscope.analysis.why.collectors import allow_for_collectors
from rankscope.analysis.why.enqueues import (
    allow_for_enqueues,
    with_unmet_calls,
)
from rankscope.analysis.why.examination import Examination, Examined, examination_of, examine
from rankscope.analysis.why.hang.aborted import load_aborted
from rankscope.analysis.why.hang.mismatch_text import with_mismatch
from rankscope.analysis.why.hang.pending import Pending, load_pending
from rankscope.analysis.why.hang.stall_text import unknown_since
from rankscope.analysis.why.hang.whereabouts import with_whereabouts
from rankscope.analysis.why.settings import STALLED_AFTER_NS, MinLateness, Settings
from rankscope.analysis.why.trouble import Trouble, look_for_trouble, with_last_wait
from rankscope.analysis.why.unseen import allow_for_unseen
from rankscope.analysis.why.verdict import Evidence, Verdict, name_communicator, ranks_of, sentence
from rankscope.analysis.why.whole.differing import earliest_mismatch
from rankscope.analysis.why.whole.gaps import with_drops, with_expired
from rankscope.analysis.why.whole.grouping import regroup
from rankscope.analysis.why.whole.joining import join_parts
from rankscope.analysis.words import format_ns, format_time, join_words, plural
from rankscope.engine import Kind, Part, coverage, digests, is_complete
from rankscope.model.job import LEFT_EARLY_NS, Job, Process, load_job
from rankscope.store.run import Run

_NO_CALLS = "Nothing is stalled, and there are no timed calls between ranks to compare."


def find_trouble(run: Run, stalled_after_ns: float = STALLED_AFTER_NS) -> Verdict | None:
    """The verdict if it is `stalled` or `failed`. Cheap enough to poll: it reads only state until
    that shows something wrong, so it knows nothing of a mismatch among finished calls."""
    job, trouble = _poll(run, stalled_after_ns)
    verdict = trouble.verdict or trouble.cut_short
    return verdict and _with_remarks(verdict, job)


def find_stall(run: Run, stalled_after_ns: float = STALLED_AFTER_NS) -> Verdict | None:
    """The same, but only if the job hangs: it is stalled, or its ranks wait for one that failed."""
    job, trouble = _poll(run, stalled_after_ns)
    if trouble.verdict is None or not trouble.hangs:
        return None
    return _with_remarks(with_whereabouts(run, job, trouble.verdict), job)


def _poll(run: Run, stalled_after_ns: float) -> tuple[Job, Trouble]:
    job = load_job(run)
    if mixups.unjudgeable(job):
        return job, Trouble()
    pending = _open_items(run, job, stalled_after_ns)
    return job, look_for_trouble(run, job, pending, stalled_after_ns)


def diagnose(
    run: Run,
    *,
    stalled_after_ns: float = STALLED_AFTER_NS,
    min_lateness: MinLateness | None = None,
    attempt: int | None = None,
    expect: Iterable[str] = (),
) -> Verdict:
    """Judges one attempt, by default the latest. `expect` names the spans that are meant."""
    inquest = Inquest(
        run,
        stalled_after_ns=stalled_after_ns,
        min_lateness=min_lateness,
        attempt=attempt,
        expect=expect,
    )
    if inquest.kinds:
        for part, results in digests(run, inquest.kinds):
            inquest.add(part, results)
    return inquest.verdict()


class Inquest:
    """`diagnose` in steps, for a caller that needs other digests of the same parts.

    Attributes:
        kinds: The digests that it needs of each part, if any. Give their results to `add`.
    """

    def __init__(
        self,
        run: Run,
        *,
        stalled_after_ns: float = STALLED_AFTER_NS,
        min_lateness: MinLateness | None = None,
        attempt: int | None = None,
        expect: Iterable[str] = (),
    ) -> None:
        self._run, self._limit_ns, self._attempt = run, stalled_after_ns, attempt
        self._job = job = load_job(run, attempt)
        self._refusal = mixups.unjudgeable(job)
        self._parts: dict[Part, Examined] = {}
        self._kind: Examination | None = None
        self.kinds: list[Kind] = []
        if self._refusal:
            return
        self._pending = _open_items(run, job, stalled_after_ns)
        self._trouble = look_for_trouble(run, job, self._pending, stalled_after_ns)
        found = self._trouble.verdict
        if run.row_count("collectives") and (found is None or _may_be_out_of_step(job, found)):
            settings = Settings(min_lateness or MinLateness(), tuple(expect))
            self._kind = examination_of(job, settings, in_trouble=found is not None)
            # A log's times may be those of its writing, so it cannot be cut by them.
            if not any(process.imported for process in job.processes.values()):
                self.kinds.append(self._kind)

    def add(self, part: Part, results: Sequence[Any]) -> None:
        for result in results:
            if isinstance(result, Examined) and self._kind and not self._kind.blank(part):
                self._parts[part] = result

    def verdict(self) -> Verdict:
        run, job, limit_ns = self._run, self._job, self._limit_ns
        if self._refusal:
            return _with_remarks(self._refusal, job)
        verdict = self._by_calls(self._kind) if self._kind else self._trouble.verdict
        pending, trouble = self._pending, self._trouble
        if verdict is None or verdict.verdict in ("healthy", "inconclusive"):
            if verdict is None and run.row_count("collectives"):
                verdict = Verdict("inconclusive", reason=_NO_CALLS)
            verdict = _at_rest(job, pending, verdict, limit_ns)
            states = {process.state for process in job.processes.values()}
            if states == {"silent"} and not (job.went_on or trouble.cut_short):
                verdict = with_last_wait(run, job, pending, verdict, limit_ns)
        verdict = with_whereabouts(run, job, trouble.beside(verdict))
        if kind := self._kind:
            verdict = with_expired(verdict, coverage(run, kind, kind.during))
        if self._attempt is None:
            verdict = mixups.of_all_jobs(verdict, job)
        return _with_remarks(verdict, job)

    def _by_calls(self, kind: Examination) -> Verdict | None:
        run, job, limit_ns = self._run, self._job, self._limit_ns
        found = self._parts or examine(run, kind, [Part()])
        verdict = self._trouble.verdict
        if not (verdict and verdict.blocking) and any(one.any_failed for one in found.values()):
            failed = load_aborted(run, job, limit_ns)
            self._trouble = look_for_trouble(run, job, self._pending, limit_ns, failed)
            verdict = self._trouble.verdict
        if mismatch := earliest_mismatch(run, kind, found):
            return _as_far_as_compared(run, with_mismatch(job, mismatch, verdict))
        if verdict:
            return _as_far_as_compared(run, verdict) if verdict.verdict == "stalled" else verdict
        if kind.in_trouble:  # The failed calls have explained it away.
            kind = replace(kind, in_trouble=False)
            found = examine(run, kind, list(found))
        parts = regroup(found, job, partial(is_complete, run, kind))
        found = found | examine(run, kind, [part for part in parts if part not in found])
        verdict = join_parts(run, kind, [found[part] for part in parts])
        if verdict and not parts[0].is_whole:
            return with_drops(verdict, job, by_share=run.since_ns is None)
        return verdict


def _as_far_as_compared(run: Run, verdict: Verdict) -> Verdict:
    """The first call that differs shifts all later ones, and may lie before a window."""
    if run.since_ns is None or run.start_ns is None or run.since_ns <= run.start_ns:
        return verdict
    words = (
        f"Only the calls since {format_time(run.since_ns)} were compared. `rankscope why` on the"
        " whole run also finds an earlier one on which the members differ."
    )
    remark = Evidence("recent_only", words, [], {"since_ns": run.since_ns})
    return replace(verdict, evidence=[*verdict.evidence, remark])


def _open_items(run: Run, job: Job, limit_ns: float) -> Pending:
    return with_unmet_calls(run, job, load_pending(run, job, limit_ns), limit_ns)


def _may_be_out_of_step(job: Job, verdict: Verdict) -> bool:
    """Whether to read every call for an earlier mismatch, which on a large run takes long.

    A few ranks that keep most others waiting would be the minority of any mismatch too.
    """
    if any(process.imported for process in job.processes.values()):
        return True
    if verdict.verdict == "failed":  # Gloo and MPI end the member that is sent too much.
        return True
    return not 0 < len(verdict.culprits) < len(verdict.waiting)


def _at_rest(job: Job, pending: Pending, calls: Verdict | None, limit_ns: float) -> Verdict:
    """For a job that is neither stalled nor slow. `calls` is what its calls showed, if any."""
    processes = job.processes.values()
    evidence = calls.evidence if calls else []
    if not processes:
        return Verdict("inconclusive", reason="No process has reported.")
    if silence := _silence(job):
        return Verdict("inconclusive", reason=silence[0].text, evidence=silence + evidence)
    stuck = [item for item in pending.items if item.what == "pass" and item.stuck_for(limit_ns)]
    if stuck:
        item = min(stuck, key=lambda item: item.age_ns or 0)
        words = f"{job.name(item.party)} has been in {item}{item.since()}, but no call or operation"
        return Verdict("inconclusive", reason=sentence(f"{words} waits on it"), evidence=evidence)
    active = [item for item in pending.items if not item.posted]
    if not any(item.what in ("call", "operation", "compile") for item in active):
        running = [process for process in processes if process.state == "running"]
        quiet_ns = min((process.quiet_ns for process in running), default=0)
        if running and quiet_ns >= limit_ns:
            reason = f"No call or operation is open, and nothing has run for {format_ns(quiet_ns)}."
            return Verdict("idle", reason=reason, evidence=evidence)
        if calls is None:
            reason = (
                "No call or operation is open, and there are no calls between ranks to compare."
            )
            return Verdict("idle", reason=reason)
    return calls or Verdict("inconclusive", reason=_NO_CALLS)


def _silence(job: Job) -> list[Evidence]:
    """A finding for the processes that fell silent together, the earliest first."""
    silent = [process for process in job.processes.values() if process.state == "silent"]
    waves: list[list[Process]] = []
    began_ns = 0
    for process in sorted(silent, key=lambda process: process.last_heard_ns or 0):
        heard_ns = process.last_heard_ns or 0
        if not waves or heard_ns - began_ns > LEFT_EARLY_NS:
            waves.append([])
            began_ns = heard_ns
        waves[-1].append(process)
    evidence = []
    for wave in waves:
        parties = [party for process in wave for party in job.parties_of(process)]
        verb = "is" if len(parties) == 1 else "are"
        words = sentence(f"{job.names(parties)} {verb} {unknown_since(wave[0])}")
        data = {"last_heard_ns": {process.source: process.last_heard_ns for process in wave}}
        evidence.append(Evidence("unknown_since", words, ranks_of(parties), data))
    return evidence


def _with_remarks(verdict: Verdict, job: Job) -> Verdict:
    """Adds what limits any verdict."""
    verdict = allow_for_collectors(allow_for_enqueues(allow_for_unseen(verdict, job), job), job)
    told = any(evidence.finding == "unknown_since" for evidence in verdict.evidence)
    remarks = [] if told else _silence(job)
    for note, finding, words in (
        ("gpu_polling", "polling_paused", "GPU polling is paused on {}: its calls show no hang"),
        ("gpu_driver", "driver_stuck", "the GPU driver of {} does not answer: calls may be over"),
        ("pending", "list_cut", "the list of what is open on {} was cut short"),
    ):
        noted = [process for process in job.processes.values() if note in process.notes]
        if parties := [party for process in noted for party in job.parties_of(process)]:
            text = sentence(words.format(job.names(parties)))
            remarks.append(Evidence(finding, text, ranks_of(parties)))
    for comm in job.communicators.values():
        parties = [member.party for member in comm.members.values()]
        if len(set(parties)) < len(parties):
            text = (
                f"Members of {name_communicator(comm.label, comm.comm_id)} in one process cannot be"
                " told apart: give the Communicator its members' ranks, or set Context::rank."
            )
            remarks.append(Evidence("shared_rank", text))
            missing = any(found.finding == "missing_members" for found in verdict.evidence)
            if missing and verdict.verdict == "inconclusive":
                verdict = replace(verdict, reason=text)  # They only seem to be missing.
            break
    if job.went_on:
        text = "The job went on after --until. Stalls and failures are judged only at its end."
        remarks.append(Evidence("went_on", text))
    if others := [str(attempt) for attempt in job.attempts if attempt != job.attempt]:
        text = (
            f"This is attempt {job.attempt}. For the {plural(len(others), 'other')}"
            f" ({join_words(others)}), use --attempt."
        )
        remarks.append(
            Evidence("attempts", text, [], {"attempt": job.attempt, "all": job.attempts})
        )
        if verdict.verdict == "healthy":  # Alone, it would seem to clear the whole run.
            verdict = replace(
                verdict, reason=f"{verdict.reason} Only attempt {job.attempt} is judged."
            )
    return replace(verdict, evidence=mixups.warnings(job) + verdict.evidence + remarks)
