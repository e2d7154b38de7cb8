"""The sentences of a verdict on lost time, from plain values, so that parts of a run can add up."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.analysis.why.loss.thresholds import CROWDED
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.verdict import Evidence, Loss, Party, Pattern, sentence
from rankscope.analysis.words import format_ns, plural

_MENDING: dict[Pattern, str] = {"uneven_stages": "Spreading the work evenly"}
_FOUND_BY = {"step": "by the job's `step`", "repeats": "by the repeats of its calls"}


@dataclass(frozen=True)
class Because:
    """A loss's cause, with its numbers apart from its words.

    It holds no id and no time of day, so runs with one fault read alike.
    """

    words: str
    count: int = 0  # Steps, or pauses.
    who: str = ""  # Of pauses.
    longer: float = 0  # Of a drift: the share by which steps were longer at its worst,
    is_over: bool = False  # and whether they have recovered.
    readings: str = ""

    def say(self, pattern: Pattern, ns: float) -> str:
        words, steps = self.words, plural(self.count, "step")
        if pattern == "episode":
            words = f"for {steps} {words}"
        elif pattern == "pauses":
            each = format_ns(ns / self.count)
            how = f"once for {each}" if self.count == 1 else f"{self.count:,} times for {each} each"
            words = f"{self.who} {how}{words}"
        elif pattern == "drift":
            longer = f"up to {self.longer:.0%} longer"
            words = (
                f"for {steps} every rank was slower{words}: they took {longer}"
                if self.is_over
                else f"every rank has become slower{words}: steps take {longer}"
            )
        return words + self.readings


@dataclass(frozen=True)
class Told:
    loss: Loss
    because: Because
    parties: list[Party]
    evidence: list[Evidence]

    @property
    def clause(self) -> str:
        return self.because.say(self.loss.pattern, self.loss.ns)


@dataclass(frozen=True)
class Judged:
    """How much of a job was judged."""

    wall_ns: float
    wall_known: bool
    calls: float
    ranks: int
    crowding: float
    warm_up_ns: float

    def cost(self, ns: float) -> str:
        if not self.wall_known:
            return format_ns(ns)
        return f"{percent(ns / self.wall_ns)} ({format_ns(ns)})"


def percent(share: float) -> str:
    if share >= 0.995:  # No job loses all of its time.
        return "over 99%"
    return f"{share:.0%}" if share >= 0.095 or not share else f"{share:.1%}"


def of_loss(judged: Judged, loss: Loss, because: Because, origin_ns: int | None) -> str:
    """`origin_ns` is the run's start."""
    when = ""
    if loss.from_ns is not None and loss.to_ns is not None:
        origin_ns = min(origin_ns or loss.from_ns, loss.from_ns)
        since, until = (format_ns(ns - origin_ns) for ns in (loss.from_ns, loss.to_ns))
        when = f", from {since} to {until} into the run"
        if loss.pattern != "pauses" and loss.to_ns - loss.from_ns > 0.9 * judged.wall_ns:
            when = ", throughout"
    mending = _MENDING.get(loss.pattern, "Fixing that")
    outcome = f"{mending} would save" if not loss.expected else "That is expected, and costs"
    words = because.say(loss.pattern, loss.ns) + when
    return f"{sentence(words)} {outcome} {judged.cost(loss.ns)}."


def headline(judged: Judged, told: list[Told]) -> str:
    """For a slow job."""
    counted = [item for item in told if not item.loss.expected]
    lost_ns = sum(item.loss.ns for item in counted)
    first, words = counted[0], f"the job lost {judged.cost(lost_ns)}"
    if first.loss.ns >= 0.75 * lost_ns:
        return sentence(f"{words} because {first.clause}")
    parts = [f"{judged.cost(item.loss.ns)} because {item.clause}" for item in counted[:2]]
    return sentence(f"{words}: {'; '.join(parts)}" + "; and more" * (len(counted) > 2))


def healthy(judged: Judged, told: list[Told], minimum: MinLateness) -> str:
    lost_ns = sum(item.loss.ns for item in told if not item.loss.expected)
    lost = judged.cost(lost_ns) if lost_ns else "nothing beyond ordinary jitter"
    words = f"the job's {plural(judged.ranks, 'rank')} lost {lost}; `slow` means losing {minimum}"
    if judged.crowding >= CROWDED:
        words += f". But {crowded(judged.crowding)}"
    if judged.warm_up_ns >= judged.wall_ns / 2:
        words += f". Its first steps took {format_ns(judged.warm_up_ns)}, and count as warm-up"
    if meant := [item.loss for item in told if item.loss.expected]:
        words += f". Expected spans took {judged.cost(sum(loss.ns for loss in meant))}"
    return sentence(words)


def crowded(crowding: float) -> str:
    return (
        f"a typical rank waited for a CPU {percent(crowding / (1 + crowding))} of"
        " the time, and on a crowded host only large losses can be told from the scheduler's doing"
    )


def of_steps(found_by: str, steps: int, step_ns: float, wall_ns: float) -> str:
    if found_by == "time":
        return sentence(f"judged: {format_ns(wall_ns)} of a job whose calls do not repeat")
    found = _FOUND_BY[found_by]
    return sentence(f"judged: {plural(steps, 'step')} of {format_ns(step_ns)}, found {found}")


def of_split(calls: int, transfer_ns: float, waiting_ns: float) -> Evidence:
    words = (
        f"In {plural(calls, 'synchronising call')}, the ranks together spent"
        f" {format_ns(transfer_ns)} in transfer and {format_ns(waiting_ns)} waiting."
    )
    data = {"calls": calls, "transfer_ns": round(transfer_ns), "waiting_ns": round(waiting_ns)}
    return Evidence("split", words, [], data)
