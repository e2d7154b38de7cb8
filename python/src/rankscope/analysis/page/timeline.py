"""One operation across ranks, on one clock and at a bounded level of detail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from rankscope.analysis.operation import rank_labels
from rankscope.analysis.operation.queries import EXTENT
from rankscope.analysis.recent import recent_ns
from rankscope.analysis.why.verdict import Party, ranks_of
from rankscope.model.alignment import shifts
from rankscope.model.query import Row, records
from rankscope.model.scratch import Scratch
from rankscope.model.windows import CALLS, SPANS
from rankscope.store.run import Run

_LANES = 16
_BUCKETS = 400  # Slices that begin within one of these are drawn as one.
_LEVELS = 3
_MARGIN_NS = 60 * 10**9  # For hosts' clocks, and for work that goes on after it was timed.

# Every slice of the operation's latest attempt. `level` orders them from the outside in.
# Rows go on arriving after the last heartbeat, so some of what it calls open has a row by now.
_SLICES = f"""
    WITH finished AS MATERIALIZED (FROM (
        SELECT source, rank, 'span' AS what, name, depth, on_gpu, step, start_ns, duration_ns, op,
            start_ns AS opened_ns
        FROM model.spans
        UNION ALL SELECT source, rank, 'call', kind, 0, on_gpu, step, start_ns, duration_ns, op,
            opened_ns
        FROM model.calls
        UNION ALL SELECT source, rank, 'compile', name, 0, NULL, NULL, start_ns, duration_ns, op,
            start_ns
        FROM model.compiles
        UNION ALL SELECT source, rank, 'pass', name, 0, NULL, NULL, start_ns, duration_ns, op,
            start_ns
        FROM model.passes WHERE parent IS NULL AND runs = 1)
        WHERE op = $op AND duration_ns IS NOT NULL),
    own AS (
        SELECT * EXCLUDE (opened_ns) FROM finished
        UNION ALL SELECT source, rank, 'open', coalesce(p.kind, name), depth, NULL, step,
            start_ns, heartbeat_ns - start_ns, op
        FROM model.pending AS p JOIN model.processes USING (source)
        WHERE what <> 'operation' AND NOT EXISTS (
            FROM finished AS f WHERE f.source = p.source AND f.opened_ns = p.start_ns
                AND f.name IN (p.name, p.kind, 'group')))
    SELECT source, rank, host, role, what, name, step, start_ns, duration_ns,
        coalesce(on_gpu, false) AS on_gpu,
        least(coalesce(depth, 0) - min(coalesce(depth, 0)) OVER (PARTITION BY source, rank, what),
              {_LEVELS}) AS level
    FROM own JOIN model.processes USING (source)
    WHERE op = $op AND start_ns IS NOT NULL AND duration_ns IS NOT NULL
    QUALIFY attempt = max(attempt) OVER (PARTITION BY rank IS NULL)
