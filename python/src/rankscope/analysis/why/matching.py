"""Calls, matched across ranks.

A *channel* is a communicator's collectives, or the sends from one of its members to another. Its
calls are told apart by `seq` and `tag`. A *leg* is one member's part in one call.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from rankscope.model.calls import TAG_CLASSES
from rankscope.model.job import Job, Party, Process
from rankscope.model.kinds import RECV, SEND, SETUP, SYNCHRONISING
from rankscope.model.relations import group_calls_of
from rankscope.model.scratch import Scratch
from rankscope.model.steps import MIN_STEP_ENDS


@dataclass(frozen=True)
class Seat:
    """One party in one channel."""

    party: Party
    party_key: int
    channel: int
    comm_key: int
    size: int
    flow: int  # SEND or RECV at an end of a pair.
    synchronising: bool  # Whether most of its calls are.
    calls: int
    missing: int  # Calls that it must have made, and that have no row.
    blocked_ns: float
    first_seq: int

    @property
    def paired(self) -> bool:
        return self.flow >= SEND

    @property
    def regular(self) -> bool:
        """Whether it has calls enough to hold a job back. A last barrier has not."""
        return self.calls >= MIN_STEP_ENDS


class Matching:
    """The tables that the analyses of a slow job share. Attributes in SQL are queries or names.

    Attributes:
        imported: The condition that a row comes from another tool's log.
        rows: The job's timed rows, with `party`, a key for (source, rank).
        legs: Its finished calls, those of a group each with the group's times.
        seats: Every party's part in every channel.
        meetings: A row for each synchronising call, over its legs.
    """

    def __init__(self, scratch: Scratch, job: Job, calls: str) -> None:
        self.scratch, self.run, self.job = scratch, scratch.run, job
        processes = job.processes.values()
        self._sources = {process.key: process.source for process in processes}
        self._callers = set(self.run.sql(f"SELECT DISTINCT source_key FROM {calls}")[0].to_pylist())
        self.imported = self._is_one_of([process for process in processes if process.imported])
        self.rows = f"""(SELECT *, hash(source_key, rank) AS party
                         FROM {calls} WHERE duration_ns >= 0 AND {self._is_one_of(processes)})"""
        self.legs = self._legs()

    @cached_property
    def seats(self) -> list[Seat]:
        # A log may leave out calls for all members alike, as small ones. Nothing is missing then.
        rows = self.run.sql(
            f"""WITH series AS (
                    SELECT party, channel, any_value(source_key) AS source_key,
                           any_value(rank) AS rank, any_value(comm_key) AS comm_key,
                           max(size) AS size, count(*) AS numbered, max(flow) AS flow,
                           count_if(flow <> {SETUP}) AS calls, count_if(synchronising) AS meetings,
                           sum(if(flow = {SETUP}, 0, blocked_ns)::DOUBLE) AS blocked_ns,
                           min(seq) AS first_seq, max(seq) - min(seq) + 1 AS due
                    FROM {self.legs} GROUP BY party, channel, tag % {TAG_CLASSES}
                ), seat AS (
                    SELECT party, channel, sum(calls)::BIGINT AS calls,
                           sum(blocked_ns) AS blocked_ns, sum(due - numbered) AS gaps,
                           2 * sum(meetings) > sum(calls) AS synchronising,
                           max(COLUMNS(['source_key', 'rank', 'comm_key', 'size', 'flow',
                                        'first_seq']))
                    FROM series GROUP BY party, channel HAVING sum(calls) > 0
                )
                SELECT source_key, rank, party AS party_key, channel, comm_key, size, flow, calls,
                       synchronising, blocked_ns, first_seq,
                       greatest(0, gaps - if({self.imported},
                                             min(gaps) OVER (PARTITION BY channel), 0))::BIGINT
                           AS missing
                FROM seat ORDER BY rank, party, channel"""
        ).to_pylist()
        return [Seat(party=self.party(r.pop("source_key"), r.pop("rank")), **r) for r in rows]

    @cached_property
    def meetings(self) -> str:
        return self.scratch.table(
            f"""SELECT channel, seq, count(*)::INTEGER AS present, max(size) AS size,
                       min(blocked_ns) AS transfer_ns, max(blocked_ns) AS longest_ns,
                       sum(blocked_ns::DOUBLE) AS total_ns, max(bytes) AS bytes,
                       bool_and(blocked_ns = duration_ns) AS blocking,
                       hash(any_value(kind)) AS kind_key
                FROM {self.legs} WHERE synchronising GROUP BY channel, seq"""
        )

    def party(self, source_key: int, rank: int | None) -> Party:
        return self.job.party(self._sources[source_key], rank)

    def among(self, column: str, keys: Collection[int]) -> str:
        """The condition that a column of hashes holds one of `keys`."""
        listed = pa.table({"key": pa.array(keys, pa.uint64())})
        return f"{column} IN (FROM {self.scratch.rows(listed)})"

    def _is_one_of(self, processes: Collection[Process]) -> str:
        """Mostly a constant, which saves every query a join."""
        keys = self._callers & {process.key for process in processes}
        if len(keys) in (0, len(self._callers)):
            return "true" if keys else "false"
        return self.among("source_key", keys)

    def _legs(self) -> str:
        # NCCL's Inspector numbers each kind of collective on its own.
        by_kind = [p for p in self.job.processes.values() if p.program == "nccl-inspector"]
        finished = f"""(SELECT * FROM {self.rows}
                        WHERE comm_size > 1 AND coalesce(status = 'ok', true))"""
        shared = """party, source_key, rank, comm_key, comm_rank, comm_size, start_ns, duration_ns,
                    blocked_ns, coalesce(tag, -1) AS tag"""
        legs = f"""SELECT {shared}, op_key, device_key, origin, seq, kind, peer, bytes,
                          flow, flow = {SYNCHRONISING} AS synchronising
                   FROM {finished} WHERE seq IS NOT NULL"""
        if self.run.row_count("group_calls"):
            grouped = self.scratch.table(
                f"""SELECT {shared}, op_key, device_key, coalesce(c.origin, g.origin) AS origin,
                           c.seq, c.kind, c.peer, c.bytes, c.flow, false AS synchronising
                    FROM (SELECT source_key, hash(comm_id) AS comm_key, "group", origin, seq, kind,
                                 peer::INTEGER AS peer, bytes, flow
                          FROM {group_calls_of(self.run, self.rows)} WHERE seq IS NOT NULL) c
                    JOIN (FROM {finished} WHERE kind = 'group') g
                    USING (source_key, comm_key, "group")"""
            )
            legs += f" UNION ALL FROM {grouped}"
        return f"""(SELECT *, flow >= {SEND} AS paired, if(paired, 2, comm_size) AS size,
                           CASE flow WHEN {SEND} THEN hash(comm_key, comm_rank, peer, 0)
                                     WHEN {RECV} THEN hash(comm_key, peer, comm_rank, 0)
                                     ELSE if({self._is_one_of(by_kind)}, hash(comm_key, kind),
                                             comm_key) END AS channel
                    FROM ({legs}) WHERE if(flow >= {SEND}, peer <> comm_rank, true))"""
