"""The last stretch of a run, for the questions that are asked again and again while it grows."""

from __future__ import annotations

import statistics
from collections.abc import Collection

from rankscope.analysis.why import Verdict, diagnose
from rankscope.engine.parts import most_rows
from rankscope.model.job import load_job
from rankscope.model.windows import between, reach
from rankscope.store.run import Run
from rankscope.store.schema import TABLES

_ROW_TABLES = tuple(name for name, table in TABLES.items() if table.kind != "state")
_ROWS, _ROWS_A_SOURCE = 300_000, 64
_OF_A_PART = 4  # Even at twice its size it is then answered in one piece.


def recent(run: Run) -> Run:
    """Narrowed to its last few hundred thousand rows, if it has more. Close it before `run`."""
    return between(run, recent_ns(run, _ROW_TABLES), None)


def recent_ns(run: Run, tables: Collection[str], end_ns: int | None = None) -> int | None:
    """When that stretch begins, or one as large that ends at `end_ns`. None if the run is less."""
    if end_ns is None:
        processes = load_job(run).processes.values()
        beats = [p.heartbeat_ns for p in processes if p.state == "running" and p.heartbeat_ns]
        end_ns = statistics.median_low(beats or [run.end_ns or 0])  # One clock may be far ahead.
    rows = max(_ROWS, _ROWS_A_SOURCE * run.row_count("sources"))
    return reach(run, tables, end_ns, -max(min(rows, most_rows(run) // _OF_A_PART), 1))


def explain_further(run: Run, stall: Verdict, stalled_after_ns: float) -> Verdict:
    """What `find_stall` found, with any mismatch among the calls that finished before it."""
    with recent(run) as stretch:
        verdict = diagnose(stretch, stalled_after_ns=stalled_after_ns)
    return verdict if verdict.verdict == stall.verdict else stall
