"""Which rows of a table are wanted: as a test of blocks, and as SQL that is exact."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from rankscope.store.blocks import KEYS, Blocks
from rankscope.store.columns import start_columns
from rankscope.store.schema import TABLES

Mask: TypeAlias = "npt.NDArray[np.bool_]"


def _meets(
    low: Blocks, high: Blocks, least: int | None, most: int | None, *, wholly: bool = False
) -> Mask:
    """Whether each range from `low` to `high` overlaps that one, or lies `wholly` within it."""
    if wholly:
        low, high = high, low
    found = np.ones(len(low), np.bool_)
    if least is not None:
        found &= high >= least
    if most is not None:
        found &= low <= most
    return found


def _start_sql(table: str) -> str:
    return f"coalesce({', '.join(start_columns(table))})"


def end_sql(table: str) -> str:
    if "duration_ns" in TABLES[table].column_names:
        return f"{_start_sql(table)}::HUGEINT + coalesce(duration_ns, 0)"
    return _start_sql(table)


@dataclass(frozen=True)
class Window:
    """Selects the rows that overlap `since_ns` to `until_ns`, and those that have no time.

    Of these it keeps the ones that end after `after_ns`, and by `through_ns`. A row that has no
    time, or is unfinished, ends after all times.
    """

    since_ns: int | None = None
    until_ns: int | None = None
    after_ns: int | None = None
    through_ns: int | None = None

    def may_hold(self, table: str, blocks: Blocks) -> Mask:
        if not start_columns(table):
            return np.full(len(blocks), self.through_ns is None)
        overlaps, ends = self._tests(blocks, wholly=False)
        if self.through_ns is not None:
            return overlaps & ends
        return (overlaps & (ends | (blocks["unfinished"] > 0))) | (blocks["timeless"] > 0)

    def covers(self, table: str, blocks: Blocks) -> Mask:
        """Of those that `may_hold` rows: whether nothing is gained by reading only a part."""
        if not start_columns(table):
            return np.ones(len(blocks), np.bool_)
        overlaps, ends = self._tests(blocks, wholly=True)
        return overlaps & ends

    def _tests(self, blocks: Blocks, *, wholly: bool) -> tuple[Mask, Mask]:
        from_ns = None if self.after_ns is None else self.after_ns + 1
        first_end, last_end = blocks["first_end_ns"], blocks["last_end_ns"]
        return (
            _meets(blocks["min_ns"], blocks["max_ns"], self.since_ns, self.until_ns, wholly=wholly),
            _meets(first_end, last_end, from_ns, self.through_ns, wholly=wholly),
        )

    def condition(self, table: str) -> str:
        if not start_columns(table):
            return "true" if self.through_ns is None else "false"
        start, end = _start_sql(table), end_sql(table)
        tests = []
        if self.since_ns is not None:
            tests.append(f"coalesce({end} >= {self.since_ns:d}, true)")
        if self.until_ns is not None:
            tests.append(f"coalesce({start} <= {self.until_ns:d}, true)")
        if "status" in TABLES[table].column_names:
            end = f"if(status = 'unfinished', NULL, {end})"
        if self.after_ns is not None:
            tests.append(f"coalesce({end} > {self.after_ns:d}, true)")
        if self.through_ns is not None:
            tests.append(f"{end} <= {self.through_ns:d}")
        return " AND ".join(tests) or "true"


@dataclass(frozen=True)
class Between:
    """Selects the rows whose key, or else whose `time_ns`, is from `least` to `most`."""

    least: int | None
    most: int | None

    def may_hold(self, table: str, blocks: Blocks) -> Mask:
        return _meets(blocks["min_ns"], blocks["max_ns"], self.least, self.most)

    def covers(self, table: str, blocks: Blocks) -> Mask:
        return _meets(blocks["min_ns"], blocks["max_ns"], self.least, self.most, wholly=True)

    def condition(self, table: str) -> str:
        key = " + ".join(f'"{name}"::HUGEINT' for name in KEYS.get(table, ("time_ns",)))
        limits = ((">=", self.least), ("<=", self.most))
        return " AND ".join(f"{key} {op} {n:d}" for op, n in limits if n is not None) or "true"


Selection: TypeAlias = Window | Between
