"""Whether a job has stalled or failed, and which of the two came first."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rankscope.analysis.why.crash.crash import find_crash, load_last_calls
from rankscope.analysis.why.crash.crash_text import CrashText, with_ending
from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.analysis.why.hang.stall import explain_stall
from rankscope.analysis.why.verdict import Evidence, Verdict, ranks_of
from rankscope.model.job import Job
from rankscope.store.run import Run

# A shorter wait may be only the skew between heartbeats.
_WORTH_TELLING_NS = 2_000_000_000


@dataclass(frozen=True)
class Trouble:
    verdict: Verdict | None = None  # `stalled` or `failed`, whatever else the job's calls show.
    hangs: bool = False  # Something has been stuck for the limit, before a failure or since.
    cut_short: Verdict | None = None  # It was ended from outside. That it was slow says more.
    pause: Verdict | None = None

    def beside(self, verdict: Verdict) -> Verdict:
        """The verdict to give, where the job's calls gave this one."""
        lesser = self.cut_short or self.pause
        if lesser is None:
            return verdict
        if verdict.verdict in ("healthy", "idle", "inconclusive"):
            return lesser
        if self.cut_short:
            return with_ending(verdict, self.cut_short)
        return replace(verdict, evidence=lesser.evidence + verdict.evidence)


def look_for_trouble(
    run: Run, job: Job, pending: Pending, limit_ns: float, failed: list[Open] | None = None
) -> Trouble:
    """`failed` are the calls that ended badly, for a caller that knows that there are some."""
    if job.went_on:
        return Trouble()
    if failed is None:
        failed = load_last_calls(run, job, pending, limit_ns)
    crash = None if failed is None else find_crash(run, job, pending, failed, limit_ns)
    # What ended a hang may have taken the ranks out of their calls and scopes, as Ctrl-C does.
    undone = list(failed) if failed and any(call.started for call in failed) else []
    for ending in crash.endings if crash else ():
        undone += [scope for scope in ending.threw if scope.stuck_for(limit_ns)]
    items = pending.items + undone
    stall = explain_stall(run, job, Pending(items) if undone else pending, limit_ns)
    pause = None
    if stall and stall.verdict != "stalled":
        pause, stall = stall, None
    if crash is None:
        return Trouble(stall, hangs=stall is not None, pause=pause)
    failure = CrashText(job, pending, crash).verdict()
    if stall and crash.came_after(stall, items, limit_ns):
        return Trouble(with_ending(stall, failure), hangs=True)
    if crash.cut_short:
        return Trouble(cut_short=with_last_wait(run, job, Pending(items), failure, limit_ns))
    progress = [found for found in stall.evidence if found.finding == "progress"] if stall else []
    failure = replace(failure, evidence=failure.evidence + progress)
    left_hanging = any(call.stuck_for(limit_ns) and not call.ended for _, call in crash.waits)
    return Trouble(failure, hangs=stall is not None or left_hanging)


def with_last_wait(
    run: Run, job: Job, pending: Pending, ended: Verdict, limit_ns: float
) -> Verdict:
    """For a job that was ended while it waited for a rank, too soon for that to be a stall."""
    wait = limit_ns > _WORTH_TELLING_NS and explain_stall(run, job, pending, _WORTH_TELLING_NS)
    if not (wait and wait.verdict == "stalled" and wait.culprits and wait.waiting):
        return ended
    words = f"It ended during a wait that was shorter than --stalled-after: {wait.reason}"
    told = Evidence("last_wait", words, ranks_of(wait.culprits))
    return replace(ended, reason=f"{ended.reason} {words}", evidence=[*ended.evidence, told])
