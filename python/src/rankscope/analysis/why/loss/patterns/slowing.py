"""What has become slower over time. Where that is the work of every rank, it is `drift`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, rolling_mean, runs, variation
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows
from rankscope.analysis.why.loss.patterns import long_steps

_FIRST = 3  # The fewest steps to compare later ones with.
_FEWEST = 2 * thresholds.EPISODE_STEPS  # A rise needs a stretch, and another before it.


def take_drift(ledger: Ledger) -> list[Found]:
    usual = ledger.critical(ledger.usual())
    lost = rise(ledger, usual)
    if not lost.any():
        return []
    # The ranks' differences may have grown with their work, and a step waits for the latest.
    latest = ledger.critical(ledger.work)
    lost *= np.clip(rise(ledger, latest).sum() / lost.sum(), 1, max(latest.sum() / usual.sum(), 1))
    extra = ledger.work * (lost / np.maximum(latest, 1))
    ledger.work = ledger.work - extra
    ledger.wall -= lost
    before = np.arange(lost.size) < max(np.flatnonzero(lost)[0], _FIRST)
    return [Found("drift", lost, [], largest_rows(extra), before)]


def rise(ledger: Ledger, values: Floats) -> Floats:
    """By step, how far `values` are above their best so far in like steps. Getting faster is no
    loss, so a slow start is none. Nor is time that only moves between work and calls."""
    risen = np.zeros_like(values)
    for steps in _like_steps(ledger):
        ours, wall = values[steps], ledger.digest.steps.wall[steps]
        window = max(thresholds.EPISODE_STEPS, ours.size // 16) | 1
        smooth, error = rolling_mean(ours, window), _error(ours, window)
        best, longer = _best_so_far(ours, window, error), wall - _best_so_far(wall, window, 0)
        least_ns = ledger.least(thresholds.LEAST_SLOWING) * np.quantile(ledger.wall[steps], 0.25)
        least = np.hypot(least_ns, thresholds.SIGNIFICANCE * error)
        found = np.zeros_like(ours)
        for start, stop in runs(smooth - best > least / 8):
            stretch = slice(start, stop)
            if stop > window and np.max(smooth[stretch] - best[stretch]) >= least:
                above = ours[stretch] - best[stretch]
                clear = np.where(above > least / 8, above, 0)  # The window blurs its edges.
                total = np.clip(longer[stretch].sum(), 0, above.sum())
                found[stretch] = clear * max(total, 0) / max(clear.sum(), 1)
        risen[steps] = np.minimum(found, np.maximum(ledger.wall[steps], 0))
    return max(risen, long_steps.in_one_stretch(ledger, values), key=np.sum)


def _like_steps(ledger: Ledger) -> Iterator[Flags]:
    """Those of each shape. But a call that only some steps make may move work into or out of the
    next step, and so great a rhythm would hide a rise."""
    shapes, wall = ledger.shapes, ledger.digest.steps.wall
    for shape in np.flatnonzero(np.bincount(shapes) >= _FEWEST):
        steps = shapes == shape
        groups = [steps & np.roll(steps, 1), steps & ~np.roll(steps, 1)]
        if min(group.sum() for group in groups) >= _FEWEST:
            shorter, longer = sorted(np.median(wall[group]) for group in groups)
            if longer > thresholds.OTHER_TIME * shorter:
                yield from groups
                continue
        yield steps


def _error(values: Floats, window: int) -> float:
    """Of a mean over `window` steps. A mean evens out a rhythm, which only its own course shows."""
    error = float(variation(values)) / np.sqrt(window)
    means = rolling_mean(values, window)[::window]
    return float(min(error, 2 * variation(means)) if means.size > 8 else error)


def _best_so_far(values: Floats, window: int, error: float) -> Floats:
    """A level counts only if it lasted. A simulation's first steps may be its easiest, so the start
    is found from the steps after them, and the trend of the rest."""
    settled = int(min(thresholds.WARM_UP_SHARE * values.size, thresholds.SETTLING_STEPS))
    early_ns = values[settled : settled + window].mean()  # Its median would miss a rhythm.
    slope = max(0, np.median(values[-window:]) - early_ns) / (values.size - settled - window)
    means = rolling_mean(values, 2 * window + 1)
    start_ns = early_ns - slope * (settled + window // 2)
    # What rises from the start has done so within the first window too.
    first_slope = np.clip((early_ns - values[:window].mean()) / max(settled, 1), 0, slope)
    first_ns = np.sort(values[:window] - first_slope * np.arange(window))[: window // 2 + 1].mean()
    means[: settled + 1] = max(start_ns, first_ns, values[:window].min())
    best = np.minimum.accumulate(means)
    # The least of many like means is a low one.
    return np.asarray(best + error * np.minimum(1, np.cumsum(means <= best + error) / (8 * window)))
