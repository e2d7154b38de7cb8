"""Where one rank's steps end: by the job's own `step`, or else by the repeats of its calls."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]
Flags = npt.NDArray[np.bool_]

# The first step has no known start, and four more are the fewest in which a pattern can show.
MIN_STEP_ENDS = 5
# The longest step, in calls, that repeats can reveal, and the calls that are searched for it.
_LONGEST_PERIOD, _SAMPLE = 2048, 8192
# A period is real if so many calls equal the one a period before. Programs add a call now and then.
_SIMILAR = 0.8
# Its last call must also mark this share of the steps that it implies, and they half of the time.
_MARKED, _OF_THE_TIME = 0.6, 0.5
# Multiples of a period that fails are tried too, since one of them is the whole step.
_TRIES = 4
_PASS = 1 << 40  # Sets apart the passes of a job whose `step` starts again.


@dataclass(frozen=True)
class Repeats:
    last_calls: Ints  # The index of each step's last call.
    period: int  # The calls in a usual step.


def numbered_steps(step: Ints, end_ns: Ints) -> tuple[Ints, Ints]:
    """A key for each step, the same on all ranks, and its end. Takes calls in their order.

    Threads may disagree by one about the step, so only a longer way back begins a new pass.
    """
    passes = np.concatenate([[0], np.cumsum(np.diff(step) < -1)])
    keys = np.maximum.accumulate((passes - passes[-1]) * _PASS + step)
    last = np.flatnonzero(np.append(np.diff(keys) > 0, True))
    return keys[last], np.maximum.accumulate(end_ns)[last]


def find_repeats(choices: list[Ints], end_ns: Ints, preferred: Flags) -> Repeats | None:
    """The shortest run of calls that keeps coming back, and takes most of the time.

    Each of `choices` has a number for every call, equal for calls that are alike; the strictest
    comes first. A step ends with a `preferred` call if it has one.
    """
    fallback = None
    for symbols in choices:
        for period in _periods(symbols):
            last_calls = _marks(symbols, period, preferred)
            if last_calls.size < max(MIN_STEP_ENDS, _MARKED * symbols.size / period):
                continue
            times = np.diff(end_ns[last_calls])
            if times[np.diff(last_calls) == period].sum() >= _OF_THE_TIME * times.sum():
                return Repeats(last_calls, period)
            fallback = fallback or Repeats(last_calls, period)
    return fallback


def _periods(symbols: Ints) -> list[int]:
    """The first that is similar enough, then each that is clearly more so than all before."""
    start = max(0, (symbols.size - _SAMPLE) // 2)
    sample, found, most_differing = symbols[start : start + _SAMPLE], [], 1 - _SIMILAR
    for period in range(1, min(_LONGEST_PERIOD, sample.size // MIN_STEP_ENDS) + 1):
        differing = np.count_nonzero(sample[period:] != sample[:-period]) / (sample.size - period)
        if differing <= most_differing:
            found.append(period)
            most_differing = differing / 2
            if not differing or len(found) == _TRIES:
                break
    return found


def _marks(symbols: Ints, period: int, preferred: Flags) -> Ints:
    """The calls that end the commonest run of `period` calls, in one of its rotations."""
    odd = np.uint64(0x9E3779B97F4A7C15)  # Odd, so its powers have inverses modulo 2**64.
    inverse = np.uint64(pow(int(odd), -1, 1 << 64))
    powers, inverses = (np.cumprod(np.full(symbols.size, base)) for base in (odd, inverse))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(symbols.astype(np.uint64) * powers)])
    runs = (sums[period:] - sums[:-period]) * inverses[: symbols.size - period + 1]
    _, which, counts = np.unique(runs, return_inverse=True, return_counts=True)
    common = counts[which] >= counts.max() - 1
    if (common & preferred[period - 1 :]).any():
        common &= preferred[period - 1 :]
    return np.flatnonzero(which == which[np.flatnonzero(common)[-1]]) + period - 1
