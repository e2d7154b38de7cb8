"""Ranks with more work than their peers: throughout, or for a stretch."""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import (
    Flags,
    Floats,
    lower_median,
    rolling_mean,
    rolling_median,
    runs,
    variation,
)
from rankscope.analysis.why.loss.ledger import Found, Ledger, largest_rows

# Ranks with at least this part of the worst one's extra work are one loss with it.
_AS_LATE = 0.5
_WORST = 0.05
# Stretches are looked for on every rank and at every place, so chance has many more tries.
_STRETCH_SIGNIFICANCE = thresholds.SIGNIFICANCE + 1.5
# Outside an episode, a rank has less than this part of the extra work that it has within.
_RECOVERED = 0.3


def take(ledger: Ledger, minimum_ns: float) -> list[Found]:
    """`minimum_ns` is the extra work, over the whole run, that would make the job slow."""
    usual = _usual(ledger)
    extra = ledger.work - usual
    in_slices = ledger.digest.found_by == "time"
    # Slices differ in length, so there it is shares that are compared.
    scale = np.maximum(ledger.wall, 1) if in_slices else np.full_like(ledger.wall, 1)
    score, least = (
        extra / scale,
        ledger.least(thresholds.LEAST_EXTRA) * np.mean(usual / scale, axis=1),
    )
    least += 0 if in_slices else ledger.crowding * thresholds.CROWDED_FLOOR_NS / 2
    noise, of_others = np.zeros((2, len(extra)))
    for rows in ledger.kinds:
        peers = ledger.peers(int(rows[0]))
        shares = ledger.work[peers] / scale
        spread = variation(shares - shares.mean(axis=0)) * np.sqrt(peers.size / (peers.size - 1))
        noises = np.minimum(variation(shares), spread)
        noise[rows] = lower_median(noises)
        squares = np.sum(noises**2) - noises[np.searchsorted(peers, rows)] ** 2
        of_others[rows] = np.sqrt(np.maximum(squares, 0) / peers.size)
        # Under jitter a lower median is below the mean, and every rank seems a little late.
        score[rows] -= np.maximum(lower_median(np.mean(shares - lower_median(shares), axis=1)), 0)

    errors = thresholds.SIGNIFICANCE + np.log10(len(extra)) / 2
    # Without its few worst steps, which make no rank late throughout.
    mostly = np.sort(score, axis=1)[:, : scale.size - int(np.ceil(_WORST * scale.size))].mean(
        axis=1
    )
    is_late = mostly >= np.maximum(errors * noise / np.sqrt(scale.size / 2), least)
    if in_slices:
        steady, episodes = is_late & _recurs(score, least), {}
    else:
        episodes = _episodes(score, noise, least, thresholds.LEAST_SLOWING * usual.mean(axis=1))
        steady = is_late & _beyond_chance(score, errors * of_others / np.sqrt(scale.size / 2))
        steady[list(episodes)] = False
    found = _take_steady(
        ledger, usual, np.where(steady, (score * scale).sum(axis=1), 0), minimum_ns
    )
    return found + _take_episodes(ledger, usual, episodes)


def _usual(ledger: Ledger) -> Floats:
    """The first or last stage of a pipeline has other work, as has a rank with a role of its own.
    If it is alone in that, it is compared with itself, unless it has far too much."""
    usual, members = ledger.usual(), ledger.team.members
    last = max(member.stage for member in members)
    for rows in ledger.kinds:
        if rows.size == 1:
            row = int(rows[0])
            ratios = ledger.work[row] / np.maximum(usual[row], 1)
            ratio = float(np.quantile(rolling_mean(ratios, thresholds.EPISODE_STEPS), 0.2))
            is_middle = 0 < members[row].stage < last
            if ratio < 1 or (not is_middle and ratio < thresholds.BEYOND_ANY_STAGE):
                usual[row] *= np.median(
                    ratios[ratios <= (1 + thresholds.LEAST_SLOWING) * ratio + 0.1]
                )
        elif rows.size == 2 and len(ledger.kinds) > 2:
            # Two that disagree do not say what their stage takes, so both may be late.
            of_all = lower_median(ledger.work)
            less, more = np.sort(np.median(ledger.work[rows], axis=1)) / max(np.median(of_all), 1)
            is_last = members[int(rows[0])].stage == last
            limit = thresholds.BEYOND_ANY_STAGE if is_last else thresholds.BEYOND_EARLY_STAGE
            if less >= limit and more >= (1 + thresholds.LEAST_SLOWING) * less:
                usual[rows] = of_all
    return usual


def _recurs(score: Floats, least: Floats) -> Flags:
    """Late in many slices, and in both halves of the run. One serial phase is not."""
    late = score >= np.maximum(least, score.mean(axis=1) / 2)[:, None]
    halves = [half.sum(axis=1) for half in np.array_split(late, 2, axis=1)]
    return np.asarray((np.minimum(*halves) > 1) & (late.mean(axis=1) >= thresholds.LATE_SLICES))


