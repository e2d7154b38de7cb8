"""The time axis that the page's charts share."""

from __future__ import annotations

from dataclasses import dataclass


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
        first, last = start_ns // bucket_ns, end_ns // bucket_ns
        return cls(first * bucket_ns, bucket_ns, last - first + 1)
