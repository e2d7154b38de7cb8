"""What each rank sent to each other over the network."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.model.links import LINKS, slow_links
from rankscope.model.query import records
from rankscope.store.run import Run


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


def summarise_links(run: Run) -> list[LinkSummary]:
    """The slow ones first, and then from the lowest rate up."""
    if not run.row_count("links"):
        return []
    slow = {
        (link.from_rank, link.to_rank): link.bytes_per_s / link.usual_bytes_per_s
        for link in reversed(slow_links(run))
    }
    rows = records(
        run,
        f"""SELECT from_rank, to_rank, sum(steps)::BIGINT AS steps, sum(bytes)::BIGINT AS bytes,
                   sum(busy_ns)::BIGINT AS busy_ns,
                   round(sum(bytes) / (sum(busy_ns) / 1e9), 3) AS bytes_per_s
            FROM {LINKS} GROUP BY from_rank, to_rank ORDER BY bytes_per_s, from_rank, to_rank""",
    )
    links = []
    for row in rows:
        share = slow.get((row["from_rank"], row["to_rank"]))
        links.append(LinkSummary(**row, slow=share is not None, share_of_usual=share))
    return sorted(links, key=lambda link: not link.slow)
