"""A table's rows as Arrow: its schema, rows fitted to it, and their times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.store.schema import TABLES

Rows: TypeAlias = "pa.Table | pa.RecordBatch | Sequence[Mapping[str, Any]]"

# The tables whose rows are replaced, source by source, and not appended.
REPLACED = ("communicators", "pending", "threads")
# Those that a commit rewrites whole.
SNAPSHOTS = ("sources", *REPLACED)
# Those that grow by what heartbeats say. Their rows are no part of a source's totals.
UNCOUNTED = ("clocks", "cpu")

_TYPES = {"text": pa.string(), "int": pa.int64(), "float": pa.float64()}
_ENCODED_TYPES = _TYPES | {"text": pa.dictionary(pa.int32(), pa.string())}


@cache
def arrow_schema(table: str) -> pa.Schema:
    return pa.schema([(column.name, _TYPES[column.type]) for column in TABLES[table].columns])


def _from_dicts(table: str, rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    try:
        return pa.Table.from_pylist(list(rows), schema=arrow_schema(table))
    except UnicodeEncodeError:  # JSON and file names can carry lone surrogates.
        cleaned = [
            {k: v.encode(errors="replace").decode() if isinstance(v, str) else v for k, v in pairs}
            for pairs in (row.items() for row in rows)
        ]
        return pa.Table.from_pylist(cleaned, schema=arrow_schema(table))


def _fit(values: pa.Array | pa.ChunkedArray, wanted: pa.DataType) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if values.type == wanted != pa.string():
        return values
    if wanted != pa.string():
        return values.cast(wanted, safe=wanted != pa.float64())
    if pa.types.is_dictionary(values.type) and values.type.value_type == wanted:
        return values
    return values.cast(wanted).dictionary_encode()


def conform(table: str, rows: Rows) -> pa.RecordBatch:
    """The rows with exactly the table's columns. Text is dictionary-encoded."""
    data = rows if isinstance(rows, pa.Table | pa.RecordBatch) else _from_dicts(table, rows)
    given = dict(zip(data.schema.names, data.columns, strict=True))
    columns = {
        column.name: _fit(given[column.name], _TYPES[column.type])
        if column.name in given
        else pa.nulls(data.num_rows, _ENCODED_TYPES[column.type])
        for column in TABLES[table].columns
    }
    return pa.RecordBatch.from_pydict(columns)


def plain(table: str, rows: Rows) -> pa.Table:
    """The rows with exactly the table's columns, and its plain types."""
    return pa.Table.from_batches([conform(table, rows)]).cast(arrow_schema(table))


def start_columns(table: str) -> list[str]:
    """The columns that place a row in time; the first that is not null counts."""
    names = TABLES[table].column_names
    return [name for name in ("time_ns", "start_ns", "enqueue_ns") if name in names]


def time_range(table: str, rows: pa.RecordBatch) -> tuple[int | None, int | None]:
    """From the earliest start to the latest end."""
    names = start_columns(table)
    if not names:
        return None, None
    start = end = pc.coalesce(*(rows.column(name) for name in names))
    if "duration_ns" in rows.schema.names:
        end = pc.add(start, rows.column("duration_ns").fill_null(pa.scalar(0, pa.int64())))
    return pc.min(start).as_py(), pc.max(end).as_py()


def rows_by_source(source: pa.DictionaryArray) -> dict[str, int]:
    counted = pc.value_counts(source.indices)
    names = source.dictionary.take(counted.field("values")).to_pylist()
    counts: dict[str, int] = {}
    for name, count in zip(names, counted.field("counts").to_pylist(), strict=True):
        counts[name] = counts.get(name, 0) + count
    return counts
