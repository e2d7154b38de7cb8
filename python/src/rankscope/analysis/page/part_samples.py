"""The `Samples` of a run that is read in parts.

A part is cut into cells, and its digest has each rank's time in each of them, on the rank's own
clock. What began before the part *overhangs*: it gets the time that nothing shorter has claimed.
So does what is still open.
"""

from __future__ import annotations

from rankscope.analysis.merging.packing import pack
from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.folding import Folded
from rankscope.analysis.page.samples import (
    FINISHED,
    OPEN,
    Samples,
    count_ranks,
    instants_of,
    place_sources,
)
from rankscope.engine import Tables
from rankscope.model.query import select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_SAMPLES = 400_000
_RANK_CELLS, _LEAST_CELLS, _MOST_CELLS = 16_384, 4, 64
_NAMES = 32  # Of a part. The time in any others is kept under no name.
_UNITS_A_BUCKET = 10_000

# Times are counted in instants from the part's start.
_PLACED = f"""
    SELECT DISTINCT source_key, rank, in_call, first, beyond,
        if(first < beyond, name, NULL) AS name, if(first < beyond, until - since, NULL) AS length_ns
    FROM (SELECT *, ceil((since - $zero) / $every)::BIGINT AS first,
              ceil((least(until, $to) - $zero) / $every)::BIGINT AS beyond
          FROM ({FINISHED}) WHERE rank IS NOT NULL AND since <= until)"""
_TIMES = f"""
    WITH timed AS (
        SELECT source_key, rank, instant - instant % $instants AS first,
            bool_or(in_call) AS in_call,
            if(bool_or(in_call), NULL, arg_min(name, length_ns)) AS name
        FROM (SELECT *, unnest(range(greatest(first, 0), beyond)) AS instant FROM {{placed}}
              WHERE first < beyond)
        GROUP BY source_key, rank, instant),
    counted AS MATERIALIZED (
        SELECT *, first + $instants AS beyond, count(*) AS held, NULL::BIGINT AS length_ns
        FROM timed GROUP BY ALL
        UNION ALL BY NAME
        SELECT source_key, rank, in_call, name, least(beyond, 0) AS beyond, min(first) AS first,
            least(max(beyond), 0) - min(first) AS held, min(length_ns) AS length_ns
        FROM {{placed}} WHERE first < least(beyond, 0) GROUP BY ALL),
    chief AS (
        SELECT name AS chief FROM (
            SELECT name, sum(held) AS held FROM counted WHERE name IS NOT NULL GROUP BY name, rank)
        GROUP BY name ORDER BY max(held) DESC, name LIMIT {_NAMES})
    SELECT source_key, rank, in_call, chief AS name, length_ns IS NOT NULL AS overhangs,
        $zero + first * $every AS since, $zero + beyond * $every AS until,
        sum(held * $every)::DOUBLE AS ns, min(length_ns) AS length_ns
    FROM counted LEFT JOIN chief ON name = chief GROUP BY ALL ORDER BY ALL"""
_LIVES = """
    SELECT source_key, rank, bool_or(in_call) AS calls, $zero + min(first) * $every AS since,
        $zero + max(beyond) * $every AS until
    FROM {placed} GROUP BY ALL ORDER BY ALL"""

# Shares each row out among the buckets that it overlaps.
_IN_BUCKETS = """
    SELECT *, least(until - zero_ns, (bucket + 1) * $bucket, $to)
        - greatest(since - zero_ns, bucket * $bucket, $from) AS overlap_ns
    FROM (SELECT *, unnest(range(greatest(since - zero_ns, $from) // $bucket,
                                 least(until - zero_ns, $to) // $bucket + 1)) AS bucket
          FROM {rows} JOIN {sources} USING (source_key))
    WHERE overlap_ns > 0"""
_FOLD_TIMES = f"""
    SELECT source_key, rank, in_call, name, overhangs,
        zero_ns + greatest(bucket * $bucket, $from) AS since,
        zero_ns + least((bucket + 1) * $bucket, $to) AS until,
        sum(ns) AS ns, min(length_ns) AS length_ns
    FROM (SELECT * EXCLUDE (since, until) REPLACE (ns * overlap_ns / (until - since) AS ns)
          FROM ({_IN_BUCKETS}))
    GROUP BY ALL"""
