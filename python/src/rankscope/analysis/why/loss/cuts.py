"""Cuts the time of a team's members into the same steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, Ints, by_key
from rankscope.analysis.why.loss.teams import Member, Team, member_table
from rankscope.analysis.why.loss.timeline import Timeline, batches
from rankscope.analysis.why.matching import Matching
from rankscope.model.alignment import Shift
from rankscope.model.kinds import SEND, SETUP
from rankscope.model.steps import MIN_STEP_ENDS, Repeats, find_repeats

FoundBy = Literal["step", "repeats", "time"]

# Ranks that were started or stopped together differ by no more repeats than this.
_SPARE_REPEATS = 2
# Another pairing of two ranks' repeats is taken if they then differ by under this share as much.
_CLEARLY = 0.7
# Repeats whose work has a rhythm of n are parts of one step, if n is no more than this,
_FEW_REPEATS = 8
# or up to this where most come back to back: after less than this share of the mean gap.
_MANY_REPEATS, _BACK_TO_BACK = 256, 0.1
# In a rhythm, neighbours differ by at least this logarithm, and repeats n apart by half as much.
_UNLIKE = 0.3


@dataclass(frozen=True)
class Cuts:
    found_by: FoundBy
    ends_ns: Ints  # By [member, step], each on its own clock. The first only starts a step.
    known: Flags


@dataclass(frozen=True)
class Calls:
    """One rank's calls in their order. `channel` and `what` are hashes."""

    end_ns: Ints
    channel: Ints
    what: Ints
    bytes: Ints
    seq: Ints
    flow: Ints
    is_barrier: Ints
    transfer_ns: Ints

    def find_repeats(self, shared_channels: set[int]) -> Repeats | None:
        """Barriers come and go, as around a checkpoint. So they count only if they are most."""
        used = np.flatnonzero((self.is_barrier == 0) | (self.is_barrier.mean() >= 0.5))
        what, keys = self.what[used], np.array(list(shared_channels), np.uint64).astype(np.int64)
        choices = [what + self.bytes[used], what]
        repeats = find_repeats(choices, self.end_ns[used], np.isin(self.channel[used], keys))
        return repeats and Repeats(used[repeats.last_calls], repeats.period)


def load_calls_of(
    matching: Matching, members: list[Member], *, with_transfer: bool
) -> dict[int, Calls]:
    meetings = f"LEFT JOIN (SELECT channel, seq, transfer_ns FROM {matching.meetings}) m"
    meetings += " ON synchronising AND m.channel = l.channel AND m.seq = l.seq"
    found = {}
    for batch in batches(members):
        table = matching.run.sql(
            f"""SELECT who, start_ns, start_ns + duration_ns, l.channel,
                       hash(l.channel, kind, flow), coalesce(bytes, 0), l.seq, flow,
                       coalesce(kind = 'barrier', false)::TINYINT,
                       {"coalesce(transfer_ns, 0)" if with_transfer else "0"}
                FROM {matching.legs} l JOIN {member_table(matching, batch)} USING (party)
                {meetings if with_transfer else ""}
                WHERE start_ns IS NOT NULL AND flow <> {SETUP}"""
        )
        for who, (start_ns, *columns) in by_key(table):
            order = np.lexsort((columns[2], start_ns))  # The calls of a group share their start.
            end_ns, *others = (column[order].astype(np.int64) for column in columns)
            found[who] = Calls(np.maximum.accumulate(end_ns), *others)
    return found


