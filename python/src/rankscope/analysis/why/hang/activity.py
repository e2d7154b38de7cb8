"""Whether a process that records something is at its work, or only ticks over beside a hang."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from rankscope.analysis.why.hang.pending import Open
from rankscope.model.job import Process
from rankscope.model.query import Row, records
from rankscope.model.scratch import Scratch
from rankscope.model.windows import CALLS, SPANS, around
from rankscope.store.run import Run

# A thread that does a job's work spends most of its time in it; one that ticks mostly sleeps.
_BUSY_SHARE = 0.5
# But it may sleep inside its scope. Watchdogs and pollers of metrics go round about once a second.
_TICKS_A_SECOND = 2

_SPANS_LATELY = """
    SELECT source, name, thread = pid AS main, count(*) AS count,
           sum(least(duration_ns, start_ns + duration_ns - from_ns)) AS total_ns,
           greatest(1, max(now_ns - from_ns)) AS window_ns, list(DISTINCT op) AS ops,
           max(step) AS step
    FROM model.spans JOIN {asked} USING (source)
    WHERE status = 'ok' AND start_ns + duration_ns > from_ns GROUP BY source, name, main"""
_SPANS_BEFORE = """
    SELECT DISTINCT source, name, thread = pid AS main FROM model.spans JOIN {asked} USING (source)
    WHERE status = 'ok' AND start_ns + duration_ns BETWEEN since_ns - {limit} AND since_ns"""
_CALLS_LATELY = """
    SELECT DISTINCT source, op FROM model.calls JOIN {asked} USING (source)
    WHERE status = 'ok' AND comm_size > 1 AND start_ns + duration_ns > from_ns"""


@dataclass(frozen=True)
class Work:
    """Scopes of one name that a process has finished lately."""

    name: str
    count: int
    on_main_thread: bool
    busy: bool  # They took most of the time.
    new: bool  # It finished none in the time before the wait, as a background thread would have.
    frequent: bool


@dataclass
class Activity:
    """What a process has finished within the limit. Calls are those with other members."""

    work: list[Work] = field(default_factory=list)
    ops: set[str | None] = field(default_factory=set)  # Of its scopes and calls.
    last_step: int | None = None
    made_calls: bool = False

    def beside(self) -> Work | None:
        """What threads other than the main one have taken up, as a pool does for it."""
        pool = [w for w in self.work if not w.on_main_thread and w.busy and w.new and w.frequent]
        return max(pool, key=lambda work: work.count, default=None)

    def leading(self, *, another_thread_stopped: bool = False) -> Work | None:
        """Its work. The main thread is taken to do that, unless it may be the one that ticks."""
        main = [work for work in self.work if work.on_main_thread]
        if another_thread_stopped:
            main = [work for work in main if work.busy and work.new]
        return max(main, key=lambda work: work.count, default=None) or self.beside()


def stopped_beside(process: Process, items: Collection[Open], since_ns: int, limit: float) -> bool:
    """Whether a thread other than the main one stopped in a scope about when the wait began."""
    return any(
        item.what == "scope"
        and item.thread != process.pid
        and item.stuck_for(limit)
        and (item.since_ns or 0) >= since_ns - limit
        for item in items
    )


def load_activity(
    run: Run, waits: Mapping[str, tuple[Process, int]], limit_ns: float
) -> dict[str, Activity]:
    """`waits` has, by source, when the wait for it began, on its own clock.

    Reads the rows from just before that, and the latest. What lies between may be days.
    """
    found: dict[str, Activity] = defaultdict(Activity)
    if not waits:
        return found
    limit = int(limit_ns)
    # What ended just after the wait began is the last work before a hang, not work during it.
    asked: list[Row] = [
        {
            "source": source,
            "pid": process.pid or 0,
            "since_ns": since_ns,
            "now_ns": (now_ns := process.heartbeat_ns or 0),
            "from_ns": max(now_ns - limit, since_ns + limit // 2),
        }
        for source, (process, since_ns) in waits.items()
    ]

    def near(time: str, tables: Collection[str], query: str) -> Iterator[Row]:
        times = {row["source"]: row[time] for row in asked}
        for stretch, sources in around(run, tables, times, before_ns=limit):
            with Scratch(stretch) as scratch:
                own = pa.Table.from_pylist([row for row in asked if row["source"] in sources])
                yield from records(stretch, query.format(asked=scratch.rows(own), limit=limit))

    spans = list(near("now_ns", SPANS, _SPANS_LATELY))
    before = near("since_ns", SPANS, _SPANS_BEFORE) if spans else ()
    old = {tuple(row.values()) for row in before}
    for row in spans:
        activity, window_ns = found[row["source"]], row["window_ns"]
        busy = float(row["total_ns"]) >= _BUSY_SHARE * window_ns
        frequent = row["count"] > 1 + _TICKS_A_SECOND * window_ns / 1e9
        new = (row["source"], row["name"], row["main"]) not in old
        work = Work(row["name"], row["count"], bool(row["main"]), busy, new, frequent)
        activity.work.append(work)
        activity.ops.update(row["ops"])
        if row["step"] is not None:
            activity.last_step = max(row["step"], activity.last_step or 0)
    for row in near("now_ns", CALLS, _CALLS_LATELY):
        found[row["source"]].made_calls = True
        found[row["source"]].ops.add(row["op"])
    return found
