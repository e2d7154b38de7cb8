"""What was measured beside a loss. A cause is one file with a function `find`, listed here."""

from __future__ import annotations

from collections.abc import Callable

from rankscope.analysis.why.causes import gpu_throttled, link_saturated, slow_link, starved
from rankscope.analysis.why.causes.inquiry import Inquiry, Reading

CAUSES: list[Callable[[Inquiry], list[Reading]]] = [
    gpu_throttled.find,
    link_saturated.find,
    slow_link.find,
    starved.find,
]


def find_readings(inquiry: Inquiry) -> list[Reading]:
    return [reading for find in CAUSES for reading in find(inquiry)]
