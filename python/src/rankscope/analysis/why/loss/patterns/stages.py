"""A kind of work that is heavier than the others, as a stage of a pipeline."""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import lower_median
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows

# Stages with at least this part of the heaviest one's extra work are named with it.
_AS_HEAVY = 0.5


def take(ledger: Ledger) -> list[Found]:
    """The work must still be done, so mending spreads it evenly.

    A few ranks with little to do, such as a coordinator, are not there to take any of it.
    """
    levels = np.zeros(len(ledger.work))
    for rows in ledger.kinds:
        levels[rows] = lower_median(np.mean(ledger.work[rows], axis=1))
    typical = float(lower_median(levels))
    if levels.max() <= (1 + ledger.least(thresholds.LEAST_EXTRA)) * typical:
        return []
    lifted = np.maximum(levels, typical)
    heavy = levels - typical >= _AS_HEAVY * (levels.max() - typical)
    extra = ledger.work * np.where(heavy, 1 - typical / np.maximum(levels, 1), 0)[:, None]
    factors = np.where(levels < typical / 2, 1, lifted.mean() / np.maximum(lifted, 1))
    lost = ledger.mend(ledger.work * factors[:, None])
    ranks = [int(row) for row in np.flatnonzero(heavy)]
    data = {"factor": float(levels[heavy].mean() / max(typical, 1))}
    return [Found("uneven_stages", lost, ranks, largest_rows(extra), data=data)]
