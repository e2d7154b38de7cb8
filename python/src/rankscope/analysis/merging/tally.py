"""A GROUP BY whose results over the parts of a run merge into its result over the whole."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rankscope.model.query import Row, select
from rankscope.store.run import Run

Group = list[Any]  # The keys, then the aggregates, as JSON's types.
MILLIONTHS = 10**6


class Aggregate(NamedTuple):
    """Neither function is given a null. `exact_sql` is for results that will not be merged."""

    sql: str
    merge: Callable[[Any, Any], Any]
    read: Callable[[Any], Any] = lambda value: value
    exact_sql: str | None = None


def count(condition: str | None = None) -> Aggregate:
    return Aggregate(f"count(*) FILTER ({condition})" if condition else "count(*)", operator.add)


def distinct(value: str) -> Aggregate:
    """Only for values that each occur in one part."""
    return Aggregate(f"count(DISTINCT {value})", operator.add)


def total(value: str) -> Aggregate:
    return Aggregate(f"sum({value})", operator.add, int)


def millionths(value: str) -> Aggregate:
    """The sum of floating-point values as a whole number, so that their order does not matter."""
    digits = f"replace(sum(try_cast({value} AS DECIMAL(38, 6)))::TEXT, '.', '')"
    return Aggregate(digits, operator.add, int)


def least(value: str) -> Aggregate:
    return Aggregate(f"min({value})", min)


def most(value: str) -> Aggregate:
    return Aggregate(f"max({value})", max)


def last_by(order: str, value: str) -> Aggregate:
    """Both, of the row with the highest `order`."""
    known = f"{order} IS NOT NULL AND {value} IS NOT NULL"
    sql = f"max({{'order': {order}, 'value': {value}}}) FILTER ({known})"
    return Aggregate(sql, max, lambda pair: list(pair.values()))


def union(value: str, limit: int | None = None) -> Aggregate:
    """The values that occur, in order; or the first so many."""
    found = f"list_sort(coalesce(list(DISTINCT {value}) FILTER ({value} IS NOT NULL), []))"
    return Aggregate(f"{found}[1:{limit or -1}]", lambda a, b: sorted({*a, *b})[:limit])


@dataclass(frozen=True)
class Tally:
    keys: tuple[str, ...]
    columns: Mapping[str, Aggregate]

    def of(self, run: Run, rows: str, exact: bool = False) -> list[Group]:
        """`rows` is a table or a query in brackets. With `exact`, percentiles do not merge."""
        aggregates = self.columns.values()
        cells = [*self.keys, *((exact and each.exact_sql) or each.sql for each in aggregates)]
        named = ", ".join(f"{cell} AS cell_{n}" for n, cell in enumerate(cells))
        table = select(run, f"SELECT {named} FROM {rows} GROUP BY {', '.join(self.keys)}")
        columns = [column.to_pylist() for column in table.columns]
        for n, each in enumerate(aggregates, len(self.keys)):
            columns[n] = [None if value is None else each.read(value) for value in columns[n]]
        return [list(group) for group in zip(*columns, strict=True)]

    def row(self, group: Group) -> Row:
        return dict(zip((*self.keys, *self.columns), group, strict=True))

    def group(self, row: Row) -> Group:
        return [row.get(name) for name in (*self.keys, *self.columns)]


class Totals:
    """A tally's groups, merged. It takes over those that it is given, and changes them."""

    def __init__(self, tally: Tally, groups: Iterable[Group] = ()) -> None:
        self.tally = tally
        self.groups: dict[tuple[Any, ...], Group] = {}
        self.add(groups)

    def add(self, groups: Iterable[Group]) -> None:
        keys = len(self.tally.keys)
        merges = list(enumerate((each.merge for each in self.tally.columns.values()), keys))
        for group in groups:
            held = self.groups.setdefault(tuple(group[:keys]), group)
            if held is not group:
                for n, merge in merges:
                    if group[n] is not None:
                        held[n] = group[n] if held[n] is None else merge(held[n], group[n])

    def rows(self) -> list[Row]:
        return [self.tally.row(group) for group in self.groups.values()]


def in_order(*values: Any, largest: float | None = 0) -> tuple[Any, ...]:
    """A key that sorts as `ORDER BY largest DESC, values` does, with nulls last."""
    return tuple((value is None, value) for value in (largest and -largest, *values))
