"""How and when each process of a job ended, on one clock."""

from __future__ import annotations

import signal
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from rankscope.analysis.why.hang.pending import Open
from rankscope.model.alignment import shifts
from rankscope.model.job import LEFT_EARLY_NS, Job, Process
from rankscope.store.job_notes import ENDED_BADLY
from rankscope.store.run import Run

Manner = Literal[
    "running",
    "clean",  # It exited with status 0, or with one that is not known.
    "left",  # The same, while others needed it.
    "error",  # It exited with another status, raised an exception, or called `MPI_Abort`.
    "crashed",  # A signal that a process brings on itself.
    "killed",  # SIGKILL, or a death of which nothing more is known.
    "asked",  # A signal by which people and schedulers end a job.
    "silent",
]
BY_ITSELF = ("left", "error", "crashed")

_ASKING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
# What a handler for one of those exits with, by the shell's custom.
_ASKED_CODES = {128 + signal.Signals[name] for name in _ASKING}
# A host whose clock was never measured is placed by when its last message arrived.
_UNMEASURED_DOUBT_NS = 1_000_000_000
_UNRELATED_DOUBT_NS = 1 << 62
# Clocks matter only among ends that are this close to the first. Others may work on for days.
_NEAR_NS = 120_000_000_000


@dataclass(eq=False)
class Ending:
    """Times are on the collector's clock, which is the process's own less `offset_ns`."""

    process: Process
    manner: Manner
    at_ns: int  # For one that is running or silent, its last heartbeat.
    offset_ns: int = 0
    doubt_ns: int = 0  # Against another host's clock.
    calls: list[Open] = field(default_factory=list)  # Those that it was waiting in.
    failed: list[Open] = field(default_factory=list)  # Its last calls, if they failed.
    threw: list[Open] = field(default_factory=list)  # Scopes that an exception left, outer first.
    last_call_ns: int | None = None  # When its last good call ended.
    overdue: bool = False  # It would have left its scope long before its stamp, had it lived.
    last_done: str | None = None  # The last scope or call that it finished.

    @property
    def bad(self) -> bool:
        return self.manner not in ("running", "clean")

    @property
    def by_ns(self) -> int:
        """The latest that it can have ended."""
        return self.at_ns + LEFT_EARLY_NS * (self.manner == "silent")

    @property
    def progress_ns(self) -> int:
        return (self.process.progress_ns or 0) - self.offset_ns

    @property
    def failed_ns(self) -> int | None:
        return min((self.end_of(call) for call in self.failed), default=None)

    def end_of(self, item: Open) -> int:
        """When a failed call or a scope that threw ended."""
        if item.since_ns is None:
            return self.at_ns
        return item.since_ns + (item.stuck_ns or 0) - self.offset_ns

    def is_apart_from(self, other: Ending) -> bool:
        """Whether no clock relates the two, because their collectors' were never compared."""
        ours, theirs = self.process, other.process
        return ours.heard_on != theirs.heard_on and ours.host != theirs.host

    def doubt(self, other: Ending) -> int:
        if self.is_apart_from(other):
            return _UNRELATED_DOUBT_NS
        return 0 if self.process.host == other.process.host else self.doubt_ns + other.doubt_ns


def raised(process: Process) -> str | None:
    """The type of the exception that ended a Python program."""
    return process.notes.get("exception")


def nccl_error(process: Process, call: Open) -> str | None:
    """NCCL's words for why a set-up failed. A process keeps those of its last such failure."""
    return process.notes.get("NCCL set-up error") if call.kind == "setup" else None


def called_abort(process: Process) -> bool:
    return "MPI_Abort" in process.notes.get("MPI", "")


def skipped_finalize(process: Process) -> bool:
    return "before MPI_Finalize" in process.notes.get("MPI", "")


def manner_of(process: Process) -> Manner:
    if raised(process) == "KeyboardInterrupt":
        return "asked"
    if raised(process) or called_abort(process):  # Whatever ended it while it was on its way out.
        return "error"
    if process.signal in _ASKING or process.exit_code in _ASKED_CODES:
        return "asked"
    if process.signal:
        return "killed" if process.signal == "SIGKILL" else "crashed"
    if process.exit_code:
        return "error"
    if process.state == "died" and process.exit_code is None:
        return "killed"
    return "clean" if process.final else "silent" if process.state == "silent" else "running"


def members(run: Run, job: Job) -> list[Process]:
    """The processes whose end can be the job's. A parent may kill the workers that it started."""
    seated = {m.party.source for comm in job.communicators.values() for m in comm.members.values()}
    ranked = {(p.host, p.role) for p in job.processes.values() if p.ranks}
    seen, found, children = set(), [], []
    for process in job.processes.values():  # The oldest first.
        place = (process.host, process.role, *process.ranks)
        is_child = process.source not in seated and (place in seen or place in ranked)
        seen.add(place)
        if process.imported or process.heartbeat_ns is None:
            continue
        if process.source in run.identities.helpers:
            continue
        if not is_child:
            found.append(process)
        elif manner_of(process) in BY_ITSELF:
            children.append(process)
    if children and ENDED_BADLY not in run.notes:
        children = _not_handled(children, found)
    return found + children


def _not_handled(children: list[Process], elders: list[Process]) -> list[Process]:
    """Leaves out those that gave an error while their parent worked on, as under a tuner."""
    if any(manner_of(elder) not in ("running", "clean") for elder in elders):
        return children
    worked_ns: dict[tuple[str | None, str | None], int] = defaultdict(int)
    for elder in elders:
        kin = elder.host, elder.role
        worked_ns[kin] = max(worked_ns[kin], elder.progress_ns or 0)
    return [
        child
        for child in children
        if manner_of(child) != "error"
        or worked_ns[child.host, child.role] <= (child.ended_ns or child.heartbeat_ns or 0)
    ]


def load_endings(run: Run, processes: list[Process]) -> list[Ending]:
    endings = []
    for process in processes:
        manner, own_ns = manner_of(process), process.heartbeat_ns or 0
        if process.ended_ns is not None and not (raised(process) or called_abort(process)):
            own_ns = process.ended_ns
        endings.append(Ending(process, manner, own_ns))
    times = [ending.at_ns for ending in endings]
    ended = [ending.at_ns for ending in endings if ending.manner != "running"]
    went_ns = min((e.at_ns for e in endings if e.bad), default=max(ended or times))
    known = shifts(run, max(min(times), went_ns - _NEAR_NS), min(max(times), went_ns + _NEAR_NS))
    by_host: dict[str | None, list[Ending]] = defaultdict(list)
    for ending in endings:
        by_host[ending.process.host].append(ending)
    for neighbours in by_host.values():
        bounds = [known[ending.process.source].bound_ns for ending in neighbours]
        bound_ns = min((bound for bound in bounds if bound is not None), default=None)
        guess_ns = 0
        if bound_ns is None and len(by_host) > 1:
            guess_ns = max(_lead_ns(ending.process) for ending in neighbours)
        for ending in neighbours:
            ending.offset_ns = known[ending.process.source].offset_ns + guess_ns
            ending.doubt_ns = _UNMEASURED_DOUBT_NS if bound_ns is None else bound_ns
            ending.at_ns -= ending.offset_ns
    return endings


def _lead_ns(process: Process) -> int:
    """The least by which its clock is ahead of the collector's."""
    return (process.heartbeat_ns or 0) - (process.last_heard_ns or process.heartbeat_ns or 0)
