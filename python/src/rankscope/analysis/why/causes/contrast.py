"""When a device's reading explains a loss: it held then, and not where nothing was lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from rankscope.analysis.why.causes.inquiry import Inquiry
from rankscope.model.query import Row
from rankscope.model.stretches import Exposure

# Busy cards and links touch their limits now and then at no cost. A fifth of the time is a habit.
_OFTEN = 0.2
# Shares that come from a few samples are rough, so only twice another's counts as more.
_STANDS_OUT = 2
# Other times are a fair comparison if they were read for this share of the time of the loss.
_COMPARABLE = 0.25
# In these patterns the same ranks lost nothing in the rest of the run.
_PASSING = ("episode", "pauses", "drift", "slow_transfer")


@dataclass(frozen=True)
class Seen:
    """One device, during a loss and at other times."""

    inside: Exposure
    outside: Exposure
    row: Row

    @classmethod
    def of(cls, row: Row) -> Seen:
        return cls(Exposure(**row["inside"]), Exposure(**row["outside"]), row)


def explains(inquiry: Inquiry, own: Seen, peers: Sequence[Seen]) -> bool:
    """Time that was not read counts against it, so a glimpse of a long loss explains nothing."""
    if not own.inside.held_ns >= _OFTEN * _length_ns(inquiry) > 0:
        return False
    usual = []
    if shares := [peer.inside.share for peer in peers if peer.inside.read_ns]:
        usual.append(median(shares))
    if inquiry.pattern in _PASSING and own.outside.read_ns >= _COMPARABLE * own.inside.read_ns:
        usual.append(own.outside.share)
    return all(own.inside.share > _STANDS_OUT * share for share in usual)


def _length_ns(inquiry: Inquiry) -> int:
    """A stretch may be open-ended, but is no longer than the run."""
    run_ns = (inquiry.run.end_ns or 0) - (inquiry.run.start_ns or 0)
    return min(run_ns, sum(end - start for start, end in inquiry.stretches))
