"""What the ranks of a stopped job are doing. Those in one place are told of together."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, replace
from posixpath import basename

from rankscope.analysis.why.verdict import Evidence, Party, Verdict, ranks_of, sentence
from rankscope.model.job import Job
from rankscope.model.threads import Frame, QuietThread, load_quiet_threads
from rankscope.store.run import Run

_MOST_GROUPS = 8
_MOST_IN_HEADLINE = 2

# Functions that only pass a call on, and so say nothing of what a library was asked to do.
_WRAPPER = re.compile(r"<.*|_(?!_).*|.*wrap.*|decorate.*|inner|timed")
_VERBS = (
    (re.compile(r"p?read(v|64)?|recv.*"), "reading"),
    (re.compile(r"p?write(v|64)?|send.*|f(data)?sync"), "writing"),
    (re.compile(r"open.*"), "opening"),
    (re.compile(r"flock"), "locking"),
)


@dataclass(eq=False)
class _Group:
    """Processes with the same stack. With none, those in the same state and system call."""

    parties: list[Party]
    threads: list[QuietThread]
    blamed: bool
    live: bool


def with_whereabouts(run: Run, job: Job, verdict: Verdict) -> Verdict:
    """Adds a finding for each group, the odd ones first, and the culprit's place to the reason."""
    if verdict.verdict not in ("stalled", "failed"):
        return verdict
    groups = _groups(job, load_quiet_threads(run, job), verdict)
    if not groups:
        return verdict
    usual = max(groups, key=lambda group: (not group.blamed, len(group.parties)))
    shown = groups if len(groups) <= _MOST_GROUPS else _cut(groups, usual)
    findings = [_finding(job, group) for group in shown]
    if len(shown) < len(groups):
        rest = [party for group in groups if group not in shown for party in group.parties]
        words = f"{job.names(rest)} stopped in {len(groups) - len(shown)} other places"
        findings.append(
            Evidence("whereabouts", sentence(f"{words}: see `threads`"), ranks_of(rest))
        )

    odd = [g for g in groups if (g.blamed or not verdict.culprits) and _says_much(g.threads[0])]
    told = odd[:_MOST_IN_HEADLINE] if verdict.verdict == "stalled" else []
    if told and usual not in told and usual.threads[0].stack:
        told.append(usual)
    reason = verdict.reason
    if told:
        reason += " " + sentence("; ".join(_words(job, group, brief=True) for group in told))
    return replace(verdict, reason=reason, evidence=verdict.evidence + findings)


def _groups(job: Job, threads: dict[str, QuietThread], verdict: Verdict) -> list[_Group]:
    blamed = {party.source for party in verdict.culprits}
    involved = blamed | {party.source for party in verdict.waiting}
    groups: dict[object, _Group] = {}
    for source, thread in threads.items():
        process = job.processes[source]
        if process.ranks or source in involved:
            own = _own_frames(thread.stack)
            place = (own, _asked(thread.stack)) if own else (thread.state, thread.syscall)
            traits = source in blamed, process.state == "running"
            group = groups.setdefault((place, traits), _Group([], [], *traits))
            group.parties += job.parties_of(process)
            group.threads.append(thread)
    return sorted(
        groups.values(), key=lambda g: (not g.blamed, len(g.parties), ranks_of(g.parties))
    )


def _cut(groups: list[_Group], usual: _Group) -> list[_Group]:
    return [*[group for group in groups if group is not usual][: _MOST_GROUPS - 1], usual]


def _own_frames(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The user's, or where there are none, the nearest to that."""
    nearest = min((frame.distance for frame in stack), default=0)
    return tuple(frame for frame in stack if frame.distance == nearest)


def _asked(stack: tuple[Frame, ...]) -> str | None:
    """The library's function that the innermost of those frames has called."""
    below = stack[: stack.index(_own_frames(stack)[0])]
    names = (frame.function for frame in reversed(below))
    return next((name for name in names if not _WRAPPER.fullmatch(name)), None)


def _says_much(thread: QuietThread) -> bool:
    return bool(thread.stack or thread.file or thread.state == "disk_wait")


def _finding(job: Job, group: _Group) -> Evidence:
    data = asdict(group.threads[0])
    data["files"] = sorted({thread.file for thread in group.threads if thread.file})
    data["stack"] = list(data["stack"])
    text = sentence(_words(job, group, brief=False))
    return Evidence("whereabouts", text, ranks_of(group.parties), data)


def _words(job: Job, group: _Group, *, brief: bool) -> str:
    thread, parts = group.threads[0], []
    if own := _own_frames(thread.stack):
        asked = _asked(thread.stack)
        parts.append(f"in `{asked}` from {_place(own[0])}" if asked else f"in {_place(own[0])}")
        if len(own) > 1 and not brief:
            parts.append(f"called by {_place(own[1])}")
    doing = {_doing(each) for each in group.threads}
    if len(doing) > 1:  # Each may have a file of its own.
        doing = {
            _doing(replace(each, file=each.file and "different files")) for each in group.threads
        }
    if len(doing) == 1 and not (brief and own and not thread.file and thread.state == "sleeping"):
        parts.append(doing.pop())
    if thread.name and all(each.name == thread.name for each in group.threads):
        parts.append(f"on thread `{thread.name}`")
    verb = (("was", "were"), ("is", "are"))[group.live][len(group.parties) > 1]
    when = "" if group.live else " when last heard"
    return f"{job.names(group.parties)} {verb} {', '.join(parts) or 'stopped'}{when}"


def _place(frame: Frame) -> str:
    line = "" if frame.line is None else f":{frame.line}"
    return f"`{frame.function}` ({basename(frame.file)}{line})"


def _doing(thread: QuietThread) -> str:
    call, disk = thread.syscall, thread.state == "disk_wait"
    if not call:
        states = {"running": "busy on a CPU", "sleeping": "asleep", "disk_wait": "in disk wait"}
        return states.get(thread.state or "", "stopped" if thread.state else "in an unknown state")
    named = f"system call {call}" if call.isdigit() else f"`{call}`"
    if not thread.file:
        return f"in disk wait in {named}" if disk else f"asleep in {named}"
    verb = next((verb for calls, verb in _VERBS if calls.fullmatch(call)), f"in {named} on")
    file = re.sub(r"^(pipe|socket):\[\d+\]$", r"a \1", thread.file)
    return f"{verb} {file}" + " (disk wait)" * disk
