"""PyTorch Flight Recorder dumps, one for each rank, as a run."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rankscope.importers.files import Imported, source_id
from rankscope.importers.flight_dump import MAX_RANKS, Call, Dump, DumpError, parse_dump
from rankscope.store.sources import Source
from rankscope.store.writer import RunWriter

# A larger group's members are listed on one row, not on each: that grows with the square.
_SMALL_GROUP = 1024


def rank_of(path: Path) -> int | None:
    """A dump does not say whose it is: only its file's name does."""
    numbers = re.findall(r"rank[_-]?([0-9]+)", path.name.lower()) or re.findall("[0-9]+", path.name)
    return int(numbers[-1]) if numbers and int(numbers[-1]) < MAX_RANKS else None


def import_dumps(paths: Sequence[Path], writer: RunWriter) -> Imported:
    job = _Job(writer)
    for path in paths:
        job.add(path)
    job.finish()
    return job.result


def _name(rank: int) -> str:
    return source_id("flight-recorder", rank)


class _Job:
    def __init__(self, writer: RunWriter) -> None:
        self.result = Imported()
        self._writer = writer
        self._ranks: set[int] = set()  # Every rank that a group or a file's name mentions.
        self._unusable: dict[int, str] = {}
        self._mixed_groups: set[str] = set()  # Those with sends or receives.
        self._states: dict[str, list[dict[str, Any]]] = {"communicators": [], "pending": []}
        self._counted_by_pytorch: list[dict[str, Any]] = []
        self._listed: set[str] = set()
        self._memberless: set[str] = set()
        self._added: list[str] = []

    def add(self, path: Path) -> None:
        rank = rank_of(path)
        if rank is None:
            self._warn(f"{path}: its name does not give its rank; rename it like rank_3.json.")
            return
        try:
            data = path.read_bytes()
            dump = parse_dump(data)
        except (DumpError, OSError) as error:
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
        if known is None or "sha256" not in known.extra:
            self._store(rank, dump).extra["sha256"] = digest
        elif known.extra["sha256"] == digest:
            self.result.repeated_rows += len(dump.calls)
        else:
            self._warn(f"{path}: the run has another dump of rank {rank}; use a new --out for it.")
            return
        self.result.files += 1

    def finish(self) -> None:
        for row in self._counted_by_pytorch:
            if row["comm_id"] in self._mixed_groups:
                row["enqueued_seq"] = row["finished_seq"] = None
        for table, rows in self._states.items():
            self._writer.replace(table, self._added, rows)
        if not self.result.files:
            return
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
        source.kind, source.program, source.role = "import", "flight-recorder", "worker"
        source.ranks, source.state, source.notes = [rank], state, {}
        return source

    def _store(self, rank: int, dump: Dump) -> Source:
        source = self._source(rank, "closed")
        times = [t for call in dump.calls for t in (call.enqueue_ns, call.finished_ns) if t]
        source.heartbeat_ns = source.progress_ns = max(times, default=None)
        timed = any(call.started or call.duration_ns is not None for call in dump.calls)
        if not timed:
            source.notes["duration_ns"] = "PyTorch times calls only with TORCH_NCCL_ENABLE_TIMING=1"

        places = {
            name: {
                "source": source.source,
                "rank": rank,
                "comm": group.label or name,
                "comm_id": name,
                "comm_rank": group.members.index(rank) if group.members else None,
                "comm_size": len(group.members) if group.members else None,
            }
            for name, group in dump.groups.items()
        }
        rows = [places[call.group] | _row(call) for call in dump.calls]
        self._writer.append("collectives", rows)
        self._writer.flush()
        self._states["pending"] += (
            row
            | {
                "what": "call",
                "order": call.order,
                "start_ns": call.enqueue_ns,
                "progress_ns": source.progress_ns,
                "started": int(call.started) if timed else None,
                "group": call.batch,
            }
            for call, row in zip(dump.calls, rows, strict=True)
            if not call.finished
        )
        for name, place in places.items():
            self._add_communicator(place, name, dump)

        self._added.append(source.source)
        self.result.rows += len(rows)
        return source

    def _add_communicator(self, place: dict[str, Any], name: str, dump: Dump) -> None:
        group = dump.groups[name]
        row = place | {"state": "open"}
        if group.members and (len(group.members) <= _SMALL_GROUP or name not in self._listed):
            row["members"] = str(group.members)
            self._listed.add(name)
        calls = [call for call in dump.calls if call.group == name]
        if calls and not group.members:
            self._memberless.add(name)
        if any(call.is_p2p or call.p2p_seq for call in calls):
            self._mixed_groups.add(name)
        if calls:
            row["enqueued_seq"] = max(call.seq for call in calls)
            waiting = [call.seq - 1 for call in calls if not call.finished and not call.is_p2p]
            row["finished_seq"] = min(waiting, default=row["enqueued_seq"])
        else:
            row["enqueued_seq"], row["finished_seq"] = group.last_enqueued, group.last_completed
            self._counted_by_pytorch.append(row)
        self._states["communicators"].append(row)


def _row(call: Call) -> dict[str, Any]:
    return {
        # PyTorch does not number sends and receives for each peer, so theirs stays unknown.
        "seq": None if call.is_p2p else call.seq,
        "kind": call.kind,
        "peer": call.peer,
        "dtype": call.dtype,
        "num_ops": 1,
        "bytes": call.bytes,
        "enqueue_ns": call.enqueue_ns,
        "duration_ns": call.duration_ns if call.finished else None,
        "timer": None if call.duration_ns is None else "cuda_event",
        "status": "ok" if call.finished else "unfinished",
    }
