"""Operations and compiles whose rows lie on both sides of a cut between parts.

Such a *unit* can be summed up only when all its rows are together. So a part sums up the units in
its middle, and its digest carries the rows of the others to the merge, which runs the same queries.

A table of such rows has the columns `unit`, a key; `start_ns` and `end_ns`; and `closes`, which is
true for the unit's own row, whose time spans the others.
"""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from rankscope.analysis.merging.packing import pack, unpack
from rankscope.engine import Part
from rankscope.model.query import select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# The units nearest to a cut are carried though they seem whole.
NEAR_ROWS, _NEAR_UNITS = 500, 4
# Of those that may well go on in another part. Any beyond are summed up as they are.
OPEN_ROWS = 100_000
_HELD_ROWS = 4 * OPEN_ROWS


def split(
    scratch: Scratch, rows: str, part: Part, open_rows: int = OPEN_ROWS, near_rows: int = NEAR_ROWS
) -> tuple[str, bytes]:
    """The rows to sum up now, as SQL, and the others, packed."""
    gaps = []
    if part.after_ns is not None:
        gaps.append(f"min(start_ns)::HUGEINT - {part.after_ns:d}")
    if part.through_ns is not None:
        gaps.append(f"{part.through_ns:d} - max(end_ns)::HUGEINT")
    if not gaps:
        return rows, b""
    # Hosts' clocks differ, and work may go on after it was timed. The part's own units show by how
    # much their other rows can stick out.
    units = scratch.table(
        f"""SELECT unit FROM (
                SELECT unit, count(*) AS size, least({", ".join(gaps)})::DOUBLE AS gap_ns,
                    bool_or(closes) AS closed,
                    coalesce(closed AND gap_ns > 2 * max(greatest(
                        (max(end_ns)::HUGEINT - max(end_ns) FILTER (closes))::DOUBLE,
                        (min(start_ns) FILTER (closes) - min(start_ns)::HUGEINT)::DOUBLE, 0))
                        OVER (), false) AS seems_whole
                FROM {rows} GROUP BY unit)
            WINDOW nearest AS (PARTITION BY seems_whole ORDER BY closed, gap_ns NULLS FIRST, unit)
            QUALIFY row_number() OVER nearest <= {_NEAR_UNITS}
                OR sum(size) OVER nearest <= if(seems_whole, {near_rows:d}, {open_rows:d})"""
    )
    carried = select(scratch.run, f"FROM {rows} SEMI JOIN {units} USING (unit) ORDER BY unit")
    return f"(FROM {rows} ANTI JOIN {units} USING (unit))", pack(carried)


def _split_held(scratch: Scratch, rows: str, part: Part) -> tuple[str, bytes]:
    return split(scratch, rows, part, near_rows=OPEN_ROWS)


class Straddlers:
    """Holds carried rows until `settle` is given a table of them, with each unit whole.

    When they grow too many, `divide` says which of them must wait for the next part.
    """

    def __init__(
        self,
        run: Run,
        settle: Callable[[Scratch, str], None],
        divide: Callable[[Scratch, str, Part], tuple[str, bytes]] = _split_held,
    ) -> None:
        self._run, self._settle, self._divide = run, settle, divide
        self._held: list[pa.Table] = []
        self._rows = 0
        self._limit = _HELD_ROWS

    def add(self, part: Part, carried: bytes) -> None:
        self._hold(carried)
        if self._rows > self._limit and part.through_ns is not None:
            with Scratch(self._run) as scratch:
                so_far = Part(None, part.through_ns)
                past, recent = self._divide(scratch, self._take(scratch), so_far)
                self._settle(scratch, past)
            self._hold(recent)
            self._limit = max(_HELD_ROWS, 2 * self._rows)

    def finish(self, more: pa.Table | None = None) -> None:
        if more is not None and more.num_rows:
            self._held.append(more)
        if self._held:
            with Scratch(self._run) as scratch:
                self._settle(scratch, self._take(scratch))

    def _hold(self, carried: bytes) -> None:
        if carried:
            self._held.append(unpack(carried))
            self._rows += self._held[-1].num_rows

    def _take(self, scratch: Scratch) -> str:
        rows, self._held, self._rows = pa.concat_tables(self._held), [], 0
        return scratch.rows(rows)
