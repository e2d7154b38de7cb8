"""One scan of `collectives`, kept narrow, for the analyses that need it more than once.

Filling the table costs about as much as parsing the files, and more once it outgrows memory.
Text takes 16 bytes a cell there, so most of it becomes a hash or an enumeration.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# `flow` sorts the kinds once, since comparing text in every later query is slow. In a
# synchronising call no member can finish before the last has arrived.
SETUP, OTHER, SYNCHRONISING, SEND, RECV = range(5)
_SYNCHRONISING_KINDS = "'all_reduce', 'all_gather', 'reduce_scatter', 'all_to_all', 'barrier'"
FLOW = f"""CASE WHEN kind IN ({_SYNCHRONISING_KINDS}) THEN {SYNCHRONISING}
                WHEN kind = 'send' THEN {SEND} WHEN kind = 'recv' THEN {RECV}
                WHEN kind IN ('setup', 'teardown') THEN {SETUP} ELSE {OTHER} END::TINYINT"""

# The part of a call in which a thread waited for it. It lies at the call's end.
BLOCKED_SQL = "if(blocked_ns BETWEEN 0 AND duration_ns, blocked_ns, duration_ns)"
# A pair's sends are numbered apart for each remainder of their tag.
TAG_CLASSES = 251

_KIND = f"""ENUM ({_SYNCHRONISING_KINDS}, 'send', 'recv', 'broadcast', 'reduce', 'gather',
                  'scatter', 'copy', 'group', 'scan', 'neighbor', 'setup', 'teardown')"""
_STATUS = "ENUM ('ok', 'failed', 'threw', 'aborted', 'unfinished', 'cancelled')"


@contextmanager
def load_calls(run: Run) -> Iterator[str]:
    """Yields the name of a temporary table with every row. A `_key` is the text's `hash()`."""
    import duckdb

    with Scratch(run) as scratch:
        try:
            table = scratch.table(_calls(run, _KIND, _STATUS))
        except duckdb.ConversionException:  # An import or a later version has words of its own.
            table = scratch.table(_calls(run, "TEXT", "TEXT"))
        yield table


def _calls(run: Run, kind: str, status: str) -> str:
    group = '"group"' if run.row_count("group_calls") else "NULL::TINYINT"
    return f"""
        SELECT hash(source) AS source_key, rank::INTEGER AS rank, hash(comm_id) AS comm_key,
            comm_rank::INTEGER AS comm_rank, comm_size::INTEGER AS comm_size, seq,
            kind::{kind} AS kind, peer::INTEGER AS peer, {group} AS "group", bytes, {FLOW} AS flow,
            coalesce(start_ns, enqueue_ns) AS start_ns, duration_ns,
            {BLOCKED_SQL} AS blocked_ns, tag::INTEGER AS tag,
            if(status = 'ok', 'ok'::{status}, status::{status}) AS status, origin,
            if(op IS NULL, NULL, hash(op)) AS op_key,
            if(dtype IS NULL, NULL, hash(dtype)) AS dtype_key,
            if(device IS NULL, NULL, hash(device)) AS device_key,
            busbw_gb_per_s::FLOAT AS busbw_gb_per_s
        FROM collectives"""
