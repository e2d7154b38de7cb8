"""Histograms of durations, by a bounded number of label sets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from rankscope.store.csv_lines import text_scalar

OVERFLOW = "(overflow)"

# 1 us, 3 us, 10 us and so on to 100 s.
BOUNDS_NS = np.array([step * 10**power for power in range(3, 12) for step in (1, 3)][:-1])

# A label set takes up to 22 series. The tables share a pool, and each is sure of a few.
_SHARED_LABEL_SETS = 250
_OWN_LABEL_SETS = 20

Labels = tuple[str, ...]
_Indices = npt.NDArray[np.intp]


@dataclass(frozen=True)
class Timed:
    """A table with durations."""

    noun: str
    labels: tuple[str, ...]
    has_bytes: bool = False

    @property
    def columns(self) -> list[str]:
        return [*self.labels, "duration_ns", "status", *(["bytes"] if self.has_bytes else [])]


TIMED = {
    "spans": Timed("span", ("name", "timer")),
    "passes": Timed("pass", ("path",)),
    "compiles": Timed("compile", ("name",)),
    "collectives": Timed("collective", ("comm", "kind"), has_bytes=True),
    "operations": Timed("operation", ("name",), has_bytes=True),
}


class Histogram:
    """One table's totals. Each array has a row for each label set, in the order of `slots`."""

    def __init__(self) -> None:
        capacity = _SHARED_LABEL_SETS + 1
        self.slots: dict[Labels, int] = {}
        self.counts = np.zeros((capacity, len(BOUNDS_NS) + 1), np.int64)  # Not cumulative.
        self.total_ns = np.zeros(capacity)
        self.bytes = np.zeros(capacity)
        self.sized = np.zeros(capacity, np.bool_)  # Whether any row has had a size.
        self.failures = np.zeros(capacity, np.int64)


class LabelSet(NamedTuple):
    """One label set of a `Histogram`, in plain values."""

    table: str
    labels: Labels
    counts: list[int]
    total_ns: float
    bytes: float
    sized: bool
    failures: int


class Histograms:
    def __init__(self) -> None:
        self.by_table = {table: Histogram() for table in TIMED}
        self._label_sets = 0

    def add(self, table: str, rows: pa.RecordBatch) -> None:
        timed, totals = TIMED[table], self.by_table[table]
        capacity, buckets = totals.counts.shape
        groups, found = _group([rows.column(name) for name in timed.labels])
        slots = np.zeros(max(found) + 1, np.intp)
        slots[list(found)] = [self._slot(totals, labels) for labels in found.values()]
        slot = slots[groups]

        status = _encoded(rows.column("status"))
        bad = [pc.not_equal(status.dictionary, text_scalar(fine)) for fine in ("ok", "cancelled")]
        failed = pc.and_(*bad).take(status.indices)
        if failed.true_count:
            failed = failed.fill_null(False).to_numpy(zero_copy_only=False)
            totals.failures += np.bincount(slot[failed], minlength=capacity)
        if timed.has_bytes:
            sizes = np.maximum(rows.column("bytes").fill_null(0).to_numpy(), 0)
            totals.bytes += np.bincount(slot, sizes, capacity)
            has_size = rows.column("bytes").is_valid().to_numpy(zero_copy_only=False)
            totals.sized[slot[has_size]] = True

        durations = rows.column("duration_ns")
        if durations.null_count:  # Unknown is not zero.
            slot = slot[durations.is_valid().to_numpy(zero_copy_only=False)]
        ns = durations.drop_null().to_numpy()
        cells = slot * buckets + _buckets(ns)
        totals.counts += np.bincount(cells, minlength=totals.counts.size).reshape(capacity, buckets)
        totals.total_ns += np.bincount(slot, ns, capacity)

    def series(self) -> list[LabelSet]:
        return [
            LabelSet(
                table,
                labels,
                *(getattr(totals, field)[slot].tolist() for field in LabelSet._fields[2:]),
            )
            for table, totals in self.by_table.items()
            for labels, slot in totals.slots.items()
        ]

    def add_series(self, series: LabelSet) -> None:
        totals = self.by_table[series.table]
        slot = self._slot(totals, series.labels)
        for field in LabelSet._fields[2:]:
            getattr(totals, field)[slot] += getattr(series, field)

    def _slot(self, totals: Histogram, labels: Labels) -> int:
        if labels not in totals.slots:
            if self._label_sets >= _SHARED_LABEL_SETS and len(totals.slots) >= _OWN_LABEL_SETS:
                labels = (OVERFLOW,) * len(labels)
            else:
                self._label_sets += 1
        return totals.slots.setdefault(labels, len(totals.slots))


def _buckets(ns: npt.NDArray[np.int64]) -> npt.NDArray[np.uint8]:
    """As `np.searchsorted(BOUNDS_NS, ns)`, whose mispredicted branches cost several times more."""
    low, high = np.searchsorted(BOUNDS_NS, [ns.min(), ns.max()]) if ns.size else (0, 0)
    buckets = np.full(ns.size, low, np.uint8)
    for bound in BOUNDS_NS[low:high]:
        buckets += (ns > bound).view(np.uint8)
    return buckets


def _encoded(text: pa.Array) -> pa.DictionaryArray:
    return text if pa.types.is_dictionary(text.type) else text.dictionary_encode()


def _group(columns: list[pa.Array]) -> tuple[_Indices, dict[int, Labels]]:
    """A small number for each row, and the labels that each number in use stands for."""
    encoded = [_encoded(column) for column in columns]
    sizes = [len(column.dictionary) + 1 for column in encoded]  # The last is for null.
    codes = np.zeros(len(columns[0]), np.intp)
    for column, size in zip(encoded, sizes, strict=True):
        codes *= size
        indices = column.indices
        if indices.null_count:
            indices = indices.cast(pa.int32()).fill_null(pa.scalar(size - 1, pa.int32()))
        codes += indices.to_numpy()
    if codes.max() < max(len(codes), 4096):
        used = numbers = np.flatnonzero(np.bincount(codes))
    else:
        used, codes = np.unique(codes, return_inverse=True)
        numbers = np.arange(len(used))
    texts = [
        [text or "" for text in column.dictionary.take(pa.array(at, mask=at == size - 1)).tolist()]
        for column, size, at in zip(encoded, sizes, np.unravel_index(used, sizes), strict=True)
    ]
    return codes, dict(zip(numbers.tolist(), zip(*texts, strict=True), strict=True))
