"""Calls of which only the enqueue is known: a dump's, or those of the NCCL plugin's light mode."""

from __future__ import annotations

from dataclasses import replace

from rankscope.analysis.why.enqueues import light_processes
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.verdict import Evidence, Verdict, ranks_of, sentence
from rankscope.model.clocks import with_arrivals
from rankscope.model.job import Job, Party
from rankscope.model.kinds import OK_SQL, SYNCHRONISING
from rankscope.model.query import records
from rankscope.model.scratch import Scratch

_UNTIMED = f"coalesce(duration_ns IS NULL AND start_ns IS NOT NULL AND {OK_SQL}, false)"
_CALL = "PARTITION BY comm_key, flow, seq"


def with_estimated_waits(scratch: Scratch, job: Job, calls: str) -> tuple[str, dict[Party, float]]:
    """`calls`, where each that was only enqueued lasts until its last member had enqueued it.

    Not beyond the rank's next call, though: a host that went on was not waiting. What the clocks
    leave in doubt is not counted. On clocks that were never compared, what a rank is always late
    by may be an offset. That is taken off, and returned as a share of the time between its calls.
    """
    sources = {process.key: process.source for process in job.processes.values()}
    if not light_processes(job) and not any(p.imported for p in job.processes.values()):
        return calls, {}
    arrived = scratch.table(
        f"""SELECT *, seen_ns - quantile_disc(seen_ns, 0.5) OVER call AS late_ns,
                   flow = {SYNCHRONISING} AND count(*) OVER call >= comm_size
                       AND seq IS NOT NULL AS met
            FROM (SELECT *, min(clock_key) OVER call = max(clock_key) OVER call AS one_clock,
                         if(one_clock, local_ns, arrive_ns) AS seen_ns
                  FROM {with_arrivals(scratch, f"(FROM {calls} WHERE {_UNTIMED})")}
                  WINDOW call AS ({_CALL}))
            WINDOW call AS ({_CALL})"""
    )
    offsets = scratch.table(
        f"""SELECT source_key, rank, median(late_ns)::BIGINT AS offset_ns,
                   (max(seen_ns) - min(seen_ns)) / greatest(count(*) - 1, 1) AS between_ns
            FROM {arrived} WHERE met AND NOT one_clock AND doubt_ns IS NULL GROUP BY ALL"""
    )
    waited = """if(met, greatest(0, least(max(at_ns - slack_ns) OVER call - at_ns - slack_ns,
                                          lead(start_ns) OVER own - start_ns)), NULL)"""
    table = scratch.table(
        f"""FROM {calls} WHERE NOT {_UNTIMED} UNION ALL BY NAME
            SELECT * REPLACE ({waited} AS duration_ns, {waited} AS blocked_ns)
            FROM (SELECT a.*, seen_ns - coalesce(offset_ns, 0) AS at_ns,
                         if(one_clock, 0, coalesce(doubt_ns, 0)) AS slack_ns
                  FROM {arrived} a LEFT JOIN {offsets} o
                  ON a.source_key = o.source_key AND a.rank IS NOT DISTINCT FROM o.rank)
            WINDOW call AS ({_CALL}),
                   own AS (PARTITION BY source_key, rank ORDER BY start_ns, seq)"""
    )
    columns = ", ".join(
        f'"{name}"' for name in scratch.run.sql(f"FROM {calls} LIMIT 0").schema.names
    )
    rows = records(scratch.run, f"FROM {offsets} WHERE offset_ns > 0 AND between_ns > 0")
    return f"(SELECT {columns} FROM {table})", {
        job.party(sources[row["source_key"]], row["rank"]): row["offset_ns"] / row["between_ns"]
        for row in rows
        if row["source_key"] in sources
    }


def allow_for_offsets(
    verdict: Verdict, job: Job, offsets: dict[Party, float], minimum: MinLateness
) -> Verdict:
    late = [party for party, share in offsets.items() if share >= minimum.share]
    if not late:
        return verdict
    words = sentence(
        f"by enqueue times {job.names(late)} {'is' if len(late) == 1 else 'are'} later than the"
        f" others in most calls, by up to {max(offsets.values()):.0%} of the time between two;"
        " but their clocks were never compared, and a clock that is ahead would look the same"
    )
    evidence = [Evidence("clocks", words, ranks_of(late)), *verdict.evidence]
    if verdict.verdict == "slow" and verdict.lost and verdict.lost.share > max(offsets.values()):
        return replace(verdict, evidence=evidence)
    return Verdict("inconclusive", reason=words, evidence=evidence)