"""


@dataclass(frozen=True)
class Slice:
    what: str  # span, call, compile, pass, or open: not finished at the last heartbeat.
    name: str | None  # Of the longest, if it stands for several.
    step: int | None
    on_gpu: bool
    start_ns: int  # From the timeline's beginning.
    duration_ns: int
    merged: int


@dataclass(frozen=True)
class Lane:
    rank: int | None
    role: str | None
    culprit: bool
    slices: list[Slice]  # Each before those inside it.
    label: str | None  # What the plan calls the participants on its rank.


@dataclass(frozen=True)
class Timeline:
    op: str
    lanes: list[Lane]
    all_lanes: int
    hosts: int  # Containers that share a clock count as one.
    bound_ns: int | None  # How far any host may be misplaced. None if a clock was never measured.
    since_ns: int | None = None  # If its rows from before this time were not read.


def timeline_in_parts(
    run: Run, op: str, culprits: Collection[Party], is_recent: bool
) -> Timeline | None:
    """Reads only the operation's time, and of a long one its end.

    If nothing times it, that is the end of the run where it `is_recent`, and else the whole run.
    """
    [found] = records(run, EXTENT, {"ops": [op]})
    began_ns, ended_ns = found["start_ns"], found["end_ns"] if found["ended"] else None
    if began_ns is None and not is_recent:
        return timeline(run, op, culprits)
    lasts = [ns for ns in (ended_ns and ended_ns + _MARGIN_NS, run.until_ns) if ns is not None]
    limit_ns = recent_ns(run, SPANS + CALLS, ended_ns or run.until_ns)
    firsts = (began_ns and began_ns - _MARGIN_NS, limit_ns, run.since_ns)
    since_ns = max((ns for ns in firsts if ns is not None), default=None)
    with run.within(since_ns, min(lasts, default=None)) as stretch:
        drawn = timeline(stretch, op, culprits)
    is_cut = since_ns == limit_ns and (began_ns is None or began_ns < (limit_ns or began_ns))
    return replace(drawn, since_ns=limit_ns) if drawn and is_cut else drawn


def timeline(run: Run, op: str, culprits: Collection[Party]) -> Timeline | None:
    with Scratch(run) as scratch:
        slices = scratch.table(_SLICES, {"op": op})
        lanes = records(
            run,
            f"""SELECT source, rank, host, role, min(start_ns) AS since,
                    max(start_ns + duration_ns) AS until,
                    coalesce(sum(duration_ns) FILTER (what = 'call'), 0)::BIGINT AS calls_ns
                FROM {slices} GROUP BY ALL ORDER BY rank NULLS FIRST, since, source""",
        )
        if not lanes:
            return None
        ranks = set(ranks_of(culprits))
        rankless = {p.source for p in culprits if p.rank is None}
        for lane in lanes:
            by_source = lane["rank"] is None and lane["source"] in rankless
            lane["culprit"] = by_source or lane["rank"] in ranks
        shown = _choose(lanes)
        first_ns, last_ns = min(r["since"] for r in shown), max(r["until"] for r in shown)
        shift = shifts(run, min(max(first_ns, run.since_ns or first_ns), last_ns), last_ns)
        offsets = [shift[lane["source"]].offset_ns for lane in shown]
        since = min(lane["since"] - ns for lane, ns in zip(shown, offsets, strict=True))
        until = max(lane["until"] - ns for lane, ns in zip(shown, offsets, strict=True))
        chosen = {
            "lane": range(len(shown)),
            "source": [lane["source"] for lane in shown],
            "lane_rank": pa.array([lane["rank"] for lane in shown], pa.int64()),
            "zero_ns": [since + ns for ns in offsets],
        }
        rows = records(
            run,
            f"""SELECT lane, what, on_gpu, count(*) AS merged, min(start_ns - zero_ns) AS start_ns,
                    max(slices.start_ns + duration_ns) - min(slices.start_ns) AS duration_ns,
                    unnest(arg_max({{'name': name, 'step': step}}, (duration_ns, name, step)))
                FROM {slices} AS slices JOIN {scratch.rows(pa.table(chosen))} AS chosen
                ON slices.source = chosen.source AND rank IS NOT DISTINCT FROM lane_rank
                GROUP BY lane, what, on_gpu, level, (slices.start_ns - zero_ns) // $bucket,
                    slices.duration_ns > $bucket
                ORDER BY lane, 5, 6 DESC, what DESC, level""",
            {"bucket": max((until - since) // _BUCKETS, 1)},
        )
    by_lane: dict[int, list[Slice]] = defaultdict(list)
    for row in rows:
        lane_number = row.pop("lane")
        by_lane[lane_number].append(Slice(**row))
    bounds = [shift[lane["source"]].bound_ns for lane in shown]
    labels = rank_labels(run, op)
    return Timeline(
        op,
        [
            Lane(
                lane["rank"],
                lane["role"],
                lane["culprit"],
                by_lane[index],
                labels.get(lane["rank"]),
            )
            for index, lane in enumerate(shown)
        ],
        len(lanes),
        len({shift[lane["source"]].clock or lane["host"] for lane in shown}),
        None if None in bounds else max(bound or 0 for bound in bounds),
    )


def _choose(lanes: list[Row]) -> list[Row]:
    """Culprits, coordinators and those least in calls, then an even sample of the rest."""
    if len(lanes) <= _LANES:
        return lanes

    def interest(index: int) -> tuple[bool, bool, int]:
        lane = lanes[index]
        return not lane["culprit"], lane["rank"] is not None, lane["calls_ns"]

    ranked = sorted(range(len(lanes)), key=interest)
    first = min(sum(lane["culprit"] for lane in lanes) + 3, _LANES - 4)
    rest, room = sorted(ranked[first:]), _LANES - first
    sample = [rest[index * (len(rest) - 1) // (room - 1)] for index in range(room)]
    return [lanes[index] for index in sorted(ranked[:first] + sample)]
