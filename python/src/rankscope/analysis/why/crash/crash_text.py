"""The findings of a job that failed, in words and in values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace

from rankscope.analysis.why.crash.crash import Crash
from rankscope.analysis.why.crash.endings import (
    Ending,
    called_abort,
    nccl_error,
    raised,
    skipped_finalize,
)
from rankscope.analysis.why.crash.order import went_ns
from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.analysis.why.hang.stall_text import describe, unknown_since
from rankscope.analysis.why.verdict import (
    BlockingCall,
    Evidence,
    Party,
    Verdict,
    in_order,
    ranks_of,
    sentence,
)
from rankscope.analysis.words import format_ns, join_words, plural
from rankscope.model.job import Job

_HEADLINES = 2
_SCOPES_SHOWN = 6
_BLAMELESS = ", so no rank is to blame"


def with_ending(verdict: Verdict, failure: Verdict) -> Verdict:
    """Adds how a job ended that was stalled or slow before."""
    # No rank is to blame for the ending, but one may be for what came before it.
    words = f"In the end: {failure.reason.replace(_BLAMELESS, '')}"
    ended = Evidence("ended", words, ranks_of(failure.culprits))
    return replace(verdict, evidence=[*verdict.evidence, ended])


class CrashText:
    def __init__(self, job: Job, pending: Pending, crash: Crash) -> None:
        self._job = job
        self._pending = pending
        self._crash = crash

    def verdict(self) -> Verdict:
        crash = self._crash
        culprits = in_order(self._parties(crash.first) or crash.absent)
        waits = crash.waits
        if crash.failed_call:
            waits = [(ending, call) for ending in crash.endings for call in ending.failed]
        waiting = in_order({call.party for _, call in waits + crash.later_waits} - set(culprits))
        words = self._headline()
        if crash.first and waiting:
            noun = "rank" if all(party.rank is not None for party in waiting) else "process"
            verb = "was" if len(waiting) == 1 else "were"
            words += f", and {plural(len(waiting), noun)} {verb} left waiting"
        calls = sorted((call for _, call in waits), key=lambda c: (c.comm_id or "", c.seq or 0))
        blocking = list(dict.fromkeys(call.call for call in calls))
        return Verdict("failed", culprits, waiting, blocking, sentence(words), self._evidence())

    def _parties(self, endings: Iterable[Ending]) -> list[Party]:
        return [party for ending in endings for party in self._job.parties_of(ending.process)]

    def _headline(self) -> str:
        crash = self._crash
        if crash.interrupted:
            return f"the job was ended by {crash.interrupted.what}{_BLAMELESS}"
        if call := crash.failed_call:
            failing = [e for e in crash.endings if any(c.call == call.call for c in e.failed)]
            after = "" if call.stuck_ns is None else f" after {format_ns(call.stuck_ns)}"
            words = f"{call} failed on {self._job.names(self._parties(failing))}{after}"
            words += _with_error(failing, call)
            if not crash.absent:
                return f"{words} while no rank had gone, so no culprit is known"
            inside = self._pending.inside(crash.absent[0]) if len(crash.absent) == 1 else []
            where = f" (last seen in {inside[-1]})" if inside else ""
            return f"{words}, and {self._job.names(crash.absent)} had not come to it{where}"
        if len(crash.first) > _HEADLINES:
            hosts = join_words(sorted({e.process.host or "?" for e in crash.first}), limit=3)
            return f"{self._grouped(crash.first)} on {hosts}, before the rest"
        if crash.first:
            return "; ".join(f"{self._name(e)} {_how(e)}{self._place(e)}" for e in crash.first)
        words = self._grouped([ending for ending in crash.endings if ending.bad])
        if crash.status and any(ending.manner == "silent" for ending in crash.endings):
            words = f"the job ended with {crash.status.what}: {words}"
        if len(crash.endings) == 1:
            return words
        if any(e.manner == "silent" or e.is_apart_from(crash.endings[0]) for e in crash.endings):
            return f"{words}, and who went first cannot be told"
        return f"{words} at about the same time{_BLAMELESS}"

    def _name(self, ending: Ending) -> str:
        return self._job.names(self._parties([ending]))

    def _by_manner(self, endings: list[Ending]) -> dict[str, list[Ending]]:
        groups = defaultdict(list)
        for ending in sorted(endings, key=went_ns):
            how = "fell silent" if ending.manner == "silent" else _how(ending)
            groups[how + " after a call failed" * bool(ending.failed)].append(ending)
        return groups

    def _phrase(self, how: str, endings: list[Ending]) -> str:
        parties = self._parties(endings)
        how = how.replace("was ", "were ", len(parties) > 1)
        return f"{self._job.names(parties)} {how}"

    def _grouped(self, endings: list[Ending]) -> str:
        return join_words([self._phrase(*group) for group in self._by_manner(endings).items()], 3)

    def _inside(self, ending: Ending) -> list[Open]:
        """Outermost first, with the call that it was in."""
        party = self._job.parties_of(ending.process)[0]
        scopes = self._pending.inside(party, main_thread=ending.process.pid)
        if ending.manner in ("error", "left") and ending.threw:
            began_ns = ending.threw[0].start_ns or 0
            scopes = [s for s in scopes if (s.start_ns or 0) <= began_ns] + ending.threw
        return scopes + (ending.failed or ending.calls)[:1]

    def _place(self, ending: Ending) -> str:
        inside = self._inside(ending)
        scope = next((item for item in reversed(inside) if item.what != "call"), None)
        places = [f"{scope}{_step(scope)}"] if scope else []
        places += [str(item) for item in inside if item.what == "call"]
        if ending.process.state == "silent":  # What it did since then is not known.
            if not places:
                return ""
            if called_abort(ending.process):
                return f" (at its last heartbeat it was in {', in '.join(places)})"
            age_ns = max(other.at_ns for other in self._crash.endings) - ending.at_ns
            age = f"{format_ns(age_ns)} before the job's last" if age_ns else "up to 1 s earlier"
            return f" (at its last heartbeat, {age}, it was in {', in '.join(places)})"
        if ending.failed:
            call, where = ending.failed[0], f" in {places[0]}" if scope else ""
            return f" after {call} failed{where}{_with_error([ending], call)}"
        if places:
            return f" in {', in '.join(places)}"
        return f" after {ending.last_done}" if ending.last_done else ""

    def _evidence(self) -> list[Evidence]:
        crash = self._crash
        evidence = [self._went_first(ending) for ending in crash.first] + self._nccl_errors()
        by_call: dict[tuple[BlockingCall, bool], list[Open]] = defaultdict(list)
        for ending, call in crash.waits + crash.later_waits:
            by_call[call.call, call in ending.failed].append(call)
        for (blocking, failed), calls in sorted(by_call.items(), key=lambda it: -len(it[1])):
            parties = [call.party for call in calls]
            longest = max(calls, key=lambda call: call.age_ns or 0)
            words = f"{self._job.names(parties)} waited in {blocking}{longest.since()}"
            words += ", until it failed" * failed
            data = {**asdict(blocking), "failed": failed, "open_ns": longest.age_ns}
            evidence.append(Evidence("left_waiting", sentence(words), ranks_of(parties), data))
        first = set(crash.first)
        rest = [e for e in crash.endings if e not in first and (e.bad or e.failed)]
        rest = [ending for ending in rest if ending.manner not in ("running", "silent")]
        for how, endings in self._by_manner(rest).items():
            later_ns = min(ending.at_ns for ending in endings) - crash.since_ns
            words = self._phrase(how, endings)
            if crash.first and crash.first[0].manner != "silent" and later_ns > 0:
                words += f", {'from ' * (len(endings) > 1)}{format_ns(later_ns)} later"
            data = {"ended_ns": {ending.process.source: ending.at_ns for ending in endings}}
            ranks = ranks_of(self._parties(endings))
            evidence.append(Evidence("ended", sentence(words), ranks, data))
        return evidence

    def _nccl_errors(self) -> list[Evidence]:
        by_error: dict[str, list[Party]] = defaultdict(list)
        for ending in sorted(self._crash.endings, key=lambda e: e.failed_ns or 0):
            for call in ending.failed:
                if error := nccl_error(ending.process, call):
                    by_error[error].append(call.party)
        return [
            Evidence(
                "nccl_error",
                sentence(f'NCCL\'s set-up returned "{error}" on {self._job.names(parties)}'),
                ranks_of(parties),
                {"error": error},
            )
            for error, parties in by_error.items()
        ]

    def _went_first(self, ending: Ending) -> Evidence:
        process, inside = ending.process, self._inside(ending)
        silent = process.state == "silent"
        words = f"{self._name(ending)} went first"
        if process.host and process.ranks:
            words += f"; it ran on {process.host}" + f" as pid {process.pid}" * bool(process.pid)
        if still_open := [item for item in inside if item not in ending.failed]:
            stack = " > ".join(f"{item}{item.since()}" for item in still_open[-_SCOPES_SHOWN:])
            words += f"; open{' at its last heartbeat' * silent}: {stack}"
        if ending.failed:
            words += f"; failed: {ending.failed[0]}"
        if ending.last_done:
            words += (
                f"; the last that it {'is known to have ' * silent}finished: {ending.last_done}"
            )
        if detail := process.notes.get("exception detail"):
            words += f"; its {raised(process)}: {detail}"
        if ending.manner == "silent":
            words += "; it was killed or stopped, or its node or network is lost"
        data = {
            "source": process.source,
            "host": process.host,
            "pid": process.pid,
            "how": ending.manner,
            "signal": process.signal,
            "exit_code": process.exit_code,
            "ended_ns": None if silent else ending.at_ns,
            "last_heard_ns": process.last_heard_ns,
            "inside": [describe(item) for item in inside],
            "last_finished": ending.last_done,
        }
        finding = "silent" if ending.manner == "silent" else "went_first"
        return Evidence(finding, sentence(words), ranks_of(self._parties([ending])), data)


def _with_error(endings: list[Ending], call: Open) -> str:
    """Empty unless all of them have the same one."""
    error, *others = {nccl_error(ending.process, call) for ending in endings}
    return f' with NCCL\'s "{error}"' if error and not others else ""


def _step(scope: Open) -> str:
    return "" if scope.step is None else f" of step {scope.step}"


def _how(ending: Ending) -> str:
    process = ending.process
    if ending.manner == "silent":
        return f"is {unknown_since(process)}"
    if called_abort(process):
        return "called MPI_Abort"
    if exception := raised(process):
        return f"raised {exception}"
    if ending.manner == "error" and process.signal:
        return "raised an exception"
    if process.signal:
        verb = {"crashed": "crashed with", "killed": "was killed by"}.get(ending.manner)
        return f"{verb or 'was ended by'} {process.signal}"
    if ending.manner == "killed":
        return "died"
    status = "" if process.exit_code is None else f" with status {process.exit_code}"
    early = " before MPI_Finalize" if skipped_finalize(process) else ""
    return f"exited{status}{early or ' early' * (ending.manner == 'left')}"
