"""The findings of a stalled job, in words and in values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any

from rankscope.analysis.why.hang.pending import Open, Pending
from rankscope.analysis.why.hang.wait_graph import Absence, Meeting
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of, sentence
from rankscope.analysis.words import format_ns, join_words, plural
from rankscope.model.job import Job, Process

_HEADLINES = 3
_OPEN_GROUP = "open NCCL group"  # As in src/gpu/open_group.cc.
_CYCLE_STEPS = 4
_PAUSES_TOLD = 7


def unknown_since(process: Process) -> str:
    heard_ns = process.last_heard_ns or process.heartbeat_ns
    if process.state == "died":
        return "dead"
    if heard_ns is None:
        return f"silent (dump: {process.notes['dump']})" if "dump" in process.notes else "silent"
    when = datetime.fromtimestamp(heard_ns / 1e9, timezone.utc)
    return f"silent, unknown since {when:%Y-%m-%d %H:%M:%S} UTC"


def describe(item: Open) -> dict[str, Any]:
    return {"what": item.what, "name": item.name, "op": item.op, "open_ns": item.age_ns}


def _stayed_away(call: Open) -> str:
    return "has not come to" if call.kind == "setup" else "never enqueued"


def _parties(items: list[Open]) -> list[Party]:
    return [item.party for item in items]


def _longest(items: list[Open]) -> Open:
    return max(items, key=lambda item: item.age_ns or 0)


class StallText:
    def __init__(self, job: Job, pending: Pending, stalled_after_ns: float) -> None:
        self._job = job
        self._pending = pending
        self._limit_ns = stalled_after_ns
        self.lost = job.lost_sources(stalled_after_ns)

    def inside(self, party: Party) -> list[Open]:
        """If some thread of its process still records, only the others can be where it hangs."""
        process, least_ns = self._job.process(party), self._limit_ns / 2
        ticks = process and process.state == "running" and process.quiet_ns < least_ns
        return self._pending.inside(party, stuck_ns=least_ns if ticks else 0)

    def reason(self, headlines: list[str], culprits: list[Party], waiting: list[Party]) -> str:
        if len(headlines) > _HEADLINES:
            rest = f"{self._job.names(culprits)} hold up the job" if culprits else headlines[0]
            headlines = [f"{rest} ({plural(len(headlines), 'finding')})"]
        words = "; ".join(headlines)
        if culprits and waiting:
            noun = "rank" if all(party.rank is not None for party in waiting) else "process"
            verb = "waits" if len(waiting) == 1 else "wait"
            whom = "it" if len(culprits) == 1 else "them"
            words += f", and {plural(len(waiting), noun)} {verb} on {whom}"
        return sentence(words)

    def doing(self, party: Party, absence: Absence, meetings: list[Meeting]) -> str:
        """The most telling thing to say of a root, which `meetings` await."""
        name, process = self._job.name(party), self._job.process(party)
        inside = self.inside(party)
        call = self._awaited(meetings[0], party) if meetings else "its next call"
        setup = bool(meetings) and meetings[0].first.kind == "setup"
        if process is None and setup:
            return f"{name} has not come to {call}" + ", and has never reported" * (
                party.rank is not None
            )
        if process is None:
            return f"{name} has never reported"
        if absence == "silent":
            last = f" (last seen in {inside[-1]})" if inside else ""
            return f"{name} is {unknown_since(process)}{last}"
        if absence == "not_started":
            return f"{name} enqueued {call}, but it has not started"
        if inside:
            words = f"{name} has been in {inside[-1]}{inside[-1].since()}"
            return words + f" and has not come to {call}" * setup
        if absence == "only_posted":
            return f"{name} posted {call}, but neither waits for it nor tests it"
        if process.state == "closed" and not process.imported:
            return f"{name} exited without enqueuing {call}"
        return f"{name} {_stayed_away(meetings[0].first) if meetings else 'never enqueued'} {call}"

    def _state(self, party: Party) -> dict[str, Any]:
        process = self._job.process(party)
        return {
            "source": party.source,
            "host": process and process.host,
            "pid": process and process.pid,
            "last_heard_ns": process and process.last_heard_ns,
            "inside": [describe(item) for item in self.inside(party)],
        }

    def _where(self, party: Party) -> str:
        process, inside = self._job.process(party), self.inside(party)
        words = ""
        if process and process.host and party.rank is not None:
            words += f"; it runs on {process.host}" + (f" as pid {process.pid}" * bool(process.pid))
        if inside:
            words += "; open: " + " > ".join(f"{item}{item.since()}" for item in inside[-6:])
        return words

    def absent(self, party: Party, absence: Absence, meetings: list[Meeting]) -> Evidence:
        name, first = self._job.name(party), meetings[0].first
        calls = join_words([self._awaited(meeting, party) for meeting in meetings], limit=3)
        words = {
            "never_enqueued": f"{name} {_stayed_away(first)} {calls}",
            "only_posted": f"{name} posted {calls}, but neither waits for it nor tests it, and"
            " its data may not move until it does",
            "not_started": f"{name} enqueued {calls}, but it has not started:"
            f" {self._held_by([party], 'its')}",
            "silent": f"{self.doing(party, absence, meetings)}, and is awaited for {calls}",
            "compiling": f"{name} is still compiling op {first.op}",
        }[absence]
        if absence != "compiling" and (first.op or first.origin):
            tags = [f"op {first.op}"] * bool(first.op)
            words += f" ({', '.join(tags + [f'from pass `{first.origin}`'] * bool(first.origin))})"
        data = {**self._state(party), "op": first.op, "origin": first.origin}
        return Evidence(absence, words + self._where(party), ranks_of([party]), data)

    def _held_by(self, parties: list[Party], whose: str) -> str:
        if all(any(i.name == _OPEN_GROUP for i in self._pending.inside(p)) for p in parties):
            return "NCCL launches nothing until the open group is closed"
        return f"earlier work holds up {whose} stream"

    def _awaited(self, meeting: Meeting, party: Party) -> str:
        call = meeting.first
        if call.what == "wait":
            return f"the compile of op {call.op}"
        if call.kind == "setup":
            return f"the set-up of a communicator, {call}"
        if call.kind in ("send", "recv") and call.party != party:
            return f"its side of {self._job.name(call.party)}'s {call}"
        return str(call)

    def behind(self, meeting: Meeting, ahead: list[Party]) -> Evidence:
        call, parties = meeting.longest, _parties(meeting.waiters)
        verb, whose = ("has", "its") if len(parties) == 1 else ("have", "their")
        words = (
            f"{self._job.names(parties)} {verb} not finished {call}{call.since()}, which"
            f" {self._job.names(ahead)} finished (look at {whose} GPU, driver and link)"
        )
        data = {**asdict(call.call), "finished_by": ranks_of(ahead)}
        return Evidence("behind", words, ranks_of(parties), data)

    def cycle(self, parties: list[Party], meetings: list[Meeting]) -> Evidence:
        steps = [
            f"{self._job.names(_parties(m.waiters))} for {self._job.names(m.missing)} in {m.first}"
            for m in sorted(meetings, key=lambda meeting: ranks_of(_parties(meeting.waiters)))
        ]
        shown, more = steps[:_CYCLE_STEPS], len(steps) - _CYCLE_STEPS
        shown += [f"and {more} more"] * (more > 0)
        words = f"{self._job.names(parties)} wait in a cycle: {'; '.join(shown)}"
        data = {"calls": [asdict(meeting.first.call) for meeting in meetings]}
        return Evidence("cycle", words, ranks_of(parties), data)

    def crossed_tags(self, parties: list[Party], meetings: list[Meeting]) -> str | None:
        """The headline of a cycle that a receive with another tag would break."""
        for meeting in meetings:
            for sender, tags in meeting.other_tags.items():
                return (
                    f"{self._job.names(parties)} wait in a cycle, because"
                    f" {self._job.name(meeting.first.party)} expects tag {meeting.first.tag} on"
                    f" {meeting.first.on} while {self._job.name(sender)} sent it tag"
                    f" {join_words([str(tag) for tag in tags], limit=4)}"
                )
        return None

    def other_tags(self, meetings: list[Meeting]) -> list[Evidence]:
        """Messages that lie unreceived while a receive waits for another tag."""
        evidence = []
        for meeting in meetings:
            call = meeting.first
            for sender, tags in meeting.other_tags.items():
                words = (
                    f"{self._job.name(call.party)} waits for tag {call.tag} on {call.on}, and has"
                    f" made no receive for what {self._job.name(sender)} sent it with tag"
                    f" {join_words([str(tag) for tag in tags], limit=4)}"
                )
                data = {**asdict(call.call), "tag": call.tag, "sent_tags": tags}
                ranks = ranks_of([call.party, sender])
                evidence.append(Evidence("other_tags", sentence(words), ranks, data))
        return evidence

    def all_entered(self, meeting: Meeting) -> Evidence:
        call, parties = meeting.longest, _parties(meeting.waiters)
        if call.comm_size is None:
            words = (
                f"{self._job.names(parties)} did not finish {call}, and who is missing from it"
                " cannot be told: its members are not listed"
            )
            return Evidence("missing_members", words, ranks_of(parties), asdict(call.call))
        words = (
            f"every member has entered {call}, which {self._job.names(parties)} did not finish"
            f"{call.since()}, so no culprit is known: look at the network and the GPUs"
        )
        return Evidence("all_entered", words, ranks_of(parties), asdict(call.call))

    def none_started(self, meeting: Meeting) -> Evidence:
        call, parties = _longest(meeting.queued), _parties(meeting.queued)
        words = (
            f"{self._job.names(parties)} enqueued {call}, but it has not started{call.since()}:"
            f" {self._held_by(parties, 'the')}"
        )
        return Evidence("not_started", words, ranks_of(parties), asdict(call.call))

    def holds_up(self, party: Party, absence: Absence, operation: Open) -> Evidence:
        words = f"{self._job.name(party)} holds up {self._goal(operation)}{self._where(party)}"
        compiles = any(item.what in ("compile", "pass") for item in self.inside(party))
        finding = absence if absence == "silent" or compiles else "no_progress"
        data = {**self._state(party), "op": operation.op}
        return Evidence(finding, words, ranks_of([party]), data)

    def pauses(
        self, finishing: Mapping[Party, str], awaited: Mapping[Party, list[Meeting]]
    ) -> list[Evidence]:
        """Each names all who wait for it, so of many only the first few are told one by one."""
        parties = list(finishing)
        told = [self._pause(p, finishing[p], awaited[p]) for p in parties[:_PAUSES_TOLD]]
        if rest := parties[_PAUSES_TOLD:]:
            words = f"also at work while others wait: {self._job.names(rest)}"
            told.append(Evidence("also_pausing", sentence(words), ranks_of(rest)))
        return told

    def _pause(self, party: Party, finishing: str, meetings: list[Meeting]) -> Evidence:
        calls = [call for meeting in meetings for call in meeting.waiters]
        call, waiting = _longest(calls), set(_parties(calls))
        process = self._job.process(party)
        stack = self._pending.inside(party, main_thread=process.pid if process else None)
        # The innermost that has lasted for most of the wait is what the pause is for.
        around = [item for item in stack if 2 * (item.age_ns or 0) >= (call.age_ns or 0)][-1:]
        words = (
            f"a pause is in progress: {self._job.name(party)} keeps finishing {finishing}"
            f"{''.join(f' in {item}' for item in around)}, while {self._job.names(waiting)}"
            f" {'has' if len(waiting) == 1 else 'have'} waited in {call}{call.since()}"
        )
        data = {**asdict(call.call), "waiting": ranks_of(waiting), "open_ns": call.age_ns}
        data["inside"] = [describe(item) for item in stack]
        return Evidence("pause", sentence(words), ranks_of([party]), data)

    def stopped_stepping(self, scopes: list[Open]) -> Evidence:
        """For scopes of one name."""
        scope, parties = min(scopes, key=lambda item: item.stuck_ns or 0), set(_parties(scopes))
        steps = sorted({item.step for item in scopes if item.step is not None})
        words = (
            f"{self._job.names(parties)} {'has' if len(parties) == 1 else 'have'} been in {scope}"
            f" for {format_ns(scope.stuck_ns)}"
            f"{f' at step {steps[0]}' if len(steps) == 1 else ''}, with no call open"
        )
        data = {**describe(scope), "steps": steps}
        if len(parties) == 1:
            data |= self._state(scope.party)
        return Evidence("stopped_stepping", words, ranks_of(parties), data)

    def no_progress(self, operation: Open) -> Evidence:
        words = (
            f"{self._goal(operation)} has made no progress for {format_ns(operation.stuck_ns)},"
            " and nothing that is open shows a culprit"
        )
        return Evidence("no_progress", words, [], describe(operation))

    @staticmethod
    def _goal(operation: Open) -> str:
        return f"{operation} (op {operation.op})" if operation.op else str(operation)

    def chain(
        self, hops: Mapping[Party | Meeting, Party | Meeting], culprits: set[Party]
    ) -> list[Evidence]:
        """One link for each call that others wait in, nearest to the roots first."""
        links: dict[Meeting, set[Party]] = defaultdict(set)
        for party, meeting in hops.items():
            if isinstance(party, Party) and isinstance(meeting, Meeting) and party not in culprits:
                links[meeting].add(party)
        evidence = []
        for meeting, parties in links.items():
            items = [item for item in meeting.waiters if item.party in parties]
            if not meeting.missing or not items:
                continue
            item, parties = _longest(items), set(_parties(items))
            verb = "waits" if len(parties) == 1 else "wait"
            words = (
                f"{self._job.names(parties)} {verb} on {self._job.names(meeting.missing)}"
                f" in {item}{item.since() and f', open{item.since()}'}"
            )
            data = {**asdict(item.call), "on": ranks_of(meeting.missing), **describe(item)}
            evidence.append(Evidence("waiting", sentence(words), ranks_of(parties), data))
        return evidence

    def bystanders(self, involved: set[Party]) -> list[Evidence]:
        """Ranks that have stopped too. One of them may hang, unseen behind the culprits."""
        busy = involved | {call.party for call in self._pending.calls if not call.posted}
        parties = [
            party
            for process in self._job.processes.values()
            if process.ranks and process.quiet_ns >= self._limit_ns
            for party in self._job.parties_of(process)
            if party not in busy
        ]
        words = f"also without progress, in no call and awaited by none: {self._job.names(parties)}"
        return [Evidence("also_quiet", sentence(words), ranks_of(parties))] if parties else []

    def queued(self) -> list[Evidence]:
        behind = [call for call in self._pending.calls if call not in self._pending.entered]
        if not behind:
            return []
        parties = _parties(behind)
        words = f"enqueued and not started: {plural(len(behind), 'call')} on"
        data = {"calls": [{"rank": call.party.rank, **asdict(call.call)} for call in behind]}
        words = sentence(f"{words} {self._job.names(parties)}")
        return [Evidence("queued", words, ranks_of(parties), data)]

    def progress(self, blocking: list[Meeting]) -> list[Evidence]:
        """How far the members of each blocked communicator have got."""
        evidence = []
        for comm_id, call in {m.first.comm_id: m.first for m in blocking}.items():
            comm = self._job.communicators.get(comm_id or "")
            reached: dict[tuple[int, int], list[Party]] = defaultdict(list)
            for member in comm.members.values() if comm else ():
                if member.party.source in self.lost:
                    continue  # It may have got further after its last heartbeat.
                if member.enqueued_seq is not None and member.finished_seq is not None:
                    reached[member.enqueued_seq, member.finished_seq].append(member.party)
            if reached and call.kind not in ("send", "recv"):
                rows = sorted(reached.items())
                parts = [
                    f"{self._job.names(p)} enqueued {e} and finished {f}" for (e, f), p in rows
                ]
                members = [
                    {"enqueued": e, "finished": f, "ranks": ranks_of(p)} for (e, f), p in rows
                ]
                words = sentence(f"collectives on {call.on}: {'; '.join(parts[:4])}")
                data = {"comm_id": comm_id, "members": members}
                evidence.append(Evidence("progress", words, [], data))
        return evidence
