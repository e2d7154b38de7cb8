"""What calls that differ do to a verdict, in words and in values."""

from __future__ import annotations

from dataclasses import asdict, replace

from rankscope.analysis.why.hang.mismatch import Mismatch
from rankscope.analysis.why.verdict import (
    Evidence,
    Verdict,
    in_order,
    name_communicator,
    ranks_of,
    sentence,
)
from rankscope.analysis.words import join_words, plural
from rankscope.model.job import Job


def describe_mismatch(job: Job, mismatch: Mismatch) -> Evidence:
    """Its text is not yet a sentence."""
    variants, parts = [], []
    for shape, parties in mismatch.variants.items():
        variants.append({**shape._asdict(), "ranks": ranks_of(parties)})
        details = f" of {plural(shape.bytes, 'byte')}" if shape.bytes is not None else ""
        details += f" as {shape.dtype}" if shape.dtype is not None else ""
        details += f" with root {shape.root}" if shape.root is not None else ""
        parts.append(f"{job.names(parties)} called {shape.kind}{details}")
    call = mismatch.call
    where = f"#{call.seq} on {name_communicator(call.comm, call.comm_id)}"
    words = f"calls differ at {where}: {join_words(parts, limit=4)}"
    data = {**asdict(call), "variants": variants, "finished": mismatch.finished}
    return Evidence("mismatch", words, ranks_of(mismatch.culprits), data)


def with_mismatch(job: Job, mismatch: Mismatch, verdict: Verdict | None) -> Verdict:
    """`verdict` is the stall or the crash that came after, if any.

    The mismatch takes the blame for it only if it is on a communicator that was left blocked.
    """
    finding = describe_mismatch(job, mismatch)
    finding = replace(finding, text=sentence(finding.text))
    culprits, reason = in_order(mismatch.culprits), finding.text
    if verdict is None:
        reason += " They finished, so their results cannot be trusted." * mismatch.finished
        return Verdict("failed", culprits, [], [mismatch.call], reason, [finding])
    if all(call.comm_id != mismatch.call.comm_id for call in verdict.blocking):
        return replace(verdict, evidence=[*verdict.evidence, finding])
    same_call = [call for call in verdict.blocking if call.seq == mismatch.call.seq]
    if not same_call or verdict.verdict == "failed":
        reason += f" After that: {verdict.reason}"
    superseded = ("mismatch", "all_entered", "behind") if same_call else ()
    return replace(
        verdict,
        culprits=culprits,
        waiting=in_order({*verdict.waiting, *verdict.culprits} - set(culprits)),
        reason=reason,
        evidence=[finding, *(e for e in verdict.evidence if e.finding not in superseded)],
    )
