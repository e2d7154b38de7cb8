"""What each party had open at its last heartbeat."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rankscope.analysis.why.job import Job
from rankscope.analysis.why.verdict import BlockingCall, Party, name_communicator
from rankscope.analysis.words import format_ns
from rankscope.store.run import Run

POINT_TO_POINT = ("send", "recv")


@dataclass(frozen=True, eq=False)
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
    age_ns: int | None  # Since it was opened.
    stuck_ns: int | None  # Since it was opened or its lane made progress. None in a dump.
    started: bool | None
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

    def stuck_for(self, limit_ns: float) -> bool:
        return not self.unwatched and (self.stuck_ns is None or self.stuck_ns >= limit_ns)

    @property
    def call(self) -> BlockingCall:
        return BlockingCall(self.comm, self.comm_id, self.seq, self.kind)

    def __str__(self) -> str:
        if self.what != "call":
            return f"{self.what} `{self.name}`"
        return str(self.call)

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
            if call.started or (call.started is None and leads):
                entered.append(call)
        return entered

    def inside(self, party: Party) -> list[Open]:
        """The scopes, compiles, passes and waits around what the party does now, outermost first.

        Of several threads, the one that opened something last is taken: the others are likely
        to be service threads that have sat in one scope since the start.
        """
        items = self._by_source[party.source]
        # A scope may carry no rank, but a thread that is in another rank's call is not this one's.
        taken = {item.thread for item in items if item.what == "call" and item.party != party}
        work = [
            item
            for item in items
            if item.what not in ("call", "operation")
            and (item.party == party or (item.party.rank is None and item.thread not in taken))
        ]
        own = [item for item in work if item.party == party] or work
        telling = [item for item in own if item.what in ("compile", "pass")] or own
        if not telling:
            return []
        thread = min(telling, key=lambda item: (item.op is None, item.age_ns or 0)).thread
        stack = [item for item in work if item.thread == thread]
        return sorted(stack, key=lambda item: (-(item.age_ns or 0), item.order))


def load_pending(run: Run, job: Job) -> Pending:
    rows = run.sql('SELECT * FROM pending ORDER BY "order", start_ns, depth').to_pylist()
    return Pending([open_item(job, row) for row in rows if row["source"] in job.processes])


def open_item(job: Job, row: dict[str, Any], as_of_ns: int | None = None) -> Open:
    process = job.processes[row["source"]]
    now_ns, start_ns = as_of_ns or process.heartbeat_ns, row["start_ns"]
    age_ns = stuck_ns = None
    if not process.imported and now_ns is not None and start_ns is not None:
        age_ns = max(0, now_ns - start_ns)
        stuck_ns = max(0, now_ns - max(start_ns, row["progress_ns"] or start_ns))
    on_gpu = row["stream"] is not None
    return Open(
        party=job.party(row["source"], row["rank"]),
        lane=(row["device"], row["stream"]) if on_gpu else (row["thread"],),
        order=row["order"] or 0,
        age_ns=age_ns,
        stuck_ns=stuck_ns,
        started=None if row["started"] is None else bool(row["started"]),
        unwatched=on_gpu and process.notes.get("gpu_polling") == "paused",
        **{name: row[name] for name in _COPIED},
    )


_COPIED = (
    *("what", "name", "op", "origin", "comm", "comm_id", "comm_rank", "comm_size"),
    *("seq", "kind", "peer", "bytes", "group", "thread"),
)
