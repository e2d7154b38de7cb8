"""Each pattern's cause, in words. Nothing is judged here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from textwrap import shorten

import numpy as np

from rankscope.analysis.why.causes.inquiry import Reading
from rankscope.analysis.why.loss import findings, sentences
from rankscope.analysis.why.loss.account import Account, Explained
from rankscope.analysis.why.loss.arrays import runs
from rankscope.analysis.why.loss.sentences import Because, Judged, Told
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.loss.thresholds import EPISODE_STEPS
from rankscope.analysis.why.verdict import Loss, Pattern, ranks_of
from rankscope.analysis.words import format_bytes, format_ns, join_words

_REASON_CHARACTERS = 160  # Of a recompile, in a headline. The evidence has all of it.


def judged(account: Account) -> Judged:
    digest, warm_up = account.digest, account.warm_up
    return Judged(
        account.wall_ns,
        digest.wall_known,
        account.calls,
        len(digest.team.members),
        account.crowding,
        float(warm_up.steps.wall.sum()) if warm_up else 0,
    )


def tell(study: Study, account: Account, explained: Explained, readings: list[Reading]) -> Told:
    found, digest = explained.found, account.digest
    words = _Words(study, account, explained)
    because = _CLAUSES[found.pattern](words)
    clauses = list(dict.fromkeys(reading.clause for reading in readings if reading.clause))
    if clauses and "link" not in found.data:
        because = replace(because, readings=f", and {join_words(clauses)}")
    steps = np.flatnonzero(found.lost)
    from_ns = to_ns = share = None
    if digest.wall_known:
        from_ns, to_ns = int(digest.steps.start_ns[steps[0]]), int(digest.steps.end_ns[steps[-1]])
        share = found.ns / account.wall_ns
    ranks, ns = ranks_of(words.parties), round(found.ns)
    loss = Loss(found.pattern, share, ns, ranks, words.span, from_ns, to_ns, "", found.expected)
    text = sentences.of_loss(judged(account), loss, because, study.matching.run.start_ns)
    evidence = findings.of_loss(study, account, explained) + [r.evidence for r in readings]
    return Told(replace(loss, text=text), because, words.parties, evidence)


class _Words:
    def __init__(self, study: Study, account: Account, explained: Explained) -> None:
        self._study, self._account, self._explained = study, account, explained
        self._found = found = explained.found
        members = account.digest.team.members
        self.parties = [members[row].party for row in found.ranks]
        self._one = len(self.parties) == 1
        everyone = len(self.parties) == len(members)
        self._who = "every rank" if everyone else study.matching.job.names(self.parties)
        self._s = "s" if self._one or everyone else ""
        self._their = "its" if self._s else "their"
        self.span = next((activity.name for activity in explained.activities), None)
        if explained.recompiles and self._recompiling:
            self.span = explained.recompiles.name
        self._unit = "step" if account.digest.found_by != "time" else None

    @property
    def _recompiling(self) -> bool:
        return any(first.what == "recompile" for first in self._explained.activities[:1])

    @property
    def _in(self) -> str:
        """Where the time goes, such as " in `load`"."""
        again = self._explained.recompiles
        if again and self._recompiling:
            reason = shorten(again.reason, _REASON_CHARACTERS, placeholder=" ...")
            return f" recompiling `{again.name}` ({reason})"
        if len(names := self._explained.spans_by_rank) > 1:
            return " in " + " or ".join(f"`{name}`" for name in names[:3])
        for first in self._explained.activities[:1]:
            if first.name is not None:
                return f" in {'' if first.what == 'span' else first.what + ' '}`{first.name}`"
        return ""

    def _longer(self, than: str) -> str:
        """Such as "spends 5 ms more than its peers in `load` each step"."""
        extra = np.array(list(self._found.extra.values()))
        steps = self._account.digest.steps.wall.size
        if self._found.pattern == "episode":
            steps = int(np.count_nonzero(self._found.lost))
        total_ns = extra.sum(axis=1).mean()
        if tasks := self._found.data.get("tasks"):
            amount, each = format_ns(total_ns / np.mean(tasks)), " on each task"
        elif self._unit:
            amount, each = format_ns(total_ns / steps), " each step"
            if 2 * np.count_nonzero(extra[0] > extra[0].sum() / steps / 2) <= steps:
                each = " a step, on average"
        else:
            amount, each = format_ns(total_ns), ""
        if self._in:
            return f"spend{self._s} {amount} more than {than}{self._in}{each}"
        return f"work{self._s} {amount} longer than {than}{each}"

    def late(self) -> Because:
        lost = self._found.lost
        steps = int(np.count_nonzero(lost)) if self._found.pattern == "episode" else lost.size
        return Because(f"{self._who} {self._longer(f'{self._their} peers')}", steps)

    def uneven_stages(self) -> str:
        stage = f"the stage of {self._who}" if self._account.digest.items else self._who
        self._s = "s" if self._account.digest.items else self._s
        return f"{stage} {self._longer('the others')}"

    def pauses(self) -> Because:
        stops = runs(self._found.lost > 0)
        times = int(np.count_nonzero(self._found.lost)) if self._recompiling else len(stops)
        if not self.parties:
            return Because("", times, "all ranks were held up inside calls")
        return Because(f"{',' * self._recompiling}{self._in}", times, f"{self._who} stopped")

    def rotating(self) -> str:
        lost = self._found.lost
        extra = np.max(list(self._found.extra.values()) or [0 * lost], axis=0)
        if extra.sum() < lost.sum() / 2:
            each = format_ns(float(np.mean(lost[lost > 0])))
            return f"ranks are late in turn for the calls within a step, by {each} in all"
        amount = format_ns(float(np.mean(extra[extra > 0])))
        often = np.mean(lost > 0)
        when = "each step" if often > 0.75 else f"in {often:.0%} of the steps"
        does = f"spends {amount} more{self._in}" if self._in else f"works {amount} longer"
        return f"{when} one rank, a different one, {does}"

    def drift(self) -> Because:
        lost, wall = self._found.lost, self._account.digest.steps.wall
        worst = lost >= np.quantile(lost[lost > 0], 0.8)
        more = lost[worst].mean() / max((wall - lost)[worst].mean(), 1)
        is_over = not lost[-max(EPISODE_STEPS, lost.size // 8) :].any()
        return Because(self._in, int(np.count_nonzero(lost)), longer=float(more), is_over=is_over)

    def slow_transfer(self) -> str:
        if link := self._found.data.get("link"):
            rates = [f"{format_bytes(n)}/s" for n in (link.bytes_per_s, link.usual_bytes_per_s)]
            return (
                f"the link from rank {link.from_rank} to rank {link.to_rank} carries {rates[0]},"
                f" against {rates[1]} between others"
            )
        channels = self._found.data["channels"]
        if not channels:
            each = format_ns(self._found.ns / np.count_nonzero(self._found.lost))
            if "now_and_then" in self._found.data:
                often = np.mean(self._found.lost > 0)
                return f"in {often:.0%} of the steps the calls between ranks take {each} longer"
            return f"the calls between ranks have become slower, by {each} a step"
        slow, seats = channels[0], self._study.matching.seats
        seat = next(seat for seat in seats if seat.channel == slow.channel)
        label, _ = self._study.names.comm(seat.comm_key)
        calls = "messages" if seat.paired else f"calls on `{label}`" if label else "calls"
        usual = "on like communicators" if slow.against_siblings else "earlier"
        among = "" if self._who == "every rank" else f" between {self._who}"
        return (
            f"{calls}{among} take {format_ns(slow.call_ns)},"
            f" against {format_ns(slow.usual_call_ns)} {usual}"
        )


_CLAUSES: dict[Pattern, Callable[[_Words], Because]] = {
    "steady_rank": _Words.late,
    "episode": _Words.late,
    "pauses": _Words.pauses,
    "rotating": lambda words: Because(words.rotating()),
    "uneven_stages": lambda words: Because(words.uneven_stages()),
    "drift": _Words.drift,
    "slow_transfer": lambda words: Because(words.slow_transfer()),
}
