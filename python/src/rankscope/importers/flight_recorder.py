"""PyTorch Flight Recorder dumps, one for each rank, as a run."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from rankscope.importers.files import Imported, Input, source_id
from rankscope.importers.flight_calls import Call, Group
from rankscope.importers.flight_dump import MAX_RANKS, Dump, parse_dump
from rankscope.importers.flight_groups import Peers, needs_peers
from rankscope.importers.plain_data import Allowance, DataError, read_data
from rankscope.store.sources import Source
from rankscope.store.writer import RunWriter

# A larger group's members are listed on one row, not on each: that grows with the square.
_SMALL_GROUP = 1024
_PROGRAM = "flight-recorder"


def rank_of(path: Path) -> int | None:
    """A dump does not say whose it is: only its file's name does."""
    numbers = re.findall(r"rank[_-]?([0-9]+)", path.name.lower()) or re.findall("[0-9]+", path.name)
    return int(numbers[-1]) if numbers and int(numbers[-1]) < MAX_RANKS else None


def _name(rank: int) -> str:
    return source_id(_PROGRAM, rank)


class DumpImporter:
    def __init__(self, writer: RunWriter) -> None:
        self.result = Imported()
        self._writer = writer
        self._ranks: set[int] = set()  # Every rank that a group or a file's name mentions.
        self._unusable: dict[int, str] = {}
        self._peers = Peers()
        self._held: dict[int, Dump] = {}
        self._digests: dict[int, str] = {}
        # For each group, by how much `seq` is ahead of PyTorch's count. None: they do not compare.
        self._leads: dict[str, set[int | None]] = defaultdict(set)
        self._states: dict[str, list[dict[str, Any]]] = {"communicators": [], "pending": []}
        self._counted_by_pytorch: list[tuple[dict[str, Any], Group]] = []
        self._listed: set[str] = set()
        self._memberless: set[str] = set()
        self._added: list[str] = []
        self._allowances: dict[Path, Allowance] = {}  # For each file on disk.

    def add(self, given: Input) -> None:
        path = given.path
        rank = rank_of(path)
        if rank is None:
            self._warn(f"{path}: its name does not give its rank; rename it like rank_3.json.")
            return
        allowance = self._allowances.setdefault(given.stored, Allowance(given.stored_bytes))
        try:
            data = read_data(given.file)
            dump = parse_dump(data, allowance)
        except DataError as error:
            self._ranks.add(rank)
            self._unusable[rank] = f"unusable: {error}"
            self._warn(f"{path}: {error}; rank {rank} counts as silent.")
            return
        digest = hashlib.sha256(data).hexdigest()
        known = self._writer.sources.get(_name(rank))
        if any(group.members and rank not in group.members for group in dump.groups.values()):
            self._warn(f"{path}: rank {rank} is not in its groups; name it for its world rank.")
            return
        self._ranks.update(rank for group in dump.groups.values() for rank in group.members or ())
        self._ranks.update([rank], dump.unnamed_ranks)
        earlier = self._digests.get(rank) or (known and known.extra.get("sha256"))
        if earlier in (None, digest):
            self._peers.add(rank, dump)
        if earlier is None:
            self._digests[rank] = digest
            if needs_peers(dump):
                self._held[rank] = dump
            else:
                self._store(rank, dump)
        elif earlier == digest:
            self.result.repeated_rows += len(dump.calls)
        else:
            self._warn(f"{path}: the run has another dump of rank {rank}; use a new --out for it.")
            return
        self.result.files += 1

    def finish(self) -> Imported:
        for source in self._writer.sources.values():
            if source.program == _PROGRAM:
                self._ranks.update(source.ranks)
        self._peers.complete(self._held, self._ranks)
        for rank, dump in sorted(self._held.items()):
            self._ranks.update(r for group in dump.groups.values() for r in group.members or ())
            self._store(rank, dump)
        for row, group in self._counted_by_pytorch:
            leads = self._leads[row["comm_id"]] or {0}
            lead = leads.copy().pop() if len(leads) == 1 else None
            if lead is not None and group.last_enqueued is not None:
                row["enqueued_seq"] = max(0, group.last_enqueued + lead)
                row["finished_seq"] = max(0, (group.last_completed or 0) + lead)
        for table, rows in self._states.items():
            self._writer.replace(table, self._added, rows)
        if self.result.files:
            self._say_what_is_missing()
        return self.result

    def _say_what_is_missing(self) -> None:
        if self._memberless:
            self._warn(
                f"`pg_config` lacks the ranks of {len(self._memberless):,} of the groups, such as"
                f" {min(self._memberless)!r}; who is missing from their calls cannot be told."
            )
        missing = []
        for rank in sorted(self._ranks):
            known = self._writer.sources.get(_name(rank))
            if known is None or known.state == "silent":
                self._source(rank, "silent").notes = {"dump": self._unusable.get(rank, "missing")}
                if rank not in self._unusable:
                    missing.append(rank)
        if missing:
            shown = ", ".join(map(str, missing[:16]))
            more = f" and {len(missing) - 16:,} more" if len(missing) > 16 else ""
            self._warn(f"No dump of rank {shown}{more}; such a rank counts as silent.")

    def _warn(self, message: str) -> None:
        self.result.warnings.append(message)

    def _source(self, rank: int, state: str) -> Source:
        source = self._writer.source(_name(rank))
        source.kind, source.program, source.role = "import", _PROGRAM, "worker"
        source.ranks, source.state, source.notes = [rank], state, {}
        return source

    def _store(self, rank: int, dump: Dump) -> None:
        source = self._source(rank, "closed")
        source.extra["sha256"] = self._digests[rank]
        times = [t for call in dump.calls for t in (call.enqueue_ns, call.finished_ns) if t]
        source.heartbeat_ns = source.progress_ns = max(times, default=None)
        timed = any(call.started or call.duration_ns is not None for call in dump.calls)
        if not timed and not any(call.on_host for call in dump.calls):
            source.notes["duration_ns"] = "PyTorch times calls only with TORCH_NCCL_ENABLE_TIMING=1"
        if any(call.may_have_failed for call in dump.calls):
            source.notes["status"] = (
                "the dump says that calls ended, and not whether they succeeded"
            )

        places = {
            name: {
                "source": source.source,
                "rank": rank,
                "comm": name if group.label in (None, "undefined") else group.label,
                "comm_id": name,
                "comm_rank": group.members.index(rank) if group.members else None,
                "comm_size": len(group.members) if group.members else None,
            }
            for name, group in dump.groups.items()
        }
        rows = [places[call.group] | _row(call) for call in dump.calls]
        self._writer.append("collectives", rows)
        self._writer.flush()
        # A stack is long, and the calls behind the first on a route only wait for that one.
        stacks = {
            (call.group, call.kind if call.is_p2p else None, call.peer): call
            for call in reversed(dump.calls)
            if not call.finished
        }
        first = {call.order for call in stacks.values()}
        self._states["pending"] += (
            row
            | {
                "what": "call",
                "seq": call.answered_as or row["seq"],
                "name": call.stack if call.order in first else None,
                "order": call.order,
                "start_ns": call.enqueue_ns,
                "progress_ns": source.progress_ns,
                "started": int(call.started) if timed else None,
                "group": call.batch,
            }
            for call, row in zip(dump.calls, rows, strict=True)
            if not call.finished
        )
        by_group = defaultdict(list)
        for call in dump.calls:
            by_group[call.group].append(call)
        for name, place in places.items():
            self._add_communicator(place, dump.groups[name], by_group[name])

        self._added.append(source.source)
        self.result.rows += len(rows)

    def _add_communicator(self, place: dict[str, Any], group: Group, calls: list[Call]) -> None:
        name = place["comm_id"]
        row = place | {"state": "open"}
        if group.members and (len(group.members) <= _SMALL_GROUP or name not in self._listed):
            row["members"] = str(group.members)
            self._listed.add(name)
        if calls and not group.members:
            self._memberless.add(name)
        if any(call.is_p2p or call.p2p_seq for call in calls):
            self._leads[name].add(None)
        if calls:
            row["enqueued_seq"] = max(call.seq for call in calls)
            waiting = [call.seq - 1 for call in calls if not call.finished and call.is_collective]
            row["finished_seq"] = min(waiting, default=row["enqueued_seq"])
            if group.last_enqueued is not None:  # NCCL counts from 1, and other backends from 0.
                from_zero = row["enqueued_seq"] == group.last_enqueued + 1
                self._leads[name].add(int(from_zero))
        else:
            self._counted_by_pytorch.append((row, group))
        self._states["communicators"].append(row)


def _row(call: Call) -> dict[str, Any]:
    times: dict[str, Any] = dict.fromkeys(("start_ns", "duration_ns", "timer"))
    if call.duration_ns is not None:
        times |= {"duration_ns": call.duration_ns if call.finished else None, "timer": "cuda_event"}
    elif call.on_host and call.finished_ns and 0 < (call.enqueue_ns or 0) <= call.finished_ns:
        duration_ns = call.finished_ns - (call.enqueue_ns or 0)
        times = {"start_ns": call.enqueue_ns, "duration_ns": duration_ns, "timer": "host"}
    return times | {
        # PyTorch does not number sends and receives for each peer, so theirs stays unknown.
        "seq": call.seq if call.is_collective else None,
        "kind": call.kind,
        "peer": call.peer,
        "dtype": call.dtype,
        "num_ops": 1,
        "bytes": call.bytes,
        "enqueue_ns": call.enqueue_ns,
        "status": "ok" if call.finished else "unfinished",
    }
