"""NCCL Inspector logs, one for each process, as a run."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rankscope.importers.files import Imported, source_id
from rankscope.importers.inspector_log import read_log
from rankscope.store.columns import arrow_schema, plain
from rankscope.store.sources import SequenceRanges
from rankscope.store.writer import RunWriter

_BATCH_ROWS = 32768


@dataclass
class _Member:
    """One process's place in one communicator."""

    label: str
    size: int
    seen: dict[str, SequenceRanges] = field(default_factory=dict)  # NCCL counts each kind apart.

    @property
    def gaps(self) -> int:
        counted = (seen for key, seen in self.seen.items() if not key.startswith(("send", "recv")))
        return sum(seen.last - seen.ranges[0][0] + 1 - len(seen) for seen in counted)


@dataclass
class _Process:
    name: str
    host: str
    pid: int
    logged_ns: int = 0
    exact_starts: bool = True
    members: dict[tuple[str, int], _Member] = field(default_factory=dict)  # By id and rank there.
    ranks: dict[tuple[str, int], int] = field(default_factory=dict)  # World ranks, where known.

    def largest(self) -> list[tuple[str, int]]:
        comm_id = max(self.members, key=lambda place: (self.members[place].size, place[0]))[0]
        return [place for place in self.members if place[0] == comm_id]


def import_logs(paths: Sequence[Path], writer: RunWriter) -> Imported:
    job = _Job(writer)
    # World ranks are known only when every log has been read, so rows wait in a file.
    with tempfile.TemporaryFile() as waiting:
        with pa.ipc.new_stream(waiting, arrow_schema("collectives")) as stream:
            for path in paths:
                rows = job.new_rows(path)
                while batch := list(islice(rows, _BATCH_ROWS)):
                    stream.write_table(plain("collectives", batch))
        job.describe_processes()
        waiting.seek(0)
        for stored in pa.ipc.open_stream(waiting):
            writer.append("collectives", job.with_ranks(stored))
            writer.flush()
    return job.result


