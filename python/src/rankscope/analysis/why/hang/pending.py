"""What each party had open at its last heartbeat."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from rankscope.analysis.why.verdict import BlockingCall, Party, name_communicator
from rankscope.analysis.words import format_ns
from rankscope.model.job import Job
from rankscope.model.query import records
from rankscope.model.windows import CALLS, around
from rankscope.store.run import Run

# A process's last progress is noted some time after it was made.
_PROGRESS_LAG_NS = 1_000_000_000
# One stamp of the processor's counter may be turned into a time twice, a little differently.
_ROUNDING_NS = 1000


@dataclass(frozen=True, eq=False, slots=True)
class Open:
    """A row of `pending`."""

    party: Party
    what: str
    name: str | None
    op: str | None
    origin: str | None
    thread: int | None
    lane: tuple[Any, ...]  # Calls on one lane run in order: a stream, or else a thread.
    order: int
    step: int | None
    start_ns: int | None  # On its source's clock, like `since_ns`.
    since_ns: int | None  # When it was opened or its lane last made progress. None in a dump.
    ended: bool  # It is a row of something that ended badly, as it stood just before.
    age_ns: int | None  # Since it was opened, or a thread began to wait for it.
    stuck_ns: int | None  # Since it was opened or its lane made progress. None in a dump.
    started: bool | None
    blocked: bool | None  # Whether a thread waits for the call. None where that cannot be seen.
    unwatched: bool  # A GPU call while polling is paused, which may have finished long ago.
    comm: str | None
    comm_id: str | None
    comm_rank: int | None
    comm_size: int | None
    seq: int | None
    kind: str | None
    peer: int | None
    bytes: int | None
    group: int | None
    tag: int | None

    def stuck_for(self, limit_ns: float) -> bool:
        if self.unwatched or self.posted:
            return False
        return self.stuck_ns is None or self.stuck_ns >= limit_ns

    @property
    def posted(self) -> bool:
        """It has arrived, and no thread waits for it."""
        return self.blocked is False

    @property
    def is_untouched(self) -> bool:
        """Its thread has begun and finished nothing since it opened it."""
        return self.since_ns is not None and self.since_ns - (self.start_ns or 0) < _ROUNDING_NS

    @property
    def wildcard(self) -> bool:
        """A receive from any source or with any tag."""
        return self.kind == "recv" and self.blocked is not None and self.seq is None

    @property
    def listens(self) -> bool:
        """A receive that may well be made long before there is anything to send."""
        return self.wildcard or (self.kind == "recv" and self.tag is not None)

    @property
    def call(self) -> BlockingCall:
        return BlockingCall(self.comm, self.comm_id, self.seq, self.kind)

    def __str__(self) -> str:
        if self.what != "call":
            return f"{self.what} `{self.name}`"
        notes = ["from any source"] * (self.wildcard and self.peer is None)
        notes += [f"with tag {self.tag}"] * (self.tag is not None)
        return " ".join([str(self.call), *notes])

    @property
    def on(self) -> str:
        return name_communicator(self.comm, self.comm_id)

    def since(self) -> str:
        return "" if self.age_ns is None else f" for {format_ns(self.age_ns)}"


class Pending:
    """The open items of a job, and which of the calls among them block."""

    def __init__(self, items: list[Open]) -> None:
        self.items = sorted(items, key=lambda item: item.order)
        self.calls = [item for item in self.items if item.what == "call" and item.comm_id]
        self._by_source: dict[str | None, list[Open]] = defaultdict(list)
        for item in self.items:
            self._by_source[item.party.source].append(item)
        self.entered = set(self._entered())

    def _entered(self) -> list[Open]:
        """Started calls. Where that cannot be seen, the first call or group of each lane."""
        first: dict[tuple[Party, tuple[Any, ...]], Open] = {}
        entered = []
        for call in self.calls:
            head = first.setdefault((call.party, call.lane), call)
            leads = call is head or (call.group is not None and call.group == head.group)
            if call.started or (call.started is None and (leads or call.blocked is not None)):
                entered.append(call)
        return entered

    def of(self, source: str | None) -> list[Open]:
        return self._by_source[source]

    def inside(
        self, party: Party, *, main_thread: int | None = None, stuck_ns: float = 0
    ) -> list[Open]:
        """The scopes, compiles, passes and waits around what the party does now, outermost first.

        Of several threads, the one that opened something last is taken: the others are likely
        to be service threads that have sat in one scope since the start. But `main_thread`
        comes first, and threads that have made progress within `stuck_ns` are left out.
        """
        items = self._by_source[party.source]
        # A scope may carry no rank, but a thread that is in another rank's call is not this one's.
        taken = {item.thread for item in items if item.what == "call" and item.party != party}
        work = [
            item
            for item in items
            if item.what not in ("call", "operation")
            and (item.party == party or (item.party.rank is None and item.thread not in taken))
            and item.stuck_for(stuck_ns)
        ]
        work = [item for item in work if main_thread and item.thread == main_thread] or work
        own = [item for item in work if item.party == party] or work
        telling = [item for item in own if item.what in ("compile", "pass")] or own
        if not telling:
            return []
        thread = min(telling, key=lambda item: (item.op is None, item.age_ns or 0)).thread
        stack = [item for item in work if item.thread == thread]
        return sorted(stack, key=lambda item: (-(item.age_ns or 0), item.order))


def load_pending(run: Run, job: Job, stalled_after_ns: float) -> Pending:
    if job.went_on:
        return Pending([])
    rows = records(run, 'SELECT * FROM model.pending ORDER BY "order", start_ns, depth')
    items = [open_item(job, row) for row in rows if row["source"] in job.processes]
    parked = _parked(run, job, items, stalled_after_ns)
    return Pending([replace(item, blocked=False) if item in parked else item for item in items])


def _parked(run: Run, job: Job, items: list[Open], stalled_after_ns: float) -> set[Open]:
    """The receives of listener threads: not the main thread, and the process went on beside them.

    They count as only posted. Rows are read only for one that would otherwise be a stall.
    """
    parked, doubtful = set(), {}
    for item in items:
        process = job.process(item.party)
        if process and item.blocked and item.listens and item.thread != process.pid:
            if (item.stuck_ns or 0) - process.quiet_ns > _PROGRESS_LAG_NS:
                parked.add(item)
            else:
                doubtful[item] = (process.heartbeat_ns or 0) - (item.stuck_ns or 0)
    if any(item.stuck_for(stalled_after_ns) for item in doubtful):
        query = "SELECT source, max(start_ns) AS ns FROM model.calls GROUP BY source"
        latest: dict[str | None, int] = defaultdict(int)
        for stretch, _ in around(run, CALLS, doubtful):  # Its process stopped soon after.
            for row in records(stretch, query):
                latest[row["source"]] = max(latest[row["source"]], row["ns"] or 0)
        for call in (item for item in items if item.what == "call"):
            latest[call.party.source] = max(latest[call.party.source], call.start_ns or 0)
        parked |= {
            item for item, since in doubtful.items() if latest.get(item.party.source, 0) > since
        }
    return parked


def open_item(job: Job, row: dict[str, Any], as_of_ns: int | None = None) -> Open:
    process = job.processes[row["source"]]
    now_ns, start_ns = as_of_ns or process.heartbeat_ns, row["start_ns"]
    age_ns = stuck_ns = since_ns = None
    if not process.imported and now_ns is not None and start_ns is not None:
        age_ns = max(0, now_ns - start_ns)
        since_ns = max(start_ns, row["progress_ns"] or start_ns)
        stuck_ns = max(0, now_ns - since_ns)
        if row["blocked"]:
            age_ns = stuck_ns
    on_gpu = row["stream"] is not None
    return Open(
        party=job.party(row["source"], row["rank"]),
        lane=(row["device"], row["stream"]) if on_gpu else (row["thread"],),
        order=row["order"] or 0,
        since_ns=since_ns,
        ended=as_of_ns is not None,
        age_ns=age_ns,
        stuck_ns=stuck_ns,
        started=None if row["started"] is None else bool(row["started"]),
        blocked=None if row["blocked"] is None else bool(row["blocked"]),
        unwatched=on_gpu and process.notes.get("gpu_polling") == "paused",
        **{name: row[name] for name in _COPIED},
    )


_COPIED = (
    *("what", "name", "op", "origin", "comm", "comm_id", "comm_rank", "comm_size"),
    *("seq", "kind", "peer", "bytes", "group", "thread", "tag", "step", "start_ns"),
)
