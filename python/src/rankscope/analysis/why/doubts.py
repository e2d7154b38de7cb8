"""What keeps the calls from showing that a job is healthy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from rankscope.analysis.why.lateness import MAX_MISSING, Lateness
from rankscope.analysis.why.matching import MIN_PERIODS, Matching
from rankscope.analysis.why.own_time import OwnTime
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of, sentence
from rankscope.analysis.words import format_ns, plural
from rankscope.model.clocks import load_readers, typical_bounds


@dataclass
class Doubts:
    all: list[Evidence] = field(default_factory=list)
    decisive: list[Evidence] = field(default_factory=list)  # These rule out `healthy`.

    def add(self, finding: str, words: str, parties: Collection[Party], decisive: bool) -> None:
        self.all.append(Evidence(finding, sentence(words), ranks_of(parties)))
        if decisive:
            self.decisive.append(self.all[-1])


def find_doubts(
    matching: Matching,
    lateness: Lateness,
    time: OwnTime,
    minimum: MinLateness,
    unproven: Collection[Party],
) -> Doubts:
    """`unproven` are the ranks with more own time for whom no waiting was found."""
    doubts = Doubts()
    lossy = _add_losses(doubts, matching, lateness)
    _add_absent(doubts, matching)
    thin = {seat.party for seat in matching.seats} - lateness.judged - lossy
    if thin:
        most = max(seat.calls for seat in matching.seats if seat.party in thin)
        words = (
            f"too few matched calls to judge {matching.job.names(thin)}: at most {most:,} on one"
            f" communicator, where {MIN_PERIODS + 1} in a row on two members are needed"
        )
        # A coordinator that joins one barrier says nothing against the workers' thousands.
        doubts.add("thin_data", words, thin, len(thin) >= len(lateness.judged))
    _add_clocks(doubts, matching, time, minimum, unproven)
    return doubts


def _add_losses(doubts: Doubts, matching: Matching, lateness: Lateness) -> set[Party]:
    job = matching.job
    missing = dict(lateness.missing)
    for process in job.processes.values():
        # Rows dropped before the first or after the last that was kept leave no gap in `seq`.
        for party in job.parties_of(process) if process.ranks else ():
            if matching.run.since_ns is None and process.dropped_share > MAX_MISSING:
                missing[party] = max(missing.get(party, 0), process.dropped_share)
    lossy = {party for party, share in missing.items() if share > MAX_MISSING}
    if lossy:
        share = max(missing.values())
        words = (
            f"up to {share:.0%} of the rows of {job.names(lossy)} were dropped or never logged,"
            f" and over {MAX_MISSING:.0%} is too many to judge by"
        )
        doubts.add("dropped_rows", words, lossy, decisive=True)
    elif dropped := sum(process.dropped for process in job.processes.values()):
        words = f"{plural(dropped, 'row')} dropped, few enough to allow for"
        doubts.add("dropped_rows", words, [], decisive=False)
    return lossy


def _add_absent(doubts: Doubts, matching: Matching) -> None:
    """Members with no row in a channel that others use much: one of them may be the late one."""
    present = Counter(seat.channel for seat in matching.seats)
    short = [s for s in matching.seats if present[s.channel] < s.size and s.calls > MIN_PERIODS]
    if short:
        seen = {seat.party for seat in matching.seats}
        comms = matching.job.communicators.values()
        absent = {member.party for comm in comms for member in comm.members.values()} - seen
        seat = short[0]
        words = f"only {present[seat.channel]} of a call's {seat.size} members reported it"
        words += f"; there are no calls from {matching.job.names(absent)}" if absent else ""
        doubts.add("missing_members", words, absent, decisive=True)


def _add_clocks(
    doubts: Doubts,
    matching: Matching,
    time: OwnTime,
    minimum: MinLateness,
    unproven: Collection[Party],
) -> None:
    readers = load_readers(matching.run)
    clocks: dict[int, set[str]] = {}
    for seat in matching.seats:
        if not seat.synchronising:
            clocks.setdefault(seat.channel, set()).add(readers[seat.party.source or ""].clock)
    if not any(len(found) > 1 for found in clocks.values()):
        return
    bounds = typical_bounds(matching.scratch, readers)
    loose: dict[Party, float] = {}
    for seat, walls in zip(matching.seats, time.wall, strict=True):
        if seat.periods and len(clocks.get(seat.channel, ())) > 1 and not np.isnan(walls).all():
            bound_ns = bounds.get(readers[seat.party.source or ""].clock, np.inf)
            if 2 * bound_ns > minimum.of(np.nanmax(walls) / seat.stride, 1):
                loose[seat.party] = bound_ns
    if not loose:
        return
    worst_ns = max(loose.values())
    state = "were not measured" if np.isinf(worst_ns) else f"are good only to {format_ns(worst_ns)}"
    words = (
        "who waits for whom in sends, receives, groups and rooted calls cannot be told:"
        f" the clocks of {matching.job.names(loose)} {state}"
    )
    synchronised = {seat.party for seat in matching.seats if seat.synchronising and seat.periods}
    doubts.add("clocks", words, loose, bool(unproven) or not synchronised.issuperset(loose))