def _beyond_chance(score: Floats, by_chance: Floats) -> Flags:
    """Where stops hit many ranks at random, a typical one is quiet, and some are hit more often.
    So a rank that is late in few steps must stand out from all others, and not by a stop or two."""
    mean, few = score.mean(axis=1), min(thresholds.EPISODE_STEPS // 2, score.shape[1] // 4)
    rest = np.partition(score, -few - 1, axis=1)[:, : score.shape[1] - few]
    stands_out = (mean >= by_chance) & (2 * rest.sum(axis=1) > score.sum(axis=1))
    return np.asarray(stands_out | (np.mean(score > mean[:, None] / 2, axis=1) > 0.5))


def _episodes(score: Floats, noise: Floats, least: Floats, lasting: Floats) -> dict[int, Flags]:
    """For each rank that is late only for some stretches, their steps."""
    steps = score.shape[1]
    window = max(thresholds.EPISODE_STEPS, steps // 32) | 1
    smooth = rolling_mean(score, window)
    peaks = smooth.max(axis=1)
    hopeful = peaks >= np.maximum(
        least + lasting, thresholds.SIGNIFICANCE * noise / np.sqrt(2 * window)
    )
    episodes = {}
    for row in np.flatnonzero(hopeful):
        late = np.zeros(steps, bool)
        level = float(np.median(smooth[row, smooth[row] >= peaks[row] / 2]))
        for start, stop in runs(smooth[row] >= level / 3):
            first, last = _best_stretch(score[row] - level / 3, start - window, stop + window)
            clear = _STRETCH_SIGNIFICANCE * noise[row] * np.sqrt(last - first)
            count = np.count_nonzero(score[row, first:last] > level / 3)
            if count >= thresholds.EPISODE_STEPS and 2 * count > last - first:
                late[first:last] |= score[row, first:last].sum() >= clear
        for start, stop in runs(score[row] >= least[row] + lasting[row]):
            late[start:stop] |= late[start:stop].any()  # It may have come on little by little.
        if late.any() and late.mean() < thresholds.THROUGHOUT:
            is_over = score[row, ~late].mean() < _RECOVERED * score[row, late].mean()
            if is_over and score[row, late].mean() >= least[row] + lasting[row]:
                episodes[int(row)] = late
    return episodes


def _best_stretch(gain: Floats, start: int, stop: int) -> tuple[int, int]:
    """The stretch with the largest sum, within these bounds."""
    start = max(start, 0)
    sums = np.concatenate([[0], np.cumsum(gain[start:stop])])
    last = int(np.argmax(sums - np.minimum.accumulate(sums)))
    return start + int(np.argmin(sums[: last + 1])), start + last


def _take_steady(ledger: Ledger, usual: Floats, totals: Floats, minimum_ns: float) -> list[Found]:
    """One rank's lateness hides another's, so all that matter are mended together."""
    if ledger.digest.hides_work and totals.any():
        # Ranks that wait in such calls make all others look busy. Only the busiest are roots.
        return [_mend(ledger, usual, (totals >= _AS_LATE * totals.max())[:, None], steady=True)]
    found: list[Found] = []
    while totals.any() and len(found) < 2:
        undelayed = 1 - min(0.9, totals.max() / ledger.wall.sum())
        late = totals >= min(_AS_LATE * totals.max(), minimum_ns * undelayed)
        found.append(_mend(ledger, usual, late[:, None], steady=True))
        totals = np.where(late, 0, totals)
    return found


def _take_episodes(ledger: Ledger, usual: Floats, episodes: dict[int, Flags]) -> list[Found]:
    if not episodes:
        return []
    calm = np.sum(list(episodes.values()), axis=0) == 0
    groups: list[Flags] = []  # By [rank, step]. Ranks that are late at one time are one episode.
    for row, steps in sorted(episodes.items(), key=lambda item: -item[1].sum()):
        shared = [g for g in groups if 2 * (g.any(axis=0) & steps).sum() > g.any(axis=0).sum()]
        if not shared:
            groups.append(np.zeros(usual.shape, bool))
        (shared or groups)[-1][row] = steps
    if len(groups) > 2 and calm.mean() < 1 - thresholds.THROUGHOUT:  # They take turns.
        return []
    found = []
    for cells in groups:
        steps = np.sum(cells, axis=0) > 0
        loss = _mend(ledger, usual, cells, steady=False)
        if ledger.crowding >= thresholds.CROWDED:  # Ranks trade places, which delays no step.
            calm = ~steps
        if calm.sum() >= thresholds.EPISODE_STEPS:
            # The steps around it show what it really cost, whatever hid or spread the delay.
            around = rolling_median(ledger.wall[calm], 4 * thresholds.EPISODE_STEPS)
            normal = np.interp(np.flatnonzero(steps), np.flatnonzero(calm), around)
            factor = 1 + np.median(ledger.wall[steps] - normal) * steps.sum() / max(loss.ns, 1)
            more = loss.lost * (np.clip(factor, 0, 1.5) - 1)
            ledger.wall -= more
            loss.lost[:] += more
        found.append(loss)
    return found


def _mend(ledger: Ledger, usual: Floats, cells: Flags, *, steady: bool) -> Found:
    extra = np.where(cells, np.maximum(ledger.work - usual, 0), 0)
    lost = ledger.mend(ledger.work - extra)
    ranks = [int(row) for row in np.flatnonzero(cells.any(axis=1))]
    data = {"extra_ns": extra.sum(axis=1)[ranks]}
    return Found(
        "steady_rank" if steady else "episode", lost, ranks, largest_rows(extra), data=data
    )
