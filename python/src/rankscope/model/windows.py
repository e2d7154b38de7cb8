"""Short stretches of a run, whose cost does not depend on how long the run is.

They are measured in rows, and placed by what the processes did. So the stretch before the end of
a job that has hung for hours holds its last steps, and a small run is one stretch.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from rankscope.model.job import Process
from rankscope.store.run import Run

Key = TypeVar("Key")

CALLS = ("collectives",)
SPANS = ("spans",)

# What is read on either side of a time. With many ranks it is more, to hold some steps of each.
_ROWS = 100_000
_ROWS_A_SOURCE = 32
# Rows go on arriving after a heartbeat, and an exception takes a while to leave its scopes.
_MARGIN_NS = 5_000_000_000
_WIDER = 8


def last_active(processes: Iterable[Process]) -> dict[str, int | None]:
    """By source, about when its last row ended. None for an import, whose rows are all needed."""
    return {
        process.source: None if process.imported else process.progress_ns or process.heartbeat_ns
        for process in processes
    }


def around(
    run: Run,
    tables: Collection[str],
    times: Mapping[Key, int | None],
    *,
    before_ns: float = 0,
    since_ns: int | None = None,
) -> Iterator[tuple[Run, set[Key]]]:
    """Stretches with the rows near these times, each with the keys of the times that it is for.

    They begin at least `before_ns` earlier, but none before `since_ns`. They may overlap, and
    ignore how `run` is narrowed. A time that is None asks for the whole run.
    """
    known = sorted(((ns, key) for key, ns in times.items() if ns is not None), key=lambda t: t[0])
    if len(known) < len(times):
        with between(run, since_ns, None) as whole:
            yield whole, set(times)
        return
    ordered, rows, first = [ns for ns, _ in known], _usual_rows(run), 0
    while first < len(known):
        beyond, through_ns = first, None
        taken = first + 1
        while taken > beyond:
            beyond, through_ns = taken, reach(run, tables, ordered[taken - 1], rows)
            taken = len(known) if through_ns is None else bisect_right(ordered, through_ns)
        from_ns = reach(run, tables, ordered[first], -rows)
        if from_ns is not None:
            from_ns = min(from_ns, int(ordered[first] - before_ns))
        if since_ns is not None:
            from_ns = max(since_ns, from_ns or since_ns)
        with between(run, from_ns, through_ns) as stretch:
            yield stretch, {key for _, key in known[first:beyond]}
        first = beyond


def widening(run: Run, tables: Collection[str], times: Collection[int | None]) -> Iterator[Run]:
    """Ever longer stretches over these times, for a search. The last is the whole run."""
    known, rows = [ns for ns in times if ns is not None], _usual_rows(run)
    while True:
        edges: tuple[int | None, int | None] = None, None
        if len(known) == len(times):
            edges = reach(run, tables, min(known), -rows), reach(run, tables, max(known), rows)
        with between(run, *edges) as stretch:
            yield stretch
        if edges == (None, None):
            return
        rows *= _WIDER


def between(run: Run, since_ns: int | None, through_ns: int | None) -> Run:
    """The rows that end in this time, however `run` is narrowed. Close it before `run`."""
    stretch = run.part(None, through_ns)
    stretch.since_ns, stretch.until_ns = since_ns, None
    return stretch


def reach(run: Run, tables: Collection[str], from_ns: int, rows: int) -> int | None:
    """The time by which about `rows` more have ended, or if negative, that so many lie back.

    None if the run has fewer. It reads only the index.
    """
    way, wanted = (1, rows) if rows > 0 else (-1, -rows)
    if run.start_ns is None or run.end_ns is None or sum(map(run.row_count, tables)) <= wanted:
        return None
    most_ns = run.end_ns - from_ns if rows > 0 else from_ns - run.start_ns

    def held(length_ns: int) -> float:
        return _rows_within(run, tables, *sorted((from_ns, from_ns + way * length_ns)))

    short_ns = long_ns = _MARGIN_NS
    while long_ns < most_ns and (found := held(long_ns)) < wanted:
        short_ns, long_ns = long_ns, 4 * long_ns
    if long_ns >= most_ns and (short_ns >= most_ns or (found := held(most_ns)) < wanted):
        return None
    while found > 2 * wanted and long_ns - short_ns > _MARGIN_NS:
        middle_ns = (short_ns + long_ns) // 2
        if (there := held(middle_ns)) < wanted:
            short_ns = middle_ns
        else:
            long_ns, found = middle_ns, there
    return from_ns + way * long_ns


def _usual_rows(run: Run) -> int:
    return max(_ROWS, _ROWS_A_SOURCE * sum(map(len, run.identities.starts.values())))


def _rows_within(run: Run, tables: Collection[str], first_ns: int, last_ns: int) -> float:
    """Within a piece they are taken to be spread evenly."""
    with between(run, first_ns, last_ns) as stretch:
        return sum(
            piece.rows * max(0, min(last, last_ns) - max(first, first_ns) + 1) / (last - first + 1)
            for piece in stretch.pieces()
            if piece.table in tables
            if (first := piece.first_end_ns) is not None and (last := piece.last_end_ns) is not None
        )
