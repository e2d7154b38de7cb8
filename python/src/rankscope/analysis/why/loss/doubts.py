"""What keeps the calls from showing that a job is healthy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from rankscope.analysis.why.loss.account import Account
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.loss.thresholds import MAX_MISSING
from rankscope.analysis.why.verdict import Evidence, ranks_of, sentence
from rankscope.analysis.words import format_ns, plural
from rankscope.model.clocks import load_readers, typical_bounds
from rankscope.model.job import Job, Party
from rankscope.model.steps import MIN_STEP_ENDS


@dataclass
class Doubts:
    all: list[Evidence] = field(default_factory=list)
    decisive: list[Evidence] = field(default_factory=list)  # These rule out `healthy`.
    clocks_loose: bool = False

    def add(self, finding: str, words: str, parties: Collection[Party], decisive: bool) -> None:
        self.all.append(Evidence(finding, sentence(words), ranks_of(parties)))
        if decisive:
            self.decisive.append(self.all[-1])


def find_doubts(study: Study, accounts: list[Account], *, unproven: bool) -> Doubts:
    """`unproven`: some rank has more own time, but no waiting for it was found."""
    doubts = Doubts()
    lossy = _add_dropped(doubts, study)
    _add_absent(doubts, study)
    logged = _add_logged_messages(doubts, study)
    judged = {member.party for account in accounts for member in account.digest.team.members}
    if thin := {member.party for member in study.members} - judged - lossy:
        seats = [seat for seat in study.matching.seats if seat.party in thin]
        most = max(seat.calls * (not seat.paired or seat.party not in logged) for seat in seats)
        words = (
            f"too few matched calls to judge {study.matching.job.names(thin)}: at most {most:,} on"
            f" one communicator, where {MIN_STEP_ENDS} in a row on two members are needed"
        )
        # A coordinator that joins one barrier says nothing against the workers' thousands.
        doubts.add("thin_data", words, thin, len(thin) >= len(judged))
    _add_clocks(doubts, study, accounts, unproven)
    for account in accounts:
        _add_serial(doubts, study, account)
    return doubts


def _add_dropped(doubts: Doubts, study: Study) -> set[Party]:
    job = study.matching.job
    missing = {member.party: member.missing for member in study.members}
    for process in job.processes.values():
        # Rows dropped before the first or after the last that was kept leave no gap in `seq`.
        lost_much = process.dropped_share > MAX_MISSING and not process.imported
        for party in job.parties_of(process) if process.ranks else ():
            if study.matching.run.since_ns is None and lost_much:
                missing[party] = max(missing.get(party, 0), process.dropped_share)
    lossy = {party for party, share in missing.items() if share > MAX_MISSING}
    if lossy:
        doubts.add(
            "dropped_rows", too_many(job, lossy, max(missing.values())), lossy, decisive=True
        )
    elif dropped := sum(process.dropped for process in job.processes.values()):
        doubts.add("dropped_rows", few_enough(dropped), [], decisive=False)
    return lossy


def too_many(job: Job, parties: Collection[Party], share: float) -> str:
    return (
        f"up to {share:.0%} of the rows of {job.names(parties)} were dropped or never logged,"
        f" and over {MAX_MISSING:.0%} is too many to judge by"
    )


def few_enough(dropped: int) -> str:
    return f"{plural(dropped, 'row')} dropped, few enough to allow for"


def _add_absent(doubts: Doubts, study: Study) -> None:
    """Members with no row in a channel that others use much: one of them may be the late one."""
    seats, job = study.matching.seats, study.matching.job
    present = Counter(seat.channel for seat in seats)
    if short := [seat for seat in seats if present[seat.channel] < seat.size and seat.regular]:
        listed = {m.party for comm in job.communicators.values() for m in comm.members.values()}
        absent = listed - {seat.party for seat in seats}
        words = f"only {present[short[0].channel]} of a call's {short[0].size} members reported it"
        words += f"; there are no calls from {job.names(absent)}" if absent else ""
        doubts.add("missing_members", words, absent, decisive=True)


def _add_logged_messages(doubts: Doubts, study: Study) -> set[Party]:
    """Of other tools' logs, only synchronising calls are judged."""
    matching = study.matching
    if not any(process.imported for process in matching.job.processes.values()):
        return set()
    rows = matching.run.sql(
        f"""SELECT source_key, rank, sum(duration_ns::DOUBLE) AS all_ns,
                   sum(duration_ns::DOUBLE) FILTER (kind IN ('send', 'recv')) AS unjudged_ns
            FROM {matching.rows} WHERE {matching.imported} GROUP BY ALL HAVING unjudged_ns > 0"""
    ).to_pylist()
    parties = {matching.party(row["source_key"], row["rank"]) for row in rows}
    if rows:
        share = sum(row["unjudged_ns"] for row in rows) / sum(row["all_ns"] for row in rows)
        words = (
            f"the imported sends and receives of {matching.job.names(parties)}, {share:.0%} of"
            " their time in calls, are not compared; NCCL's Inspector logs an all-to-all that"
            " way too"
        )
        doubts.add("logged_messages", words, parties, decisive=share > 0.5)
    return parties


def _add_clocks(doubts: Doubts, study: Study, accounts: list[Account], unproven: bool) -> None:
    matching = study.matching
    readers = load_readers(matching.run)
    clocks: dict[int, set[str]] = {}
    for seat in matching.seats:
        if not seat.synchronising and seat.regular:
            clocks.setdefault(seat.channel, set()).add(readers[seat.party.source or ""].clock)
    if not any(len(found) > 1 for found in clocks.values()):
        return
    bounds = typical_bounds(matching.scratch, readers)
    loose: dict[Party, float] = {}
    for account in accounts:
        for member in account.digest.team.members:
            bound_ns = bounds.get(readers[member.party.source or ""].clock, np.inf)
            by_clock = [
                seat.calls for seat in member.seats if len(clocks.get(seat.channel, ())) > 1
            ]
            if by_clock and 2 * bound_ns * min(by_clock) > account.minimum_ns:
                loose[member.party] = bound_ns
    if not loose:
        return
    worst_ns = max(loose.values())
    state = "were not measured" if np.isinf(worst_ns) else f"are good only to {format_ns(worst_ns)}"
    words = (
        "who waits for whom in sends, receives, groups and rooted calls cannot be told:"
        f" the clocks of {matching.job.names(loose)} {state}"
    )
    synchronised = {seat.party for seat in matching.seats if seat.synchronising and seat.regular}
    doubts.add("clocks", words, loose, unproven or not synchronised.issuperset(loose))
    doubts.clocks_loose = True


def _add_serial(doubts: Doubts, study: Study, account: Account) -> None:
    total_ns = sum(account.serial_ns.values())
    if total_ns >= account.minimum_ns / 2:
        most_ns, members = max(account.serial_ns.values()), account.digest.team.members
        parties = [members[row].party for row, ns in account.serial_ns.items() if 4 * ns > most_ns]
        words = (
            f"{study.matching.job.names(parties)} now and then worked while the others waited, for"
            f" {total_ns / account.wall_ns:.0%} of the time ({format_ns(total_ns)}); the job's"
            " calls do not repeat, so a fault cannot be told from a serial phase"
        )
        decisive = total_ns + account.lost_ns >= account.minimum_ns
        doubts.add("passing_lateness", words, parties, decisive)
