"""Slowing that no part shows alone: steps that take longer than like ones in an earlier part."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.activities import telling
from rankscope.analysis.why.loss.judge import Judgement
from rankscope.analysis.why.loss.pace import Pace
from rankscope.analysis.why.loss.sentences import Because, Told
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.verdict import Loss, Pattern, ranks_of
from rankscope.analysis.words import format_ns


@dataclass(frozen=True)
class Rise:
    """Of one part's steps over the best earlier ones."""

    place: int
    steps: StepTimes
    pace: Pace
    best: Pace
    least_ns: float

    @property
    def ns(self) -> float:
        return self.pace.step_ns - self.best.step_ns

    @property
    def work_ns(self) -> float:
        return min(max(self.pace.work_ns - self.best.work_ns, 0), self.ns)

    def losses(self) -> Iterator[Told]:
        if (work_ns := self.work_ns) > 0:
            before = dict(self.best.spent_ns)
            longer = {key: ns - before.get(key, 0) for key, ns in self.pace.spent_ns}
            span = next((key.name for key in telling(longer, work_ns)), None)
            words = f" in `{span}`" if span else ""
            because = Because(words, self.steps.steps, longer=work_ns / self.best.step_ns)
            yield self._told("drift", work_ns, span, because)
        if (rest_ns := self.ns - work_ns) > 0:
            each, in_transfer_ns = format_ns(rest_ns), self.pace.transfer_ns - self.best.transfer_ns
            if 2 * in_transfer_ns >= rest_ns or not self.pace.all_synchronise:
                words = f"the calls between ranks have become slower, by up to {each} a step"
                yield self._told("slow_transfer", rest_ns, None, Because(words))
            else:
                words = f"ranks are late in turn for the calls within a step, by {each} in all"
                yield self._told("rotating", rest_ns, None, Because(words))

    def _told(self, pattern: Pattern, step_ns: float, span: str | None, because: Because) -> Told:
        parties = self.pace.team if pattern == "slow_transfer" else []
        times, ns = (self.steps.from_ns, self.steps.end_ns[-1]), round(step_ns * self.steps.steps)
        loss = Loss(pattern, None, ns, ranks_of(parties), span, *times, text="")
        return Told(loss, because, parties, [])


def find_rises(parts: Sequence[Judgement]) -> Iterator[Rise]:
    """As within a part, a stretch counts whole if at its worst it is clearly slower."""
    for is_slower, rises in groupby(_compared(parts), lambda rise: rise.ns > rise.least_ns / 8):
        stretch = list(rises)
        if is_slower and any(rise.ns >= rise.least_ns for rise in stretch):
            yield from stretch


def _compared(parts: Sequence[Judgement]) -> Iterator[Rise]:
    paced = [
        (place, part.steps, part.pace, part.judged.crowding)
        for place, part in enumerate(parts)
        if part.steps and part.pace and part.judged
    ]
    usual_steps = statistics.median([steps.steps for _, steps, _, _ in paced] or [0])
    bests: list[Pace] = []  # One for each kind of step.
    for place, steps, pace, crowding in paced:
        best = next((best for best in bests if _alike(best, pace)), None)
        if best is not None:
            share = thresholds.LEAST_SLOWING + crowding * thresholds.CROWDED_EXTRA
            error_ns = thresholds.SIGNIFICANCE * math.hypot(pace.error_ns, best.error_ns)
            yield Rise(place, steps, pace, best, math.hypot(share * best.step_ns, error_ns))
        # A level counts only if it lasted, and a run's first steps may be its easiest.
        lasted = steps.steps > thresholds.SETTLING_STEPS or 2 * steps.steps >= usual_steps
        if lasted and (best is None or pace.step_ns + pace.error_ns < best.step_ns):
            bests = [pace, *(other for other in bests if other is not best)]


def _alike(one: Pace, other: Pace) -> bool:
    amounts = ((one.bytes, other.bytes), (one.calls, other.calls))
    return one.team == other.team and all(
        math.isclose(*pair, rel_tol=thresholds.ALIKE_STEPS) for pair in amounts
    )
