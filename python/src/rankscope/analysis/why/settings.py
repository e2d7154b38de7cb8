"""What counts as stalled, and what as late."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.words import format_ns

STALLED_AFTER_NS = 10_000_000_000


@dataclass(frozen=True)
class MinLateness:
    """The least loss that is slow: a share of the time or, if given, a time for each call."""

    share: float = 0.1
    call_ns: int | None = None

    def of(self, wall_ns: float, calls: float) -> float:
        """In nanoseconds, for a stretch of time with so many calls."""
        return self.share * wall_ns if self.call_ns is None else self.call_ns * calls

    def __str__(self) -> str:
        if self.call_ns is None:
            return f"{100 * self.share:g}% of the time"
        return f"{format_ns(self.call_ns)} a call"


@dataclass(frozen=True)
class Settings:
    """What the user may say about slow jobs."""

    minimum: MinLateness = MinLateness()
    expected: tuple[str, ...] = ()  # Spans that are meant.
