"""The SQL that presents a table's files as one view."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rankscope.store import csv_text
from rankscope.store.columns import start_columns
from rankscope.store.manifest import FileEntry
from rankscope.store.schema import TABLES

_TYPES = {"text": "VARCHAR", "int": "BIGINT", "float": "DOUBLE"}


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

    def may_hold(self, entry: FileEntry) -> bool:
        if entry.min_ns is None or entry.max_ns is None:
            return self.through_ns is None
        if self.through_ns is not None and (
            entry.min_ns > self.through_ns
            or (self.after_ns is not None and entry.max_ns <= self.after_ns)
        ):
            return False
        return (self.since_ns is None or entry.max_ns >= self.since_ns) and (
            self.until_ns is None or entry.min_ns <= self.until_ns
        )

    def condition(self, table: str) -> str:
        if not start_columns(table):
            return "true" if self.through_ns is None else "false"
        start = end = f"coalesce({', '.join(start_columns(table))})"
        if "duration_ns" in TABLES[table].column_names:
            end = f"{start}::HUGEINT + coalesce(duration_ns, 0)"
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


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _path_list(paths: Iterable[str]) -> str:
    """DuckDB reads every path as a pattern."""
    return "[" + ", ".join(literal(re.sub(r"[*?\[]", r"[\g<0>]", path)) for path in paths) + "]"


def _scan(table: str, paths: list[str], columns: Sequence[str], parquet: bool) -> str:
    if parquet:
        return f"read_parquet({_path_list(paths)}, hive_partitioning = false)"
    known = {column.name: _TYPES[column.type] for column in TABLES[table].columns}
    types = ", ".join(f"{literal(name)}: '{known.get(name, 'VARCHAR')}'" for name in columns)
    return (
        f"read_csv({_path_list(paths)}, columns = {{{types}}}, header = true, auto_detect = false, "
        "delim = ',', quote = '\"', escape = '\"', new_line = '\\n', compression = 'none', "
        f"hive_partitioning = false, max_line_size = {csv_text.MAX_LINE_BYTES})"
    )


def _select(table: str, present: Sequence[str], escaped: set[str]) -> str:
    cells = []
    for column in TABLES[table].columns:
        value = name = f'"{column.name}"'
        if column.name not in present:
            value = f"NULL::{_TYPES[column.type]}"
        elif column.name in escaped:
            value = csv_text.unescape_sql(name)
        cells.append(f"{value} AS {name}")
    return "SELECT " + ", ".join(cells)


def view_query(table: str, files: Iterable[tuple[FileEntry, str]], window: Window) -> str:
    """Files with the same columns share one scan. Only escaped columns pay for undoing it."""
    groups: dict[tuple[tuple[str, ...], bool], list[tuple[FileEntry, str]]] = {}
    for entry, path in files:
        key = (tuple(entry.columns), entry.name.endswith(".parquet"))
        groups.setdefault(key, []).append((entry, path))
    selects = []
    for (columns, parquet), members in groups.items():
        escaped = {name for entry, _ in members for name in entry.escaped}
        scan = _scan(table, [path for _, path in members], columns, parquet)
        selects.append(f"{_select(table, columns, escaped)} FROM {scan}")
    rows = " UNION ALL ".join(selects) or f"{_select(table, (), set())} WHERE false"
    return f"SELECT * FROM ({rows}) WHERE {window.condition(table)}"


def _number(value: int | None) -> str:
    return "NULL::BIGINT" if value is None else f"{value:d}::BIGINT"


def with_true_ranks(query: str, ranks: Mapping[str, Mapping[int | None, int | None]]) -> str:
    """`ranks` has, by source, the true rank for each that it claimed wrongly."""
    values = ", ".join(
        f"({literal(source)}, {_number(claimed)}, {_number(true)})"
        for source, wrong in ranks.items()
        for claimed, true in wrong.items()
    )
    return (
        "SELECT t.* REPLACE (if(fix.source IS NULL, t.rank, fix.rank) AS rank)"
        f" FROM ({query}) t LEFT JOIN (VALUES {values}) fix (source, claimed, rank)"
        " ON t.source = fix.source AND t.rank IS NOT DISTINCT FROM fix.claimed"
    )
