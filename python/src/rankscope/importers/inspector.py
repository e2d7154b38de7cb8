"""NCCL Inspector logs, one for each process, as a run."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from rankscope.importers.files import Imported, Input, source_id
from rankscope.importers.inspector_log import Damage, read_log
from rankscope.store.columns import arrow_schema, plain
from rankscope.store.sources import SequenceRanges
from rankscope.store.writer import RunWriter

_BATCH_ROWS = 32768
_POINT_TO_POINT = ("send", "recv")


@dataclass
class _Member:
    """One process's place in one communicator."""

    label: str
    size: int
    seen: dict[str, SequenceRanges] = field(default_factory=dict)  # NCCL counts each kind apart.

    @property
    def collectives(self) -> dict[str, SequenceRanges]:
        return {key: seen for key, seen in self.seen.items() if not key.startswith(_POINT_TO_POINT)}

    @cached_property
    def _routes(self) -> tuple[int, dict[str, list[int]]]:
        """Up to which number no send or receive is missing; and each route's numbers."""
        routes = {
            key: [number for low, high in seen.ranges for number in range(low, high + 1)]
            for key, seen in self.seen.items()
            if key.startswith(_POINT_TO_POINT)
        }
        whole_to = 0
        for number in sorted(number for numbers in routes.values() for number in numbers):
            whole_to += number == whole_to + 1
        return whole_to, routes

    def place_on_route(self, kind: str, peer: int, number: int) -> int | None:
        """The log numbers all sends and receives together. After a gap, whose it was is unknown."""
        whole_to, routes = self._routes
        return bisect_left(routes[f"{kind} {peer}"], number) + 1 if number <= whole_to else None


@dataclass
class _Process:
    name: str
    host: str
    pid: int
    logged_ns: int = 0
    has_starts: bool = True
    members: dict[tuple[str, int], _Member] = field(default_factory=dict)  # By id and rank there.
    ranks: dict[tuple[str, int], int] = field(default_factory=dict)  # World ranks, where known.

    def largest(self) -> list[tuple[str, int]]:
        comm_id = max(self.members, key=lambda place: (self.members[place].size, place[0]))[0]
        return [place for place in self.members if place[0] == comm_id]


class LogImporter:
    def __init__(self, writer: RunWriter) -> None:
        self.result = Imported()
        self._writer = writer
        self._processes: dict[tuple[str, int], _Process] = {}
        self._ranks: dict[tuple[str, str, int], int] = {}
        # World ranks are known only when every log has been read, so rows wait in a file.
        self._waiting = tempfile.TemporaryFile()  # noqa: SIM115
        self._stream = pa.ipc.new_stream(self._waiting, arrow_schema("collectives"))

    def add(self, given: Input) -> None:
        rows = self._new_rows(given)
        while batch := list(islice(rows, _BATCH_ROWS)):
            self._stream.write_table(plain("collectives", batch))

    def finish(self) -> Imported:
        with self._waiting:
            self._stream.close()
            self._describe_processes()
            self._waiting.seek(0)
            for stored in pa.ipc.open_stream(self._waiting):
                self._writer.append("collectives", self._completed(stored))
                self._writer.flush()
        return self.result

    def _new_rows(self, given: Input) -> Iterator[dict[str, Any]]:
        path, damage = given.path, Damage()
        calls = 0
        for row in read_log(given, damage):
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
            process.has_starts &= row["start_ns"] is not None
            self.result.rows += 1
            row["source"] = process.name
            yield row
        self.result.files += bool(calls)
        if damage.lines:
            first, others = damage.lines[0], len(damage.lines) - 1
            ending = "; the rest is used." if calls else "."
            if damage.gave_up_at:
                ending = f"; nothing after line {damage.gave_up_at:,} was read."
            self.result.warnings.append(
                f"{path}: line {first:,} is cut off or malformed"
                + (f", as are {others:,} more" if others else "")
                + ending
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
                process.has_starts = "start_ns" not in earlier.notes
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

    def _describe_processes(self) -> None:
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

        by_anyone = self._logged_by_anyone()
        rows: list[dict[str, Any]] = []
        for process in self._processes.values():
            self._describe(process, unique, by_anyone)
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

    def _logged_by_anyone(self) -> dict[tuple[str, str], SequenceRanges]:
        """By communicator and kind."""
        logged: dict[tuple[str, str], SequenceRanges] = defaultdict(SequenceRanges)
        for process in self._processes.values():
            for (comm_id, _), member in process.members.items():
                for kind, seen in member.collectives.items():
                    for low, high in seen.ranges:
                        logged[comm_id, kind].add(low, high)
        return logged

    def _describe(
        self,
        process: _Process,
        ranks_are_real: bool,
        by_anyone: dict[tuple[str, str], SequenceRanges],
    ) -> None:
        source = self._writer.source(process.name)
        source.kind, source.program, source.role = "import", "nccl-inspector", "worker"
        source.host, source.pid, source.state = process.host, process.pid, "closed"
        source.ranks = sorted(set(process.ranks.values()))
        source.heartbeat_ns = source.progress_ns = process.logged_ns
        lost = skipped = 0
        for (comm_id, _), member in process.members.items():
            for kind, seen in member.collectives.items():
                first, last = seen.ranges[0][0], seen.last
                known = sum(
                    max(0, min(high, last) - max(low, first) + 1)
                    for low, high in by_anyone[comm_id, kind].ranges
                )
                lost += known - len(seen)
                skipped += last - first + 1 - known
        source.dropped = {"not_logged": lost} if lost else {}
        source.notes.pop("seq", None)
        if skipped:
            source.notes["seq"] = (
                f"{skipped:,} calls are in no member's log. The Inspector skips those under"
                " NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES, and overwrites those that outrun its dumps"
            )
        if not process.has_starts:
            source.notes["start_ns"] = "logged only with NCCL_INSPECTOR_DUMP_VERBOSE=1"
        if not ranks_are_real:
            source.notes["rank"] = "numbered by host and pid, since the logs have no world rank"
        source.extra["members"] = [
            [*place, member.label, member.size, {k: s.ranges for k, s in member.seen.items()}]
            for place, member in process.members.items()
        ]

    def _completed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """With world ranks, and with sends and receives counted for each peer and direction."""
        members = {
            (process.name, *place): member
            for process in self._processes.values()
            for place, member in process.members.items()
        }
        names = ("source", "comm_id", "comm_rank", "kind", "peer", "seq")
        ranks, seqs = [], []
        for row in zip(*(rows.column(name).to_pylist() for name in names), strict=True):
            place, (kind, peer, seq) = row[:3], row[3:]
            ranks.append(self._ranks.get(place))
            seqs.append(seq if peer is None else members[place].place_on_route(kind, peer, seq))
        for name, values in (("rank", ranks), ("seq", seqs)):
            index = rows.schema.get_field_index(name)
            rows = rows.set_column(index, name, pa.array(values, pa.int64()))
        return rows
