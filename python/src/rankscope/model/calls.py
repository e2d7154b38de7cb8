"""One scan of `model.calls`, kept narrow, for the analyses that need it more than once.

Filling the table costs about as much as parsing the files, and more once it outgrows memory.
Text takes 16 bytes a cell there, so most of it becomes a hash or an enumeration.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rankscope.model.kinds import KINDS, STATUSES, listed
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# A pair's sends are numbered apart for each remainder of their tag.
TAG_CLASSES = 251

# Only calls that were posted, and waited for later, can share a wait.
POSTED_SQL = "coalesce(blocked_ns > 0 AND blocked_ns < duration_ns AND start_ns IS NOT NULL, false)"

_KIND, _STATUS = f"ENUM {listed(KINDS)}", f"ENUM {listed(STATUSES)}"


@contextmanager
def load_calls(run: Run) -> Iterator[str]:
    """Yields the name of a temporary table with every row. A `_key` is the text's `hash()`."""
    import duckdb

    with Scratch(run) as scratch:
        try:
            table = scratch.scan(_calls(run, _KIND, _STATUS))
        except duckdb.ConversionException:  # An import or a later version has words of its own.
            scratch.drop_all()
            table = scratch.scan(_calls(run, "TEXT", "TEXT"))
        yield table


def _calls(run: Run, kind: str, status: str) -> str:
    group = '"group"' if run.row_count("group_calls") else "NULL::TINYINT"
    return f"""
        SELECT source_key, rank::INTEGER AS rank, hash(comm_id) AS comm_key,
            comm_rank::INTEGER AS comm_rank, comm_size::INTEGER AS comm_size, seq,
            kind::{kind} AS kind, peer::INTEGER AS peer, {group} AS "group", bytes, flow,
            start_ns, duration_ns, blocked_ns, tag::INTEGER AS tag, step, on_gpu,
            if(status = 'ok', 'ok'::{status}, status::{status}) AS status, origin,
            if(op IS NULL, NULL, hash(op)) AS op_key,
            if(dtype IS NULL, NULL, hash(dtype)) AS dtype_key,
            if(device IS NULL, NULL, hash(device)) AS device_key,
            busbw_gb_per_s::FLOAT AS busbw_gb_per_s
        FROM model.calls"""


def with_waits(calls: str) -> str:
    """The table `calls` with `waited_ns`, which adds up to the time that each rank was blocked.

    Calls that a thread waited for together, as in `MPI_Waitall`, each have all of that wait in
    `blocked_ns`. Here they share it, in proportion, and `wait_began_ns` tells which wait it is.
    No other call is sorted.
    """
    in_order = "PARTITION BY source_key, rank ORDER BY wait_from"
    return f"""(
        WITH waits AS (
            SELECT *, start_ns + duration_ns AS wait_to, wait_to - blocked_ns AS wait_from
            FROM {calls} WHERE {POSTED_SQL}),
        marked AS (
            SELECT *, wait_from < max(wait_to) OVER (
                {in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS joins
            FROM waits),
        together AS (
            SELECT *, max(if(joins, NULL, wait_from)) OVER ({in_order}) AS began FROM marked)
        SELECT *, NULL::BIGINT AS wait_began_ns, blocked_ns AS waited_ns
        FROM {calls} WHERE NOT {POSTED_SQL}
        UNION ALL
        SELECT * EXCLUDE (wait_from, wait_to, joins, began), began,
            (blocked_ns / sum(blocked_ns) OVER wait * (max(wait_to) OVER wait - began))::BIGINT
        FROM together WINDOW wait AS (PARTITION BY source_key, rank, began))"""
