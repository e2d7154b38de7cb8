"""The collector's clock, and what is known about each source's offset from it."""

from __future__ import annotations

import time

from rankscope.store.collector_clocks import DRIFT_DIVISOR

MILLISECOND_NS = 1_000_000
SECOND_NS = 1_000_000_000

# The oldest that a heartbeat's `clock_max_ns` can be.
_OLDEST_BEACON_NS = 20 * SECOND_NS


class SteadyClock:
    """Unix time from one anchor, so that it never steps."""

    def __init__(self) -> None:
        self.anchor_ns = time.time_ns() - time.monotonic_ns()

    def __call__(self) -> int:
        return self.anchor_ns + time.monotonic_ns()


class OffsetEstimate:
    """An interval that holds (a source's clock - the collector's).

    It widens with time, as far as the clocks can have drifted, and each heartbeat narrows it.
    """

    __slots__ = ("_high_ns", "_low_ns", "_reported_ns", "_updated_ns")

    def __init__(self) -> None:
        self._updated_ns = 0
        self._low_ns: int | None = None
        self._high_ns: int | None = None
        self._reported_ns: int | None = None

    def observe(self, sent_ns: int, arrived_ns: int, clock_max_ns: int | None) -> None:
        elapsed_ns = arrived_ns - self._updated_ns
        drift_ns = elapsed_ns // DRIFT_DIVISOR
        low = fresh_low = sent_ns - arrived_ns
        if self._low_ns is not None:
            low = max(low, self._low_ns - drift_ns)
        high = None if self._high_ns is None else self._high_ns + drift_ns
        fresh_high = None
        if clock_max_ns is not None:
            # A minimum that has fallen was measured since the heartbeat before.
            fell = self._low_ns is not None and (
                self._reported_ns is None or clock_max_ns < self._reported_ns
            )
            age_ns = elapsed_ns if fell else _OLDEST_BEACON_NS
            fresh_high = clock_max_ns + age_ns // DRIFT_DIVISOR
            high = fresh_high if high is None else min(high, fresh_high)
        if high is not None and high < low:  # A clock jumped, as when a machine is suspended.
            low = fresh_low
            high = fresh_high if fresh_high is not None and fresh_high >= low else None
        self._low_ns, self._high_ns = low, high
        self._reported_ns = clock_max_ns
        self._updated_ns = arrived_ns

    def offset_and_bound(self) -> tuple[int, int] | None:
        """None until a beacon has made the round trip."""
        if self._low_ns is None or self._high_ns is None:
            return None
        offset_ns = (self._low_ns + self._high_ns) // 2
        return offset_ns, self._high_ns - offset_ns
