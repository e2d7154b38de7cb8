"""The differences between ranks that change from step to step: ordinary jitter, or `rotating`."""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import (
    Floats,
    Ints,
    lower_median,
    quiet_variation,
    rolling_median,
    runs,
)
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows


def take_ordinary(ledger: Ledger) -> float:
    """Among thousands of ranks one is always late by chance, which would hide a real straggler.
    So this comes first, and leaves the jitter of a small job. Returns what it took."""
    work, usual = ledger.work.copy(), ledger.usual()
    for rows in ledger.kinds:
        jitter = ledger.jitter(rows)
        if rows.size > 1 and jitter <= ledger.ordinary(rows):
            # A rank that is always a little late keeps that.
            level = (
                usual[rows] + np.maximum(np.median(work[rows] - usual[rows], axis=1), 0)[:, None]
            )
            chance_ns = _reach(rows) * jitter
            stop_ns = _least_stop(work[rows] - level, jitter, ledger.ordinary(rows), rows)
            by_chance = work[rows] <= level + min(chance_ns, stop_ns)
            work[rows] = np.where(by_chance, np.minimum(work[rows], level + jitter), work[rows])
    return float(ledger.mend(work).sum())


def take_rotating(ledger: Ledger) -> list[Found]:
    work = ledger.work.copy()
    for rows in ledger.kinds:
        work[rows] = _evened(ledger, rows)
    extra = np.maximum(ledger.work - work, 0)
    if not extra.any():
        return []
    lost = ledger.mend(work)
    late = (extra > 0) & (extra >= extra.max(axis=0) / 2)
    always = late @ lost > thresholds.THROUGHOUT * lost.sum()
    if not 0 < 2 * always.sum() <= len(always):
        return [Found("rotating", lost, [], largest_rows(extra))]
    # Always the same ranks, though too little or too often for `pauses`, and for no long stretch.
    theirs, ranks = late[always].any(axis=0), np.flatnonzero(always).tolist()
    stops = largest_rows(np.where(always[:, None] & theirs, extra, 0))
    in_a_row = len(runs(theirs)) == 1 < theirs.sum()
    return [
        Found("episode" if in_a_row else "pauses", lost * theirs, ranks, stops),
        Found("rotating", lost * ~theirs, [], largest_rows(extra * ~theirs)),
    ]


def take_within_steps(ledger: Ledger) -> list[Found]:
    """Where all calls synchronise, a step is its most work and its transfers, unless ranks with as
    much work are late for its calls in turn."""
    digest, everyone = ledger.digest, np.arange(len(ledger.work))
    seats = [seat for member in digest.team.members for seat in member.seats if seat.regular]
    calls = float(np.median(digest.steps.calls))
    if calls < 2 or digest.hides_work or not all(seat.synchronising for seat in seats):
        return []
    # Members do not leave a call at quite the same time.
    transfer = (1 + thresholds.LEAVING_LATER) * digest.steps.transfer
    waited = np.maximum(ledger.wall - ledger.critical(ledger.work) - transfer, 0)
    floor_ns = thresholds.JITTER_FLOOR_NS + ledger.crowding * thresholds.CROWDED_FLOOR_NS
    if np.median(waited) < _reach(everyone) * ledger.ordinary(everyone) + calls * floor_ns:
        return []
    ledger.wall -= waited
    return [Found("rotating", waited)]


def _evened(ledger: Ledger, rows: Ints) -> Floats:
    """One rank's stop can be mended. Work that is unevenly dealt can only be spread."""
    work, ordinary = ledger.work[rows], ledger.ordinary(rows)
    if rows.size == 1:  # A lone stage has only its other steps to go by.
        usual = rolling_median(work[0], thresholds.EPISODE_STEPS)
        alike = ledger.shapes == 0
        return np.where(alike & (work > usual + 3 * ordinary), usual, work)
    jitter = ledger.jitter(rows)
    if rows.size <= 3:  # One stop in each step is much of their steps, and would pass for noise.
        jitter = min(jitter, quiet_variation(work.min(axis=0)))
    if jitter > ordinary:
        return np.asarray(np.minimum(work, work.mean(axis=0) + ordinary / 2))
    usual = lower_median(work)
    return np.where(work > usual + _least_stop(work - usual, jitter, ordinary, rows), usual, work)


def _least_stop(extra: Floats, jitter: float, ordinary: float, rows: Ints) -> float:
    """The extra work from which on a rank has stopped. Where many steps have a stop that is beyond
    doubt, some that are like those fall just short, so the line is drawn halfway to them."""
    certain = max(_reach(rows) * jitter, 2 * ordinary)
    most = extra.max(axis=0)
    if np.mean(most > certain) < thresholds.OFTEN:
        return certain
    latest_by_chance = (_reach(rows) - thresholds.SIGNIFICANCE / 4) * jitter
    return min(certain, max(float(np.median(most[most > certain])) / 2, latest_by_chance))


def _reach(rows: Ints) -> float:
    """In standard deviations, what the latest of so many ranks seldom passes."""
    return float(np.sqrt(2 * np.log(rows.size))) + thresholds.SIGNIFICANCE / 2
