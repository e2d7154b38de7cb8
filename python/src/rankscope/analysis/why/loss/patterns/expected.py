"""Spans that the user declared as meant."""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows
from rankscope.analysis.why.verdict import Pattern


def take(ledger: Ledger) -> list[Found]:
    """What all ranks spend in them in every step is just work, and stays."""
    meant_ns = ledger.digest.meant_ns
    if meant_ns is None or not meant_ns.any():
        return []
    spent = np.minimum(ledger.digest.sums.expected, ledger.work)
    extra = np.maximum(spent - np.median(spent.min(axis=0)), 0)
    steps = extra.max(axis=0) > thresholds.JITTER_FLOOR_NS
    steps |= meant_ns > thresholds.PAUSE_FACTOR * np.median(meant_ns) + thresholds.JITTER_FLOOR_NS
    if not steps.any():
        return []
    totals = extra.sum(axis=1)
    ranks = [int(row) for row in np.flatnonzero(totals > totals.max() / 4)]
    lost = ledger.mend(ledger.work - extra)
    pattern: Pattern = "steady_rank" if 2 * len(ranks) <= len(extra) else "rotating"
    if steps.mean() < 0.5:
        pattern = "pauses"
        # The calls that it makes, such as a gather for a checkpoint, are meant too.
        beyond = np.where(steps, np.maximum(ledger.wall - np.median(ledger.wall[~steps]), 0), 0)
        beyond = np.minimum(beyond, np.maximum(ledger.wall - ledger.critical(ledger.work), 0))
        beyond = np.minimum(beyond, meant_ns)
        ledger.wall -= beyond
        lost += beyond
    ranks = [] if pattern == "rotating" else ranks
    return [Found(pattern, lost, ranks, largest_rows(extra), ~steps, expected=True)]
