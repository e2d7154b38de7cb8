"""From ranks with more own time to culprits, and those who wait on them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from rankscope.analysis.why.graph import next_hops
from rankscope.analysis.why.lateness import AS_BUSY, Excess, Lateness
from rankscope.analysis.why.matching import MIN_PERIODS, WHOLE, Matching
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.verdict import (
    Party,
    in_order,
)
from rankscope.analysis.why.waiting import Awaited, measure_awaited


@dataclass(frozen=True)
class Culprit:
    excess: Excess
    awaited: list[Awaited]  # The most telling first.
    call_ns: float  # Its lateness, spread over its calls in that first channel.


def confirm(matching: Matching, lateness: Lateness, minimum: MinLateness) -> dict[Party, Culprit]:
    """The suspects for whom someone has waited."""
    suspects = lateness.suspects
    if not suspects:
        return {}
    awaited: dict[int, list[Awaited]] = defaultdict(list)
    for row in measure_awaited(matching, {excess.seat.party_key for excess in suspects.values()}):
        awaited[row.party_key].append(row)
    busiest = max(suspects, key=lambda party: lateness.own_share[party])
    calls = {(seat.party, seat.channel): seat.expected_calls for seat in matching.seats}
    culprits = {}
    for party in in_order(suspects):
        excess = suspects[party]
        # Work that runs beside a waiting call is hidden, so the ranks that wait in such calls make
        # all others look busy. Then only the busiest are known to be roots.
        behind = lateness.own_share[busiest] - lateness.own_share[party]
        if excess.overlapped and behind * excess.wall_ns > excess.minimum_ns / 2:
            continue
        rows = awaited[excess.seat.party_key]
        # A master's waiting is spread over all its workers.
        least_ns = excess.minimum_ns / 2 / max(1, excess.workers)
        if rows and sum(row.total_ns for row in rows) >= least_ns:
            # Of the channels with much of the waiting, that with the fewest calls is nearest to
            # one call a step. One with hardly any, such as a last barrier, has no steps.
            rare = {row.channel for row in rows if calls[party, row.channel] <= MIN_PERIODS}
            much_ns = next((row for row in rows if row.channel not in rare), rows[0]).total_ns / 2
            rows.sort(key=lambda r: (r.total_ns < much_ns, r.by_clock, calls[party, r.channel]))
            rows.sort(key=lambda row: row.channel in rare)
            share = excess.seat.expected_calls / calls[party, rows[0].channel]
            culprits[party] = Culprit(excess, rows, excess.total_ns / excess.calls * share)
    return culprits


def waiters(matching: Matching, lateness: Lateness, culprits: dict[Party, Culprit]) -> set[Party]:
    """Those who share a channel with a culprit, or with one who does, and are less busy."""
    edges: dict[Party | int, list[Party | int]] = defaultdict(list)
    for seat in matching.seats:
        if seat.channel != WHOLE:
            edges[seat.party].append(seat.channel)
            edges[seat.channel].append(seat.party)
    busiest = max(lateness.own_share[party] for party in culprits)
    if all(culprit.excess.workers for culprit in culprits.values()):
        busiest -= AS_BUSY  # Workers that take over its tasks do not wait.
    return {
        node
        for node in next_hops(edges, list(culprits))
        if isinstance(node, Party) and lateness.own_share.get(node, -1) < busiest
    }
