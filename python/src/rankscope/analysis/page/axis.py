"""The time axis that the page's charts share."""

from __future__ import annotations

from dataclasses import dataclass

_LEAST_STEPS = 12


@dataclass(frozen=True)
class Axis:
    """`buckets` of `bucket_ns` from `start_ns`, which is a multiple of it."""

    start_ns: int
    bucket_ns: int
    buckets: int

    @classmethod
    def over(cls, start_ns: int, end_ns: int, most: int) -> Axis:
        """About `most` buckets or fewer, of a round length."""
        rounds = (digit * 10**power for power in range(3, 20) for digit in (1, 2, 5))
        bucket_ns = next(length for length in rounds if length * most >= end_ns - start_ns)
        return cls._of(start_ns, end_ns, bucket_ns)

    @classmethod
    def in_steps(cls, start_ns: int, end_ns: int, most: int, step_ns: int) -> Axis:
        """Buckets of whole steps, where there are enough. Others would beat against the steps."""
        steps = (end_ns - start_ns) // max(step_ns, 1)
        if step_ns <= 0 or steps < _LEAST_STEPS:
            return cls.over(start_ns, end_ns, most)
        return cls._of(start_ns, end_ns, step_ns * (steps // most + 1))

    @classmethod
    def _of(cls, start_ns: int, end_ns: int, bucket_ns: int) -> Axis:
        first, last = start_ns // bucket_ns, end_ns // bucket_ns
        return cls(first * bucket_ns, bucket_ns, last - first + 1)
