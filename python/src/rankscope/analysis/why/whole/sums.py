"""Adds up the losses that have one cause in several parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.judge import Judgement
from rankscope.analysis.why.loss.sentences import Because, Told
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.verdict import Loss, Party, Pattern
from rankscope.analysis.words import plural

NAMING_RANKS: tuple[Pattern, ...] = ("steady_rank", "episode", "pauses")
# Beside ranks that lost this many times as much, others do not count as taking turns with them.
_MINOR = 5


@dataclass
class Sum:
    """One cause. It is described by the part in which it cost the most."""

    items: list[tuple[Told, Judgement]]
    beside: list[tuple[Told, Judgement]] = field(default_factory=list)  # These only add to it.

    @property
    def ns(self) -> int:
        return sum(told.loss.ns for told, _ in self.items + self.beside)

    @property
    def worst(self) -> tuple[Told, Judgement]:
        return max(self.items, key=lambda item: item[0].loss.ns)

    @property
    def loss(self) -> Loss:
        return self.worst[0].loss

    def told(self, steps: StepTimes) -> Told:
        """With no text yet."""
        worst, every = self.worst[0], [told for told, _ in self.items + self.beside]
        to_ns = max(told.loss.to_ns or 0 for told in every)
        pattern, count = worst.loss.pattern, sum(told.because.count for told in every)
        if pattern in ("steady_rank", "episode"):
            is_steady = count >= thresholds.THROUGHOUT * steps.steps or steps.found_by == "time"
            pattern = "steady_rank" if is_steady else "episode"
        loss = replace(
            worst.loss,
            pattern=pattern,
            share=self.ns / steps.wall_ns,
            ns=self.ns,
            from_ns=min(told.loss.from_ns or 0 for told in every),
            to_ns=to_ns,
        )
        because = replace(
            worst.because,
            count=count,
            longer=max(told.because.longer for told in every),
            is_over=steps.end_ns[-1] - to_ns > steps.wall_ns / 8,
        )
        return replace(worst, loss=loss, because=because)


def add_up(items: Iterable[tuple[Told, Judgement]], least_ns: float) -> list[Sum]:
    """Those that cost at least `least_ns`, the largest first."""
    causes: dict[Hashable, Sum] = defaultdict(lambda: Sum([]))
    for item in items:
        causes[_cause(item[0])].items.append(item)
    sums = _with_company(list(causes.values()))
    in_turn = _in_turn(sums, least_ns)
    sums = [one for one in sums if not any(one is other for other in in_turn)]
    if in_turn:
        turns = causes.get(("rotating", False))
        if turns is None:
            sums.append(turns := Sum([]))
        turns.items += _as_rotating(in_turn)
    return sorted((one for one in sums if one.ns >= least_ns), key=lambda one: -one.ns)


def _cause(told: Told) -> Hashable:
    loss, parties = told.loss, frozenset(told.parties)
    if loss.pattern == "pauses" or loss.expected:
        return loss.pattern, loss.expected, parties, loss.span
    if loss.pattern in ("rotating", "drift"):
        return loss.pattern, False
    return "late" if loss.pattern in NAMING_RANKS else loss.pattern, parties


def _with_company(sums: list[Sum]) -> list[Sum]:
    """A rank that is late for long is one cause, though others join or leave it in some parts."""
    kept: list[Sum] = []
    late: list[tuple[set[Party], Sum]] = []
    for one in sorted(sums, key=lambda one: -one.ns):
        if one.loss.pattern in ("steady_rank", "episode") and not one.loss.expected:
            ours = set(one.worst[0].parties)
            if major := next((s for theirs, s in late if _mostly(ours, theirs)), None):
                major.beside += one.items
                continue
            late.append((ours, one))
        kept.append(one)
    return kept


def _mostly(ours: set[Party], theirs: set[Party]) -> bool:
    """Whether one is within the other, and at least half of it."""
    fewer, more = sorted((ours, theirs), key=len)
    return fewer <= more and 2 * len(fewer) >= len(more)


def _in_turn(sums: list[Sum], least_ns: float) -> list[Sum]:
    """What one part takes for some ranks' fault, but comes to other ranks in other parts."""
    named = [s for s in sums if s.loss.pattern in NAMING_RANKS and s.loss.ranks]
    by_span: dict[tuple[bool, str | None], list[Sum]] = defaultdict(list)
    for one in named:
        if not one.loss.expected:
            by_span[one.loss.pattern == "pauses", one.loss.span].append(one)
    found = []
    for (are_pauses, _), group in by_span.items():
        most_ns = max(one.ns for one in group)
        major = [one for one in group if one.ns > most_ns / _MINOR]
        ranks = {rank for one in major for rank in one.loss.ranks}
        together = min(len(one.loss.ranks) for one in major)
        if are_pauses and min(len(major), len(ranks) / together) >= thresholds.TURNS:
            found += group
        else:
            found += [one for one in group if one.ns < least_ns]
    return found if sum(one.ns for one in found) >= least_ns else []


def _as_rotating(sums: list[Sum]) -> list[tuple[Told, Judgement]]:
    span = max(sums, key=lambda one: one.ns).loss.span
    if 2 * sum(one.ns for one in sums if one.loss.span == span) < sum(one.ns for one in sums):
        span = None
    ranks = plural(len({rank for one in sums for rank in one.loss.ranks}), "rank")
    because = Because(f"{ranks} are late in turn" + (f" in `{span}`" if span else ""))
    return [
        (Told(replace(told.loss, pattern="rotating", ranks=[], span=span), because, [], []), part)
        for one in sums
        for told, part in one.items + one.beside
    ]
