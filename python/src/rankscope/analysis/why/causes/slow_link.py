"""The network between two ranks was slower than between the others."""

from __future__ import annotations

from dataclasses import asdict

from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.verdict import Evidence, ranks_of, sentence
from rankscope.analysis.words import format_bytes, format_ns
from rankscope.model.links import SlowLink, slow_links

_EXPLAINS = 0.5  # Of the loss. Less than half is not the reason.
_MOST_NAMED = 3


def find(inquiry: Inquiry) -> list[Reading]:
    # It makes calls slow, and no rank's own work.
    links = slow_links(inquiry.run) if inquiry.pattern == "slow_transfer" else []
    ranks = set(ranks_of(inquiry.parties))
    readings = []
    for link in links:
        ends = {link.from_rank, link.to_rank}
        inside_ns = sum(
            max(0, min(end, link.to_ns) - max(start, link.from_ns))
            for start, end in inquiry.stretches
        )
        if link.comm_id in inquiry.job.communicators and ends & ranks and inside_ns:
            lost_ns = link.lost_ns * inside_ns / (link.to_ns - link.from_ns)
            explains = lost_ns >= _EXPLAINS * inquiry.late_ns
            readings.append(
                Reading(_evidence(link), f"{_name(link)} is slow" if explains else None)
            )
    return readings[:_MOST_NAMED]


def _evidence(link: SlowLink) -> Evidence:
    words = (
        f"{_name(link)} carried {format_bytes(link.bytes_per_s)}/s, against"
        f" {format_bytes(link.usual_bytes_per_s)}/s between other ranks, which cost it"
        f" {format_ns(link.lost_ns)}"
    )
    ranks = sorted(rank for rank in {link.from_rank, link.to_rank} if rank is not None)
    return Evidence("slow_link", sentence(words), ranks, asdict(link))


def _name(link: SlowLink) -> str:
    sender, receiver = (
        "an unknown rank" if rank is None else f"rank {rank}"
        for rank in (link.from_rank, link.to_rank)
    )
    return f"the link from {sender} to {receiver}"
