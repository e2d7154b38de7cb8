"""Calls that take longer than they did, or than their like: `slow_transfer`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankscope.analysis.why.loss import thresholds, transfer
from rankscope.analysis.why.loss.arrays import Floats, runs
from rankscope.analysis.why.loss.ledger import Found, Ledger
from rankscope.analysis.why.loss.patterns.slowing import rise
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.loss.transfer import SlowChannel


def take(ledger: Ledger, study: Study, stops: Floats) -> list[Found]:
    """`stops` is what `long_steps` has taken from the calls."""
    found = []
    if ledger.digest.found_by != "time":
        found = _slower_than_before(ledger, study)
        stops = stops if found else stops + _now_and_then(ledger)
    if stops.any():
        data = {"channels": [], "now_and_then": True}
        found.append(replace(_on_channels(ledger, stops, []), data=data))
    if linked := _on_a_link(ledger, study, found):
        return linked
    known = {slow.channel for loss in found for slow in loss.data.get("channels", ())}
    others = [slow for slow in study.slow_siblings if slow.channel not in known]
    if always := transfer.of_team(others, ledger.digest):
        lost = _take_from_calls(ledger, np.ones_like(ledger.wall), always[0].lost_ns)
        found.append(_on_channels(ledger, lost, always))
    return found


def _slower_than_before(ledger: Ledger, study: Study) -> list[Found]:
    """What the steps have gained beyond their work."""
    digest, lost = ledger.digest, rise(ledger, ledger.wall - ledger.critical(ledger.work))
    if not lost.any():
        return []
    ledger.wall -= lost
    channels = transfer.slower_than_before(study.matching, digest, lost, study.shifts)
    seats = (seat for member in digest.team.members for seat in member.seats)
    if channels or digest.cuts_ns is None or not all(seat.synchronising for seat in seats):
        return [_on_channels(ledger, lost, channels)]
    return [Found("rotating", lost)]  # The calls are as fast as ever: ranks wait within a step.


def _now_and_then(ledger: Ledger) -> Floats:
    """Stops inside calls that are too frequent to stand out as pauses, as on a lossy network."""
    steps = ledger.digest.steps
    alike = (ledger.shapes == 0) & (steps.calls == np.median(steps.calls))
    if alike.sum() < 2 * thresholds.EPISODE_STEPS:
        return np.zeros_like(ledger.wall)
    in_calls = np.minimum(steps.transfer, ledger.wall - ledger.critical(ledger.work))
    longer = in_calls - np.quantile(in_calls[alike], 0.25)
    stopped = alike & ledger.is_pause(ledger.wall - longer, thresholds.PAUSE_FACTOR)
    lost = np.where(stopped & (len(runs(stopped)) >= thresholds.EPISODE_STEPS), longer, 0)
    ledger.wall -= lost
    return lost


def _on_a_link(ledger: Ledger, study: Study, found: list[Found]) -> list[Found]:
    """Sampled network steps name the two ends, also of a link that was slow from the start."""
    steps = ledger.digest.steps
    rows = {member.party.rank: row for row, member in enumerate(ledger.team.members)}
    for link in study.slow_links:
        during = (steps.end_ns > link.from_ns) & (steps.start_ns < link.to_ns)
        if not during.any() or link.from_rank not in rows or link.to_rank not in rows:
            continue
        ends, data = sorted({rows[link.from_rank], rows[link.to_rank]}), {"link": link}
        for loss in found:
            if link.lost_ns >= thresholds.EXPLAINS * loss.ns and loss.lost[during].any():
                named = replace(loss, pattern="slow_transfer", ranks=ends, data=loss.data | data)
                return [named if other is loss else other for other in found]
        lost = _take_from_calls(ledger, during.astype(np.float64), link.lost_ns)
        return [*found, Found("slow_transfer", lost, ends, data=data)]
    return []


def _take_from_calls(ledger: Ledger, steps: Floats, ns: float) -> Floats:
    """No more than those steps spend beyond their work: what runs beside work delays nothing."""
    in_calls = steps * np.maximum(ledger.wall - ledger.critical(ledger.work), 0)
    lost = in_calls * min(1, ns / max(in_calls.sum(), 1))
    ledger.wall -= lost
    return np.asarray(lost)


def _on_channels(ledger: Ledger, lost: Floats, channels: list[SlowChannel]) -> Found:
    keys = {slow.channel for slow in channels}
    ranks = [
        row
        for row, member in enumerate(ledger.team.members)
        if not keys or any(seat.channel in keys for seat in member.seats)
    ]
    return Found("slow_transfer", lost, ranks, data={"channels": channels})
