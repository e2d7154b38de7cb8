"""The SQL that presents a table's files as one view."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from rankscope.store import csv_text
from rankscope.store.schema import TABLES
from rankscope.store.stored_files import Readable

_TYPES = {"text": "VARCHAR", "int": "BIGINT", "float": "DOUBLE"}
_MOST_RANGES = 64  # Each is a scan of its own, and DuckDB limits how many a query may have.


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


def _scan_range(path: str, first: int, end: int) -> str:
    """DuckDB skips the row groups outside it."""
    return (
        f"read_parquet({_path_list([path])}, hive_partitioning = false, file_row_number = true)"
        f" WHERE file_row_number >= {first:d} AND file_row_number < {end:d}"
    )


def view_query(table: str, files: Iterable[Readable], condition: str) -> str:
    """Files with the same columns share one scan. Only escaped columns pay for undoing it."""
    groups: dict[tuple[tuple[str, ...], bool], list[Readable]] = {}
    selects: list[str] = []
    for file in files:
        ranges = file.ranges
        if len(selects) + len(ranges) > _MOST_RANGES:
            ranges = [(0, ranges[-1][1])] if file.has_later_rows else []
        select = _select(table, file.entry.columns, set()) if ranges else ""
        selects += (f"{select} FROM {_scan_range(file.path, *rows)}" for rows in ranges)
        if not ranges:
            key = (tuple(file.entry.columns), file.entry.name.endswith(".parquet"))
            groups.setdefault(key, []).append(file)
    for (columns, parquet), members in groups.items():
        escaped = {name for file in members for name in file.entry.escaped}
        scan = _scan(table, [file.path for file in members], columns, parquet)
        selects.append(f"{_select(table, columns, escaped)} FROM {scan}")
    rows = " UNION ALL ".join(selects) or f"{_select(table, (), set())} WHERE false"
    return f"SELECT * FROM ({rows}) WHERE {condition}"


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
