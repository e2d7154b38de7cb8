"""What each rank was doing, at evenly spaced instants.

That takes one scan and bounded memory, and counts time once however spans nest and calls overlap.
"""

from __future__ import annotations

import statistics
from dataclasses import dataclass

import pyarrow as pa

from rankscope.analysis.page.axis import Axis
from rankscope.model.alignment import shifts
from rankscope.model.calls import load_calls
from rankscope.model.job import load_job
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_MOST_A_BUCKET = 251  # A prime, so that instants do not keep pace with steps of a round length.
_LEAST_A_BUCKET = 7
_SAMPLES = 1_000_000  # With many ranks, each gets fewer instants.

FINISHED = """
    SELECT source_key, rank, false AS in_call, name, start_ns AS since,
        start_ns + duration_ns AS until
    FROM model.spans
    UNION ALL SELECT source_key, rank, false, 'compile', start_ns, start_ns + duration_ns
    FROM model.compiles
    UNION ALL SELECT source_key, rank, true, NULL, start_ns + duration_ns - blocked_ns,
        start_ns + duration_ns
    FROM {calls}"""
OPEN = """
    SELECT source_key, rank, what = 'call' AS in_call,
        CASE what WHEN 'compile' THEN what WHEN 'scope' THEN name END AS name,
        if(blocked = 1, progress_ns, start_ns) AS since, heartbeat_ns AS until
    FROM model.pending JOIN (SELECT source_key, heartbeat_ns FROM model.processes)
        USING (source_key)
    WHERE what IN ('scope', 'compile', 'call') AND blocked IS DISTINCT FROM 0"""

# A rank that is blocked in a call is in the call. Otherwise it is in its shortest open span.
_QUERY = f"""
    WITH stretch AS ({FINISHED} UNION ALL {OPEN}),
    counted AS (
        SELECT *, ceil(greatest(since - zero_ns, $from) / $every)::BIGINT AS first,
            ceil(least(until - zero_ns, $to) / $every)::BIGINT AS beyond
        FROM stretch JOIN {{sources}} USING (source_key)
        WHERE rank IS NOT NULL AND since <= until),
    placed AS MATERIALIZED (  -- Those that hold no instant only tell that the rank is there.
        SELECT DISTINCT rank, in_call, first, beyond, if(first < beyond, name, NULL) AS name,
            if(first < beyond, until - since, NULL) AS ns
        FROM counted),
    timed AS (
        SELECT rank, instant, bool_or(in_call) AS in_call,
            if(bool_or(in_call), NULL, arg_min(name, ns)) AS name
        FROM (SELECT *, unnest(range(first, beyond)) AS instant FROM placed WHERE first < beyond)
        GROUP BY rank, instant),
    life AS (
        SELECT rank, bool_or(in_call) AS calls, unnest(range(min(first), max(beyond))) AS instant
        FROM placed GROUP BY rank)
    SELECT rank, instant // $instants AS bucket, calls, count(*) AS samples, in_call, name
    FROM life LEFT JOIN timed USING (rank, instant) GROUP BY ALL"""


@dataclass(frozen=True)
class Samples:
    """`table` counts the `samples` of each `rank` and `bucket` by what the rank was doing.

    `in_call` is true in a call, false in the span `name`, and NULL in neither. `calls` says whether
    the rank makes any. A rank counts from the first thing that it timed to the last.
    """

    table: str
    axis: Axis
    every_ns: float
    offset_ns: int  # The axis's clock, which is the median process's, less the collector's.


def count_ranks(run: Run) -> int:
    """Of the latest attempt, and at least 1."""
    processes = load_job(run).processes.values()
    return len({rank for process in processes for rank in process.ranks}) or 1


def instants_of(room: int) -> int:
    return max(min(room, _MOST_A_BUCKET), _LEAST_A_BUCKET)


def place_sources(run: Run, axis: Axis, first_ns: int, last_ns: int) -> tuple[pa.Table, int]:
    """Where the axis begins on each clock of the latest attempt, and `Samples.offset_ns`."""
    processes = [process for process in load_job(run).processes.values() if process.ranks]
    shift = shifts(run, first_ns, last_ns)
    offsets = [shift[process.source].offset_ns for process in processes]
    usual = statistics.median_low(offsets or [0])
    sources = {
        "source_key": pa.array([process.key for process in processes], pa.uint64()),
        "zero_ns": pa.array([axis.start_ns + ns - usual for ns in offsets], pa.int64()),
    }
    return pa.table(sources), usual


def take_samples(scratch: Scratch, axis: Axis, period: tuple[int, int]) -> Samples:
    """Of the latest attempt, in a run of one part."""
    instants = instants_of(_SAMPLES // (axis.buckets * count_ranks(scratch.run)))
    sources, offset_ns = place_sources(scratch.run, axis, *period)
    every_ns = axis.bucket_ns / instants
    with load_calls(scratch.run) as calls:
        table = scratch.table(
            _QUERY.format(calls=calls, sources=scratch.rows(sources)),
            {
                "every": every_ns,
                "instants": instants,
                "from": period[0] - axis.start_ns,
                "to": period[1] - axis.start_ns,
            },
        )
    return Samples(table, axis, every_ns, offset_ns)
