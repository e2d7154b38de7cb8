"""How many of a run's rows end in each stretch of time. It reads them, so it is exact."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rankscope.store.expiry import TIMED
from rankscope.store.run import Run
from rankscope.store.windows import end_sql


def rows_ending(run: Run, edges_ns: Sequence[int]) -> list[int]:
    """After each of these rising times, and by the next, whatever the run is narrowed to."""
    counts, ends = np.zeros(len(edges_ns) - 1, np.int64), np.array(edges_ns[1:], np.int64)
    with run.part(edges_ns[0], edges_ns[-1]) as part:
        part.since_ns = part.until_ns = None
        for table in {piece.table for piece in part.pieces()}.intersection(TIMED):
            for batch in part.stream(f"SELECT ({end_sql(table)})::BIGINT FROM {table}"):
                places = np.searchsorted(ends, batch.column(0).to_numpy())
                counts += np.bincount(places, minlength=len(ends))
    return [int(count) for count in counts]
