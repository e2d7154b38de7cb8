"""The digest of `why`: all that it needs of the calls and spans in one part of a run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar

from rankscope.analysis.why.hang.aborted import any_call_failed
from rankscope.analysis.why.hang.mismatch import (
    Fragment,
    Mismatch,
    Shape,
    count_members,
    first_mismatch,
    fragments,
)
from rankscope.analysis.why.loss.judge import Judgement, explain_losses
from rankscope.analysis.why.settings import Settings
from rankscope.analysis.why.verdict import BlockingCall, Party
from rankscope.engine import Part, Tables, digests
from rankscope.engine.catalog import Edges, span_of
from rankscope.model.job import Job, has_drops, load_job
from rankscope.model.query import records
from rankscope.store.run import Run

_AFTER_A_HEARTBEAT_NS = 10 * 10**9  # A process that died may have ended rows since its last.


@dataclass(frozen=True)
class Examined:
    calls: int
    numbered_steps: int
    any_failed: bool
    differing: tuple[BlockingCall, list[tuple[Shape, list[Party]]], bool] | None
    judgement: Judgement | None
    fragments: list[Fragment] = field(default_factory=list)

    @property
    def mismatch(self) -> Mismatch | None:
        if self.differing is None:
            return None
        call, variants, finished = self.differing
        return Mismatch(call, dict(variants), finished)


@dataclass(frozen=True)
class Examination:
    name: ClassVar[str] = "why"
    result: ClassVar[type] = Examined

    attempt: int | None
    settings: Settings
    # Lost time then goes unsaid. A digest that is kept has it all the same, to serve any answer.
    in_trouble: bool = field(default=False, repr=False)
    during: Edges = field(default=(None, None), repr=False)  # The attempt's rows end in this time.

    def blank(self, part: Part) -> Examined | None:
        (first_ns, last_ns), (after_ns, through_ns) = span_of(self.during), span_of(part.edges)
        is_outside = through_ns < first_ns or after_ns >= last_ns
        return Examined(0, 0, False, None, None) if is_outside else None

    def job(self, tables: Tables) -> Job:
        """A part's knows only whether any row was dropped. `whole.gaps` allows for how many."""
        job = load_job(tables.run, self.attempt)
        if tables.part.is_whole or not has_drops(tables.run):
            return job
        processes = job.processes.items()
        return replace(
            job, processes={name: replace(p, dropped=1, dropped_share=0) for name, p in processes}
        )

    def digest(self, tables: Tables) -> Examined:
        run, calls, is_whole = tables.run, tables.calls, tables.part.is_whole
        job = self.job(tables)
        counted = count_members(tables.scratch, calls)
        mismatch = first_mismatch(run, job, calls, counted)
        judgement = None
        if not (is_whole and (self.in_trouble or mismatch)):
            judgement = explain_losses(
                tables.scratch, job, calls, tables.timed_spans, self.settings, paced=not is_whole
            )
        differing = None
        if mismatch:
            differing = mismatch.call, list(mismatch.variants.items()), mismatch.finished
        [counts] = records(run, f"SELECT count(*) AS n, count(DISTINCT step) AS steps FROM {calls}")
        return Examined(
            counts["n"],
            counts["steps"],
            any_call_failed(run, calls),
            differing,
            judgement,
            [] if is_whole else fragments(run, calls, counted),
        )


def examine(run: Run, kind: Examination, parts: list[Part]) -> dict[Part, Examined]:
    return {part: found for part, [found] in digests(run, [kind], parts)} if parts else {}


def examination_of(job: Job, settings: Settings, *, in_trouble: bool = False) -> Examination:
    first_ns = last_ns = None
    processes = job.processes.values()
    if job.attempts and job.attempt > job.attempts[0]:
        first_ns = min((process.started_ns or 0 for process in processes), default=0) or None
    if job.attempts and job.attempt < job.attempts[-1] and processes:
        ends = [max(p.heartbeat_ns or 0, p.ended_ns or 0) for p in processes]
        if all(ends) and all(process.state != "running" for process in processes):
            last_ns = max(ends) + _AFTER_A_HEARTBEAT_NS
    number = job.attempt if job.attempts else None
    return Examination(number, settings, in_trouble, (first_ns, last_ns))
