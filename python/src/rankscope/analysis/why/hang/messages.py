"""How far the sends and receives between each two members have come. No heartbeat carries that."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from rankscope.analysis.why.hang.pending import Open
from rankscope.model.calls import TAG_CLASSES
from rankscope.model.job import Job
from rankscope.model.query import records
from rankscope.store.run import Run


class Route(NamedTuple):
    """The ends are ranks in the communicator. An open receive may have no sender yet."""

    comm_id: str | None
    sender: int | None
    receiver: int | None


def route_of(
    comm_id: str | None, comm_rank: int | None, peer: int | None, kind: str | None
) -> Route:
    return Route(comm_id, comm_rank, peer) if kind == "send" else Route(comm_id, peer, comm_rank)


def series_of(tag: int | None) -> int | None:
    """Calls are numbered apart in each series of a route."""
    return None if tag is None else tag % TAG_CLASSES


class Messages:
    def __init__(self, run: Run, job: Job, calls: list[Open]) -> None:
        """`calls` are the open sends and receives. A dump's numbers are not counted by route."""
        # The `seq` and tag of the last call, by (route, kind) and series.
        self._last: dict[tuple[Route, str | None], dict[int | None, tuple[int, int | None]]]
        self._last = defaultdict(dict)
        self._job = job
        timed = [call for call in calls if call.stuck_ns is not None]
        for call in timed:
            if call.seq is not None:
                route = route_of(call.comm_id, call.comm_rank, call.peer, call.kind)
                self._add(route, call.kind, call.seq, call.tag)
        if timed:
            self._add_finished(run, job, {call.comm_id for call in timed})

    def _add(self, route: Route, kind: str | None, seq: int, tag: int | None) -> None:
        series = self._last[route, kind]
        if seq > series.get(series_of(tag), (0, None))[0]:
            series[series_of(tag)] = seq, tag

    def _add_finished(self, run: Run, job: Job, comm_ids: set[str | None]) -> None:
        rows = records(
            run,
            f"""SELECT source, rank, comm_id, peer, kind, max(seq) AS seq, arg_max(tag, seq) AS tag
                FROM (SELECT source, rank, comm_id, peer, kind, seq, tag FROM model.calls
                      WHERE status = 'ok' UNION ALL
                      SELECT source, rank, comm_id, peer, kind, seq, NULL FROM model.group_calls) c
                WHERE kind IN ('send', 'recv') AND seq IS NOT NULL
                  AND comm_id IN (SELECT unnest($ids::VARCHAR[]))
                GROUP BY source, rank, comm_id, peer, kind, c.tag % {TAG_CLASSES}""",
            {"ids": list(comm_ids)},
        )
        places = {
            (comm.comm_id, member.party): comm_rank
            for comm in job.communicators.values()
            for comm_rank, member in comm.members.items()
        }
        for row in rows:
            if row["source"] in job.processes:
                place = places.get((row["comm_id"], job.party(row["source"], row["rank"])))
                route = route_of(row["comm_id"], place, row["peer"], row["kind"])
                self._add(route, row["kind"], row["seq"], row["tag"])

    def is_answered(self, call: Open) -> bool:
        """Whether the other end has made its side of this call."""
        process = self._job.process(call.party)
        if process and process.imported:  # A dump's call is numbered only if so.
            return call.seq is not None
        route = route_of(call.comm_id, call.comm_rank, call.peer, call.kind)
        theirs = self._last[route, "recv" if call.kind == "send" else "send"]
        seq, tag = theirs.get(series_of(call.tag), (0, None))
        return call.seq is not None and (seq > call.seq or (seq, tag) == (call.seq, call.tag))

    def unreceived_tags(self, route: Route) -> list[int]:
        """The tags of the last sends for which no receive was made."""
        received = self._last[route, "recv"]
        return sorted(
            tag
            for series, (seq, tag) in self._last[route, "send"].items()
            for last in [received.get(series, (0, None))]
            if tag is not None and last[0] <= seq and last != (seq, tag)
        )
