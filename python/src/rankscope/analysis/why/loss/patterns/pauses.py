"""Rare long stops. They are found in the steps' own times, so a missing row cannot feign one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, rolling_median
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows

# An episode is more than half of this, so it is its own neighbourhood, and no pause.
_NEIGHBOURHOOD = 2 * thresholds.EPISODE_STEPS + 1
# A rank has stopped if it accounts for this share of the pause.
_STOPPED = 0.5
# Beside one that paused for so many times as long in all, a rank's pauses are a loss of their own.
_MINOR = 5

SpanOfSteps = Callable[[dict[int, Floats], Flags], list[str | None]]


def take(ledger: Ledger, span_of_steps: SpanOfSteps) -> list[Found]:
    level = np.maximum(rolling_median(ledger.wall, _NEIGHBOURHOOD), 1)
    ratio = ledger.wall / level
    factor = thresholds.PAUSE_FACTOR * max(1, np.quantile(ratio, thresholds.PAUSE_QUANTILE))
    paused = ledger.is_pause(level, factor)
    if not paused.any():
        return []
    lost = np.where(paused, ledger.wall - level, 0)
    before = _work_nearby(ledger, paused)
    extra = np.where(paused, ledger.work - before, 0)
    stopped = paused & (extra >= _STOPPED * np.maximum(lost / 2, extra.max(axis=0)))
    extra = np.where(stopped, extra, 0)
    names = np.array(span_of_steps(largest_rows(extra), ~paused), object)

    # A step with other calls may just have more to do, unless some ranks kept the rest waiting.
    few = stopped.any(axis=0) & (2 * stopped.sum(axis=0) <= len(stopped))
    paused &= few | ledger.is_pause(level * _size(ledger), factor)
    ledger.work = np.where(paused, before, ledger.work)
    ledger.wall = np.where(paused, level, ledger.wall)

    found = []
    who = np.sign(stopped.sum(axis=0)) + (stopped.any(axis=0) & ~few)  # No one, a few, or most.
    for name, how_many in sorted(set(zip(names[paused], who[paused], strict=True)), key=str):
        steps = paused & (names == name) & (who == how_many)
        found += _of_one_cause(np.where(steps, lost, 0), np.where(steps, extra, 0), ~paused)
    return found


def _of_one_cause(lost: Floats, extra: Floats, usual_steps: Flags) -> list[Found]:
    totals, stops = extra.sum(axis=1), np.count_nonzero(extra, axis=0)
    major = totals > totals.max() / _MINOR
    together = max(np.median(stops[lost > 0]), 1)
    takes_turns = major.sum() >= thresholds.TURNS * together or (
        np.mean(lost > 0) > thresholds.RARE
        and together < major.sum()
        and 2 * major.sum() > min(len(extra), 4)
        and np.count_nonzero(lost) > major.sum()
    )
    if takes_turns:
        return [Found("rotating", lost, [], largest_rows(extra))]
    theirs = extra[major].any(axis=0) if major.any() else lost > 0
    ranks = [int(row) for row in np.flatnonzero(major)]
    rows = largest_rows(np.where(theirs & major[:, None], extra, 0))
    found = [Found("pauses", np.where(theirs, lost, 0), ranks, rows, usual_steps)]
    if lost[~theirs].any():
        found += _of_one_cause(np.where(theirs, 0, lost), np.where(theirs, 0, extra), usual_steps)
    return found


def _work_nearby(ledger: Ledger, paused: Flags) -> Floats:
    """In the paused steps, each rank's work in the nearest others."""
    others, work = np.flatnonzero(~paused), ledger.work.copy()
    near = np.searchsorted(others, np.flatnonzero(paused))[:, None] + np.arange(-3, 3)
    work[:, paused] = np.median(work[:, others[np.clip(near, 0, others.size - 1)]], axis=-1)
    return work


def _size(ledger: Ledger) -> Floats:
    """How many times the usual a step may take. The job itself says that its `step`s are alike."""
    moved, odd = ledger.digest.steps.bytes + 1, ledger.shapes > 0
    if ledger.digest.found_by == "step":
        return np.where(odd, np.maximum(1, moved / np.median(moved)), 1)
    # Sizes that seldom change show where a job has dealt out its data anew, which takes work.
    changed = np.diff(moved, prepend=moved[0]) != 0
    odd |= changed & (changed.mean() < 0.5)
    # That work may lie just before or after the calls that go with it.
    return np.where(np.convolve(odd, np.ones(3), "same") > 0, np.inf, 1)
