"""Who waited for a late rank, and what was measured beside a loss."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from rankscope.analysis.why.causes import find_readings
from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.loss.account import Account, Explained
from rankscope.analysis.why.loss.arrays import runs
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.loss.teams import Member
from rankscope.analysis.why.waiting import Awaited, measure_awaited
from rankscope.model.job import Party
from rankscope.model.query import records

# The evidence shows where others waited for so many of the culprits.
_SHOWN = 64
# Workers that take over a slow one's tasks are as busy as it is, to within this share.
_AS_BUSY = 0.1
# A cause is asked about no more stretches than this. The shortest breaks between them are closed.
_STRETCHES = 256


def find_awaited(study: Study, culprits: list[Member]) -> dict[Party, list[Awaited]]:
    """For each that someone waited for, its channels: the most telling first."""
    shown = {member.key: member for member in culprits[:_SHOWN]}
    found: dict[Party, list[Awaited]] = defaultdict(list)
    for row in measure_awaited(study.matching, shown) if shown else ():
        found[shown[row.party_key].party].append(row)
    for member in shown.values():
        if rows := found.get(member.party):
            # Of the channels with much of the waiting, that with the fewest calls is nearest to
            # one call a step. One with hardly any, such as a last barrier, has no steps.
            seats = {seat.channel: seat for seat in member.seats}
            rare = {
                r.channel for r in rows if r.channel not in seats or not seats[r.channel].regular
            }
            much_ns = next((row for row in rows if row.channel not in rare), rows[0]).total_ns / 2
            rows.sort(
                key=lambda r: (
                    r.channel in rare,
                    r.total_ns < much_ns,
                    r.by_clock,
                    0 if r.channel in rare else seats[r.channel].calls,
                )
            )
    return found


def find_waiters(account: Account, rows: set[int]) -> list[Party]:
    """The rest of their team."""
    members = account.digest.team.members
    own = np.nanmean(account.digest.sums.own, axis=1)
    takes_over = (own > (1 - _AS_BUSY) * own[list(rows)].max()) & account.digest.team.has_workers
    return [m.party for row, m in enumerate(members) if row not in rows and not takes_over[row]]


def read_beside(study: Study, account: Account, loss: Explained) -> list[Reading]:
    found, digest, matching = loss.found, account.digest, study.matching
    if digest.cuts_ns is None:
        return []
    members, steps = digest.team.members, digest.steps
    late = [members[row] for row in found.ranks or found.extra or range(len(members))]
    edges = np.array([(steps.start_ns[a], steps.end_ns[b - 1]) for a, b in runs(found.lost > 0)])
    breaks = np.sort(np.argsort(edges[:-1, 1] - edges[1:, 0])[: _STRETCHES - 1])
    starts, ends = edges[[0, *(breaks + 1)], 0], edges[[*breaks, -1], 1]
    peers = [members[row] for row in loss.peers if members[row] not in late]
    extra_ns = [float(ns.sum()) for ns in found.extra.values()] or [found.ns]
    return find_readings(
        Inquiry(
            matching.run,
            matching.job,
            found.pattern,
            [member.party for member in late],
            [member.party for member in peers],
            list(zip(starts.tolist(), ends.tolist(), strict=True)),
            float(np.mean(extra_ns)),
            _devices(study, late + peers),
        )
    )


def _devices(study: Study, members: list[Member]) -> dict[Party, str]:
    matching = study.matching
    if not matching.run.row_count("gpu"):
        return {}
    parties = {member.key: member.party for member in members}
    rows = records(
        matching.run,
        f"""SELECT party, device
            FROM (SELECT party, mode(device_key) AS device_key FROM {matching.rows}
                  WHERE {matching.among("party", parties)} GROUP BY party)
            JOIN (SELECT DISTINCT unnest([uuid, partition]) AS device FROM model.gpu_readings)
            ON device_key = hash(device) AND device IS NOT NULL""",
    )
    return {parties[row["party"]]: row["device"] for row in rows}
