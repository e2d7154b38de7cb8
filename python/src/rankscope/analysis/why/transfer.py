"""Whether the transfer, a blocking call's shortest duration on any member, has slowed down."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

import numpy as np
import pyarrow as pa

from rankscope.analysis.why.matching import MIN_PERIODS, Matching, Seat
from rankscope.analysis.why.own_time import OwnTime
from rankscope.analysis.why.settings import MinLateness

_SLOWER_THAN_EARLIER = 1.5
_SLOWER_THAN_SIBLINGS = 2.0
_LEAST_SIBLINGS = 3


@dataclass(frozen=True)
class SlowTransfer:
    members: list[Seat]
    against_siblings: bool  # Else against the same calls earlier in the run.
    call_ns: float
    usual_call_ns: float
    calls: int


@dataclass(frozen=True)
class Split:
    """The time in synchronising calls, summed over ranks."""

    calls: int
    transfer_ns: float
    waiting_ns: float


def split_time(matching: Matching) -> Split:
    row = matching.run.sql(
        f"""SELECT count(*) AS calls, coalesce(sum(transfer_ns::DOUBLE * present), 0) AS transfer,
                   coalesce(sum(total_ns), 0) AS total
            FROM {matching.meetings} WHERE present > 1"""
    ).to_pylist()[0]
    return Split(row["calls"], row["transfer"], row["total"] - row["transfer"])


def find_slow_transfers(
    matching: Matching, labels: dict[int, str | None], time: OwnTime, minimum: MinLateness
) -> list[SlowTransfer]:
    """Compares calls of one kind and about one size: with earlier ones, and with those of other
    communicators that have the same label and size."""
    label_table = matching.scratch.rows(
        pa.table(
            {
                "channel": pa.array(labels, pa.uint64()),
                "label": pa.array(labels.values(), pa.string()),
            }
        )
    )
    rows = matching.run.sql(
        f"""WITH channel AS (
                SELECT DISTINCT channel, last_seq, stride, periods FROM {matching.seat_table}
                WHERE periods > 0
            ), period AS (
                SELECT channel, size, kind_key, round(4 * log2(greatest(bytes, 1))) AS scale,
                       periods, (last_seq - seq) // stride AS back, count(*) AS calls,
                       median(transfer_ns) AS ns
                FROM {matching.meetings} JOIN channel USING (channel)
                WHERE blocking AND present >= 0.9 * size AND seq <= last_seq AND back < periods
                GROUP BY ALL
            ), quarter AS (
                SELECT channel, size, kind_key, scale, back * 4 // periods AS back, median(ns) AS ns
                FROM period GROUP BY ALL
            ), shape AS (
                SELECT channel, size, kind_key, scale, median(ns) AS usual_ns,
                       coalesce(min(ns) FILTER (back > 0), min(ns)) AS best_ns,
                       coalesce(arg_min(back, ns) FILTER (back > 0), 0) AS best_back
                FROM quarter GROUP BY ALL
            ), compared AS (
                SELECT shape.*,
                       if(label IS NOT NULL AND count(*) OVER siblings >= {_LEAST_SIBLINGS},
                          median(usual_ns) OVER siblings, NULL) AS sibling_ns
                FROM shape LEFT JOIN {label_table} USING (channel)
                WINDOW siblings AS (PARTITION BY label, size, kind_key, scale)
            ), summed AS (
                SELECT channel, back, sum(calls)::BIGINT AS calls, sum(calls * ns) AS ns,
                       sum(calls * if(back * 4 // periods <= best_back, best_ns, ns)) AS earlier,
                       sum(calls * coalesce(sibling_ns, ns)) AS siblings
                FROM period JOIN compared USING (channel, size, kind_key, scale) GROUP BY ALL
            )
            SELECT channel, list(summed ORDER BY back) AS periods FROM summed GROUP BY channel
            HAVING count_if(ns >= {_SLOWER_THAN_EARLIER} * least(earlier, siblings))
                   >= {MIN_PERIODS - 1}
            ORDER BY channel"""
    ).to_pylist()
    seats: dict[int, list[int]] = {row["channel"]: [] for row in rows}
    for index, seat in enumerate(matching.seats):
        if seat.channel in seats:
            seats[seat.channel].append(index)
    found = []
    for row in rows:
        walls = time.wall[seats[row["channel"]]]
        walls = walls[~np.isnan(walls)]
        members = [matching.seats[index] for index in seats[row["channel"]]]
        if walls.size and (slow := _judge(members, row["periods"], np.median(walls), minimum)):
            found.append(slow)
    return found


def _judge(
    members: list[Seat], periods: list[dict[str, float]], wall_ns: float, minimum: MinLateness
) -> SlowTransfer | None:
    """`periods` has the latest first. Slow is most of them, or every one of the last quarter."""
    for usual, factor in (("earlier", _SLOWER_THAN_EARLIER), ("siblings", _SLOWER_THAN_SIBLINGS)):
        is_slow = [
            period["ns"] >= factor * period[usual]
            and period["ns"] - period[usual] >= minimum.of(wall_ns, period["calls"])
            for period in periods
        ]
        slow = [period for period, flag in zip(periods, is_slow, strict=True) if flag]
        lately = all(is_slow[: max(MIN_PERIODS, len(periods) // 4)])
        if len(slow) >= MIN_PERIODS - 1 and (lately or 2 * len(slow) > len(periods)):
            return SlowTransfer(
                members,
                against_siblings=usual == "siblings",
                call_ns=median(period["ns"] / period["calls"] for period in slow),
                usual_call_ns=median(period[usual] / period["calls"] for period in slow),
                calls=int(sum(period["calls"] for period in slow)),
            )
    return None
