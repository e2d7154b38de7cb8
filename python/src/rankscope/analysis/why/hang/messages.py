"""How far the sends and receives between each two members have come. No heartbeat carries that."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from rankscope.analysis.why.hang.pending import Open
from rankscope.engine import Tables, digests, plan
from rankscope.model.calls import TAG_CLASSES
from rankscope.model.job import Job
from rankscope.model.query import select
from rankscope.model.relations import own_group_calls
from rankscope.model.windows import CALLS, around, between, last_active
from rankscope.store.run import Run

_OTHER_SIDE: dict[str | None, str] = {"send": "recv", "recv": "send"}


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


# The last finished call of a series: its source, rank, comm_id, peer, kind, seq and tag.
Last = tuple[str, int | None, str | None, int | None, str, int, int | None]


@dataclass(frozen=True)
class LastMessages:
    """A kind of digest."""

    name: ClassVar[str] = "messages"
    result: ClassVar[object] = list[Last]

    comm_ids: tuple[str, ...]

    def digest(self, tables: Tables) -> list[Last]:
        return self.read(tables.run)

    def read(self, run: Run) -> list[Last]:
        rows = select(
            run,
            f"""SELECT source, rank, comm_id, peer, kind, max(seq) AS seq, arg_max(tag, seq) AS tag
                FROM (SELECT source, rank, comm_id, peer, kind, seq, tag FROM model.calls
                      WHERE status = 'ok' UNION ALL
                      SELECT source, rank, comm_id, peer, kind, seq, NULL
                      FROM {own_group_calls(run)}) c
                WHERE kind IN ('send', 'recv') AND seq IS NOT NULL
                  AND comm_id IN (SELECT unnest($ids::VARCHAR[]))
                GROUP BY source, rank, comm_id, peer, kind, c.tag % {TAG_CLASSES}""",
            {"ids": list(self.comm_ids)},
        )
        return list(zip(*rows.to_pydict().values(), strict=True))


class Messages:
    def __init__(self, run: Run, job: Job, calls: list[Open], asked: list[Open]) -> None:
        """`calls` are the open sends and receives, and `asked` those for `is_answered`.

        A dump's numbers are not counted by route.
        """
        # The `seq` and tag of the last call, by (route, kind) and series.
        self._last: dict[tuple[Route, str | None], dict[int | None, tuple[int, int | None]]]
        self._last = defaultdict(dict)
        self._job = job
        timed = [call for call in calls if asked and call.stuck_ns is not None]
        for call in timed:
            if call.seq is not None:
                route = route_of(call.comm_id, call.comm_rank, call.peer, call.kind)
                self._add(route, call.kind, call.seq, call.tag)
        if timed:
            self._read(run, timed, [call for call in asked if call.stuck_ns is not None])

    def _add(self, route: Route, kind: str | None, seq: int, tag: int | None) -> None:
        series = self._last[route, kind]
        if seq > series.get(series_of(tag), (0, None))[0]:
            series[series_of(tag)] = seq, tag

    def _read(self, run: Run, calls: list[Open], asked: list[Open]) -> None:
        """Reads the rows near where each wait began, and each member's last ones.

        A thread that waits for several calls shows as open even those that were answered at some
        other time. For those it goes back through the run until it has seen the other end.
        """
        job, kind = self._job, LastMessages(tuple(sorted({c.comm_id or "" for c in calls})))
        places = {
            (comm.comm_id, member.party): comm_rank
            for comm in filter(None, map(job.communicators.get, kind.comm_ids))
            for comm_rank, member in comm.members.items()
        }
        settled: set[tuple[Route, str | None, int | None]] = set()

        def add(rows: Iterable[Last], newest_of: Container[object]) -> None:
            for source, rank, comm_id, peer, side, seq, tag in rows:
                if source in job.processes:
                    place = places.get((comm_id or "", job.party(source, rank)))
                    route = route_of(comm_id, place, peer, side)
                    self._add(route, side, seq, tag)
                    if source in newest_of:
                        settled.add((route, side, series_of(tag)))

        members = filter(None, (job.process(party) for _, party in places))
        times: dict[object, int | None] = {call: call.start_ns for call in asked}
        times.update(last_active(members).items())
        for stretch, keys in around(run, CALLS, times):
            add(kind.read(stretch), keys)
            if stretch.since_ns is None and stretch.through_ns is None:
                return
        waits = Counter((call.party, call.thread) for call in calls if call.blocked)
        sought = {
            (route, _OTHER_SIDE[call.kind], series_of(call.tag))
            for call in asked
            if call.group is not None or waits[call.party, call.thread] > 1
            if call.seq is not None and not self.is_answered(call)
            for route in [route_of(call.comm_id, call.comm_rank, call.peer, call.kind)]
        }
        settled |= {  # An open call is its series' last.
            (route_of(c.comm_id, c.comm_rank, c.peer, c.kind), c.kind, series_of(c.tag))
            for c in calls
        }
        if not sought <= settled:
            with between(run, None, None) as whole:
                for _, [rows] in digests(whole, [kind], plan(whole)[::-1]):
                    add(rows, job.processes)
                    if sought <= settled:
                        break

    def is_answered(self, call: Open) -> bool:
        """Whether the other end has made its side of this call."""
        process = self._job.process(call.party)
        if process and process.imported:  # A dump's call is numbered only if so.
            return call.seq is not None
        route = route_of(call.comm_id, call.comm_rank, call.peer, call.kind)
        theirs = self._last[route, _OTHER_SIDE[call.kind]]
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
