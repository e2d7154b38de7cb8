"""Whether a job has failed, and who is to blame."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from rankscope.analysis.why.crash.endings import (
    BY_ITSELF,
    Ending,
    load_endings,
    manner_of,
    members,
    skipped_finalize,
)
from rankscope.analysis.why.crash.last_rows import add_last_rows
from rankscope.analysis.why.crash.needs import Needs, Wait
from rankscope.analysis.why.crash.order import causes, first_to_go, went_ns
from rankscope.analysis.why.hang.aborted import load_aborted
from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.analysis.why.verdict import Party, Verdict
from rankscope.model.job import LEFT_EARLY_NS, Job, Process
from rankscope.store.job_notes import ENDED_BADLY, INTERRUPTED, JobNote, read_note
from rankscope.store.run import Run

# How far before the first end rows are read. A process that writes a core file takes this long.
_LOOK_BACK_NS = 120_000_000_000
# A call that a process finished just before it exited may show as open in its peer's heartbeat.
_STILL_OPEN_NS = 2_000_000_000
# `run` gets a scheduler's signal at about the time that the ranks do, and may be slower.
_SAME_SIGNAL_NS = 1_000_000_000
# A call that fails this soon was refused, and did not time out.
_REFUSED_NS = 100_000_000
# Calls that fail for one cause, such as a broken link, do so within this time.
_SAME_FAILURE_NS = 100_000_000


@dataclass
class Crash:
    endings: list[Ending]
    since_ns: int  # When the first went, or the first call failed.
    first: list[Ending] = field(default_factory=list)  # Empty if no one is to blame for going.
    waits: list[Wait] = field(default_factory=list)  # For those.
    later_waits: list[Wait] = field(default_factory=list)  # For those who wait.
    failed_call: Open | None = None  # If that came before any process ended.
    absent: list[Party] = field(default_factory=list)  # Who had not come to it.
    interrupted: JobNote | None = None
    status: JobNote | None = None  # Of `run`'s command, unless that was 0.

    @property
    def cut_short(self) -> bool:
        """It was ended from outside, and did nothing wrong itself."""
        by_itself = any(ending.manner in BY_ITSELF for ending in self.endings)
        return not (self.first or self.failed_call or (by_itself and not self.interrupted))

    def came_after(self, stall: Verdict, items: list[Open], limit_ns: float) -> bool:
        """Whether the job had stalled before this. `items` are what the stall was found in."""
        offsets = {ending.process.source: ending.offset_ns for ending in self.endings}
        blocking = set(stall.blocking)
        began = [
            item.since_ns - offsets.get(item.party.source or "", 0)
            for item in items
            if item.since_ns is not None and item.stuck_for(limit_ns)
            if not blocking or item.call in blocking
        ]
        if self.cut_short:
            return True
        if not began or min(began) + limit_ns > self.since_ns:
            return False
        # Spare ranks may wait for hours, for a rank that is at work until it dies.
        blamed = {party.source for party in stall.culprits}
        return all(
            ending.process.quiet_ns >= limit_ns or any(s.stuck_for(limit_ns) for s in ending.threw)
            for ending in self.first
            if ending.process.source in blamed and not ending.failed
        )


def load_last_calls(run: Run, job: Job, pending: Pending, limit_ns: float) -> list[Open] | None:
    """The calls that failed at the job's end. None, and no rows read, if all seems well with it."""
    processes = members(run, job)
    ended = [process for process in processes if process.state != "running"]
    if not ended or not _looks_wrong(run, job, pending, ended):
        return None
    since_ns = min(process.heartbeat_ns or 0 for process in ended) - _LOOK_BACK_NS
    return load_aborted(run, job, limit_ns, since_ns)


def _looks_wrong(run: Run, job: Job, pending: Pending, ended: list[Process]) -> bool:
    manners = {manner_of(process) for process in ended}
    if manners == {"clean"}:
        return any(call.stuck_for(_STILL_OPEN_NS) for call in pending.calls)
    if manners == {"silent"}:  # As when only the collector has stopped.
        return bool(job.lost_sources(math.inf)) or ENDED_BADLY in run.notes
    return True


def find_crash(
    run: Run, job: Job, pending: Pending, failed: list[Open], limit_ns: float
) -> Crash | None:
    """`failed` are the calls that ended badly, as `load_aborted` gives them."""
    processes = members(run, job)
    if all(process.state == "running" for process in processes):
        return None
    endings = load_endings(run, processes)
    by_source = {ending.process.source: ending for ending in endings}
    for call in failed:
        ending = by_source.get(call.party.source or "")
        # A job that ends well may give up calls for which no one waits, and its listeners'.
        if ending and (ending.bad or not (call.posted or call.listens)):
            ending.failed.append(call)
    for ending in endings:
        ending.calls = [
            c for c in pending.of(ending.process.source) if c.what == "call" and not c.posted
        ]
    needs = Needs(job, endings)
    crash = Crash(endings, 0)
    _add_notes(run, job, crash)
    ended_ns = min(e.at_ns + e.offset_ns for e in endings if e.manner != "running")
    add_last_rows(run, job, pending, endings, ended_ns - _LOOK_BACK_NS)
    _reconsider(crash, needs, pending, limit_ns)
    heard = [ending for ending in endings if not ending.process.unheard]
    if not any(ending.bad or (ending.failed and ending.process.final) for ending in heard):
        return None

    candidates = causes(heard)
    if candidates is None:
        _blame_for_call(crash, needs)
    else:
        crash.since_ns = min(map(went_ns, candidates))
        crash.first = first_to_go(candidates, endings)
    if crash.interrupted and not _came_before(crash, crash.interrupted):
        return Crash(endings, crash.since_ns, interrupted=crash.interrupted, status=crash.status)
    crash.interrupted = None
    if crash.first:
        crash.since_ns = min(map(went_ns, crash.first))
        crash.waits, crash.later_waits = needs.chain(crash.first)
    return crash if _is_failure(crash, limit_ns) else None


