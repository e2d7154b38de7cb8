"""Accounts for one team's lost time: takes each pattern out of its steps, and finds its span."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.activities import Activities, Activity, Recompiles
from rankscope.analysis.why.loss.arrays import Floats
from rankscope.analysis.why.loss.digest import Digest
from rankscope.analysis.why.loss.ledger import Found, Ledger
from rankscope.analysis.why.loss.patterns import (
    expected,
    jitter,
    late_ranks,
    long_steps,
    pauses,
    slow_calls,
    slowing,
    stages,
    workers,
)
from rankscope.analysis.why.loss.study import Study
from rankscope.analysis.why.settings import MinLateness

_PEERS = 8
# In a job whose calls do not repeat, a slice in which one rank is this much busier is serial work.
_SERIAL = 0.5


@dataclass(frozen=True)
class Explained:
    found: Found
    peers: list[int]
    activities: list[Activity]
    recompiles: Recompiles | None
    spans_by_rank: list[str]  # Ranks that are late together may each be so in another.


@dataclass(frozen=True)
class Account:
    """Ranks are rows of `digest`, which holds only the steps that were judged."""

    digest: Digest
    warm_up: Digest | None
    losses: list[Explained]  # The largest first.
    minimum_ns: float
    calls: float  # Of the channel that is used least, but in every step.
    crowding: float
    jitter_ns: float
    work_ns: Floats  # By rank, with every loss mended.
    untimed_ns: Floats
    activities: Activities
    long_steps_ns: Floats  # By step: what all ranks worked longer, and may have had to.
    serial_ns: dict[int, float] = field(default_factory=dict)  # Lateness that cannot be judged.

    @property
    def wall_ns(self) -> float:
        return float(self.digest.steps.wall.sum())

    @property
    def lost_ns(self) -> float:
        return sum(loss.found.ns for loss in self.losses if not loss.found.expected)

    @property
    def is_slow(self) -> bool:
        return self.lost_ns >= self.minimum_ns

    def within(self, from_ns: int, to_ns: int) -> Account | None:
        """Of only the steps whose middle lies in that time."""
        steps = self.digest.steps
        middles = steps.start_ns + (steps.end_ns - steps.start_ns) // 2
        first, stop = np.searchsorted(middles, [from_ns, to_ns]).tolist()
        if not steps.wall[first:stop].any():
            return None
        share = (stop - first) / middles.size
        losses = [replace(loss, found=loss.found.between(first, stop)) for loss in self.losses]
        return replace(
            self,
            digest=self.digest.between(first, stop),
            warm_up=None,
            losses=sorted((x for x in losses if x.found.ns > 0), key=lambda x: -x.found.ns),
            minimum_ns=self.minimum_ns * share,
            calls=self.calls * share,
            work_ns=self.work_ns * share,
            long_steps_ns=self.long_steps_ns[first:stop],
        )

    def blames(self, found: Found) -> bool:
        """Where all ranks stopped, no one kept another waiting. A steady rank is weighed against
        the time that would be left without the other losses, so a great one does not hide it."""
        if found.expected or len(found.ranks) == len(self.digest.team.members):
            return False
        rest = (self.wall_ns - self.lost_ns + found.ns) / self.wall_ns
        largest = next(loss.found for loss in self.losses if not loss.found.expected)
        least_ns = self.minimum_ns * (rest if found.pattern == "steady_rank" else 1)
        large = found is largest or found.ns >= least_ns
        return self.is_slow and large and found.pattern in ("steady_rank", "episode", "pauses")


def settle(study: Study, whole: Digest, minimum: MinLateness) -> Account:
    first, stop = _judged_steps(whole, early_recompiles=study.recompiles_differ)
    digest = whole.between(first, stop)
    calls, wall_ns = _calls(whole) * (stop - first) / whole.steps.wall.size, digest.steps.wall.sum()
    minimum_ns = max(minimum.of(wall_ns, calls), thresholds.LEAST_LOST_NS)
    if not digest.wall_known:
        minimum_ns = max(minimum_ns, thresholds.LEAST_LOGGED_NS * calls)
    ledger = Ledger(digest, study.crowding(digest))
    activities = Activities(study.matching, digest, study.timelines, study.spans)
    in_steps = digest.found_by != "time"

    found = expected.take(ledger)
    found += long_steps.take_from_work(ledger) if in_steps else []
    in_calls = long_steps.take_from_calls(ledger) if in_steps else np.zeros_like(ledger.wall)
    found += pauses.take(ledger, activities.name_steps) if in_steps else []
    jitter_ns = jitter.take_ordinary(ledger) if in_steps else 0.0
    found += workers.take(ledger, _tasks(study, digest))
    late = late_ranks.take(ledger, minimum_ns * ledger.wall.sum() / wall_ns)
    found += [_as_stage(loss, ledger, activities) for loss in late]
    found += jitter.take_rotating(ledger) if in_steps else []
    found += stages.take(ledger)
    serial_ns = {} if in_steps else _serial(ledger)
    found += slowing.take_drift(ledger) if in_steps else []
    found += slow_calls.take(ledger, study, in_calls)
    found = _merged(found + (jitter.take_within_steps(ledger) if in_steps else []))

    least_ns = min(thresholds.LEAST_SHARE * wall_ns, minimum_ns * ledger.wall.sum() / wall_ns / 2)
    found = sorted((loss for loss in found if loss.ns >= least_ns), key=lambda loss: -loss.ns)
    return Account(
        digest,
        whole.between(0, first) if first else None,
        [_explain(loss, ledger, activities) for loss in found],
        minimum_ns,
        calls,
        ledger.crowding,
        jitter_ns,
        ledger.work.sum(axis=1),
        ledger.untimed,
        activities,
        long_steps.not_taken(ledger) if in_steps else np.zeros(0),
        serial_ns,
    )


def _judged_steps(digest: Digest, *, early_recompiles: bool) -> tuple[int, int]:
    """Without the warm-up, and without a last step that only ends the job."""
    wall = digest.steps.wall
    if digest.found_by == "time" or wall.size <= thresholds.EPISODE_STEPS:
        return 0, wall.size
    stop = wall.size - int(np.sum(digest.shapes == digest.shapes[-1]) == 1)
    limit = int(min(thresholds.WARM_UP_STEPS, np.ceil(thresholds.WARM_UP_SHARE * wall.size)))
    slow = wall[: limit + 1] >= thresholds.WARM_UP_FACTOR * np.median(wall[limit : 5 * limit])
    if early_recompiles or slow.all():  # What lasts longer is an episode.
        return 0, stop
    mostly = (2 * np.cumsum(slow[:limit]) >= np.arange(1, limit + 1)) & slow[:limit]
    if limit > thresholds.WARM_UP_SHARE * wall.size:  # Only an unbroken warm-up may be longer.
        mostly[-1] &= slow[:limit].all()
    return int(np.flatnonzero(mostly).max(initial=-1)) + 1, stop


def _calls(digest: Digest) -> float:
    counts = [seat.calls for seat in digest.team.lead.seats if seat.regular] or [1]
    steps = digest.steps.wall.size
    least = min((count for count in counts if 2 * count >= steps), default=max(counts))
    return least if digest.found_by == "time" else least * steps / (steps + 1)


def _tasks(study: Study, digest: Digest) -> dict[int, Floats]:
    tasks = {}
    for row, member in enumerate(digest.team.members):
        timeline = study.timelines.get(member.who)
        if timeline and timeline.sends_ns is not None and timeline.sends_ns.size > 1:
            tasks[row] = np.diff(timeline.own(timeline.sends_ns)).astype(np.float64)
    return tasks


def _serial(ledger: Ledger) -> dict[int, float]:
    extra = ledger.work - ledger.usual()
    latest = (extra == extra.max(axis=0)) & (extra > _SERIAL * ledger.wall)
    for rows in ledger.kinds:
        latest[rows] &= rows.size > 1  # A master's work is serial by design.
    totals = np.where(latest, extra, 0).sum(axis=1)
    return {int(row): float(totals[row]) for row in np.flatnonzero(totals)}


def _as_stage(found: Found, ledger: Ledger, activities: Activities) -> Found:
    """Ranks whose calls look like the others' may still show by their spans that they do another
    kind of work: their main span is one that the others lack, and the other way round."""
    peers = _peers(found, ledger)
    if found.pattern != "steady_rank" or len(found.ranks) < 2 or not peers:
        return found
    ours, theirs = activities.main_span(found.ranks[0]), activities.main_span(peers[0])
    if not ours or not theirs or activities.has_span(peers[0], ours):
        return found
    if activities.has_span(found.ranks[0], theirs):
        return found
    spread = 1 - len(found.ranks) / len(ledger.work)
    ledger.wall += found.lost * (1 - spread)
    ledger.work += found.lost * (1 - spread)
    return replace(found, pattern="uneven_stages", lost=found.lost * spread)


def _merged(found: list[Found]) -> list[Found]:
    """`rotating` names no one, so its parts are one loss."""
    parts = [loss for loss in found if loss.pattern == "rotating" and not loss.expected]
    if len(parts) < 2:
        return found
    extra: dict[int, Floats] = {}
    for row, ns in (item for part in parts for item in part.extra.items()):
        extra[row] = extra.get(row, 0) + ns
    whole = Found("rotating", np.sum([part.lost for part in parts], axis=0), [], extra)
    return [whole, *(loss for loss in found if loss.pattern != "rotating" or loss.expected)]


def _peers(found: Found, ledger: Ledger) -> list[int]:
    rows = ledger.peers(next(iter(found.extra), 0))
    if found.pattern == "uneven_stages" or set(rows.tolist()) <= set(found.ranks):
        rows = np.arange(len(ledger.work))
    others = np.setdiff1d(rows, found.ranks)
    return [int(row) for row in others[:: max(1, others.size // _PEERS)][:_PEERS]]


def _explain(found: Found, ledger: Ledger, activities: Activities) -> Explained:
    peers = _peers(found, ledger)
    longer = activities.explain(found.extra, peers, found.usual_steps) if found.extra else []
    again = any(activity.what == "recompile" for activity in longer)
    names = []
    if found.pattern in ("steady_rank", "episode") and len(found.extra) > 1 and len(longer) > 1:
        each = (activities.explain({row: ns}, peers, None)[:1] for row, ns in found.extra.items())
        names = list(dict.fromkeys(first.name for top in each for first in top if first.name))
    recompiles = activities.recompiles(found.extra) if again else None
    return Explained(found, peers, longer, recompiles, names)
