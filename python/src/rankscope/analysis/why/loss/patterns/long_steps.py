"""Steps of two kinds, usual ones and far longer ones, in which no rank is later than another.

They are too many to stand out as pauses, and too broken up or too few to be a lasting rise.
"""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, runs
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows


def take_from_work(ledger: Ledger) -> list[Found]:
    """Only the job can say that its steps should be alike. What it does in a rhythm, or in most
    steps, is part of its work."""
    longer = _now_and_then(ledger)
    is_own = ledger.digest.found_by != "step" or _is_rhythm(longer > 0) or np.median(longer) > 0
    extra = np.minimum(ledger.work, _of_every_rank(ledger, longer))
    if is_own or not extra.any():
        return []
    lost, everyone = ledger.mend(ledger.work - extra), list(range(len(ledger.work)))
    return [Found("pauses", lost, everyone, largest_rows(extra), longer == 0)]


def take_from_calls(ledger: Ledger) -> Floats:
    """What each step lost. `slow_calls` says in which."""
    lost = _share_of(ledger.digest.steps.transfer, _now_and_then(ledger))
    ledger.wall -= lost
    return lost


def in_one_stretch(ledger: Ledger, values: Floats) -> Floats:
    """As `slowing.rise`, to which the edges of a stretch pass for noise in a short run."""
    longer = _by_step(ledger)
    return 0 * longer if _come_and_go(longer > 0) else _share_of(values, longer)


def not_taken(ledger: Ledger) -> Floats:
    """By step, the extra work of all ranks that was left to them as their own."""
    return _of_every_rank(ledger, _by_step(ledger))


def _by_step(ledger: Ledger) -> Floats:
    """How much longer than usual the long steps are. Zeros unless the two kinds are distinct."""
    wall, calls = ledger.wall, ledger.digest.steps.calls
    alike = (ledger.shapes == 0) & (calls == np.median(calls))
    if not alike.any():
        return np.zeros_like(wall)
    low = np.quantile(wall[alike], thresholds.USUAL_SHARE / 2, method="lower")
    usual = alike & (wall <= (1 + thresholds.USUAL_WITHIN) * low + thresholds.JITTER_FLOOR_NS)
    level = np.full_like(wall, np.median(wall[usual]))
    # Getting faster is no loss, so a long step counts only after some usual ones.
    longer = np.where(alike & ~usual & (np.cumsum(usual) > 1), wall - level, 0)
    far = ledger.is_pause(level, thresholds.PAUSE_FACTOR)
    between = alike & ~usual & ~far
    is_distinct = usual.sum() >= max(
        thresholds.FEWEST_USUAL, thresholds.USUAL_SHARE * alike.sum(), 2 * between.sum()
    )
    if not is_distinct or 2 * longer[far].sum() <= longer.sum():
        return np.zeros_like(wall)
    return np.where(longer >= thresholds.STRAY * np.median(wall[alike & far] - level[0]), longer, 0)


def _now_and_then(ledger: Ledger) -> Floats:
    """Rare ones are left to `pauses`."""
    longer = _by_step(ledger)
    return longer * (np.mean(longer > 0) >= thresholds.MANY_STOPS and _come_and_go(longer > 0))


def _come_and_go(long: Flags) -> bool:
    """A stretch may have a gap, or a stop far from it."""
    found = runs(long)
    if len(found) < 2 or long[found[0][0] : found[-1][1]].mean() >= thresholds.THROUGHOUT:
        return False
    return bool(
        max(stop - start for start, stop in found) <= thresholds.LONGEST_STRETCH * long.sum()
    )


def _share_of(values: Floats, longer: Floats) -> Floats:
    """How far `values` rose in the long steps. Zeros unless that is why nearly all are long."""
    risen = np.clip(values - np.median(values[longer == 0]), 0, longer)
    explained_ns = longer[2 * risen > longer].sum()
    return np.asarray(risen * (explained_ns > thresholds.THROUGHOUT * longer.sum()))


def _of_every_rank(ledger: Ledger, longer: Floats) -> Floats:
    usual = np.median(ledger.work[:, longer == 0], axis=1, keepdims=True)
    return _share_of(np.min(ledger.work - usual, axis=0), longer)


def _is_rhythm(long: Flags) -> bool:
    gaps = np.diff([start for start, _ in runs(long)])
    return bool(gaps.size > 1 and np.bincount(gaps).max() > thresholds.THROUGHOUT * gaps.size)
