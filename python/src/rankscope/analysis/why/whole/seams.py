"""The step that a cut between two parts goes through is in neither. It matters if it is long."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rankscope.analysis.why.examination import Examination, Examined
from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.judge import Judgement, explain_losses
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.engine import Part, Tables, digests, is_complete
from rankscope.store.run import Run


@dataclass(frozen=True)
class Seam:
    """The steps between two times, judged beside some on either side."""

    name: ClassVar[str] = "seam"
    result: ClassVar[type] = list[Judgement]

    examination: Examination
    within: tuple[int, int]

    def digest(self, tables: Tables) -> list[Judgement]:
        job, settings = self.examination.job(tables), self.examination.settings
        found = explain_losses(
            tables.scratch, job, tables.calls, tables.timed_spans, settings, self.within
        )
        return [found] if found and found.steps else []


def judge_seams(
    run: Run, kind: Examination, parts: Sequence[Examined], *, at_the_end: bool = True
) -> tuple[list[Judgement], int]:
    """Also the time in those that cannot be judged, since their rows have expired."""
    judged, unjudged_ns = [], 0
    for before, after in _neighbours(parts) if parts else ():
        if after is None and not at_the_end:
            break
        from_ns, step_ns = before.end_ns[-1], statistics.median_low(before.mean_ns)
        to_ns = after.from_ns if after else min(run.end_ns or 0, run.until_ns or 1 << 62)
        beyond_ns = to_ns - from_ns - thresholds.SEAM_STEPS * step_ns
        if beyond_ns < thresholds.LEAST_SEAM * before.wall_ns:
            continue
        margin_ns = thresholds.STEPS_BESIDE_A_SEAM * step_ns
        part = Part(from_ns - margin_ns, to_ns + margin_ns if after else None)
        if is_complete(run, seam := Seam(kind, (from_ns, to_ns)), part):
            [(_, [found])] = digests(run, [seam], [part])
            judged += found
        else:
            unjudged_ns += beyond_ns
    return judged, unjudged_ns


def _neighbours(parts: Sequence[Examined]) -> Iterator[tuple[StepTimes, StepTimes | None]]:
    """Parts with too few calls to be judged alone belong to the seam, also at the run's end."""
    few = max(part.calls for part in parts) / 4
    before, calls_between = None, 0
    for part in parts:
        steps = part.judgement.steps if part.judgement else None
        if steps is None:
            calls_between += part.calls
            continue
        if before and calls_between <= few:
            yield before, steps
        before, calls_between = None if steps.found_by == "time" else steps, 0
    if before and 0 < calls_between <= few:
        yield before, None
