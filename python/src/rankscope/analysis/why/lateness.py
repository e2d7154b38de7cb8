"""Which ranks persistently take more own time than their peers."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from rankscope.analysis.why.graph import components
from rankscope.analysis.why.matching import MIN_PERIODS, PERIODS, WHOLE, Seat
from rankscope.analysis.why.own_time import Floats, OwnTime
from rankscope.analysis.why.settings import MinLateness
from rankscope.analysis.why.verdict import Party

# With more of its rows missing than this, a rank is not judged: a missing call looks like work.
MAX_MISSING = 0.2
# Lateness must be this many standard errors of the job's jitter.
_SIGNIFICANCE = 4.0
# A rank that has peers with the same work is compared with other ranks at this multiple of the
# minimum, so that a somewhat heavier pipeline stage is not a fault.
_UNLIKE_FACTOR = 5
# Less than this over a whole run matters to no one.
_LEAST_TOTAL_NS = 2e6
# A rank that is late only in some phases of a job must be so in this share of its slices, and
# in all by this multiple of the minimum.
_PHASES_SHARE, _PHASES_FACTOR = 0.3, 1.5
# A slow worker is as busy as the others, to within this share of the time, or busier.
AS_BUSY = 0.1

Indices = np.typing.NDArray[np.intp]


@dataclass(frozen=True)
class Excess:
    """A party's own time beyond its peers', over a stretch that ends with the run."""

    seat: Seat
    peers: list[Party]
    total_ns: float
    wall_ns: float
    minimum_ns: float
    periods: int
    late_periods: int
    recent_only: bool
    overlapped: bool
    calls: float
    workers: int  # How many share its master, if they were compared task for task. Else 0.


@dataclass
class Lateness:
    suspects: dict[Party, Excess] = field(default_factory=dict)
    uneven: dict[Party, Excess] = field(default_factory=dict)  # As busy as their like.
    passing: dict[Party, Excess] = field(default_factory=dict)  # Late, but not persistently.
    judged: set[Party] = field(default_factory=set)
    missing: dict[Party, float] = field(default_factory=dict)  # The share of rows.
    own_share: dict[Party, float] = field(default_factory=dict)


@dataclass(frozen=True)
class _Block:
    """Cohorts of one shape, as arrays by [cohort, member, period]."""

    seats: Indices
    alike: bool
    by_task: bool
    excess: Floats
    wall: Floats
    calls: Floats
    score: Floats  # The excess, on the scale of `deviation`.
    deviation: Floats  # From the mean of the other members: signed, to measure jitter.


def find_lateness(seats: list[Seat], time: OwnTime, minimum: MinLateness) -> Lateness:
    with warnings.catch_warnings(), np.errstate(invalid="ignore", divide="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # Periods with no data are expected.
        return _Comparison(seats, time, minimum).run()


def _lower_median(values: Floats) -> Floats:
    """Over members, ignoring NaN. With half of them slow, it is still a fast one's value."""
    present = np.sum(~np.isnan(values), axis=1, keepdims=True)
    middle = np.take_along_axis(np.sort(values, axis=1), np.maximum(present - 1, 0) // 2, axis=1)
    return np.where(present > 1, middle, np.nan)


def _deviation(values: Floats) -> Floats:
    present = np.sum(~np.isnan(values), axis=1, keepdims=True)
    return np.asarray(
        (values - np.nanmean(values, axis=1, keepdims=True)) * present / (present - 1)
    )


def _widened(deviation: Floats) -> Floats:
    """With its gaps closed, and larger where there are few values, much as Student's t has it."""
    gaps, members = np.isnan(deviation), deviation.shape[1]
    freedom = np.sum(np.maximum(np.sum(~gaps, axis=-1) - 1, 0)) * (members - 1) / members
    closed = np.take_along_axis(deviation, np.argsort(gaps, axis=-1, kind="stable"), axis=-1)
    return np.asarray(closed * (1 + _SIGNIFICANCE / max(freedom, 1)))


def _quarters(values: Floats) -> Floats:
    parts = np.array_split(values, 4, axis=-1)
    return np.stack([np.nanmean(part, axis=-1) for part in parts], axis=-1)


def _jitter(shares: Floats) -> float:
    """A standard deviation from successive differences, which steady lateness does not raise."""
    return float(np.nan_to_num(np.nanmedian(np.abs(np.diff(shares, axis=-1))))) / 0.954


def _is_clear(score: Floats, deviation: Floats) -> np.typing.NDArray[np.bool_]:
    errors = _SIGNIFICANCE * _jitter(deviation) / np.sqrt(np.sum(~np.isnan(score), axis=-1))
    return np.asarray(np.nanmean(score, axis=-1) >= errors)


def _teams(seats: list[Seat]) -> dict[Party, int]:
    """Numbers the sets of parties that hold each other back. A last barrier joins no teams.

    A job that is cut into slices is one team if any of its parties would be in none.
    """
    members: dict[int, list[Party]] = defaultdict(list)
    for seat in seats:
        if seat.calls > MIN_PERIODS and seat.channel != WHOLE:
            members[seat.channel].append(seat.party)
    teams = components(parties for parties in members.values() if len(set(parties)) > 1)
    sliced = [seat.party for seat in seats if seat.channel == WHOLE]
    return teams if all(party in teams for party in sliced) else dict.fromkeys(sliced, 0)


class _Comparison:
    def __init__(self, seats: list[Seat], time: OwnTime, minimum: MinLateness) -> None:
        self._seats, self._time, self._minimum = seats, time, minimum
        self._result = Lateness()
        counts: dict[Party, list[int]] = defaultdict(lambda: [0, 0])
        self._hidden_ns: dict[Party, float] = defaultdict(float)  # If long calls were dropped.
        for seat in seats:
            self._hidden_ns[seat.party] += (seat.expected_calls - seat.calls) * seat.long_call_ns
            counts[seat.party][0] += seat.calls
            counts[seat.party][1] += seat.expected_calls
        self._result.missing = {p: max(0.0, 1 - got / due) for p, (got, due) in counts.items()}
        missing = np.array([self._result.missing[seat.party] for seat in seats])[:, None]
        self._own = np.where(missing > MAX_MISSING, np.nan, time.own)
        self._tasks = time.calls / (1 - missing)
        self._sliced = any(seat.channel == WHOLE for seat in seats)
        if self._sliced:
            self._own[[seat.channel != WHOLE for seat in seats]] = np.nan
        # A call whose row was dropped looks like own time, so each rank is allowed as much.
        in_calls = np.where(time.own < 0, -time.own, time.wall - time.own)
        self._allowance = in_calls * missing / (1 - missing)
        # Those that are expected to differ from other kinds of rank.
        self._apart = {seat.party for seat in seats if seat.duty == "master"}
        self._workers = [index for index, seat in enumerate(seats) if seat.duty == "worker"]
        self._usual: dict[Hashable, float] = {}
        self._teams = _teams(seats)
        self._team_sizes = Counter(self._teams.values())

    def run(self) -> Lateness:
        self._measure_shares()
        blocks = [*self._blocks(alike=True), *self._blocks(alike=False)]
        # Lateness counts against the time that the job would take without its latest rank.
        worst = [np.nanmax(np.nanmin(_quarters(b.excess) / _quarters(b.wall), -1)) for b in blocks]
        undelayed = 1 - float(np.clip(np.nanmax([0, *worst]), 0, 0.9))
        for block in blocks:
            self._judge(block, undelayed)
        for party in self._result.suspects:
            self._result.uneven.pop(party, None)
            self._result.passing.pop(party, None)
        return self._result

    def _kind_of(self, seat: Seat) -> Hashable:
        return seat.party.role, seat.pattern

    def _measure_shares(self) -> None:
        own = np.nansum(self._own, axis=1)
        wall = np.sum(self._time.wall, axis=1, where=~np.isnan(self._own))
        longest: dict[Party, int] = {}
        for index in np.argsort(wall):
            if wall[index] > 0:
                longest[self._seats[index].party] = int(index)
        shares: dict[Hashable, list[float]] = defaultdict(list)
        for party, index in longest.items():
            share = self._result.own_share[party] = float(own[index] / wall[index])
            for kind in (None, self._kind_of(self._seats[index])):
                shares[self._teams.get(party), kind].append(share)
        self._usual = {kind: sorted(s)[(len(s) - 1) // 2] for kind, s in shares.items()}

    def _blocks(self, *, alike: bool) -> Iterator[_Block]:
        """A cohort is the members of a channel, or those of them that do the same work."""
        cohorts: dict[Hashable, list[int]] = defaultdict(list)
        for index, seat in enumerate(self._seats):
            compared = seat.periods and (seat.synchronising or not alike)
            if seat.channel == WHOLE or (compared and not self._sliced):
                team = self._teams.get(seat.party) if self._sliced else None
                cohorts[seat.channel, team, self._kind_of(seat) if alike else None].append(index)
        shapes: dict[Hashable, list[list[int]]] = defaultdict(list)
        for members in cohorts.values():
            if len(members) > 1:
                seat = self._seats[members[0]]
                shapes[len(members), seat.periods, seat.synchronising, seat.duty].append(members)
                if alike:
                    self._apart.update(self._seats[index].party for index in members)
        for same_shape in shapes.values():
            seats = np.array(same_shape)
            yield (
                self._compare_slices(seats, alike) if self._sliced else self._compare(seats, alike)
            )

    def _compare(self, seats: Indices, alike: bool) -> _Block:
        """For periods that end at the same calls on each member."""
        at = seats, slice(-self._seats[seats[0, 0]].periods, None)
        own = self._own[at]
        excess = own - self._allowance[at] - _lower_median(own)
        wall = np.nanmax(self._time.wall[at], axis=1, keepdims=True)
        wall = np.where(np.isnan(excess), np.nan, wall)
        typical = np.nanmedian(wall, axis=-1, keepdims=True)
        score, deviation = excess / typical, _deviation(own) / typical
        return _Block(seats, alike, False, excess, wall, self._time.calls[at], score, deviation)

    def _compare_slices(self, seats: Indices, alike: bool) -> _Block:
        """Slices hold different calls on each member, so it is their shares that are compared.

        A slow worker may just be given fewer tasks, so for workers it is the time for a task.
        """
        at = seats, slice(-PERIODS, None)
        own, wall = self._own[at], self._time.wall[at]
        by_task = alike and self._seats[seats[0, 0]].duty == "worker"
        size = self._tasks[at] if by_task else wall
        excess = own - self._allowance[at] - size * _lower_median(own / size)
        wall = np.where(np.isnan(excess), np.nan, wall)
        # Under jitter a lower median is below the mean, and every member seems a little late.
        seeming = _lower_median(np.nanmean(excess / wall, axis=-1, keepdims=True))
        excess -= np.fmax(seeming, 0) * wall
        if not alike:  # Workers are a measure for their master, and it is none for them.
            excess[np.isin(seats, self._workers)] = np.nan
        if by_task:  # Tasks vary by factors, and a few long ones should prove nothing.
            score = _deviation(np.log((own + 1) / size))
            deviation = _widened(score)
        else:
            score, deviation = excess / wall, _deviation(own / size)
        return _Block(seats, alike, by_task, excess, wall, self._time.calls[at], score, deviation)

    def _judge(self, block: _Block, undelayed: float) -> None:
        periods = block.excess.shape[-1]
        known = np.sum(~np.isnan(block.excess), axis=-1)
        enough = known >= max(MIN_PERIODS - 1, 0 if self._sliced else periods // 2)
        self._result.judged.update(self._seats[index].party for index in block.seats[enough])
        least = self._minimum.of(block.wall * undelayed, block.calls)
        least = np.maximum(least, _LEAST_TOTAL_NS / periods)

        # In most periods; in each quarter, for a delay that is rarer than a period; or lately.
        persistent = enough & self._persists(
            block.excess, block.score, block.deviation, least, 0.51
        )
        if periods >= 8 and not block.by_task:
            # Here four unlucky drops would do, so the worst is assumed of them.
            hidden = np.array(
                [[self._hidden_ns[self._seats[i].party] for i in c] for c in block.seats]
            )
            excess = block.excess - np.maximum(hidden[..., None], 0) / periods
            coarse = [_quarters(a) for a in (excess, block.score, block.deviation, least)]
            persistent |= enough & self._persists(coarse[0], coarse[1], coarse[2], coarse[3], 1)
        if self._sliced and not block.by_task:
            persistent |= enough & self._recurs(block, least)
        start = np.where(persistent, 0, -1)
        # A few short periods may all lie within one unlucky step, so they get no discount.
        even = np.maximum(least, np.nanmedian(_quarters(least), axis=-1, keepdims=True))
        for length in (periods // 2, periods // 4):
            if length >= MIN_PERIODS:
                lately = self._persists(block.excess, block.score, block.deviation, even, 1, length)
                start[enough & lately & (start < 0)] = periods - length
        large = enough & (np.nansum(block.excess - least, axis=-1) >= 0)
        for cohort, member in np.argwhere((start >= 0) | large):
            self._record(block, least, cohort, member, int(start[cohort, member]))

    @staticmethod
    def _persists(
        excess: Floats, score: Floats, deviation: Floats, least: Floats, part: float, last: int = 0
    ) -> np.typing.NDArray[np.bool_]:
        """Late in `part` of the `last` periods (or of all), by more than jitter explains."""
        excess, score, least = excess[..., -last:], score[..., -last:], least[..., -last:]
        known = np.sum(~np.isnan(excess), axis=-1)
        often = np.sum(excess >= least, axis=-1) >= np.maximum(part * known, MIN_PERIODS - 1)
        clear = _is_clear(score, deviation)
        # Periods differ in length. By quarters, one long pause or one dropped row decides nothing.
        large = np.nanmedian(_quarters(excess - least), axis=-1) >= 0
        return np.asarray(often & clear & large)

    @staticmethod
    def _recurs(block: _Block, least: Floats) -> np.typing.NDArray[np.bool_]:
        """Much later in some phases, in both halves of the run. Others may be nearly all calls."""
        late = block.excess >= least
        halves = np.sum(np.split(late, 2, axis=-1), axis=-1)
        often = (halves.min(axis=0) > 1) & (halves.sum(axis=0) >= _PHASES_SHARE * PERIODS)
        clear = _is_clear(block.score, block.deviation)
        large = np.nansum(block.excess - _PHASES_FACTOR * least, axis=-1) >= 0
        return np.asarray(often & clear & large)

    def _record(self, block: _Block, least: Floats, cohort: int, member: int, start: int) -> None:
        seats = block.seats[cohort]
        seat = self._seats[seats[member]]
        stretch = np.s_[cohort, member, max(start, 0) :]
        excess, known = block.excess[stretch], ~np.isnan(block.excess[stretch])
        overlap = np.nanmax(np.nansum(self._time.overlap[seats], axis=-1))
        found = Excess(
            seat=seat,
            peers=[self._seats[index].party for index in seats[:64] if index != seats[member]],
            total_ns=float(np.nansum(excess)),
            wall_ns=float(np.nansum(block.wall[stretch])),
            minimum_ns=float(np.nanmedian(_quarters(least[stretch])) * known.sum()),
            periods=int(known.sum()),
            late_periods=int(np.sum(excess >= least[stretch])),
            recent_only=start > 0,
            overlapped=bool(overlap > 0.25 * np.nansum(excess)),
            calls=float(block.calls[stretch][known].sum()),
            workers=len(seats) if block.by_task else 0,
        )
        # Beside a partner with little to do, everyone looks late.
        team = self._teams.get(seat.party)
        usual = self._usual.get((team, self._kind_of(seat) if block.alike else None), 0.0)
        above_usual = self._result.own_share.get(seat.party, 0.0) - usual
        share = found.total_ns / np.nansum(block.wall[cohort, member])
        # But the leaves of a reduction run ahead, and are as busy as a slow one. If the cohort is
        # the whole team, there is no one else to ask.
        run_ahead = not (self._sliced or seat.synchronising)
        whole_team = team is not None and len(seats) == self._team_sizes[team] > 2
        ordinary = above_usual < (-AS_BUSY if found.workers else 0.4 * share)
        if ordinary and not (run_ahead and whole_team):
            return
        result = self._result
        unlike = not block.alike and seat.party in self._apart
        if start < 0:
            into = result.passing
        elif unlike and found.total_ns < _UNLIKE_FACTOR * found.minimum_ns:
            into = result.uneven
        else:
            into = result.suspects
        if seat.party not in into or _preference(found) > _preference(into[seat.party]):
            into[seat.party] = found


def _preference(excess: Excess) -> tuple[int, ...]:
    """The soundest of a party's comparisons."""
    seat = excess.seat
    return (
        not excess.overlapped,
        seat.synchronising,
        not excess.recent_only,
        -seat.calls,
        excess.workers,
    )
