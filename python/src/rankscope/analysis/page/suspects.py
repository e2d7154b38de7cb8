"""What the page draws hot. It follows the verdict, so that the charts and the badge agree."""

from __future__ import annotations

from collections.abc import Mapping

from rankscope.analysis.why.verdict import Loss, Verdict, ranks_of

_ROWS = 16  # One hot row among a thousand would be thinner than a pixel.
_LEAST_PART = 0.25  # A loss that is smaller than this part of the largest is listed, but not hot.


def is_fault(loss: Loss, why: Verdict) -> bool:
    largest = max((each.ns for each in why.losses if not each.expected), default=0)
    return why.verdict == "slow" and not loss.expected and loss.ns >= _LEAST_PART * largest


def suspects(why: Verdict) -> set[int]:
    """The culprits, and the ranks of a heavy stage."""
    stages = [x for x in why.losses if x.pattern == "uneven_stages" and is_fault(x, why)]
    return {*ranks_of(why.culprits), *(rank for loss in stages for rank in loss.ranks)}


def choose_ranks(weights: Mapping[int, float], why: Verdict) -> list[int]:
    """All of a few ranks. Of many, the suspects and the heaviest, leaving a row for the rest."""
    if len(weights) <= _ROWS:
        return sorted(weights)
    first = suspects(why)
    ranked = sorted(weights, key=lambda rank: (rank not in first, -weights[rank], rank))
    return sorted(ranked[: _ROWS - 1])
