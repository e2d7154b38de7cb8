"""Stalls in which no call is open: an operation that is stuck, and a job that stopped stepping."""

from __future__ import annotations

import re
from collections import Counter, defaultdict

from rankscope.analysis.why.hang.activity import load_activity
from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.model.job import Job, Process
from rankscope.model.query import records
from rankscope.model.windows import CALLS, SPANS, around
from rankscope.store.run import Run

# Every rank may open the same operation. A few of them stand for all.
_GOALS_AN_OP = 8
# So many collectives are a loop, and no mere start-up, where the job does not number its steps.
_STEPPING_CALLS = 5
# How far before a job stopped its rows are read, to learn what is usual for it.
_HISTORY_NS = 300_000_000_000
# A scope may take this many times as long as it has before.
_LEEWAY = 2
# A server cannot be told from a job that hangs by its times, so its scope's name is asked too.
_SERVING = {"idle", "serve", "server", "serving", "listen", "accept", "request", "requests", "work"}
_WAITING = {"wait", "waiting", "await", "poll", "queue", "dequeue", "recv", "receive", "sleep"}

_HISTORY = """
    SELECT source, name, is_call, count(*) AS count, max(duration_ns, 2) AS longest_ns,
           min(step) AS first_step, max(step) AS last_step
    FROM (SELECT source, name, false AS is_call, duration_ns, step, status FROM model.spans
          UNION ALL SELECT source, kind, true, duration_ns, step, status FROM model.calls)
    WHERE status = 'ok' OR (is_call AND status IS NULL) GROUP BY ALL"""


def stuck_operation(run: Run, job: Job, pending: Pending, limit_ns: float) -> list[Open]:
    """An operation, or a compile for one, that makes no progress; then all that is open for it."""
    by_op: dict[str | None, list[Open]] = defaultdict(list)
    for item in pending.items:
        if not item.posted:
            by_op[item.op].append(item)
    candidates = []
    goals: Counter[str | None] = Counter()
    for goal in pending.items:
        if goal.what == "operation" or (goal.what == "compile" and goal.op):
            goals[goal.op] += 1
            if goal.op and goals[goal.op] > _GOALS_AN_OP:
                continue
            related = [goal, *(item for item in by_op[goal.op] if goal.op and item is not goal)]
            if all(item.stuck_for(limit_ns) for item in related):
                if holders(related):
                    return related
                candidates.append(related)
    if not candidates or any(call.unwatched for call in pending.calls):
        return []
    age_ns = max(related[0].stuck_ns or 0 for related in candidates)
    active = [process for process in job.processes.values() if process.quiet_ns < limit_ns]
    waits = {p.source: (p, (p.heartbeat_ns or 0) - age_ns) for p in active}
    activity = load_activity(run, waits, limit_ns)

    def may_advance(process: Process, related: list[Open]) -> bool:
        found, op = activity[process.source], related[0].op
        if not found.work or op in found.ops or found.made_calls:
            return True  # With no scope to show for its progress, it gets the benefit of the doubt.
        # Where the operation has a thread of its own in this process, the main thread is not it.
        has_thread = any(item.party.source == process.source for item in related[1:])
        return bool(found.beside() if has_thread else found.leading())

    return next((r for r in candidates if not any(may_advance(p, r) for p in active)), [])


def holders(related: list[Open]) -> list[Open]:
    """Of what `stuck_operation` gives, the work that the operation waits for."""
    return [item for item in related if item.what in ("compile", "pass")] or [
        item for item in related if item.what == "scope" and item.party != related[0].party
    ]


def stopped_steps(run: Run, job: Job, pending: Pending, limit_ns: float) -> list[Open]:
    """The innermost scope of each rank that has stopped in one, if the job was stepping and no
    rank goes on."""
    if any(item.what in ("call", "operation") and not item.posted for item in pending.items):
        return []
    looping = {
        member.party.source
        for comm in job.communicators.values()
        for member in comm.members.values()
        if (member.finished_seq or 0) >= _STEPPING_CALLS
    }
    workers = [
        process
        for process in job.processes.values()
        if not process.imported and process.exit_code != 0
        if process.state != "closed"
        or process.exit_code
        or process.signal
        or "exception" in process.notes
    ]
    workers = [process for process in workers if process.ranks] or workers
    stopped, ticking = [], {}
    for process in workers:
        top = _innermost(process, pending, limit_ns)
        if top and (top.what != "scope" or _serves(top)):
            return []
        # A scope around the whole loop, in which its thread has done other things, is no place.
        numbered = top is not None and bool(top.step)
        if top and (numbered or (process.source in looping and top.is_untouched)):
            stopped.append(top)
        if process.quiet_ns < limit_ns and not process.final:
            if not (top and numbered and top.thread == process.pid):
                return []
            ticking[process.source] = top
    waits = {source: (job.processes[source], top.since_ns or 0) for source, top in ticking.items()}
    activity = load_activity(run, waits, limit_ns)
    for source, top in ticking.items():
        found = activity[source]
        if found.made_calls or found.beside() or (found.last_step or 0) > (top.step or 0):
            return []
    return stopped if stopped and _is_unusual(run, stopped) else []


def _is_unusual(run: Run, stopped: list[Open]) -> bool:
    """Whether the job is past its start-up, and these scopes have outlasted their earlier runs."""
    times = {scope.party.source: scope.since_ns or 0 for scope in stopped}
    since_ns = min(times.values()) - _HISTORY_NS
    stretches = around(run, SPANS + CALLS, times, before_ns=_HISTORY_NS, since_ns=since_ns)
    rows = [
        row
        for stretch, sources in stretches
        for row in records(stretch, _HISTORY)
        if row["source"] in sources
    ]
    steps = {row[end] for row in rows for end in ("first_step", "last_step")} - {None}
    # A start-up may well hand out its settings or weights in many broadcasts.
    loops = any(row["count"] >= _STEPPING_CALLS and row["name"] != "broadcast" for row in rows)
    if not any(steps - {step} if step else loops for step in {s.step for s in stopped}):
        return False
    usual_ns: dict[str | None, int] = defaultdict(int)
    for row in rows:
        if not row["is_call"] and row["longest_ns"]:
            # One long run among several, such as the first with its compiles, is no measure.
            longest_ns = row["longest_ns"][-1 if row["count"] > 2 else 0]
            usual_ns[row["name"]] = max(usual_ns[row["name"]], longest_ns)
    return all((scope.age_ns or 0) >= _LEEWAY * usual_ns[scope.name] for scope in stopped)


def _innermost(process: Process, pending: Pending, limit_ns: float) -> Open | None:
    """On the main thread if that has anything open, else on the thread that stopped last."""
    items = [i for i in pending.of(process.source) if i.what not in ("call", "operation")]
    items = [item for item in items if item.thread == process.pid and item.step] or items
    stuck = [item for item in items if item.stuck_for(limit_ns)]
    return min(stuck, key=lambda item: (item.age_ns or 0, -item.order), default=None)


def _serves(scope: Open) -> bool:
    """Whether its name says that it waits for work. A numbered step may well wait for its data."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", scope.name or "")}
    if "work" in words and not words & _WAITING:
        words.remove("work")
    return bool(words & (_SERVING if scope.step else _SERVING | _WAITING))
