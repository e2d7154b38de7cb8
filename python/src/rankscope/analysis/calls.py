"""One scan of `collectives`, kept narrow, for the analyses that need it more than once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rankscope.analysis.scratch import Scratch
from rankscope.store.run import Run

# `flow` sorts the kinds once, since comparing text in every later query is slow. In a
# synchronising call no member can finish before the last has arrived.
OTHER, SYNCHRONISING, SEND, RECV = range(4)
FLOW = f"""CASE WHEN kind = 'send' THEN {SEND} WHEN kind = 'recv' THEN {RECV}
                WHEN kind IN ('all_reduce', 'all_gather', 'reduce_scatter', 'all_to_all', 'barrier')
                THEN {SYNCHRONISING} ELSE {OTHER} END::TINYINT"""


@contextmanager
def load_calls(run: Run) -> Iterator[str]:
    """Yields the name of a temporary table with every row. A `_key` is the text's `hash()`."""
    with Scratch(run) as scratch:
        yield scratch.table(
            f"""SELECT hash(source) AS source_key, rank::INTEGER AS rank, hash(comm_id) AS comm_key,
                      comm_rank::INTEGER AS comm_rank, comm_size::INTEGER AS comm_size, seq, kind,
                      peer::INTEGER AS peer, "group", bytes, {FLOW} AS flow,
                      coalesce(start_ns, enqueue_ns) AS start_ns, duration_ns, status, origin,
                      if(op IS NULL, NULL, hash(op)) AS op_key,
                      if(device IS NULL, NULL, hash(device)) AS device_key,
                      busbw_gb_per_s::FLOAT AS busbw_gb_per_s
               FROM collectives"""
        )
