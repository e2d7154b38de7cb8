"""Why a job that makes progress is slow: a late rank, slow transfer, both or neither."""

from __future__ import annotations

from rankscope.analysis.why import activities as causes
from rankscope.analysis.why.blame import confirm, waiters
from rankscope.analysis.why.causes import find_readings
from rankscope.analysis.why.causes.inquiry import Inquiry
from rankscope.analysis.why.doubts import find_doubts
from rankscope.analysis.why.lateness import find_lateness
from rankscope.analysis.why.matching import Matching
from rankscope.analysis.why.names import Names
from rankscope.analysis.why.own_time import measure_own_time
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.slow_text import (
    asides,
    explain_culprits,
    split_evidence,
    transfer_evidence,
)
from rankscope.analysis.why.transfer import find_slow_transfers
from rankscope.analysis.why.verdict import (
    BlockingCall,
    Evidence,
    Verdict,
    in_order,
    sentence,
)
from rankscope.analysis.words import plural


def explain_slowness(matching: Matching, minimum: MinLateness, spans: str) -> Verdict:
    """`slow`, `healthy` or `inconclusive`, for a job that has matched calls."""
    job, names = matching.job, Names(matching)
    time = measure_own_time(matching)
    lateness = find_lateness(matching.seats, time, minimum)
    passing = causes.find_activities(matching.run, job, lateness.passing, spans)
    for party in [party for party, found in passing.items() if causes.keeps_recompiling(found)]:
        lateness.suspects[party] = lateness.passing.pop(party)
    culprits = confirm(matching, lateness, minimum)
    transfers = find_slow_transfers(matching, names.labels(), time, minimum)
    unproven = [party for party in lateness.suspects if party not in culprits]
    doubts = find_doubts(matching, lateness, time, minimum, unproven if not culprits else [])
    context = [*asides(matching, lateness, culprits), *split_evidence(matching)]
    if not culprits:
        context += [causes.activity_evidence(job, p, a) for p in passing for a in passing[p][:1]]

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
            verb = "has" if len(lateness.uneven) == 1 else "have"
            reason += f", though {job.names(lateness.uneven)} {verb} more work than the rest"
        return Verdict("healthy", reason=f"{reason}.", evidence=context + doubts.all)

    headlines, blocking, waiting = [], [], set()
    evidence: list[Evidence] = []
    if culprits:
        waiting = waiters(matching, lateness, culprits)
        headline, evidence = explain_culprits(matching, names, culprits, len(waiting), spans)
        headlines.append(headline)
        for culprit in culprits.values():
            worst = culprit.awaited[0]
            blocking.append(BlockingCall(*names.comm(worst.comm_key), worst.seq, worst.kind))
    if transfers:
        transfers.sort(key=lambda slow: (slow.usual_call_ns - slow.call_ns) * slow.calls)
        findings = [transfer_evidence(names, transfer) for transfer in transfers]
        more = f", as on {plural(len(findings) - 1, 'other communicator')}" * (len(findings) > 1)
        headlines.append(f"t{findings[0].text[1:-1]}{more}")
        evidence += findings
    involved = in_order(seat.party for slow in transfers for seat in slow.members)
    inquiry = Inquiry(matching.run, job, "slow_transfer", involved, [], [(0, 1 << 62)], 0, {})
    evidence += [reading.evidence for reading in find_readings(inquiry)]
    return Verdict(
        "slow",
        in_order(culprits),
        in_order(waiting),
        list(dict.fromkeys(blocking)),
        sentence("; also, ".join(headlines)),
        evidence + context + doubts.all,
    )
