"""What counts as stalled, and what as late."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rankscope.analysis.words import format_ns

STALLED_AFTER_NS = 10_000_000_000


@dataclass(frozen=True)
class MinLateness:
    """A share of the time that the job would take undelayed or, if given, a time for each call."""

    share: float = 0.1
    call_ns: int | None = None

    def of(self, wall_ns: Any, calls: Any) -> Any:
        """In nanoseconds, for a stretch of time with so many calls. Takes numbers or arrays."""
        return self.share * wall_ns if self.call_ns is None else self.call_ns * calls + 0 * wall_ns

    def __str__(self) -> str:
        if self.call_ns is None:
            return f"{100 * self.share:g}% of the time"
        return f"{format_ns(self.call_ns)} a call"
