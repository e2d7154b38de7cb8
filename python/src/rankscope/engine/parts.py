"""Cuts a run by time into parts that each fit in memory.

A stretch of time is halved until it holds few enough rows. All cuts lie on one grid of powers of
two, so they stay where they are while the run grows. Once `--keep` has deleted rows, the parts
with lasting digests stay as they were cut, and only the time between and after them is cut so.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rankscope.engine.catalog import EARLIEST, LATEST, Edges, catalog_of, span_of
from rankscope.errors import RankscopeError
from rankscope.store.expiry import retention_of
from rankscope.store.run import Run

PART_ROWS_VARIABLE = "RANKSCOPE_PART_ROWS"

_PART_ROWS = 3_000_000  # With the calls of the next, which are read ahead, about 1 GB of memory.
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

    @property
    def edges(self) -> Edges:
        return self.after_ns, self.through_ns


class Spread:
    """Estimates from the index when a run's rows end: within a piece, evenly."""

    def __init__(self, run: Run) -> None:
        pieces = [p for p in run.pieces() if None not in (p.first_end_ns, p.last_end_ns)]
        self._first = np.array([piece.first_end_ns for piece in pieces], np.float64)
        self._last = np.array([piece.last_end_ns for piece in pieces], np.float64)
        self._first -= np.maximum(np.spacing(np.abs(self._first)), 1)
        self._rows = np.array([piece.rows for piece in pieces], np.float64)
        self.rows = int(self._rows.sum())
        self.last_ns = max((piece.last_end_ns or 0 for piece in pieces), default=EARLIEST)

    def between(self, after_ns: int, through_ns: int) -> float:
        return self._until(through_ns) - self._until(after_ns)

    def cuts(self, after_ns: int, through_ns: int, most: int) -> list[int]:
        """Those of the grid between these times that leave no more than `most` rows in a part."""

        def ends(low_ns: int, high_ns: int) -> Iterator[int]:
            held = self.between(max(low_ns, after_ns), min(high_ns, through_ns))
            if held > most and high_ns - low_ns > _SHORTEST_NS:
                middle_ns = (low_ns + high_ns) // 2
                yield from ends(low_ns, middle_ns)
                yield from ends(middle_ns, high_ns)
            elif held > 0:
                yield high_ns

        return list(ends(EARLIEST, -EARLIEST))[:-1]

    def _until(self, time_ns: int) -> float:
        shares = (float(time_ns) - self._first) / (self._last - self._first)
        return float(self._rows @ np.clip(shares, 0, 1))


def plan(run: Run) -> list[Part]:
    """In the order of time. Every row is in exactly one."""
    first_ns, last_ns = span_of((run.since_ns, run.until_ns))
    if retention_of(run).has_all_after(first_ns - 1) and Spread(run).rows <= most_rows(run):
        return [Part()]
    return between(ns for ns in all_cuts(run) if first_ns <= ns <= last_ns)


def between(cuts: Iterable[int]) -> list[Part]:
    return [Part(*edges) for edges in pairwise([None, *cuts, None])]


def all_cuts(run: Run, *, lasting: bool = False) -> list[int]:
    """Of the whole run, whatever it is narrowed to, so that every window shares its digests.

    With `lasting`, they are those that it will have once rows have expired.
    """
    with run.part(None, None) as whole:
        whole.since_ns = whole.until_ns = None
        spread = Spread(whole)
    history = catalog_of(run).history if lasting or retention_of(run).expired_rows else []
    most, cuts, last_ns = most_rows(run), [], EARLIEST
    for after_ns, through_ns in map(span_of, history):
        if after_ns > last_ns:
            cuts += [*spread.cuts(last_ns, after_ns, most), after_ns]
        cuts.append(last_ns := through_ns)
    return cuts + spread.cuts(last_ns, LATEST, most)


def most_rows(run: Run) -> int:
    given = os.environ.get(PART_ROWS_VARIABLE)
    if not given:
        return max(_PART_ROWS, _ROWS_A_SOURCE * run.row_count("sources"))
    if not given.isdecimal() or not int(given):
        raise RankscopeError(f"{PART_ROWS_VARIABLE} is {given!r}; give a number of rows above 0.")
    return int(given)
