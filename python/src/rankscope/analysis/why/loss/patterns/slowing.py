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
        best = np.minimum.accumulate(smooth) + error  # The least of many means is a low one.
        least = max(thresholds.LEAST_SLOWING * step_ns, thresholds.SIGNIFICANCE * error)
        found = np.zeros_like(ours)
        for start, stop in runs(smooth - best > least / 8):
            if np.max(smooth[start:stop] - best[start:stop]) >= least:
                above = ours[start:stop] - best[start:stop]
                clear = np.where(above > least / 8, above, 0)  # The window blurs its edges.
                found[start:stop] = clear * max(above.sum(), 0) / max(clear.sum(), 1)
        risen[steps] = found
    return risen
