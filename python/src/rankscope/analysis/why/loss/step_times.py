"""The steps that a verdict rests on, small enough to travel in its evidence and to draw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from rankscope.analysis.why.loss.arrays import Floats, lower_median

if TYPE_CHECKING:
    from rankscope.analysis.why.loss.account import Account
    from rankscope.analysis.why.verdict import Verdict

_POINTS = 120


@dataclass(frozen=True)
class StepTimes:
    """Each item of a list stands for one step, or for several in a row. Times of day are on the
    collector's clock.

    Attributes:
        found_by: `step`, `repeats`, or `time` where these are slices of time and no steps.
        wall_ns: All that was judged.
        work_ns: The part of it that a typical rank would work with every loss mended,
        transfer_ns: and that would be in calls whose members have all come. With the losses, and a
            rest that is jitter and a pipeline's filling and draining, they make up `wall_ns`.
        mended_ns: What `mean_ns` would be with every loss mended.
    """

    FINDING: ClassVar[str] = "steps"

    found_by: str
    steps: int
    wall_ns: int
    work_ns: int
    transfer_ns: int
    from_ns: int
    end_ns: list[int]
    mean_ns: list[int]
    longest_ns: list[int]
    mended_ns: list[int]

    @classmethod
    def of(cls, account: Account) -> StepTimes:
        steps = account.digest.steps
        firsts = np.unique(np.linspace(0, steps.wall.size, _POINTS, endpoint=False).astype(int))
        counts = np.diff([*firsts, steps.wall.size])

        def means(values: Floats) -> list[int]:
            return [round(ns) for ns in np.add.reduceat(values, firsts) / counts]

        mended = steps.wall - sum(loss.found.lost for loss in account.losses)
        slower = sum(x.found.ns for x in account.losses if x.found.pattern == "slow_transfer")
        work_ns = min(float(lower_median(account.work_ns)), float(mended.sum()))
        return cls(
            account.digest.found_by,
            steps.wall.size,
            round(account.wall_ns),
            round(work_ns),
            round(np.clip(steps.transfer.sum() - slower, 0, mended.sum() - work_ns)),
            int(steps.start_ns[0]),
            steps.end_ns[firsts + counts - 1].tolist(),
            means(steps.wall),
            [round(ns) for ns in np.maximum.reduceat(steps.wall, firsts)],
            means(mended),
        )

    @classmethod
    def in_verdict(cls, verdict: Verdict) -> StepTimes | None:
        return next((cls(**e.data) for e in verdict.evidence if e.finding == cls.FINDING), None)
