"""What only a job's dumps together can tell: who is in a group, and which calls timed out."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rankscope.importers.flight_dump import Dump

# Beyond this many ranks without a dump, a file's number is more likely a pid or a job's id.
_MAX_IMPLIED_RANKS = 16384


def needs_peers(dump: Dump) -> bool:
    """Whether its rows must wait until the other dumps have been read."""
    return any(
        call.may_have_failed
        or (call.is_p2p and not call.finished)
        or not dump.groups[call.group].members
        for call in dump.calls
    )


@dataclass
class _Seen:
    """One group, in the dumps that have entries of it."""

    label: str | None = None
    last_seq: dict[int, int] = field(default_factory=dict)  # By rank.
    open_seqs: set[int] = field(default_factory=set)
    waiting: set[int] = field(default_factory=set)
    has_open_p2p: bool = False
    has_met: bool = False  # Whether a collective has ended, so that each member has an entry.
    # Finished sends and receives, by rank, kind, peer and the collective that came before.
    messages: Counter[tuple[int, str, int | None, int]] = field(default_factory=Counter)


class Peers:
    def __init__(self) -> None:
        self._groups: dict[str, _Seen] = defaultdict(_Seen)
        self._listed: dict[str, list[int]] = {}
        self._whole: dict[int, bool] = {}  # By rank.

    def add(self, rank: int, dump: Dump) -> None:
        self._whole[rank] = dump.whole
        self._listed |= {
            name: group.members for name, group in dump.groups.items() if group.members
        }
        for call in dump.calls:
            seen = self._groups[call.group]
            seen.label = dump.groups[call.group].label
            seen.has_met |= call.is_collective and call.finished and not call.may_have_failed
            seen.has_met |= call.seq > 1
            seen.last_seq[rank] = max(call.seq, seen.last_seq.get(rank, 0))
            if not call.finished:
                seen.waiting.add(rank)
                seen.has_open_p2p |= call.is_p2p
                if call.is_collective:
                    seen.open_seqs.add(call.seq)
            elif call.is_p2p:
                seen.messages[rank, call.kind, call.peer, call.seq] += 1

    def complete(self, dumps: dict[int, Dump], world: set[int]) -> None:
        """`world` has every rank that the job is known to have."""
        members = {name: self._members(name, world) for name in self._groups}
        reached = {name: self._reached(name, members[name] or []) for name in self._groups}
        for rank, dump in dumps.items():
            for name, group in dump.groups.items():
                if not group.members and rank in (members.get(name) or ()):
                    group.members = members[name]
            for call in dump.calls:
                last = reached[call.group]
                if call.may_have_failed and last is not None and call.seq > last:
                    call.finished = False
            self._mark_answered(rank, dump)

    def _mark_answered(self, rank: int, dump: Dump) -> None:
        """One part that hangs keeps a whole batch open, also the parts whose peers have gone on.

        Messages pair in their order since the group's last collective, if the dump goes back to it.
        """
        anchors = {(call.group, call.seq) for call in dump.calls if call.is_collective}
        made: Counter[tuple[str, str, int, int]] = Counter()
        for call in dump.calls if dump.unbroken else ():
            members = dump.groups[call.group].members or []
            if not call.is_p2p or call.peer is None or call.peer >= len(members):
                continue
            route = (call.group, call.kind, call.peer, call.seq)
            made[route] += 1
            counted = (call.group, call.seq) in anchors or (dump.whole and call.seq == 0)
            if counted and not call.finished:
                other = "recv" if call.kind == "send" else "send"
                side = (members[call.peer], other, members.index(rank), call.seq)
                if self._groups[call.group].messages[side] >= made[route]:
                    call.answered_as = made[route]

    def _members(self, name: str, world: set[int]) -> list[int] | None:
        """Those that have entries of the group; None if one more would change who is to blame."""
        seen = self._groups[name]
        if name in self._listed:
            return self._listed[name]
        if seen.label == "default_pg":
            plausible = max(world) < len(world) + _MAX_IMPLIED_RANKS
            return list(range(max(world) + 1)) if plausible else None
        outsiders = (rank for rank in world if rank not in seen.last_seq)
        if all(seen.has_met and self._whole.get(rank) for rank in outsiders):
            return sorted(seen.last_seq)
        all_entered = any(seq <= min(seen.last_seq.values()) for seq in seen.open_seqs)
        alone = len(seen.last_seq) == 1
        return None if all_entered or alone or seen.has_open_p2p else sorted(seen.last_seq)

    def _reached(self, name: str, members: list[int]) -> int | None:
        """The last call of a member that then stayed away: no later one can have succeeded.

        None if the dumps may only have been taken at different times, while the job ran on. Then
        the members ahead stand at different calls, or the one behind is in a call itself.
        """
        seen = self._groups[name]
        last = {
            rank: seen.last_seq.get(rank, 0)
            for rank in members
            if rank in seen.last_seq or self._whole.get(rank)
        }
        furthest = max(last.values(), default=0)
        behind = {rank: seq for rank, seq in last.items() if seq < furthest}
        if len(set(behind.values())) != 1 or behind.keys() & seen.waiting:
            return None
        return min(behind.values())
