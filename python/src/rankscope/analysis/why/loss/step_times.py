"""The steps that a verdict rests on, small enough to travel in its evidence and to draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from rankscope.analysis.why.loss.arrays import Floats, Ints, lower_median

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
        firsts = _firsts(steps.wall.size)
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
    def joined(cls, parts: Sequence[StepTimes]) -> StepTimes:
        parts = sorted(parts, key=lambda part: part.from_ns)
        counts = np.concatenate([np.diff([*_firsts(part.steps), part.steps]) for part in parts])
        point = (np.cumsum(counts) - counts) * _POINTS // counts.sum()
        firsts = np.unique(point, return_index=True)[1]

        def means(values: list[list[int]]) -> list[int]:
            sums = np.add.reduceat(np.concatenate(values) * counts.astype(np.float64), firsts)
            return [round(ns) for ns in sums / np.add.reduceat(counts, firsts)]

        def maxima(values: list[list[int]]) -> list[int]:
            return [int(ns) for ns in np.maximum.reduceat(np.concatenate(values), firsts)]

        return cls(
            max(parts, key=lambda part: part.wall_ns).found_by,
            int(counts.sum()),
            sum(part.wall_ns for part in parts),
            sum(part.work_ns for part in parts),
            sum(part.transfer_ns for part in parts),
            parts[0].from_ns,
            maxima([part.end_ns for part in parts]),
            means([part.mean_ns for part in parts]),
            maxima([part.longest_ns for part in parts]),
            means([part.mended_ns for part in parts]),
        )

    def mended_by(self, work_ns: float, other_ns: float) -> StepTimes:
        """With a further loss in every step."""
        return replace(
            self,
            work_ns=max(self.work_ns - round(work_ns * self.steps), 0),
            transfer_ns=max(self.transfer_ns - round(other_ns * self.steps), 0),
            mended_ns=[max(round(ns - work_ns - other_ns), 0) for ns in self.mended_ns],
        )

    @classmethod
    def in_verdict(cls, verdict: Verdict) -> StepTimes | None:
        return next((cls(**e.data) for e in verdict.evidence if e.finding == cls.FINDING), None)


def _firsts(steps: int) -> Ints:
    """The first step of each point."""
    return np.unique(np.linspace(0, steps, _POINTS, endpoint=False).astype(np.int64))
