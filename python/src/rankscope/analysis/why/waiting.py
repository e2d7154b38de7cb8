"""How long calls waited for their last member."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from rankscope.analysis.why.matching import Matching
from rankscope.model.clocks import with_arrivals


@dataclass(frozen=True)
class Awaited:
    """How long others waited for a party in one channel. `seq` and on describe the worst call."""

    party_key: int
    channel: int
    comm_key: int
    by_clock: bool
    total_ns: float  # For each call, the longest that any member waited for it.
    bound_ns: int | None  # Of the clocks, already taken off.
    operations: int
    origins: list[str]
    seq: int
    kind: str
    op_key: int | None
    device_key: int | None


def _waits_by_clock(matching: Matching, where: str) -> str:
    """A row for each leg of a call that does not synchronise, with its `wait_ns` on the last.

    Only waiting that is certain counts: the clocks' bounds are taken off, a clock that was
    not measured is compared only with itself, and a leg that was over before the last member
    arrived (a buffered send, a leaf of a reduction) did not wait. A nonblocking call arrives twice:
    when it is posted, and when its thread comes to wait, since MPI may move no data before that.
    """
    legs = f"""(SELECT *, duration_ns - blocked_ns AS posted_ns FROM {matching.legs}
                WHERE NOT synchronising AND start_ns IS NOT NULL AND {where}
                  AND NOT {matching.imported})"""
    return matching.scratch.table(
        f"""WITH leg AS {with_arrivals(matching.scratch, legs)}, latest AS (
                SELECT channel, seq, tag, unnest([{_latest("0")},
                       {_latest("posted_ns")} FILTER (posted_ns > 0)]) AS late
                FROM leg GROUP BY channel, seq, tag
            ), pair AS (
                SELECT *, clock_key = late.clock_key AS one_clock,
                       if(one_clock, 0, doubt_ns + late.doubt_ns) AS bound_ns,
                       if(one_clock, late.local_ns - local_ns, late.arrive_ns - arrive_ns)
                           + late.after_ns - posted_ns AS gap_ns
                FROM leg JOIN latest USING (channel, seq, tag)
            )
            SELECT late.party AS late_party, party, start_ns + posted_ns AS from_ns,
                   channel, seq, tag, bound_ns,
                   gap_ns - bound_ns AS wait_ns
            FROM pair WHERE gap_ns > bound_ns AND blocked_ns >= gap_ns - bound_ns"""
    )


def _latest(after_ns: str) -> str:
    """The last leg to arrive, if each does so that long after its start."""
    return f"""arg_max(struct_pack(party, clock_key, local_ns, arrive_ns, doubt_ns,
                                   after_ns := {after_ns}::BIGINT), arrive_ns + {after_ns})"""


def measure_awaited(matching: Matching, party_keys: Collection[int]) -> list[Awaited]:
    theirs = matching.among("party", party_keys)
    seats = [seat for seat in matching.seats if seat.party_key in party_keys]
    channels = matching.among("channel", {seat.channel for seat in seats})
    rows = matching.run.sql(
        f"""WITH leg AS MATERIALIZED (FROM {matching.legs} WHERE {theirs}), late AS (
                SELECT leg.*, longest_ns - blocked_ns AS late_ns, NULL::BIGINT AS bound_ns
                FROM leg JOIN {matching.meetings} USING (channel, seq) WHERE synchronising
                UNION ALL
                SELECT leg.*, late_ns, bound_ns FROM leg JOIN (
                    SELECT late_party AS party, channel, seq, tag, max(wait_ns) AS late_ns,
                           max(bound_ns) AS bound_ns
                    FROM (FROM {_waits_by_clock(matching, channels)}
                          -- One wait for several calls counts once.
                          QUALIFY row_number() OVER (PARTITION BY party, late_party, from_ns
                                                     ORDER BY wait_ns DESC, channel, seq, tag) = 1)
                    GROUP BY ALL
                ) USING (party, channel, seq, tag)
            )
            SELECT party AS party_key, channel, any_value(comm_key) AS comm_key,
                   NOT synchronising AS by_clock, sum(late_ns::DOUBLE) AS total_ns,
                   max(bound_ns) AS bound_ns, count(DISTINCT op_key) AS operations,
                   coalesce(list_sort(list(DISTINCT origin) FILTER (origin IS NOT NULL)), [])
                       AS origins,
                   unnest(arg_max(struct_pack(seq, kind, op_key, device_key), (late_ns, seq)))
            FROM late WHERE late_ns > 0 GROUP BY party, channel, synchronising
            ORDER BY total_ns DESC, channel"""
    )
    return [Awaited(**row) for row in rows.to_pylist()]
