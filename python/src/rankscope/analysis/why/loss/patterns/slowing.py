"""What has become slower over time. Where that is the work of every rank, it is `drift`."""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Floats, rolling_mean, runs, variation
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows


def take_drift(ledger: Ledger) -> list[Found]:
    usual = ledger.critical(ledger.usual())
    lost = rise(ledger, usual)
    if not lost.any():
        return []
    extra = ledger.work * (lost / np.maximum(usual, 1))
    ledger.work = ledger.work - extra
    ledger.wall -= lost
    before = np.arange(lost.size) < max(np.flatnonzero(lost)[0], thresholds.EPISODE_STEPS // 2)
    return [Found("drift", lost, [], largest_rows(extra), before)]


def rise(ledger: Ledger, values: Floats) -> Floats:
    """By step, how far `values` are above their best so far in like steps. Getting faster is no
    loss, so a slow start is none."""
    risen = np.zeros_like(values)
    for shape in np.flatnonzero(np.bincount(ledger.shapes) >= 2 * thresholds.EPISODE_STEPS):
        steps = ledger.shapes == shape
        ours, step_ns = values[steps], np.quantile(ledger.wall[steps], 0.25)
        window = max(thresholds.EPISODE_STEPS, ours.size // 16) | 1
        smooth, error = rolling_mean(ours, window), float(variation(ours)) / np.sqrt(window)
        best = _best_so_far(ours, window, error)
        least = ledger.least(thresholds.LEAST_SLOWING) * step_ns + thresholds.SIGNIFICANCE * error
        found = np.zeros_like(ours)
        for start, stop in runs(smooth - best > least / 8):
            if np.max(smooth[start:stop] - best[start:stop]) >= least:
                above = ours[start:stop] - best[start:stop]
                clear = np.where(above > least / 8, above, 0)  # The window blurs its edges.
                found[start:stop] = clear * max(above.sum(), 0) / max(clear.sum(), 1)
        risen[steps] = found
    return risen


def _best_so_far(values: Floats, window: int, error: float) -> Floats:
    """A level counts only if it lasted. A simulation's first steps may be its easiest, so they
    count only as far as they lie on the trend of the rest."""
    means = rolling_mean(values, 2 * window + 1)
    settled = int(min(thresholds.WARM_UP_SHARE * values.size, thresholds.SETTLING_STEPS))
    slope = max(0, means[-1] - means[settled]) / (values.size - settled - window / 2)
    first = min(means[0], values[: window // 2 + 1].mean())
    means[:settled] = np.maximum(means[:settled], means[settled] - slope * settled)
    means[0] = max(first, means[settled] - slope * settled)
    best = np.minimum.accumulate(means)
    # The least of many like means is a low one.
    return np.asarray(best + error * np.minimum(1, np.cumsum(means <= best + error) / (8 * window)))
