"""Why a job that makes progress is slow: a late rank, slow transfer, both or neither."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass

from rankscope.analysis.why import causes
from rankscope.analysis.why.doubts import find_doubts
from rankscope.analysis.why.graph import next_hops
from rankscope.analysis.why.lateness import Excess, Lateness, find_lateness
from rankscope.analysis.why.matching import Matching
from rankscope.analysis.why.own_time import measure_own_time
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.transfer import SlowTransfer, find_slow_transfers, split_time
from rankscope.analysis.why.verdict import (
    BlockingCall,
    Evidence,
    Party,
    Verdict,
    in_order,
    name_communicator,
    ranks_of,
    sentence,
)
from rankscope.analysis.why.waiting import Awaited, measure_awaited
from rankscope.analysis.words import format_ns, join_words, plural


@dataclass(frozen=True)
class _Culprit:
    excess: Excess
    awaited: list[Awaited]  # The most telling first.
    call_ns: float  # Its lateness, spread over its calls in that first channel.


def explain_slowness(matching: Matching, minimum: MinLateness) -> Verdict:
    """`slow`, `healthy` or `inconclusive`, for a job that has matched calls."""
    job, names = matching.job, _Names(matching)
    time = measure_own_time(matching)
    lateness = find_lateness(matching.seats, time, minimum)
    culprits = _confirm(matching, lateness, minimum)
    transfers = find_slow_transfers(matching, names.labels(), time, minimum)
    unproven = [party for party in lateness.suspects if party not in culprits]
    doubts = find_doubts(matching, lateness, time, minimum, unproven if not culprits else [])
    context = [*_asides(matching, lateness, culprits), *_split(matching)]

    if not culprits and not transfers:
        if doubts.decisive:
            return Verdict(
                "inconclusive", reason=doubts.decisive[0].text, evidence=doubts.all + context
            )
        reason = (
            f"None of {plural(len(lateness.judged), 'rank')} is persistently late by {minimum}"
            " or more, and transfer has not slowed down"
        )
        if lateness.uneven:
            reason += f", though {job.names(lateness.uneven)} have more work than the rest"
        return Verdict("healthy", reason=f"{reason}.", evidence=context + doubts.all)

    headlines, blocking, waiting = [], [], set()
    evidence: list[Evidence] = []
    if culprits:
        waiting = _waiters(matching, lateness, culprits)
        headline, evidence = _explain_culprits(matching, names, culprits, len(waiting))
        headlines.append(headline)
        for culprit in culprits.values():
            worst = culprit.awaited[0]
            blocking.append(BlockingCall(*names.comm(worst.comm_key), worst.seq, worst.kind))
    if transfers:
        transfers.sort(key=lambda slow: (slow.usual_call_ns - slow.call_ns) * slow.calls)
        findings = [_transfer_evidence(names, transfer) for transfer in transfers]
        more = f", as on {plural(len(findings) - 1, 'other communicator')}" * (len(findings) > 1)
        headlines.append(f"t{findings[0].text[1:-1]}{more}")
        evidence += findings
    involved = {*culprits, *(seat.party for slow in transfers for seat in slow.members)}
    evidence += causes.find_saturation(matching.run, job, involved)
    return Verdict(
        "slow",
        in_order(culprits),
        in_order(waiting),
        list(dict.fromkeys(blocking)),
        sentence("; also, ".join(headlines)),
        evidence + context + doubts.all,
    )


class _Names:
    """Turns the hashes in the table of calls back into text."""

    def __init__(self, matching: Matching) -> None:
        self._run = matching.run
        self._comms: dict[int, tuple[str | None, str | None]] = {}
        self._read_comms("communicators", "")

    def _read_comms(self, table: str, tail: str) -> None:
        query = f"SELECT hash(comm_id) AS key, comm, comm_id FROM {table} {tail or 'GROUP BY ALL'}"
        for row in self._run.sql(query).to_pylist():
            self._comms[row["key"]] = (row["comm"], row["comm_id"])

    def labels(self) -> dict[int, str | None]:
        return {key: label for key, (label, _) in self._comms.items()}

    def comm(self, key: int) -> tuple[str | None, str | None]:
        if key not in self._comms:
            self._read_comms("collectives", f"WHERE key = {key:d}::UBIGINT LIMIT 1")
        return self._comms[key]

    def ops(self, keys: set[int]) -> dict[int, str]:
        found: dict[int, str] = {}
        for table in ("operations", "compiles", "collectives"):
            for key in sorted(keys - set(found))[: None if table != "collectives" else 3]:
                query = f"SELECT op FROM {table} WHERE hash(op) = {key:d}::UBIGINT LIMIT 1"
                if self._run.row_count(table) and (ops := self._run.sql(query)["op"].to_pylist()):
                    found[key] = ops[0]
        return found


def _confirm(matching: Matching, lateness: Lateness, minimum: MinLateness) -> dict[Party, _Culprit]:
    """The suspects for whom someone has waited."""
    suspects = lateness.suspects
    if not suspects:
        return {}
    awaited: dict[int, list[Awaited]] = defaultdict(list)
    for row in measure_awaited(matching, {excess.seat.party_key for excess in suspects.values()}):
        awaited[row.party_key].append(row)
    busiest = max(suspects, key=lambda party: lateness.own_share[party])
    calls = {(seat.party, seat.channel): seat.expected_calls for seat in matching.seats}
    culprits = {}
    for party in in_order(suspects):
        excess = suspects[party]
        # Work that runs beside a waiting call is hidden, so the ranks that wait in such calls make
        # all others look busy. Then only the busiest are known to be roots.
        behind = lateness.own_share[busiest] - lateness.own_share[party]
        if excess.overlapped and behind * excess.wall_ns > excess.minimum_ns / 2:
            continue
        rows = awaited[excess.seat.party_key]
        if rows and sum(row.total_ns for row in rows) >= excess.minimum_ns / 2:
            # Of the channels with much of the waiting, that with the fewest calls is nearest to
            # one call a step.
            much_ns = rows[0].total_ns / 2
            rows.sort(key=lambda r: (r.total_ns < much_ns, r.by_clock, calls[party, r.channel]))
            share = excess.seat.expected_calls / calls[party, rows[0].channel]
            culprits[party] = _Culprit(excess, rows, excess.total_ns / excess.calls * share)
    return culprits


def _waiters(matching: Matching, lateness: Lateness, culprits: dict[Party, _Culprit]) -> set[Party]:
    """Those who share a channel with a culprit, or with one who does, and are less busy."""
    edges: dict[Party | int, list[Party | int]] = defaultdict(list)
    for seat in matching.seats:
        edges[seat.party].append(seat.channel)
        edges[seat.channel].append(seat.party)
    busiest = max(lateness.own_share[party] for party in culprits)
    return {
        node
        for node in next_hops(edges, list(culprits))
        if isinstance(node, Party) and lateness.own_share.get(node, -1) < busiest
    }


def _explain_culprits(
    matching: Matching, names: _Names, culprits: dict[Party, _Culprit], waiting: int
) -> tuple[str, list[Evidence]]:
    run, job = matching.run, matching.job
    activities = causes.find_activities(run, job, {p: c.excess for p, c in culprits.items()})
    ops = names.ops({c.awaited[0].op_key for c in culprits.values() if c.awaited[0].op_key})
    throttled = causes.find_throttling(
        run, job, {party: culprit.awaited[0].device_key for party, culprit in culprits.items()}
    )
    evidence, headlines = [], []
    for party, culprit in culprits.items():
        evidence += _late_evidence(job.name(party), names, culprit, ops)
        evidence += [causes.activity_evidence(job, party, a) for a in activities[party]]
        comm = name_communicator(*names.comm(culprit.awaited[0].comm_key))
        words = f"{job.name(party)} averages {format_ns(culprit.call_ns)} late for calls on {comm}"
        reasons = [f"it spends longer in {activity}" for activity in activities[party][:1]]
        reasons += ["its GPU is throttled" for found in throttled if party.rank in found.ranks]
        headlines.append(words + f" because {join_words(reasons)}" * bool(reasons))
    if len(headlines) > 2:
        headlines = [f"{job.names(culprits)} are persistently late"]
    waits = f"{plural(waiting, 'rank')} {'waits' if waiting == 1 else 'wait'}"
    whom = "it" if len(culprits) == 1 else "them"
    return f"{'; '.join(headlines)}, and {waits} on {whom}", evidence + throttled


def _late_evidence(
    name: str, names: _Names, culprit: _Culprit, ops: dict[int, str]
) -> list[Evidence]:
    excess, worst = culprit.excess, culprit.awaited[0]
    ranks = ranks_of([excess.seat.party])
    share = excess.total_ns / excess.wall_ns
    late = (
        f"{name} took {format_ns(excess.total_ns)} longer than its peers between calls:"
        f" {share:.0%} of the {'last ' * excess.recent_only}{format_ns(excess.wall_ns)} compared,"
        f" and above the minimum in {excess.late_periods} of {plural(excess.periods, 'period')}"
    )
    late_data = {
        "late_ns": round(excess.total_ns),
        "late_per_call_ns": round(culprit.call_ns),
        "share": share,
        "recent_only": excess.recent_only,
    }
    comm, comm_id = names.comm(worst.comm_key)
    op = ops.get(worst.op_key or 0)
    origins = sorted({origin for row in culprit.awaited for origin in row.origins})
    awaited = (
        f"others waited {format_ns(worst.total_ns)} for {name} on"
        f" {name_communicator(comm, comm_id)}, longest in {worst.kind} #{worst.seq}"
    )
    if worst.by_clock:
        awaited += f" (by arrival times, good to {format_ns(worst.bound_ns)})"
    if op is not None:
        awaited += f"; affected: op {op}"
        awaited += f" and {worst.operations - 1:,} more" * (worst.operations > 1)
    if origins:
        awaited += f"; the calls come from pass {join_words([f'`{o}`' for o in origins], 4)}"
    awaited_data = {
        **asdict(BlockingCall(comm, comm_id, worst.seq, worst.kind)),
        "waited_ns": round(worst.total_ns),
        "clock_bound_ns": worst.bound_ns,
        "op": op,
        "origins": origins,
    }
    return [
        Evidence("late_rank", sentence(late), ranks, late_data),
        Evidence("awaited", sentence(awaited), ranks, awaited_data),
    ]


def _transfer_evidence(names: _Names, slow: SlowTransfer) -> Evidence:
    comm, comm_id = names.comm(slow.members[0].comm_key)
    usual = "on other such communicators" if slow.against_siblings else "earlier"
    words = (
        f"transfer on {name_communicator(comm, comm_id)} is slow for every member:"
        f" {format_ns(slow.call_ns)} a call, against {format_ns(slow.usual_call_ns)} {usual}"
    )
    data = {
        "comm": comm,
        "comm_id": comm_id,
        "call_ns": round(slow.call_ns),
        "usual_call_ns": round(slow.usual_call_ns),
        "calls": slow.calls,
    }
    return Evidence("slow_transfer", sentence(words), ranks_of(s.party for s in slow.members), data)


def _asides(
    matching: Matching, lateness: Lateness, culprits: dict[Party, _Culprit]
) -> list[Evidence]:
    """Lateness that is worth knowing of, and is no ground for blame."""
    evidence = []
    for finding, found, remark in (
        ("uneven_work", lateness.uneven, "as do all ranks with the same work"),
        ("passing_lateness", {} if culprits else lateness.passing, "but not persistently"),
    ):
        if found:
            share = max(excess.total_ns / excess.wall_ns for excess in found.values())
            words = (
                f"{matching.job.names(found)} took longer than others between calls, by up to"
                f" {share:.0%} of the time, {remark}"
            )
            evidence.append(Evidence(finding, sentence(words), ranks_of(found), {"share": share}))
    return evidence


def _split(matching: Matching) -> list[Evidence]:
    split = split_time(matching)
    if not split.calls:
        return []
    words = (
        f"In {plural(split.calls, 'synchronising call')}, the ranks together spent"
        f" {format_ns(split.transfer_ns)} in transfer and {format_ns(split.waiting_ns)} waiting."
    )
    data = {name: round(value) for name, value in asdict(split).items()}
    return [Evidence("split", words, [], data)]
