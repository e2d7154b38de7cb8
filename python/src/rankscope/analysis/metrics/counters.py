"""Counters and waits, summed over sources."""

from __future__ import annotations

from collections import OrderedDict

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.analysis.metrics.histograms import OVERFLOW

FIELDS = ("value", "calls", "total_ns", "errors")
_KEYS = ["source", "kind", "name"]
COLUMNS = [*_KEYS, "device", *FIELDS]

_MAX_NAMES = 200  # At up to three series each, they leave most of the limit to the histograms.
_MAX_REMEMBERED = 100_000  # Beyond this, those of the sources longest unheard are forgotten.
_NOTHING = (0.0,) * len(FIELDS)


class CounterSums:
    """A row holds its source's running total, so only the rise since the last one is added."""

    def __init__(self) -> None:
        self.sums: dict[tuple[str, str], list[float]] = {}  # FIELDS, by kind and name.
        self._seen: OrderedDict[tuple[str, ...], tuple[float, ...]] = OrderedDict()

    def add(self, rows: pa.RecordBatch) -> None:
        keys = {key: rows.column(key).cast(pa.string()) for key in _KEYS}
        # Gauges cannot be summed, and a device's counters, which are scraped, may be reset.
        wanted = pc.and_(
            pc.is_in(keys["kind"], pa.array(["counter", "wait"])),
            rows.column("device").cast(pa.string()).is_null(),
        )
        highest = (
            pa.table(keys | {name: rows.column(name) for name in FIELDS})
            .filter(wanted)
            .group_by(_KEYS, use_threads=False)
            .aggregate([(name, "max") for name in FIELDS])
            .select([*_KEYS, *(f"{name}_max" for name in FIELDS)])
        )
        for source, kind, name, *totals in zip(*highest.to_pydict().values(), strict=True):
            name = name or ""
            before = self._seen.pop((source, kind, name), _NOTHING)
            now = tuple(max(old, new or 0) for old, new in zip(before, totals, strict=True))
            self._seen[source, kind, name] = now
            if len(self._seen) > _MAX_REMEMBERED:
                self._seen.popitem(last=False)
            if (kind, name) not in self.sums and len(self.sums) >= _MAX_NAMES:
                name = OVERFLOW
            sums = self.sums.setdefault((kind, name), list(_NOTHING))
            for index, (old, new) in enumerate(zip(before, now, strict=True)):
                sums[index] += new - old
