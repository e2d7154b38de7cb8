"""What no part knows: the rows that were dropped in the whole run, and those that have expired."""

from __future__ import annotations

from dataclasses import asdict, replace

from rankscope.analysis.expired import Coverage, tell
from rankscope.analysis.why.loss.doubts import few_enough, too_many
from rankscope.analysis.why.loss.thresholds import MAX_MISSING
from rankscope.analysis.why.verdict import Evidence, Verdict, ranks_of, sentence
from rankscope.model.job import Job

_DROPPED = "dropped_rows"


def with_drops(verdict: Verdict, job: Job, *, by_share: bool) -> Verdict:
    """The counts rise as a run goes on, so digests do not hold them. The rule is `doubts`'s."""
    evidence = [found for found in verdict.evidence if found.finding != _DROPPED or found.ranks]
    processes = job.processes.values()
    lossy = [p for p in processes if by_share and p.ranks and p.dropped_share > MAX_MISSING]
    if parties := [party for process in lossy for party in job.parties_of(process)]:
        text = sentence(too_many(job, parties, max(p.dropped_share for p in lossy)))
        evidence = [found for found in evidence if found.finding != _DROPPED]
        evidence.append(Evidence(_DROPPED, text, ranks_of(parties)))
        if verdict.verdict == "healthy":
            return Verdict("inconclusive", reason=text, evidence=evidence)
    elif (dropped := sum(p.dropped for p in processes)) and all(
        found.finding != _DROPPED for found in evidence
    ):
        evidence.append(Evidence(_DROPPED, sentence(few_enough(dropped))))
    return replace(verdict, evidence=evidence)


def with_expired(verdict: Verdict, coverage: Coverage | None) -> Verdict:
    if coverage is None:
        return verdict
    told = [Evidence(name, text, [], asdict(coverage)) for name, text in tell(coverage).items()]
    if coverage.left_out_rows and verdict.verdict == "healthy":  # It would seem to clear them too.
        verdict = replace(verdict, reason=f"{verdict.reason} Some rows expired unjudged.")
    return replace(verdict, evidence=told + verdict.evidence)
