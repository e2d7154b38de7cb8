"""The few things that the method needs of numpy and that it does not have."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Floats = npt.NDArray[np.float64]
Ints = npt.NDArray[np.int64]
Flags = npt.NDArray[np.bool_]

_SAMPLE = 1024
_BLOCKS, _FEWEST_BLOCKS, _SHORTEST_BLOCK = 24, 16, 4
# The median size of a standard normal value, and the lower quartile of a difference of two.
_NORMAL_MEDIAN, _DIFFERENCE_QUARTILE = 0.6745, 0.45


def lower_median(values: Floats) -> Floats:
    """Over the first axis, ignoring NaN. With half of the ranks slow, it is a fast one's value."""
    if not np.isnan(values.sum()):
        return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])
    middle = np.maximum(np.sum(~np.isnan(values), axis=0, keepdims=True) - 1, 0) // 2
    return np.asarray(np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0])


def rolling_median(values: Floats, window: int) -> Floats:
    """Over the last axis. The first and last windows stand for the ends."""
    size = values.shape[-1]
    window = min(window, size)
    medians = np.median(np.lib.stride_tricks.sliding_window_view(values, window, -1), axis=-1)
    return np.asarray(medians[..., np.clip(np.arange(size) - window // 2, 0, size - window)])


def rolling_mean(values: Floats, window: int) -> Floats:
    """Over the last axis. Windows shrink at the ends."""
    size = values.shape[-1]
    sums = np.concatenate([np.zeros_like(values[..., :1]), np.cumsum(values, axis=-1)], axis=-1)
    first = np.maximum(np.arange(size) - window // 2, 0)
    stop = np.minimum(np.arange(size) + window // 2 + 1, size)
    return np.asarray((sums[..., stop] - sums[..., first]) / (stop - first))


def variation(values: Floats) -> Floats:
    """A standard deviation over the last axis that a trend or a change of level hardly raises.

    It serves to judge means. So noise that lasts for many steps counts as more than its size.
    """
    found = np.sqrt(np.mean(np.diff(values, 2, axis=-1) ** 2, axis=-1) / 6)
    blocks = min(_BLOCKS, values.shape[-1] // _SHORTEST_BLOCK)
    if blocks < _FEWEST_BLOCKS:
        return np.asarray(found)
    length = values.shape[-1] // blocks
    means = values[..., : length * blocks].reshape(*values.shape[:-1], blocks, -1).mean(axis=-1)
    lasting = np.median(np.abs(np.diff(means, 2, axis=-1)), axis=-1) / (_NORMAL_MEDIAN * np.sqrt(6))
    return np.asarray(np.maximum(found, lasting * np.sqrt(length)))


def quiet_variation(values: Floats) -> float:
    """The standard deviation of normal noise among values of which up to half are outliers."""
    changes = np.diff(values[..., :_SAMPLE], axis=-1)
    return float(np.quantile(np.abs(changes), 0.25)) / _DIFFERENCE_QUARTILE


def runs(flags: Flags) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], flags, [False]])))
    return [(int(start), int(stop)) for start, stop in edges.reshape(-1, 2)]


def by_key(table: pa.Table) -> Iterator[tuple[int, list[Ints]]]:
    """The other columns for each value of the first, a small number, ordered by the second.

    DuckDB's sort would cost more than all the rest of `why`.
    """
    key, *columns = (column.to_numpy() for column in table.columns)
    # Narrow keys get numpy's radix sort.
    order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
    for value, rows in enumerate(np.split(order, np.cumsum(np.bincount(key))[:-1])):
        if rows.size:
            first = columns[0].take(rows)
            in_order = np.argsort(first, kind="stable")
            ordered = rows.take(in_order)
            yield value, [first.take(in_order), *(column.take(ordered) for column in columns[1:])]


class Cover:
    """The time that some intervals cover, each moment counted once."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        if (starts[1:] < starts[:-1]).any():
            order = np.argsort(starts, kind="stable")
            starts, ends = starts[order], ends[order]
        ends = np.maximum.accumulate(ends)
        apart = np.flatnonzero(starts[1:] >= ends[:-1])
        self.starts = np.concatenate([starts[:1], starts[apart + 1]])
        self.ends = np.concatenate([ends[apart], ends[-1:]])
        self._covered = np.concatenate([[0], np.cumsum(self.ends - self.starts)])

    def __or__(self, other: Cover) -> Cover:
        starts = np.concatenate([self.starts, other.starts])
        return Cover(starts, np.concatenate([self.ends, other.ends]))

    def until(self, times: Ints) -> Ints:
        if not self.starts.size:
            return np.zeros_like(times)
        begun = np.searchsorted(self.starts, times, side="right")
        ahead = np.where(begun > 0, np.maximum(self.ends[begun - 1] - times, 0), 0)
        return np.asarray(self._covered[begun] - ahead)


NOTHING = Cover(np.zeros(0, np.int64), np.zeros(0, np.int64))