_FOLD_LIVES = """
    SELECT source_key, rank, bool_or(calls) AS calls, min(since) AS since, max(until) AS until
    FROM {rows} GROUP BY ALL"""
_STILL_OPEN = f"""
    SELECT *, true AS overhangs, in_call AS calls, (until - since)::DOUBLE AS ns,
        until - since AS length_ns
    FROM ({OPEN}) WHERE rank IS NOT NULL AND since <= until"""

# As in a run of one part, calls come first, and then the shortest spans.
_SAMPLES_OF = f"""
    WITH lives AS (
        SELECT min(source_key) AS source_key, rank, bool_or(calls) AS calls,
            min(since - zero_ns) + arg_min(zero_ns, source_key) AS since,
            max(until - zero_ns) + arg_min(zero_ns, source_key) AS until
        FROM {{lives}} JOIN {{sources}} USING (source_key) GROUP BY rank),
    present AS (
        SELECT rank, bucket, calls, overlap_ns AS present_ns
        FROM ({_IN_BUCKETS.format(rows="lives", sources="{sources}")})),
    claims AS (
        SELECT rank, bucket, in_call, name, overhangs, min(length_ns) AS length_ns,
            sum(ns * overlap_ns / (until - since)) AS ns
        FROM ({_IN_BUCKETS.format(rows="{times}", sources="{sources}")}) GROUP BY ALL
        UNION ALL BY NAME SELECT rank, bucket, present_ns::DOUBLE AS ns FROM present),
    granted AS (
        SELECT rank, bucket, calls, in_call, name,
            least(ns, present_ns + ns - sum(ns) OVER earlier) AS ns
        FROM claims JOIN present USING (rank, bucket)
        WINDOW earlier AS (
            PARTITION BY rank, bucket
            ORDER BY in_call DESC NULLS LAST, overhangs, length_ns, name ROWS UNBOUNDED PRECEDING))
    SELECT rank, bucket, calls, round(sum(ns) / $unit)::BIGINT AS samples, in_call, name
    FROM granted WHERE ns > 0 GROUP BY ALL HAVING samples > 0"""


def cells_a_part(run: Run) -> int:
    """With many ranks there are fewer, so that a digest stays small."""
    return max(_LEAST_CELLS, min(_RANK_CELLS // count_ranks(run), _MOST_CELLS))


def digest_samples(tables: Tables, first_ns: int, last_ns: int) -> tuple[bytes, bytes]:
    """The ranks' times, and from when to when each was seen."""
    run, cells = tables.run, cells_a_part(tables.run)
    instants = instants_of(_SAMPLES // (cells * count_ranks(run)))
    grid = {"zero": first_ns, "every": (last_ns - first_ns) // (cells * instants) + 1}
    with Scratch(run) as scratch:
        placed = scratch.table(_PLACED.format(calls=tables.calls), grid | {"to": last_ns})
        times = select(run, _TIMES.format(placed=placed), grid | {"instants": instants})
        return pack(times), pack(select(run, _LIVES.format(placed=placed), grid))


class MergedSamples:
    def __init__(self, run: Run, axis: Axis, period: tuple[int, int]) -> None:
        self._axis = axis
        # Against a bucket of a long run, a clock's drift is nothing.
        self._sources, self._offset_ns = place_sources(run, axis, period[1], period[1])
        self._params = {
            "bucket": axis.bucket_ns,
            "from": period[0] - axis.start_ns,
            "to": period[1] - axis.start_ns,
        }
        self._times = Folded(run, _FOLD_TIMES, self._params, sources=self._sources)
        self._lives = Folded(run, _FOLD_LIVES)

    def add(self, times: bytes, lives: bytes) -> None:
        self._times.add(times)
        self._lives.add(lives)

    def samples(self, scratch: Scratch) -> Samples:
        still_open = scratch.table(_STILL_OPEN)
        times, lives = (
            f"(FROM {still_open} UNION ALL BY NAME FROM {table})" if table else still_open
            for table in (self._times.table(scratch), self._lives.table(scratch))
        )
        unit_ns = self._axis.bucket_ns / _UNITS_A_BUCKET
        query = _SAMPLES_OF.format(times=times, lives=lives, sources=scratch.rows(self._sources))
        table = scratch.table(query, self._params | {"unit": unit_ns})
        return Samples(table, self._axis, unit_ns, self._offset_ns)
