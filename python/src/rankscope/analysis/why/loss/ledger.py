"""A team's steps, from which one loss after another is taken out.

Each pattern says what the ranks' work would be without it. What that takes off the steps is its
loss, and the next pattern sees only what is left. So losses add up.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, Ints, lower_median, quiet_variation
from rankscope.analysis.why.loss.digest import Digest
from rankscope.analysis.why.verdict import Pattern

# Spans and readings are looked at for the ranks with the most extra work.
_LOOKED_AT = 16
# The share of a stage's work that is done item by item. The rest is such as its optimizer.
_PIPELINED = 0.95


@dataclass(frozen=True)
class Found:
    """A loss, before it is put in words. Ranks are rows of the digest."""

    pattern: Pattern
    lost: Floats  # By step.
    ranks: list[int] = field(default_factory=list)
    extra: dict[int, Floats] = field(default_factory=dict)  # Their extra work, by step.
    usual_steps: Flags | None = None  # To compare them with. Else with their peers.
    span: str | None = None  # If it is known already.
    expected: bool = False
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def ns(self) -> float:
        return float(self.lost.sum())

    def between(self, first: int, stop: int) -> Found:
        extra = {row: ns[first:stop] for row, ns in self.extra.items()}
        return replace(self, lost=self.lost[first:stop], extra=extra)


def largest_rows(extra: Floats) -> dict[int, Floats]:
    totals = extra.sum(axis=1)
    return {int(r): extra[r].copy() for r in np.argsort(-totals)[:_LOOKED_AT] if totals[r] > 0}


class Ledger:
    """Attributes:
    work: Nanoseconds by [rank, step].
    wall: Each step's time.
    kinds: The rows of the ranks that do one kind of work, for each kind.
    """

    def __init__(self, digest: Digest, crowding: float) -> None:
        self.digest, self.team, self.crowding = digest, digest.team, crowding
        self.wall = digest.steps.wall.copy()
        self.shapes = digest.shapes
        self.kinds = _rows_of(self.team.kinds)
        self.stages = _rows_of([member.stage for member in self.team.members])
        self.work, self.untimed = _without_untimed_waits(digest)
        for rows in self.kinds:
            self._fill_in(rows)
        self._bubble = self._find_bubble()

    def peers(self, row: int) -> Ints:
        """The ranks with its kind of work, itself among them; or all, if it is the only one."""
        rows = next(rows for rows in self.kinds if row in rows)
        return rows if rows.size > 1 else np.arange(len(self.work))

    def usual(self) -> Floats:
        """By [rank, step], the work of a typical peer."""
        usual = np.empty_like(self.work)
        of_all = lower_median(self.work) if any(rows.size == 1 for rows in self.kinds) else None
        for rows in self.kinds:
            usual[rows] = lower_median(self.work[rows]) if rows.size > 1 else of_all
        return usual

    def critical(self, work: Floats) -> Floats:
        """The work that each step must wait for: the most of any rank. While a pipeline fills and
        drains, a part of the other stages' work comes on top."""
        most = work.max(axis=0)
        return np.asarray(most + self._bubble * self._other_stages(work) if self._bubble else most)

    def mend(self, work: Floats) -> Floats:
        """Replaces the work, and returns what that wins in each step."""
        after = self.critical(work)
        won = np.maximum(self.critical(self.work) - after, 0)
        # Where ranks can run ahead of each other, delays overlap, and cost less than their sum.
        spare = np.sum(self.wall - after - self.digest.steps.transfer)
        won *= np.clip(spare / max(won.sum(), 1), 0, 1)
        self.work = work
        self.wall -= won
        return won

    def jitter(self, rows: Ints) -> float:
        """The standard deviation of these ranks' work, leaving out what stands out."""
        work = self.work[rows]
        among_peers = quiet_variation(work - lower_median(work)) if rows.size > 3 else np.inf
        return min(quiet_variation(work), float(np.sqrt(2)) * among_peers)

    def ordinary(self, rows: Ints) -> float:
        """The most jitter that is no fault."""
        usual_ns = float(np.median(self.work[rows]))
        crowded_ns = thresholds.CROWDED_JITTER * usual_ns + thresholds.CROWDED_FLOOR_NS
        quiet_ns = thresholds.ORDINARY_JITTER * usual_ns + thresholds.JITTER_FLOOR_NS
        return quiet_ns + self.crowding * crowded_ns

    def least(self, share: float) -> float:
        """A threshold for lasting differences, on this host."""
        return share + thresholds.CROWDED_EXTRA * self.crowding

    def is_pause(self, usual: Floats, factor: float) -> Flags:
        """The steps that take `factor` times their usual time, and more than this host explains."""
        factor += thresholds.CROWDED_JITTER * self.crowding
        least_ns = thresholds.LEAST_PAUSE_NS + thresholds.CROWDED_PAUSE_NS * self.crowding
        return (self.wall >= factor * usual) & (self.wall - usual >= least_ns)

    def _other_stages(self, work: Floats) -> Floats:
        return np.asarray(sum(work[rows].max(axis=0) for rows in self.stages) - work.max(axis=0))

    def _find_bubble(self) -> float:
        """With m items a step it is 1/m, if the pipeline drains. A heavy first stage hides it."""
        if len(self.stages) < 2:
            return 0.0
        steps = self.digest.steps
        idle = np.median(self.wall - steps.transfer - self.work.max(axis=0))
        seen = float(np.clip(idle / max(np.median(self._other_stages(self.work)), 1), 0, 1))
        drains = self.digest.items > 1 and np.median(steps.transfer) > 0
        return max(seen, _PIPELINED / self.digest.items) if drains else seen

    def _fill_in(self, rows: Ints) -> None:
        """A step that a rank lacks, or in which it lacks a call, is taken to be like its others."""
        work, gapped = self.work[rows], self.digest.sums.gapped[rows]
        if not (gapped.any() or np.isnan(work).any()):
            return
        usual = lower_median(work)
        usual = np.where(np.isnan(usual), np.nan_to_num(np.nanmedian(usual)), usual)
        extra = work - usual
        whole = np.where(gapped, np.nan, extra)
        # A missing call only adds, so among steps that all lack one the low ones are right.
        level = np.where(
            np.sum(~np.isnan(whole), axis=1) >= 3,
            np.nanmedian(whole, axis=1),
            np.nanquantile(extra, 0.25, axis=1),
        )
        like_others = np.maximum(usual + np.nan_to_num(level)[:, None], 0)
        self.work[rows] = np.where(gapped | np.isnan(work), np.fmin(work, like_others), work)


def _rows_of(keys: list[Any]) -> list[Ints]:
    rows: dict[Any, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    return [np.array(found) for found in rows.values()]


def _without_untimed_waits(digest: Digest) -> tuple[Floats, Floats]:
    """Own time less the gaps that another rank's timed work explains; and those gaps, by rank.

    A rank with hardly a span has nothing but gaps, and those are its work.
    """
    own, timed = digest.sums.own, digest.sums.timed
    busiest = np.where(np.isnan(own), -1, timed).argmax(axis=0), np.arange(own.shape[1])
    gap = own - timed
    waited = np.minimum(gap - gap[busiest], timed[busiest] - timed)
    is_wait = (
        (waited > 0)
        & (timed[busiest] - timed >= thresholds.LEAST_UNTIMED_WAIT * own[busiest])
        & (own <= (1 + thresholds.ARRIVES_WITH) * own[busiest])
        & (timed > 0)
        & (timed >= gap - waited)
    )
    waited = np.where(is_wait, waited, 0)
    return own - waited, waited.sum(axis=1)
