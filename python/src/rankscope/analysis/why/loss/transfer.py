"""Which calls are slow. A call's *transfer* is the least time for which a member was blocked."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Floats, runs
from rankscope.analysis.why.loss.digest import Digest
from rankscope.analysis.why.matching import Matching
from rankscope.model.alignment import Shift
from rankscope.model.kinds import RECV, SEND
from rankscope.model.query import records
from rankscope.model.steps import MIN_STEP_ENDS

# Calls of one kind are alike if their sizes are within a fourth root of two.
_SCALE = "round(4 * log2(greatest(bytes, 1)))"
# Channels with at least this part of the worst one's loss are named with it.
_AS_SLOW = 0.5


@dataclass(frozen=True)
class SlowChannel:
    channel: int
    against_siblings: bool  # Else against the same calls earlier in the run.
    call_ns: float
    usual_call_ns: float
    calls: int

    @property
    def lost_ns(self) -> float:
        return (self.call_ns - self.usual_call_ns) * self.calls


@dataclass(frozen=True)
class Split:
    """The time in synchronising calls, summed over ranks."""

    calls: int
    transfer_ns: float
    waiting_ns: float


def split_time(matching: Matching) -> Split:
    [row] = records(
        matching.run,
        f"""SELECT count(*) AS calls,
                   coalesce(sum(transfer_ns::DOUBLE * present), 0) AS transfer_ns,
                   coalesce(sum(total_ns - transfer_ns::DOUBLE * present), 0) AS waiting_ns
            FROM {matching.meetings}""",
    )
    return Split(**row)


def slower_than_before(
    matching: Matching, digest: Digest, lost: Floats, shifts: dict[str, Shift]
) -> list[SlowChannel]:
    """Compares the longest stretch that lost time with all steps before the first.

    A message's transfer is the time for which its receiver was blocked after it had been sent.
    """
    if digest.cuts_ns is None:
        return []
    start, stop = max(runs(lost > 0), key=lambda run: run[1] - run[0])
    edges = digest.cuts_ns[:, [0, max(1, np.flatnonzero(lost)[0]), start, stop]]
    windows = {f"edge{place}": edges[:, place] for place in range(4)}
    windows["party"] = pa.array([member.key for member in digest.team.members], pa.uint64())
    windows["offset_ns"] = np.array(
        [shifts[m.party.source or ""].offset_ns for m in digest.team.members]
    )
    rows = records(
        matching.run,
        f"""WITH call AS (
                SELECT channel, any_value(kind) AS kind, max(bytes) AS bytes,
                       greatest(0, least(
                           min(blocked_ns) FILTER (flow <> {SEND}),
                           max(start_ns + duration_ns - offset_ns) FILTER (flow = {RECV})
                               - min(start_ns - offset_ns) FILTER (flow = {SEND}))) AS transfer_ns,
                       bool_and(start_ns + duration_ns BETWEEN edge0 AND edge1) AS before,
                       bool_and(start_ns + duration_ns BETWEEN edge2 + 1 AND edge3) AS during
                FROM {matching.legs} JOIN {matching.scratch.rows(pa.table(windows))} USING (party)
                WHERE synchronising OR flow >= {SEND} GROUP BY channel, seq, tag
                HAVING count(*) > 1
            ), shape AS (
                SELECT channel, count_if(during) AS calls,
                       avg(transfer_ns) FILTER (during) AS ns,
                       median(transfer_ns) FILTER (before) AS usual_ns
                FROM call GROUP BY channel, if(kind = 'send', 'recv', kind::TEXT), {_SCALE}
                HAVING ns > usual_ns
            )
            SELECT channel, false AS against_siblings, sum(ns * calls) / sum(calls) AS call_ns,
                   sum(usual_ns * calls) / sum(calls) AS usual_call_ns, sum(calls)::BIGINT AS calls
            FROM shape GROUP BY channel""",
    )
    found = _worst([SlowChannel(**row) for row in rows])
    enough_ns = thresholds.EXPLAINS * lost[start:stop].sum()
    return found if sum(slow.lost_ns for slow in found) >= enough_ns else []


def slower_than_siblings(matching: Matching, labels: dict[int, str | None]) -> list[SlowChannel]:
    """Against communicators with the same label and size. This finds what was slow all along."""
    labelled = {
        seat.channel: labels[seat.comm_key]
        for seat in matching.seats
        if seat.synchronising and seat.regular and labels.get(seat.comm_key)
    }
    if len(labelled) < thresholds.LEAST_SIBLINGS:
        return []
    table = pa.table({"channel": pa.array(labelled, pa.uint64()), "label": list(labelled.values())})
    rows = records(
        matching.run,
        f"""WITH shape AS (
                SELECT channel, size, kind_key, {_SCALE} AS scale, count(*) AS calls,
                       median(transfer_ns) AS ns
                FROM {matching.meetings} WHERE present = size GROUP BY ALL
            ), compared AS (
                SELECT *, median(ns) OVER siblings AS usual_ns
                FROM shape JOIN {matching.scratch.rows(table)} USING (channel)
                WINDOW siblings AS (PARTITION BY label, size, kind_key, scale)
                QUALIFY count(*) OVER siblings >= {thresholds.LEAST_SIBLINGS}
                    AND ns >= {thresholds.SLOWER_THAN_SIBLINGS} * usual_ns
            )
            SELECT channel, true AS against_siblings, sum(ns * calls) / sum(calls) AS call_ns,
                   sum(usual_ns * calls) / sum(calls) AS usual_call_ns, sum(calls)::BIGINT AS calls
            FROM compared GROUP BY channel HAVING sum(calls) >= {MIN_STEP_ENDS}""",
    )
    return [SlowChannel(**row) for row in rows]


def _worst(channels: list[SlowChannel]) -> list[SlowChannel]:
    channels.sort(key=lambda slow: (-slow.lost_ns, slow.channel))
    return [slow for slow in channels if slow.lost_ns >= _AS_SLOW * channels[0].lost_ns]


def of_team(channels: list[SlowChannel], digest: Digest) -> list[SlowChannel]:
    ours = {seat.channel for member in digest.team.members for seat in member.seats}
    return _worst([slow for slow in channels if slow.channel in ours])
