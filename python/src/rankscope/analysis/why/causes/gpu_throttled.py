"""A late rank's GPU was throttled while it was late, and its peers' were not."""

from __future__ import annotations

from collections import defaultdict

from rankscope.analysis.why.causes.contrast import Seen, explains
from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of, sentence
from rankscope.model.query import records
from rankscope.model.readings import load_cards, throttling_sql
from rankscope.model.scratch import Scratch
from rankscope.model.stretches import EXPOSURES_SQL, with_inside


def find(inquiry: Inquiry) -> list[Reading]:
    if not (inquiry.devices and inquiry.stretches and inquiry.run.row_count("gpu")):
        return []
    seen = _by_party(inquiry)
    peers = [seen[peer] for peer in inquiry.peers if peer in seen]
    throttled: dict[str, list[Party]] = defaultdict(list)
    for party in inquiry.parties:
        if party in seen and explains(inquiry, seen[party], peers):
            throttled[inquiry.devices[party]].append(party)
    clause = _clause(inquiry, [party for users in throttled.values() for party in users])
    return [
        Reading(_evidence(inquiry, device, users, seen[users[0]]), None if index else clause)
        for index, (device, users) in enumerate(throttled.items())
    ]


def _by_party(inquiry: Inquiry) -> dict[Party, Seen]:
    """A card's counter and its samples each miss some throttling, so the higher of them counts."""
    with Scratch(inquiry.run) as scratch:
        gpu, cards = load_cards(scratch, set(inquiry.devices.values()))
        rows = records(
            inquiry.run,
            f"""SELECT device, {EXPOSURES_SQL},
                    mode(reasons ORDER BY reasons) FILTER (inside_ns > 0) AS reasons,
                    min(sm_clock_mhz) FILTER (inside_ns > 0 AND held > 0) AS lowest_mhz
                FROM {with_inside(scratch, throttling_sql(gpu), inquiry.stretches)}
                GROUP BY device, measure
                ORDER BY sum(held * inside_ns), sum(weight * inside_ns), measure""",
        )
    by_card = {row["device"]: Seen.of(row) for row in rows}
    return {
        party: by_card[cards[name]]
        for party, name in inquiry.devices.items()
        if cards.get(name) in by_card
    }


def _clause(inquiry: Inquiry, throttled: list[Party]) -> str | None:
    """Throttling slows a rank's work. It does not slow transfer, or make ranks take turns at being
    late, and a few cards do not make many ranks late."""
    if inquiry.pattern in ("slow_transfer", "rotating") or 2 * len(throttled) < len(
        inquiry.parties
    ):
        return None
    if len(inquiry.parties) == 1:
        return "its GPU is throttled"
    names = inquiry.job.names(throttled)
    if len(throttled) == 1:
        return f"the GPU of {names} is throttled"
    return f"the GPUs of {names} are throttled"


def _evidence(inquiry: Inquiry, device: str, users: list[Party], seen: Seen) -> Evidence:
    share, reasons, lowest_mhz = seen.inside.share, seen.row["reasons"], seen.row["lowest_mhz"]
    words = f"{inquiry.job.names(users)}'s GPU {device} was throttled {share:.0%} of that time"
    words += f" ({reasons})" if reasons else ""
    words += f", down to {lowest_mhz:.0f} MHz" if lowest_mhz else ""
    data = {"device": device, "share": round(share, 4), "reasons": reasons}
    return Evidence("gpu_throttled", sentence(words), ranks_of(users), data)
