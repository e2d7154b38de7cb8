"""The digest of `why`: all that it needs of the calls and spans in one part of a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from rankscope.analysis.why.hang.aborted import any_call_failed
from rankscope.analysis.why.hang.mismatch import Mismatch, Shape, first_mismatch
from rankscope.analysis.why.loss.judge import Judgement, explain_losses
from rankscope.analysis.why.settings import Settings
from rankscope.analysis.why.verdict import BlockingCall, Party
from rankscope.engine import Tables
from rankscope.model.job import load_job
from rankscope.model.query import records


@dataclass(frozen=True)
class Examined:
    calls: int
    numbered_steps: int
    any_failed: bool
    differing: tuple[BlockingCall, list[tuple[Shape, list[Party]]], bool] | None
    judgement: Judgement | None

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

    def digest(self, tables: Tables) -> Examined:
        run, calls, is_whole = tables.run, tables.calls, tables.part.is_whole
        job = load_job(run, self.attempt)
        mismatch = first_mismatch(run, job, calls)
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
        )
