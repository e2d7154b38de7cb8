"""What the patterns need of a team's rows: sums by rank and step.

A rank's sums come from its own rows and the ends of its steps alone, so the digests of ranks merge
by stacking. No pattern reads a row.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, Ints, lower_median
from rankscope.analysis.why.loss.cuts import Calls, Cuts, FoundBy, by_step, comparable, sends_a_step
from rankscope.analysis.why.loss.teams import Team
from rankscope.analysis.why.loss.timeline import Timeline
from rankscope.model.alignment import Shift

_ALIGNING_STEPS = 256
_LAST_STEPS = 2  # Two rows in a row of one channel are seldom dropped, and three hardly ever.


@dataclass(frozen=True)
class Sums:
    """Nanoseconds by [member, step]. `own` is NaN where a member has no such step."""

    own: Floats
    timed: Floats  # The part of `own` that is in spans,
    expected: Floats  # and in those that were declared as meant.
    gapped: Flags  # Whether a call's row may be missing, which would then pass for own time.


@dataclass(frozen=True)
class Steps:
    """Nanoseconds by step, for the whole team."""

    wall: Floats
    transfer: Floats  # In calls, after their last member had come.
    bytes: Floats
    calls: Floats
    start_ns: Ints  # On the collector's clock.
    end_ns: Ints


@dataclass(frozen=True)
class Digest:
    team: Team
    found_by: FoundBy
    sums: Sums
    steps: Steps
    cuts_ns: (
        Ints | None
    )  # By [member, step + 1], on each one's clock. None for a log with no times.
    items: float = 0  # What a step passes through a pipeline.
    wall_known: bool = True
    hides_work: bool = False  # Whether work that no span times may go on while a rank is in a call.
    meant_ns: Floats | None = (
        None  # By step: the most of any rank in expected spans, calls and all.
    )

    def between(self, first: int, stop: int) -> Digest:
        def cut(part: Sums | Steps) -> dict[str, Floats]:
            return {f.name: getattr(part, f.name)[..., first:stop] for f in fields(part)}

        return replace(
            self,
            sums=Sums(**cut(self.sums)),  # type: ignore[arg-type]
            steps=Steps(**cut(self.steps)),  # type: ignore[arg-type]
            cuts_ns=None if self.cuts_ns is None else self.cuts_ns[:, first : stop + 1],
            meant_ns=None if self.meant_ns is None else self.meant_ns[first:stop],
        )

    @cached_property
    def shapes(self) -> Ints:
        """A number for each step, equal for those that do the same. 0 is the commonest."""
        logs = np.log(self.steps.bytes + 1)
        order = np.argsort(logs)
        sizes = np.zeros(logs.size, np.int64)
        sizes[order[1:]] = np.cumsum(np.diff(logs[order]) > np.log(thresholds.OTHER_SIZE))
        # Sizes that grow little by little are still told apart once they have doubled.
        doublings = np.round((logs - np.median(logs)) / np.log(2))
        calls = self.steps.calls * (self.found_by == "repeats")
        combined = (calls * 256 + doublings) * 256 + sizes  # Neither of the last two reaches 256.
        _, which, counts = np.unique(combined, return_inverse=True, return_counts=True)
        return np.asarray(np.argsort(np.argsort(-counts, kind="stable"))[which])


def sum_rank(timeline: Timeline, ends_ns: Ints, known: Flags) -> Sums:
    own = timeline.own(ends_ns)
    gapped = np.diff(timeline.gaps.until(ends_ns)) > 0
    if timeline.dropped:  # A channel's first or last calls leave no gap in `seq`.
        gapped[:1] = gapped[-_LAST_STEPS:] = True
    return Sums(
        own=np.where(known[1:] & known[:-1], np.diff(own), np.nan),
        timed=np.diff(timeline.own_within(timeline.spans, own)).astype(np.float64),
        expected=np.diff(timeline.own_within(timeline.expected, own)).astype(np.float64),
        gapped=gapped,
    )


def merge(ranks: list[Sums]) -> Sums:
    return Sums(*(np.stack([getattr(rank, f.name) for rank in ranks]) for f in fields(Sums)))


def digest_team(
    team: Team, cuts: Cuts, timelines: dict[int, Timeline], lead: Calls, shifts: dict[str, Shift]
) -> Digest:
    sums = merge(
        [
            sum_rank(timelines[member.who], ends_ns, known)
            for member, ends_ns, known in zip(team.members, cuts.ends_ns, cuts.known, strict=True)
        ]
    )
    row = team.members.index(team.lead)
    lead_ns = cuts.ends_ns[row]
    clocks = [shifts[member.party.source or ""] for member in team.members]
    front_ns, offset_ns = _front(cuts, row, clocks), clocks[row].offset_ns
    blocked = np.where(np.isnan(sums.own), np.inf, np.diff(cuts.ends_ns) - sums.own)
    steps = Steps(
        wall=np.diff(front_ns).astype(np.float64),
        transfer=np.minimum(by_step(lead, lead_ns, lead.transfer_ns), blocked.min(axis=0)),
        bytes=by_step(lead, lead_ns, lead.bytes),
        calls=by_step(lead, lead_ns, lead.is_barrier == 0),
        start_ns=front_ns[:-1] - offset_ns,
        end_ns=front_ns[1:] - offset_ns,
    )
    ours = [timelines[member.who] for member in team.members]
    hides_work = any(t.overlaps for t in ours) and not any(t.beside.starts.size for t in ours)
    items = sends_a_step(lead, lead_ns)
    meant = [np.diff(t.expected.until(ends)) for t, ends in zip(ours, cuts.ends_ns, strict=True)]
    meant_ns = np.max(meant, axis=0).astype(np.float64)
    return Digest(team, cuts.found_by, sums, steps, cuts.ends_ns, items, True, hides_work, meant_ns)


def _front(cuts: Cuts, lead: int, clocks: list[Shift]) -> Ints:
    """When the last member ended each step, on the lead's clock.

    Along a chain of sends a delay reaches ranks in different steps. This shows it once, in the
    step of the rank that caused it. Ranks whose clocks cannot be compared are taken to be in step.
    """
    origin_ns = cuts.ends_ns[lead, 0]
    ends = np.where(cuts.known, (cuts.ends_ns - origin_ns).astype(np.float64), np.nan)
    sample = slice(None, None, ends.shape[1] // _ALIGNING_STEPS + 1)
    ahead = np.nan_to_num(lower_median((ends[:, sample] - ends[lead, sample]).T))
    if all(comparable(clock, clocks[lead]) for clock in clocks):
        ahead = np.array([clock.offset_ns - clocks[lead].offset_ns for clock in clocks], np.float64)
    ends -= ahead[:, None]
    front = np.fmax.accumulate(np.nan_to_num(np.fmax.reduce(ends, axis=0), nan=-np.inf))
    return np.asarray(origin_ns + np.maximum(front, np.nanmin(ends)).astype(np.int64))
