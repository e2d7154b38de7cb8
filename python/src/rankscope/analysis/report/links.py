"""What each rank sent to each other over the network."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from rankscope.analysis.merging.tally import Group, Tally, Totals, in_order, total
from rankscope.analysis.stats import thousandths
from rankscope.model.links import LINKS, slow_links
from rankscope.store.run import Run

_Ends = tuple[int | None, int | None]
_SENT = Tally(
    ("from_rank", "to_rank"), {name: total(name) for name in ("steps", "bytes", "busy_ns")}
)


@dataclass(frozen=True)
class LinkSummary:
    """Over all communicators. The counts are those of the sampled calls."""

    from_rank: int | None
    to_rank: int | None
    steps: int
    bytes: int
    busy_ns: int
    bytes_per_s: float
    slow: bool
    share_of_usual: float | None  # Of a slow link's rate, while it was slow.


class LinksDigest(msgspec.Struct):
    sent: list[Group] = []
    slow: list[tuple[_Ends, int, float]] = []  # With the time lost, and the share of the usual.


def digest_links(run: Run) -> LinksDigest:
    """A link is judged in each part, against its like in that part."""
    if not run.row_count("links"):
        return LinksDigest()
    slow = [
        ((link.from_rank, link.to_rank), link.lost_ns, link.bytes_per_s / link.usual_bytes_per_s)
        for link in slow_links(run)
    ]
    return LinksDigest(_SENT.of(run, LINKS), slow)


class LinkTotals:
    def __init__(self) -> None:
        self._sent = Totals(_SENT)
        self._costliest: dict[_Ends, tuple[int, float]] = {}

    def add(self, digest: LinksDigest) -> None:
        self._sent.add(digest.sent)
        for ends, lost_ns, share in digest.slow:
            if ends not in self._costliest or lost_ns > self._costliest[ends][0]:
                self._costliest[ends] = lost_ns, thousandths(share)

    def summarise(self) -> list[LinkSummary]:
        """The slow ones first, and then from the lowest rate up."""
        links = []
        for row in self._sent.rows():
            _, share = self._costliest.get((row["from_rank"], row["to_rank"]), (0, None))
            rate = thousandths(row["bytes"] / (row["busy_ns"] / 1e9))
            links.append(
                LinkSummary(**row, bytes_per_s=rate, slow=share is not None, share_of_usual=share)
            )
        return sorted(
            links, key=lambda k: in_order(not k.slow, k.bytes_per_s, k.from_rank, k.to_rank)
        )
