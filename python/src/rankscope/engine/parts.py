"""Cuts a run by time into parts that each fit in memory.

A stretch of time is halved until it holds few enough rows. All cuts lie on one grid of powers of
two, so they stay where they are while the run grows.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rankscope.errors import RankscopeError
from rankscope.store.run import Run

_PART_ROWS = 5_000_000
# A part must hold steps enough to be judged, so with very many ranks it is larger.
_ROWS_A_SOURCE = 256
_SHORTEST_NS = 1 << 20


@dataclass(frozen=True)
class Part:
    """The rows that end after one time, and by another. None is the run's start, or its end."""

    after_ns: int | None = None
    through_ns: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.after_ns is None and self.through_ns is None


def plan(run: Run) -> list[Part]:
    """In the order of time. Every row is in exactly one."""
    pieces = [p for p in run.pieces() if p.first_end_ns is not None and p.last_end_ns is not None]
    most = most_rows(run)
    if sum(piece.rows for piece in pieces) <= most:
        return [Part()]
    first = np.array([piece.first_end_ns for piece in pieces], np.float64) - 1
    last = np.array([piece.last_end_ns for piece in pieces], np.float64)
    rows = np.array([piece.rows for piece in pieces], np.float64)
    window = (run.since_ns or -np.inf, np.inf if run.until_ns is None else run.until_ns)

    def rows_until(time_ns: int) -> float:
        """Within a piece they are taken to be spread evenly."""
        shares = (np.clip(float(time_ns), *window) - first) / np.maximum(last - first, 1)
        return float(rows @ np.clip(shares, 0, 1))

    def ends(after_ns: int, through_ns: int) -> Iterator[int]:
        held = rows_until(through_ns) - rows_until(after_ns)
        if held > most and through_ns - after_ns > _SHORTEST_NS:
            middle_ns = (after_ns + through_ns) // 2
            yield from ends(after_ns, middle_ns)
            yield from ends(middle_ns, through_ns)
        elif held > 0:
            yield through_ns

    cuts = list(ends(-(1 << 63), 1 << 63))[:-1]
    return [Part(*edges) for edges in pairwise([None, *cuts, None])]


def most_rows(run: Run) -> int:
    given = os.environ.get("RANKSCOPE_PART_ROWS")
    if not given:
        return max(_PART_ROWS, _ROWS_A_SOURCE * run.row_count("sources"))
    if not given.isdecimal() or not int(given):
        raise RankscopeError(f"RANKSCOPE_PART_ROWS is {given!r}; give a number of rows above 0.")
    return int(given)