class _Job:
    def __init__(self, writer: RunWriter) -> None:
        self.result = Imported()
        self._writer = writer
        self._processes: dict[tuple[str, int], _Process] = {}
        self._ranks: dict[tuple[str, str, int], int] = {}

    def new_rows(self, path: Path) -> Iterator[dict[str, Any]]:
        bad_lines: list[int] = []
        calls = 0
        for row in read_log(path, bad_lines):
            calls += 1
            process = self._process(row["host"], row["pid"])
            member = process.members.setdefault(
                (row["comm_id"], row["comm_rank"]), _Member(row["comm"], row["comm_size"])
            )
            key = row["kind"] if row["peer"] is None else f"{row['kind']} {row['peer']}"
            seen = member.seen.setdefault(key, SequenceRanges())
            if row["seq"] in seen:
                self.result.repeated_rows += 1
                continue
            seen.add(row["seq"])
            process.logged_ns = max(process.logged_ns, row["logged_ns"])
            process.exact_starts &= row["enqueue_ns"] is not None
            self.result.rows += 1
            row["source"] = process.name
            if row["peer"] is not None:
                row["seq"] = None  # It is not counted for each peer, so it would match wrongly.
            yield row
        self.result.files += bool(calls)
        if bad_lines:
            self.result.warnings.append(
                f"{path}: line {bad_lines[0]} is cut off or malformed"
                + (f", as are {len(bad_lines) - 1:,} more" if len(bad_lines) > 1 else "")
                + "; the rest is used."
            )
        elif not calls:
            self.result.warnings.append(f"{path}: holds no finished call.")

    def _process(self, host: str, pid: int) -> _Process:
        if (host, pid) not in self._processes:
            process = self._processes[host, pid] = _Process(
                source_id("inspector", host, pid), host, pid
            )
            if earlier := self._writer.sources.get(process.name):
                process.logged_ns = earlier.heartbeat_ns or 0
                process.exact_starts = "start_ns" not in earlier.notes
                for comm_id, comm_rank, label, size, seen in earlier.extra["members"]:
                    ranges = {key: SequenceRanges(pairs) for key, pairs in seen.items()}
                    process.members[comm_id, comm_rank] = _Member(label, size, ranges)
        return self._processes[host, pid]

    def _assign_ranks(self) -> bool:
        """A log has no world rank: take that in the largest communicator, if it is unique."""
        processes = [self._processes[key] for key in sorted(self._processes)]
        claims = Counter(rank for process in processes for _, rank in process.largest())
        unique = max(claims.values(), default=1) == 1
        for number, process in enumerate(processes):
            largest = process.largest()
            if len(largest) == 1 or not unique:
                process.ranks = dict.fromkeys(process.members, largest[0][1] if unique else number)
            else:  # It drives several GPUs, and only their largest communicator tells them apart.
                process.ranks = {place: place[1] for place in largest}
            self._ranks |= {(process.name, *place): rank for place, rank in process.ranks.items()}
        return unique

    def describe_processes(self) -> None:
        unique = self._assign_ranks()
        if not unique:
            self.result.warnings.append(
                "No communicator in these logs spans the job, so ranks are numbered by host and "
                "pid; `rankscope status` shows which is which."
            )
        world_ranks: dict[str, dict[int, int]] = {}
        for (_, comm_id, comm_rank), rank in self._ranks.items():
            world_ranks.setdefault(comm_id, {})[comm_rank] = rank
        sizes = {i: m.size for p in self._processes.values() for (i, _), m in p.members.items()}
        members = {
            comm_id: str([ranks[index] for index in sorted(ranks)])
            for comm_id, ranks in world_ranks.items()
            if len(ranks) == sizes[comm_id]
        }
        logged = Counter(comm_id for p in self._processes.values() for comm_id, _ in p.members)
        if short := [comm_id for comm_id, size in sizes.items() if logged[comm_id] < size]:
            widest = max(short, key=sizes.__getitem__)
            self.result.warnings.append(
                f"Logs are missing: communicator {widest} has {sizes[widest]:,} ranks, and "
                f"these files hold {logged[widest]:,}."
            )

        rows: list[dict[str, Any]] = []
        for process in self._processes.values():
            self._describe(process, unique)
            rows += (
                {
                    "source": process.name,
                    "rank": process.ranks.get((comm_id, comm_rank)),
                    "comm": member.label,
                    "comm_id": comm_id,
                    "comm_rank": comm_rank,
                    "comm_size": member.size,
                    "members": members.get(comm_id),
                }
                for (comm_id, comm_rank), member in process.members.items()
            )
        self._writer.replace("communicators", [p.name for p in self._processes.values()], rows)

    def _describe(self, process: _Process, ranks_are_real: bool) -> None:
        source = self._writer.source(process.name)
        source.kind, source.program, source.role = "import", "nccl-inspector", "worker"
        source.host, source.pid, source.state = process.host, process.pid, "closed"
        source.ranks = sorted(set(process.ranks.values()))
        source.heartbeat_ns = source.progress_ns = process.logged_ns
        gaps = sum(member.gaps for member in process.members.values())
        source.dropped = {"not_logged": gaps} if gaps else {}
        if not process.exact_starts:
            source.notes["start_ns"] = (
                "estimated from when each call was logged; NCCL_INSPECTOR_DUMP_VERBOSE=1 records it"
            )
        if not ranks_are_real:
            source.notes["rank"] = "numbered by host and pid, since the logs have no world rank"
        source.extra["members"] = [
            [*place, member.label, member.size, {k: s.ranges for k, s in member.seen.items()}]
            for place, member in process.members.items()
        ]

    def with_ranks(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        keys = (rows.column(name).to_pylist() for name in ("source", "comm_id", "comm_rank"))
        ranks = pa.array(map(self._ranks.get, zip(*keys, strict=True)), pa.int64())
        return rows.set_column(rows.schema.get_field_index("rank"), "rank", ranks)
