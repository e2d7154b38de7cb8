"""The calls in a Flight Recorder dump, of which some take several entries."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby

from rankscope.importers.files import integer

# PyTorch makes a collective of uneven shares from one rooted call for each share.
_FROM_SHARES = {"broadcast": "all_gather", "reduce": "reduce_scatter"}


@dataclass
class Call:
    order: int
    group: str
    kind: str
    seq: int  # Of the group's last collective: this one, unless it is a send or a receive.
    p2p_seq: int
    peer: int | None
    dtype: str | None
    bytes: int | None
    enqueue_ns: int | None
    duration_ns: int | None
    finished_ns: int | None  # When PyTorch noticed.
    started: bool
    finished: bool
    may_have_failed: bool  # It has ended, in a backend that does not record how.
    on_host: bool  # If so, PyTorch noticed its end at once, and not by polling a GPU.
    closes: bool  # It stands for the entries before it, which never change state themselves.
    is_share: bool
    marked_p2p: bool
    stack: str | None
    batch: int | None = None  # Shared by the sends and receives that were issued as one.
    # If it is open and its peer has finished the other side: its place among those with that peer.
    answered_as: int | None = None

    @property
    def is_p2p(self) -> bool:
        return self.kind in ("send", "recv")

    @property
    def is_collective(self) -> bool:
        return not self.is_p2p and self.kind != "group"


@dataclass
class Group:
    label: str | None = None
    members: list[int] | None = None
    # PyTorch's counts, from -1. They are of sends and receives whenever one of those came last.
    last_enqueued: int | None = None
    last_completed: int | None = None

    @property
    def at_rest(self) -> bool:
        return self.last_enqueued == self.last_completed and (self.last_enqueued or 0) > 0


def fold(entries: list[Call], groups: dict[str, Group]) -> list[Call]:
    """One call for each collective, send and receive."""
    by_group = defaultdict(list)
    for entry in entries:
        by_group[entry.group].append(entry)
    calls = []
    only_active = not any(entry.finished for entry in entries)
    for name, own in by_group.items():
        for _, numbered in groupby(own, lambda entry: entry.seq):
            alike = list(numbered)
            # The ring may have overwritten the first entries of its oldest call.
            cut = alike[0] is entries[0] and alike[0].order > 0
            folded = _fold_number(alike, groups[name], cut, own[-1])
            if only_active:
                _end_unclosed_batches(folded, groups[name], own[-1])
            calls += folded
    return sorted(calls, key=lambda call: call.order)


def _fold_number(entries: list[Call], group: Group, cut: bool, newest: Call) -> list[Call]:
    """Entries with one `seq`: that collective's, and then the sends and receives after it."""
    parts: list[Call] = []
    for entry in entries:
        if entry.is_p2p or (entry.closes and entry.marked_p2p) or (parts and parts[-1].closes):
            break
        parts.append(entry)
    calls: list[Call] = []
    if len(parts) == 1 and cut and parts[0].kind == "coalesced":
        calls.append(replace(parts[0], kind="group"))  # Of what, cannot be told any more.
    elif parts and (parts[-1].closes or parts[-1].is_share):
        calls.append(_join(parts, group, cut, newest))
    else:
        calls += parts

    batch: list[Call] = []
    for entry in entries[len(parts) :]:
        if entry.closes:
            members = [part for part in batch if part.p2p_seq == entry.p2p_seq]
            for part in members:
                part.batch = entry.order
                part.started, part.finished = entry.started, entry.finished
            if not members:
                calls.append(replace(entry, kind="group"))
            batch = []
        else:
            batch.append(entry)
            calls.append(entry)
    return calls


def _end_unclosed_batches(calls: list[Call], group: Group, newest: Call) -> None:
    """A dump of active entries only keeps a completed batch's parts, and not the closing entry."""
    unclosed = [call for call in calls if call.is_p2p and call.batch is None and not call.on_host]
    sizes = Counter(call.p2p_seq for call in unclosed)
    for call in unclosed:
        if (call.seq, call.p2p_seq) < (newest.seq, newest.p2p_seq):
            call.finished = group.at_rest or (call.p2p_seq > 0 and sizes[call.p2p_seq] > 1)
        else:  # The counts may be of the call before, as while NCCL connects to a peer.
            stale = call.p2p_seq > 0 and group.last_enqueued in (call.seq, call.p2p_seq - 1)
            call.finished = group.at_rest and not stale


def _join(entries: list[Call], group: Group, cut: bool, newest: Call) -> Call:
    last = entries[-1]
    parts = [entry for entry in entries if not entry.closes]
    kinds = {
        _FROM_SHARES.get(part.kind, part.kind) if part.is_share else part.kind for part in parts
    }
    kind = last.kind if last.closes else "coalesced"
    if kind == "coalesced" and len(kinds) == 1:
        kind = kinds.pop()
    sizes = [part.bytes for part in parts if part.bytes is not None]
    is_whole = last.closes and not cut and 0 < len(sizes) == len(parts)
    finished = last.finished
    if not last.closes:  # Not yet, or the dump has only active entries and that one has completed.
        count = group.last_completed or 0
        of_collectives = count > last.p2p_seq or (group.at_rest and count != last.p2p_seq)
        finished = newest.order > last.order or (of_collectives and count >= last.seq)
    return replace(
        last,
        kind=kind,
        dtype=parts[0].dtype if parts and not cut else None,
        bytes=integer(sum(sizes)) if is_whole else None,
        finished=finished,
        stack=last.stack or entries[0].stack,
    )
