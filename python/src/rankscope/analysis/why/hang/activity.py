"""Whether a process that records something is at its work, or only ticks over beside a hang."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from rankscope.analysis.why.hang.pending import Open
from rankscope.model.job import Process
from rankscope.model.query import records
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# A thread that does a job's work spends most of its time in it; one that ticks mostly sleeps.
_BUSY_SHARE = 0.5
# But it may sleep inside its scope. Watchdogs and pollers of metrics go round about once a second.
_TICKS_A_SECOND = 2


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

    Reads only the files that reach into that time.
    """
    found: dict[str, Activity] = defaultdict(Activity)
    if not waits:
        return found
    limit = int(limit_ns)
    # What ended just after the wait began is the last work before a hang, not work during it.
    asked = [
        {
            "source": source,
            "pid": process.pid or 0,
            "since_ns": since_ns,
            "now_ns": (now_ns := process.heartbeat_ns or 0),
            "from_ns": max(now_ns - limit, since_ns + limit // 2),
        }
        for source, (process, since_ns) in waits.items()
    ]
    earliest_ns = min(since_ns for _, since_ns in waits.values()) - limit
    with run.since(earliest_ns) as tail, Scratch(tail) as scratch:
        table = scratch.rows(pa.Table.from_pylist(asked))
        spans = records(
            tail,
            f"""SELECT source, name, thread = pid AS main, count(*) FILTER (lately) AS count,
                       sum(least(duration_ns, end_ns - from_ns)) FILTER (lately) AS total_ns,
                       greatest(1, max(now_ns - from_ns)) AS window_ns,
                       NOT bool_or(end_ns BETWEEN since_ns - {limit} AND since_ns) AS new,
                       list(DISTINCT op) FILTER (lately) AS ops, max(step) AS step
                FROM (SELECT *, start_ns + duration_ns AS end_ns, end_ns > from_ns AS lately
                      FROM model.spans JOIN {table} USING (source) WHERE status = 'ok')
                GROUP BY source, name, main HAVING bool_or(lately)""",
        )
        calls = records(
            tail,
            f"""SELECT DISTINCT source, op FROM model.calls JOIN {table} USING (source)
                WHERE status = 'ok' AND comm_size > 1 AND start_ns + duration_ns > from_ns""",
        )
    for row in spans:
        activity, window_ns = found[row["source"]], row["window_ns"]
        busy = float(row["total_ns"]) >= _BUSY_SHARE * window_ns
        frequent = row["count"] > 1 + _TICKS_A_SECOND * window_ns / 1e9
        work = Work(row["name"], row["count"], bool(row["main"]), busy, row["new"], frequent)
        activity.work.append(work)
        activity.ops.update(row["ops"])
        if row["step"] is not None:
            activity.last_step = max(row["step"], activity.last_step or 0)
    for row in calls:
        found[row["source"]].made_calls = True
        found[row["source"]].ops.add(row["op"])
    return found