class Cutter:
    def __init__(
        self, matching: Matching, timelines: dict[int, Timeline], shifts: dict[str, Shift]
    ) -> None:
        self._matching, self._timelines, self._shifts = matching, timelines, shifts

    def cut(self, team: Team, lead: Calls) -> Cuts:
        if team.has_workers:  # Each has a pace of its own.
            return self._slices(team, lead)
        return self._by_number(team) or self._by_repeats(team, lead) or self._slices(team, lead)

    def _by_number(self, team: Team) -> Cuts | None:
        numbered = [self._timelines[member.who].numbered for member in team.members]
        if any(steps is None for steps in numbered):
            return None
        return _by_key("step", [steps for steps in numbered if steps])

    def _by_repeats(self, team: Team, lead: Calls) -> Cuts | None:
        shared = team.shared_channels
        repeats = lead.find_repeats(shared)
        if repeats is None or not self._is_the_run(team, lead, repeats):
            return None
        last = repeats.last_calls
        channel = int(lead.channel[last[0]].astype(np.uint64))
        if channel in shared:
            cuts = self._at_calls(team, channel, lead.seq[last])
        else:
            cuts = self._by_count(team, lead.end_ns[last])
        cuts = cuts or self._by_time(team, lead.end_ns[last], "repeats")
        return self._regrouped(team, cuts)

    def _is_the_run(self, team: Team, lead: Calls, repeats: Repeats) -> bool:
        """Whether the job is these steps, and not some phases of which they are one."""
        timeline, times = self._timelines[team.lead.who], np.diff(lead.end_ns[repeats.last_calls])
        phases = np.diff(repeats.last_calls) >= thresholds.PHASE_PERIODS * max(repeats.period, 2)
        outside = lead.end_ns.size - int(np.ptp(repeats.last_calls)) - repeats.period
        spanned = times.sum() >= thresholds.STEPPING * (timeline.last_ns - timeline.first_ns)
        set_up = min(thresholds.PHASE_PERIODS * repeats.period, repeats.period + thresholds.SET_UP)
        return bool(
            (spanned or outside < set_up)
            and times[phases].sum() <= thresholds.OTHER_PHASES * times.sum()
        )

    def _at_calls(self, team: Team, channel: int, seqs: Ints) -> Cuts | None:
        """A collective that all members join marks the same place on each, with no clock."""
        matching = self._matching
        table = matching.run.sql(
            f"""SELECT who, seq, start_ns + duration_ns
                FROM {matching.legs} JOIN {member_table(matching, team.members)} USING (party)
                WHERE channel = {channel:d}::UBIGINT AND start_ns IS NOT NULL"""
        )
        ends = [
            (seq[marks], end_ns[marks])
            for _, (seq, end_ns) in by_key(table)
            for marks in [np.isin(seq, seqs)]
        ]
        return _by_key("repeats", ends) if len(ends) == len(team.members) else None

    def _by_count(self, team: Team, lead_ns: Ints) -> Cuts | None:
        if any(member.missing for member in team.members):
            return None
        ends, shared, count = [], team.shared_channels, lead_ns.size
        run, job = self._matching.run, self._matching.job
        is_open = any(process.state != "closed" for process in job.processes.values())
        is_cut = is_open or run.until_ns is not None or run.through_ns is not None
        for batch in batches(team.members):
            for calls in load_calls_of(self._matching, batch, with_transfer=False).values():
                repeats = calls.find_repeats(shared)
                if repeats is None or abs(repeats.last_calls.size - count) > _SPARE_REPEATS:
                    return None
                end_ns = calls.end_ns[repeats.last_calls]
                ahead = _repeats_ahead(end_ns, lead_ns) if is_cut else 0
                ends.append((np.arange(-end_ns.size, 0) + ahead, end_ns))
        return _by_key("repeats", ends) if len(ends) == len(team.members) else None

    def _regrouped(self, team: Team, cuts: Cuts) -> Cuts:
        """Where a step makes the same calls several times, only the rhythm of its work shows that.

        It must be every rank's rhythm. Ranks that are late in turn have one too.
        """
        sample = slice(None, None, -(-len(team.members) // _FEW_REPEATS))
        own = [
            np.diff(self._timelines[member.who].own(ends_ns[: 16 * _MANY_REPEATS]))
            for member, ends_ns in zip(team.members[sample], cuts.ends_ns[sample], strict=True)
        ]
        gaps = np.min(own, axis=0)
        least_ns = _BACK_TO_BACK * gaps.mean() + 1
        most = _MANY_REPEATS if np.median(gaps) < least_ns else _FEW_REPEATS
        logs = np.log(np.maximum(gaps, least_ns))
        lags = range(1, min(most, gaps.size // MIN_STEP_ENDS) + 1)
        unlike = np.array([np.abs(logs[lag:] - logs[:-lag]).mean() for lag in lags] or [0.0])
        if unlike[0] < _UNLIKE * (_FEW_REPEATS / most) or unlike.min() > unlike[0] / 2:
            return cuts
        repeats = 1 + int(np.argmax(unlike <= unlike.min() + (unlike[0] - unlike.min()) / 4))
        # A step ends with the call that its longest work leads up to.
        phases = [gaps[first::repeats].mean() for first in range(repeats)]
        every = slice((int(np.argmax(phases)) + 1) % repeats, None, repeats)
        return Cuts("repeats", cuts.ends_ns[:, every], cuts.known[:, every])

    def _slices(self, team: Team, lead: Calls) -> Cuts:
        """A slice runs on until some member ends a call. So one long serial phase fills only one,
        and a rank that is just behind with the same calls fills many."""
        marks = np.linspace(0, lead.end_ns[-1] - lead.end_ns[0], thresholds.SLICES + 1)
        marks_ns = np.minimum(lead.end_ns[0] + marks.astype(np.int64), lead.end_ns[-1])
        edges_ns = lead.end_ns[np.searchsorted(lead.end_ns, marks_ns)]
        for member in team.members:
            ends_ns = self._timelines[member.who].waits.ends - self._ahead_ns(member, team.lead)
            ends_ns = np.append(ends_ns, max(ends_ns[-1], edges_ns[-1]))
            edges_ns = np.minimum(edges_ns, ends_ns[np.searchsorted(ends_ns, marks_ns)])
        return self._by_time(team, np.unique(edges_ns), "time")

    def _ahead_ns(self, member: Member, lead: Member) -> int:
        """Of its clock. Ranks whose clocks were never compared are taken to have ended together."""
        theirs, ours = (self._shifts[one.party.source or ""] for one in (member, lead))
        if comparable(ours, theirs):
            return theirs.offset_ns - ours.offset_ns
        return self._timelines[member.who].last_ns - self._timelines[lead.who].last_ns

    def _by_time(self, team: Team, lead_ns: Ints, found_by: FoundBy) -> Cuts:
        ends_ns, known = [], []
        for member in team.members:
            ends_ns.append(lead_ns + self._ahead_ns(member, team.lead))
            waits = self._timelines[member.who].waits
            known.append(np.diff(np.clip(ends_ns[-1], waits.starts[0], waits.ends[-1])))
        # A step counts for a rank whose calls reach through most of it.
        inside = np.array(known, np.float64) >= 0.9 * np.diff(lead_ns)
        edges = np.pad(inside, ((0, 0), (1, 0))) | np.pad(inside, ((0, 0), (0, 1)))
        return Cuts(found_by, np.array(ends_ns), edges)


def _repeats_ahead(ends_ns: Ints, lead_ns: Ints) -> int:
    """Rows that stop at some time leave ranks at different repeats. Like ones take like times."""
    ours, theirs = (np.log(np.diff(ns)[::-1] + 1.0) for ns in (ends_ns, lead_ns))
    size = min(ours.size, theirs.size) - _SPARE_REPEATS
    unlike = {
        ahead: np.abs(ours[max(ahead, 0) :][:size] - theirs[max(-ahead, 0) :][:size]).mean()
        for ahead in sorted(range(-_SPARE_REPEATS, _SPARE_REPEATS + 1), key=abs)
    }
    best = min(unlike, key=lambda ahead: unlike[ahead])
    return best if unlike[best] < _CLEARLY * unlike[0] else 0


def comparable(one: Shift, other: Shift) -> bool:
    measured = one.bound_ns is not None and other.bound_ns is not None
    return one is other or measured or (one.clock is not None and one.clock == other.clock)


def _by_key(found_by: FoundBy, steps: list[tuple[Ints, Ints]]) -> Cuts | None:
    """Takes each member's keys and ends, and keeps the steps that most members have."""
    keys, counts = np.unique(np.concatenate([key for key, _ in steps]), return_counts=True)
    keys = keys[2 * counts > len(steps)]
    if keys.size < MIN_STEP_ENDS or any(not key.size for key, _ in steps):
        return None
    places = [np.minimum(np.searchsorted(key, keys), key.size - 1) for key, _ in steps]
    known = np.array([key[at] == keys for (key, _), at in zip(steps, places, strict=True)])
    if known.mean(axis=1).min() < 0.5:  # Some member counts its steps in another way.
        return None
    return Cuts(
        found_by, np.array([e[at] for (_, e), at in zip(steps, places, strict=True)]), known
    )


def by_step(lead: Calls, ends_ns: Ints, values: Ints | Flags) -> Floats:
    """Sums a value of each call over the steps that end at `ends_ns`."""
    sums = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    return np.diff(sums[np.searchsorted(lead.end_ns, ends_ns, side="right")])


def sends_a_step(lead: Calls, ends_ns: Ints) -> float:
    """To one rank. In a pipeline, these are the items that a step passes through it."""
    paired = lead.flow >= SEND
    channels, counts = np.unique(lead.channel[paired], return_counts=True)
    if not channels.size:
        return 0.0
    return float(np.median(by_step(lead, ends_ns, lead.channel == channels[counts.argmax()])))
