"""Sorts processes into the starts of a job.

Attempt numbers are only a hint: launchers leave them at 0, or raise them on some nodes alone.
What tells is that one place in a communicator, or one rank, is taken again.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from rankscope.store.identity.groups import Group, Process

# Starts that run side by side with the same ids are told apart only if this long, and twice as
# long as either took to launch, lies between them.
_APART_NS = 1_000_000_000


@dataclass(eq=False)
class Start:
    core: Group  # The processes that it is recognised by.
    attempt: int
    own: list[Process]  # Those, and the others that began with it.
    carried: list[Process] = field(default_factory=list)  # From an earlier start.
    rivals: list[Start] = field(default_factory=list)  # Other jobs, at the same time.

    def helpers(self) -> list[Process]:
        """Those in no communicator that have inherited the rank of a member."""
        held = {rank for p in self.own if p.seats for rank in p.source.ranks}
        return [p for p in self.own if not p.seats and p.ranks and p.ranks <= held]


def find_starts(processes: Sequence[Process]) -> list[Start]:
    """Oldest first, with attempt numbers that rise."""
    pieces = [
        piece
        for linked in _linked(process for process in processes if process.seats)
        for piece in _untangle(_cut([Group([process]) for process in linked], whole=False))
    ]
    loose, asides = _sort_out([Group([p]) for p in processes if not p.seats], pieces)
    starts: list[Start] = []
    for core in _in_order(_cut(pieces + loose, whole=True)):
        attempt = max(*core.attempts, starts[-1].attempt + 1) if starts else max(core.attempts)
        starts.append(Start(core, attempt, list(core.processes)))
    _house(asides, starts)
    _carry(starts)
    _find_rivals(starts)
    return starts


def _linked(members: Iterable[Process]) -> list[list[Process]]:
    """The sets of processes that communicator ids tie together."""
    by_comm: dict[str, list[Process]] = defaultdict(list)
    for process in members:
        for seat in process.seats:
            by_comm[seat.comm_id].append(process)
    found = []
    while by_comm:
        linked: dict[Process, None] = {}
        waiting = by_comm.popitem()[1]
        while waiting:
            if (process := waiting.pop()) not in linked:
                linked[process] = None
                for seat in process.seats:
                    waiting += by_comm.pop(seat.comm_id, ())
        found.append(list(linked))
    return found


class _Gathering:
    """The groups of one start so far, in the order in which they began."""

    def __init__(self, groups: Iterable[Group] = ()) -> None:
        self.groups: list[Group] = []
        self._holders: dict[Hashable, int] = {}  # The last index with a place or a claim.
        self._comms: set[str] = set()
        self._attempts: set[int] = set()
        self._last: Group | None = None  # To end.
        self._lull = 0  # The last index before which all had ended.
        for group in groups:
            self.add(group)

    def add(self, group: Group) -> None:
        keys = [*group.places, *(("rank", *claim) for claim in group.claims)]
        self._holders |= dict.fromkeys(keys, len(self.groups))
        self._comms |= group.comms
        self._attempts |= group.attempts
        if self._last is not None and self._last.precedes(group):
            self._lull = len(self.groups)
        if self._last is None or group.until >= self._last.until:
            self._last = group
        self.groups.append(group)

    def replaced_by(self, new: Group, whole: bool) -> int | None:
        """The index of the last group that cannot be of one start with `new`, if there is one."""
        over = self._last is not None and self._last.precedes(new)
        unrelated = self._comms and new.comms and self._comms.isdisjoint(new.comms)
        if over and (unrelated or self._attempts.isdisjoint(new.attempts)):
            return len(self.groups) - 1
        found = {self._holders.get(place) for place in new.places}
        for claim, claimant in new.claims.items():
            if (index := self._holders.get(("rank", *claim))) is None or index in found:
                continue
            old = self.groups[index]
            if old.comms and new.comms:
                apart = whole and old.comms.isdisjoint(new.comms)
                replaces = apart or _succeeds(Group([old.claims[claim]]), Group([claimant]))
            else:
                replaces = over or index < self._lull or old.attempts.isdisjoint(new.attempts)
            if replaces:
                found.add(index)
        return max((index for index in found if index is not None), default=None)


def _succeeds(old: Group, new: Group) -> bool:
    """Members of one communicator are of one start, whatever ranks they claim."""
    return old.comms.isdisjoint(new.comms) and old.precedes(new)


def _cut(groups: list[Group], *, whole: bool) -> list[Group]:
    """Joins the groups into starts. `whole` says that each holds all that its ids tie together."""
    done, current = [], _Gathering()
    for new in sorted(groups, key=lambda group: (group.began, min(group.attempts))):
        if (index := current.replaced_by(new, whole)) is not None:
            at = _boundary([*current.groups, new], index)
            done.append(Group.of(current.groups[:at]))
            current = _Gathering(current.groups[at:])
        current.add(new)
    return [*done, Group.of(current.groups)] if groups else []


def _boundary(groups: list[Group], replaced: int) -> int:
    """Where the start of the last group begins: at the longest pause after `replaced` ended.

    Some that began before the last may be of its start too, in places that the earlier one lacked.
    """

    def fit(index: int) -> tuple[bool, float, int]:
        before, group = groups[index - 1], groups[index]
        pause = group.began - before.began if group.began > before.began else 0
        return groups[replaced].seen <= group.began, pause, index

    return max(range(replaced + 1, len(groups)), key=fit)


def _untangle(pieces: list[Group]) -> list[Group]:
    """Where pieces with the same ids began together, their order says nothing."""
    knots: list[list[Group]] = []
    for piece in pieces:
        if knots and _began_together(knots[-1][-1], piece):
            knots[-1].append(piece)
        else:
            knots.append([piece])
    return [piece for knot in knots for piece in _by_attempt(Group.of(knot))]


def _began_together(first: Group, second: Group) -> bool:
    if first.mostly_seen <= second.began or first.places.isdisjoint(second.places):
        return False
    launch_ns = max(group.processes[-1].began - group.began for group in (first, second))
    return second.began - first.processes[-1].began < max(_APART_NS, 2 * launch_ns)


def _by_attempt(group: Group) -> list[Group]:
    """Split by attempt number, if it is tangled and that helps."""
    if not group.tangled:
        return [group]
    parts = [Group([p for p in group.processes if p.source.attempt == n]) for n in group.attempts]
    return [group] if any(part.tangled for part in parts) else parts


def _sort_out(singles: list[Group], pieces: list[Group]) -> tuple[list[Group], list[Group]]:
    """Of the processes in no communicator: those that can make a start, and those beside one.

    Coordinators, helpers, and the steps of a script before and after a job, are beside it.
    """
    loose, asides, apart = [], [], []
    for single in singles:
        jobs = [piece for piece in pieces if single.attempts <= piece.attempts]
        process = single.processes[0]
        if not single.claims or any(job.overlaps(single) for job in jobs):
            asides.append(single)
        elif jobs and process.source.final and not process.alone:
            apart.append(single)
        else:
            loose.append(single)
    # A script's steps all inherit one rank. Several ranks are a job.
    is_job = len({rank for single in apart + loose for _, rank in single.claims}) > 1
    (loose if is_job else asides).extend(apart)
    known = {attempt for group in pieces + loose for attempt in group.attempts}
    loose += [aside for aside in asides if not aside.attempts <= known]
    return loose, [aside for aside in asides if aside.attempts <= known]


def _in_order(cores: list[Group]) -> list[Group]:
    """By time; those that run at the same time, by their attempt numbers."""
    ordered: list[Group] = []
    for core in cores:
        at = len(ordered)
        while at and max(core.attempts) < min(ordered[at - 1].attempts):
            if ordered[at - 1].mostly_seen <= core.began:
                break
            at -= 1
        ordered.insert(at, core)
    return ordered


def _house(asides: list[Group], starts: list[Start]) -> None:
    """Adds each to the first start with its attempt number that was not over when it began."""
    claiming: dict[int, list[Start]] = defaultdict(list)
    for start in starts:
        for attempt in start.core.attempts:
            claiming[attempt].append(start)
    over = {n: [*accumulate((s.core.until for s in found), max)] for n, found in claiming.items()}
    for aside in asides:
        (attempt,) = aside.attempts
        fitting = claiming[attempt]
        last = len(fitting) - 1
        at = last if math.isinf(aside.began) else bisect(over[attempt], aside.began, hi=last)
        while at < last and fitting[at].core.precedes(aside):
            at += 1
        fitting[at].own += aside.processes


def _carry(starts: list[Start]) -> None:
    """A launcher may restart the workers and leave others running."""
    alive: list[tuple[Process, Start]] = []
    helpers: set[Process] = set()
    for start in starts:
        core = start.core
        alive = [(p, home) for p, home in alive if _lasts_beyond(p, core.began)]
        contested = {
            home: {comm_id for comm_id, _ in home.core.places & core.places}
            for home in {home for _, home in alive}
        }
        for process, home in alive:
            if process.seats:
                shared = {seat.comm_id for seat in process.seats} & core.comms
                stays = bool(shared) and shared.isdisjoint(contested[home])
            elif process.ranks and process not in helpers:
                own = Group([process])
                stays = own.attempts <= core.attempts and not own.claims.keys() & core.claims
            else:
                stays = True
            if stays and _lasts_beyond(process, (core.began + core.mostly_seen) / 2):
                start.carried.append(process)
        alive += ((process, start) for process in start.own)
        helpers.update(start.helpers())


def _lasts_beyond(process: Process, time: float) -> bool:
    return process.source.state == "running" or process.seen > time


def _find_rivals(starts: list[Start]) -> None:
    """Starts that ran side by side for most of the shorter one, and were not called restarts."""
    alive: list[Start] = []
    for start in starts:
        core = start.core
        alive = [other for other in alive if other.core.seen > core.began]
        for other in alive:
            left = [p for p in other.core.processes if p not in start.carried]
            if left and not other.core.attempts.isdisjoint(core.attempts):
                pair = (Group(left), core)
                together = min(g.mostly_seen for g in pair) - max(g.began for g in pair)
                if 2 * together > min(g.mostly_seen - g.began for g in pair):
                    start.rivals.append(other)
                    other.rivals.append(start)
        alive.append(start)
