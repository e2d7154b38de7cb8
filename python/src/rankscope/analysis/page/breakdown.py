"""Where the ranks' time went: over the run, and by rank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.samples import Samples
from rankscope.analysis.page.suspects import choose_ranks
from rankscope.analysis.why.verdict import Verdict
from rankscope.model.query import records
from rankscope.store.run import Run

_NAMES = 7  # As many as there are colours to tell apart.


@dataclass(frozen=True)
class Activity:
    what: Literal["span", "other spans", "untimed", "call"]
    name: str | None = None


@dataclass(frozen=True)
class RankTime:
    rank: int | None  # None for the mean of the other ranks.
    ns: list[int]  # For each activity.


@dataclass(frozen=True)
class Breakdown:
    axis: Axis
    ranks: int
    activities: list[Activity]
    shares: list[list[float] | None]  # By bucket, then activity. None where there was no rank.
    rows: list[RankTime]


def breakdown(run: Run, samples: Samples, why: Verdict) -> Breakdown | None:
    spans = _chief_spans(run, samples, why)
    known = [Activity("span", name) for name in spans]
    known += [Activity("other spans"), Activity("untimed"), Activity("call")]
    other, untimed, call = range(len(spans), len(known))
    counts = records(
        run,
        f"""SELECT rank, bucket, activity, sum(samples)::BIGINT AS samples FROM (
                SELECT *, CASE WHEN in_call THEN {call} WHEN in_call IS NULL THEN {untimed}
                    ELSE coalesce(list_position($spans::TEXT[], name) - 1, {other}) END AS activity
                FROM {samples.table})
            GROUP BY GROUPING SETS ((rank, activity), (bucket, activity))""",
        {"spans": spans},
    )
    if not counts:
        return None
    used = sorted({row["activity"] for row in counts})
    by_rank: dict[int, Counter[int]] = defaultdict(Counter)
    by_bucket: dict[int, Counter[int]] = defaultdict(Counter)
    for row in counts:
        tally = by_bucket[row["bucket"]] if row["rank"] is None else by_rank[row["rank"]]
        tally[row["activity"]] = row["samples"]

    def mean_of(ranks: Collection[int]) -> list[int]:
        each_ns = samples.every_ns / len(ranks)
        return [round(each_ns * sum(by_rank[rank][index] for rank in ranks)) for index in used]

    shown = choose_ranks({rank: t.total() - t[call] for rank, t in by_rank.items()}, why)
    rows = [RankTime(rank, mean_of([rank])) for rank in shown]
    if others := by_rank.keys() - set(shown):
        rows.append(RankTime(None, mean_of(others)))
    tallies = [by_bucket[bucket] for bucket in range(samples.axis.buckets)]
    shares = [[round(t[index] / t.total(), 3) for index in used] if t else None for t in tallies]
    return Breakdown(samples.axis, len(by_rank), [known[index] for index in used], shares, rows)


def _chief_spans(run: Run, samples: Samples, why: Verdict) -> list[str]:
    """Those that a loss names, and those that any one rank spent the most time in."""
    rows = records(
        run,
        f"""SELECT name FROM (
                SELECT name, sum(samples) AS samples FROM {samples.table}
                WHERE name IS NOT NULL GROUP BY name, rank)
            GROUP BY name
            ORDER BY list_contains($named::TEXT[], name) DESC, max(samples) DESC, name
            LIMIT {_NAMES}""",
        {"named": [loss.span for loss in why.losses if loss.span]},
    )
    return [row["name"] for row in rows]
