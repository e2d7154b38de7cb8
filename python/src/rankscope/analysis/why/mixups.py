"""What doubt about who is who does to a verdict."""

from __future__ import annotations

from dataclasses import replace

from rankscope.analysis.why.verdict import Evidence, Verdict
from rankscope.model.job import Job


def unjudgeable(job: Job) -> Verdict | None:
    """The verdict, if the job's calls cannot be matched."""
    reasons = [mixup.text for mixup in job.mixups if mixup.finding == "tangled_jobs"]
    return Verdict("inconclusive", reason=reasons[0]) if reasons else None


def of_all_jobs(verdict: Verdict, job: Job) -> Verdict:
    """For a question that named no attempt: that one job is well says nothing of its rivals."""
    reasons = [mixup.text for mixup in job.mixups if mixup.finding == "concurrent_jobs"]
    if reasons and verdict.verdict in ("healthy", "idle"):
        reason = f"Attempt {job.attempt} is {verdict.verdict}, but it was not alone."
        return replace(verdict, verdict="inconclusive", reason=reason)
    return verdict


def warnings(job: Job) -> list[Evidence]:
    return [Evidence(mixup.finding, mixup.text) for mixup in job.mixups]
