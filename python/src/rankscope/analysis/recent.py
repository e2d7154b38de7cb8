"""The last stretch of a run, for the questions that are asked again and again while it grows."""

from __future__ import annotations

import statistics
from collections.abc import Collection

from rankscope.analysis.why import Verdict, diagnose
from rankscope.engine.parts import most_rows
from rankscope.model.job import load_job
from rankscope.model.windows import CALLS, between, reach
from rankscope.store.run import Run
from rankscope.store.schema import TABLES

_ROW_TABLES = tuple(name for name, table in TABLES.items() if table.kind != "state")
_OF_A_PART = 4  # Even at twice its size it is then answered in one piece.


def recent(run: Run, tables: Collection[str] = _ROW_TABLES) -> Run:
    """Narrowed to about its last million rows, if it has more. Close it before `run`."""
    processes = load_job(run).processes.values()
    beats = [p.heartbeat_ns for p in processes if p.state == "running" and p.heartbeat_ns]
    now_ns = statistics.median_low(beats or [run.end_ns or 0])  # A host's clock may be far ahead.
    return between(run, reach(run, tables, now_ns, -most_rows(run) // _OF_A_PART), None)


def explain_further(run: Run, stall: Verdict, stalled_after_ns: float) -> Verdict:
    """What `find_stall` found, with any mismatch among the calls that finished before it."""
    with recent(run, CALLS) as stretch:
        verdict = diagnose(stretch, stalled_after_ns=stalled_after_ns)
    return verdict if verdict.verdict == stall.verdict else stall