def _add_notes(run: Run, job: Job, crash: Crash) -> None:
    """A folder may hold several jobs, and its notes are of the last `run` that had any."""
    notes = run.notes
    began_ns = min((e.process.started_ns or 0) - e.offset_ns for e in crash.endings)
    status, interrupted = read_note(notes, ENDED_BADLY), read_note(notes, INTERRUPTED)
    if status and status.time_ns >= began_ns and job.attempt == job.attempts[-1]:
        crash.status = status
    if interrupted and interrupted.time_ns >= began_ns:
        crash.interrupted = interrupted


def _reconsider(crash: Crash, needs: Needs, pending: Pending, limit_ns: float) -> None:
    """Changes the manner of endings that look harmless alone."""
    last_bad_ns = max((e.by_ns for e in crash.endings if e.bad), default=-math.inf)
    failed_ns = min((e.failed_ns or 0 for e in crash.endings if e.failed), default=None)
    for ending in crash.endings:
        process = ending.process
        if ending.manner == "clean" and not ending.failed:
            # With no status to go by, leaving from inside a scope is taken for an error.
            abrupt = process.exit_code is None and bool(ending.threw or pending.of(process.source))
            others_followed = last_bad_ns >= ending.at_ns
            if ((abrupt or skipped_finalize(process)) and others_followed) or any(
                _is_left(wait, ending) for wait in needs.unanswered_by(ending)
            ):
                ending.manner = "left"
        elif ending.manner in ("asked", "killed") and ending.threw and not ending.failed:
            # It raised, its peers' calls failed, and the launcher ended it before it was gone.
            threw_ns = ending.end_of(ending.threw[-1])
            interrupted = process.signal == "SIGINT" or "exception" in process.notes
            if failed_ns is not None and threw_ns < failed_ns < ending.at_ns and not interrupted:
                ending.manner = "error"


def _is_left(wait: Wait, gone: Ending) -> bool:
    ending, call = wait
    if call in ending.failed:
        return True
    if ending.manner in ("running", "silent", "clean"):
        return ending.at_ns - gone.at_ns >= _STILL_OPEN_NS and call.stuck_for(_STILL_OPEN_NS)
    return ending.at_ns >= gone.at_ns


def _blame_for_call(crash: Crash, needs: Needs) -> None:
    """For a call that failed while every process was still there."""
    first, *others = sorted((e for e in crash.endings if e.failed), key=lambda e: e.failed_ns or 0)
    call = min(first.failed, key=first.end_of)
    crash.since_ns = first.end_of(call)
    alone = all(
        (other.failed_ns or 0) - crash.since_ns > _SAME_FAILURE_NS + other.doubt(first)
        for other in others
    )
    if alone and (call.stuck_ns or 0) < _REFUSED_NS and first.manner != "running":
        # Unless the one that it lacked has closed its sockets, and is yet to exit.
        absent = needs.missing_from(call)
        if not (len(absent) == 1 and any(_is_leaving(e, absent[0]) for e in crash.endings)):
            crash.first = [first]
            return
    crash.failed_call, crash.absent = call, needs.missing_from(call)


def _is_leaving(ending: Ending, party: Party) -> bool:
    return ending.process.source == party.source and bool(ending.threw) and not ending.failed


def _came_before(crash: Crash, interrupted: JobNote) -> bool:
    """Whether the job was failing before it was told to end, as a script may do once it fails."""
    if not crash.first:
        return crash.since_ns + _SAME_SIGNAL_NS < interrupted.time_ns
    return all(
        ending.by_ns + _SAME_SIGNAL_NS * (ending.manner == "asked") < interrupted.time_ns
        for ending in crash.first
    )


def _is_failure(crash: Crash, limit_ns: float) -> bool:
    """Some endings are a failure only if they did harm: they may be a job's usual way to end."""
    suspects = crash.first or [ending for ending in crash.endings if ending.bad]
    if crash.failed_call or any(ending.manner in BY_ITSELF or ending.failed for ending in suspects):
        return True
    chosen = set(suspects)
    rest = [ending for ending in crash.endings if ending not in chosen]
    live = any(ending.manner == "running" for ending in rest)
    if not crash.first and len(suspects) == 1 and rest and crash.status is None:
        return False  # Such as a server that a script ends once the workers are done.
    if not crash.first:  # The ends of those that still seem to run may be on their way.
        told = any(ending.manner == "asked" or ending.process.signal for ending in suspects)
        outlived = any(
            e.manner == "running" and e.at_ns > crash.since_ns + LEFT_EARLY_NS for e in rest
        )
        return (told or crash.status is not None) and (outlived or not live)
    if any(e.process.signal == "SIGKILL" and (e.process.ranks or not rest) for e in suspects):
        return True
    # Silence may be the network's fault, so a job that still runs is given the time of a stall.
    patience_ns = limit_ns if live and suspects[0].manner == "silent" else _STILL_OPEN_NS
    return (
        crash.status is not None
        or any(call in ending.failed or call.stuck_for(patience_ns) for ending, call in crash.waits)
        or any(e.bad and (e.process.signal or e.process.exit_code) for e in rest)
    )
