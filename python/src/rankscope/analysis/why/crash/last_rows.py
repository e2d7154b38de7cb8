"""The last things that each process finished, and the scopes that an exception took it out of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from rankscope.analysis.why.crash.endings import Ending
from rankscope.analysis.why.hang.pending import Open, Pending, open_item
from rankscope.analysis.why.verdict import BlockingCall
from rankscope.model.job import Job
from rankscope.model.query import Row, records
from rankscope.model.windows import CALLS, SPANS, around, last_active
from rankscope.store.run import Run

# A process that goes on recording for this long after an exception has handled it.
_UNWINDING_NS = 5_000_000_000
# A scope seldom takes this many times its median.
_OVERDUE = 2

_LAST_CALL = """
    SELECT source, max(start_ns + duration_ns) AS end_ns,
           arg_max({'comm': comm, 'comm_id': comm_id, 'seq': seq, 'kind': kind},
                   start_ns + duration_ns) AS call
    FROM model.calls WHERE status = 'ok' AND start_ns + duration_ns IS NOT NULL GROUP BY source"""
# The last of each name is enough, and a loop that throws a million times stays one row.
_LAST_SPANS = """
    SELECT source, thread, name, depth, status, max(start_ns + duration_ns) AS end_ns,
           approx_quantile(duration_ns, 0.5) AS usual_ns,
           unnest(arg_max({'start_ns': start_ns, 'rank': rank, 'op': op, 'step': step},
                          start_ns + duration_ns))
    FROM model.spans WHERE status IN ('ok', 'threw') AND start_ns + duration_ns IS NOT NULL
    GROUP BY source, thread, name, depth, status"""


def add_last_rows(
    run: Run, job: Job, pending: Pending, endings: list[Ending], since_ns: int
) -> None:
    """Fills in what each ending's last rows tell of it, unless they are older than `since_ns`."""
    times = last_active(ending.process for ending in endings)

    def own_rows(tables: Collection[str], query: str) -> Iterator[Row]:
        stretches = around(run, tables, times, before_ns=_UNWINDING_NS, since_ns=since_ns)
        for stretch, sources in stretches:
            yield from (row for row in records(stretch, query) if row["source"] in sources)

    last_call = {row["source"]: row for row in own_rows(CALLS, _LAST_CALL)}
    spans_of: dict[str, list[Row]] = defaultdict(list)
    for row in own_rows(SPANS, _LAST_SPANS):
        spans_of[row["source"]].append(row)
    for ending in endings:
        call, rows = last_call.get(ending.process.source), spans_of[ending.process.source]
        done = [(row["end_ns"], f"scope `{row['name']}`") for row in rows if row["status"] == "ok"]
        if call:
            ending.last_call_ns = call["end_ns"] - ending.offset_ns
            done.append((call["end_ns"], str(BlockingCall(**call["call"]))))
        done_ns, ending.last_done = max(done, default=(0, None))
        usual_ns = {row["name"]: row["usual_ns"] for row in rows if row["status"] == "ok"}
        ending.overdue = any(
            scope.name in usual_ns and (scope.age_ns or 0) > _OVERDUE * usual_ns[scope.name]
            for scope in pending.of(ending.process.source)
            if scope.what == "scope" and scope.is_untouched and not ending.calls
        )
        lately_ns = (ending.process.progress_ns or 0) - _UNWINDING_NS
        after_ns = max(call["end_ns"] if call else 0, lately_ns)
        threw = [row for row in rows if row["status"] == "threw" and row["end_ns"] >= after_ns]
        ending.threw = [_as_open(job, row, done_ns) for row in _last_stack(threw)]


def _as_open(job: Job, span: Row, done_ns: int) -> Open:
    """The scope as it stood just before it threw."""
    known = {"what": "scope", "order": span["depth"], "progress_ns": min(done_ns, span["end_ns"])}
    return open_item(job, defaultdict(lambda: None, span | known), span["end_ns"])


def _last_stack(threw: list[Row]) -> list[Row]:
    """The scope that threw last, and those within it."""
    stack: list[Row] = []
    for row in sorted(threw, key=lambda row: (-row["end_ns"], row["depth"] or 0)):
        outer = stack[-1] if stack else None
        if outer is None or (
            row["thread"] == outer["thread"]
            and row["start_ns"] >= outer["start_ns"]
            and (row["depth"] or 0) > (outer["depth"] or 0)
        ):
            stack.append(row)
    return stack
