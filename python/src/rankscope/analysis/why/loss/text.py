"""Losses in words. Nothing is judged here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from textwrap import shorten

import numpy as np

from rankscope.analysis.why.causes.inquiry import Reading
from rankscope.analysis.why.loss.account import Account, Explained
from rankscope.analysis.why.loss.arrays import runs
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.loss.thresholds import CROWDED, EPISODE_STEPS
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.verdict import Loss, Pattern, ranks_of, sentence
from rankscope.analysis.words import format_bytes, format_ns, join_words, plural

_REASON_CHARACTERS = 160  # Of a recompile, in a headline. The evidence has all of it.
_MENDING: dict[Pattern, str] = {"uneven_stages": "Spreading the work evenly"}


@dataclass(frozen=True)
class Told:
    loss: Loss
    because: str  # Holds no id and no time of day, so runs with one fault read alike.


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{share:.1%}"


def cost(account: Account, ns: float) -> str:
    if not account.digest.wall_known:
        return format_ns(ns)
    return f"{percent(ns / account.wall_ns)} ({format_ns(ns)})"


def tell(study: Study, account: Account, explained: Explained, readings: list[Reading]) -> Told:
    found, digest = explained.found, account.digest
    words = _Words(study, account, explained)
    because = _CLAUSES[found.pattern](words)
    clauses = list(dict.fromkeys(reading.clause for reading in readings if reading.clause))
    if clauses and "link" not in found.data:
        because += f", and {join_words(clauses)}"
    steps = np.flatnonzero(found.lost)
    from_ns = to_ns = None
    when = ""
    if digest.wall_known:
        from_ns, to_ns = int(digest.steps.start_ns[steps[0]]), int(digest.steps.end_ns[steps[-1]])
        origin_ns = min(study.matching.run.start_ns or from_ns, from_ns)
        since, until = (format_ns(ns - origin_ns) for ns in (from_ns, to_ns))
        when = f", from {since} to {until} into the run"
        if found.pattern != "pauses" and to_ns - from_ns > 0.9 * account.wall_ns:
            when = ", throughout"
    mending = _MENDING.get(found.pattern, "Fixing that")
    outcome = f"{mending} would save" if not found.expected else "That is expected, and costs"
    text = f"{sentence(because + when)} {outcome} {cost(account, found.ns)}."
    loss = Loss(
        found.pattern,
        found.ns / account.wall_ns if digest.wall_known else None,
        round(found.ns),
        ranks_of(words.parties),
        words.span,
        from_ns,
        to_ns,
        text,
        found.expected,
    )
    return Told(loss, because)


def headline(account: Account, told: list[Told]) -> str:
    """For a slow job."""
    counted = [item for item in told if not item.loss.expected]
    first, words = counted[0], f"the job lost {cost(account, account.lost_ns)}"
    if first.loss.ns >= 0.75 * account.lost_ns:
        return sentence(f"{words} because {first.because}")
    parts = [f"{cost(account, item.loss.ns)} because {item.because}" for item in counted[:2]]
    return sentence(f"{words}: {'; '.join(parts)}" + "; and more" * (len(counted) > 2))


def crowded(account: Account) -> str:
    return (
        f"a typical rank waited for a CPU {percent(account.crowding / (1 + account.crowding))} of"
        " the time, and on a crowded host only large losses can be told from the scheduler's doing"
    )


def healthy(account: Account, told: list[Told], minimum: MinLateness) -> str:
    ranks = plural(len(account.digest.team.members), "rank")
    lost = cost(account, account.lost_ns) if account.lost_ns else "nothing beyond ordinary jitter"
    words = f"the job's {ranks} lost {lost}; it would be slow from {minimum}"
    if account.crowding >= CROWDED:
        words += f". But {crowded(account)}"
    warm_up_ns = account.warm_up.steps.wall.sum() if account.warm_up else 0
    if warm_up_ns >= account.wall_ns / 2:
        words += f". Its first steps took {format_ns(warm_up_ns)}, and count as warm-up"
    if meant := [item.loss for item in told if item.loss.expected]:
        words += f". Expected spans took {cost(account, sum(loss.ns for loss in meant))}"
    return sentence(words)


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

    def steady_rank(self) -> str:
        return f"{self._who} {self._longer(f'{self._their} peers')}"

    def episode(self) -> str:
        steps = plural(int(np.count_nonzero(self._found.lost)), "step")
        return f"for {steps} {self.steady_rank()}"

    def uneven_stages(self) -> str:
        stage = f"the stage of {self._who}" if self._account.digest.items else self._who
        self._s = "s" if self._account.digest.items else self._s
        return f"{stage} {self._longer('the others')}"

    def pauses(self) -> str:
        stops = runs(self._found.lost > 0)
        times = int(np.count_nonzero(self._found.lost)) if self._recompiling else len(stops)
        each = format_ns(self._found.ns / times)
        how = f"once for {each}" if times == 1 else f"{times:,} times for {each} each"
        if not self.parties:
            return f"all ranks were held up inside calls {how}"
        return f"{self._who} stopped {how}{',' * self._recompiling}{self._in}"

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

    def drift(self) -> str:
        lost, wall = self._found.lost, self._account.digest.steps.wall
        worst = lost >= np.quantile(lost[lost > 0], 0.8)
        more = lost[worst].mean() / max((wall - lost)[worst].mean(), 1)
        if not lost[-max(EPISODE_STEPS, lost.size // 8) :].any():
            steps = plural(int(np.count_nonzero(lost)), "step")
            return f"for {steps} every rank was slower{self._in}: they took up to {more:.0%} longer"
        return f"every rank has become slower{self._in}: steps take up to {more:.0%} longer"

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


_CLAUSES: dict[Pattern, Callable[[_Words], str]] = {
    "steady_rank": _Words.steady_rank,
    "episode": _Words.episode,
    "pauses": _Words.pauses,
    "rotating": _Words.rotating,
    "uneven_stages": _Words.uneven_stages,
    "drift": _Words.drift,
    "slow_transfer": _Words.slow_transfer,
}
