"""Rows to CSV and back.

Text that a spreadsheet would run as a formula goes behind a `'`. So does text that begins with a
`'`, which is why dropping one leading `'` undoes the escape exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rankscope.store.columns import arrow_schema

# The last four signs are the full-width ones, which some spreadsheets also take.
_NEEDS_ESCAPE = r"^(?:['\t\r\n]|\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_WRITE = pyarrow.csv.WriteOptions(include_header=False, batch_size=4096)
MAX_LINE_BYTES = 4 << 20


def header(columns: Sequence[str]) -> bytes:
    return ",".join(columns).encode() + b"\n"


def _escape(text: pa.Array) -> tuple[pa.Array, bool]:
    """Also makes empty text null, since a CSV cell cannot be relied on to tell them apart."""
    risky = pc.match_substring_regex(text, _NEEDS_ESCAPE)
    escaped = bool(risky.true_count)
    if escaped:
        text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if empty.true_count else text, escaped


def encode(rows: pa.RecordBatch) -> tuple[pa.Buffer, list[str]]:
    """The lines of conformed rows, and the columns in which text was escaped."""
    columns, escaped = {}, []
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        if pa.types.is_dictionary(values.type):
            dictionary, changed = _escape(values.dictionary)
            values = dictionary.take(values.indices)
            if changed:
                escaped.append(name)
        elif pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        columns[name] = values
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.RecordBatch.from_pydict(columns), sink, _WRITE)
    return sink.getvalue(), escaped


def to_csv(rows: pa.Table) -> bytes:
    """Any table as a whole file, with the same care for its text."""
    columns = [values.combine_chunks() for values in rows.columns]
    columns = [v.dictionary_encode() if v.type == pa.string() else v for v in columns]
    lines, _ = encode(pa.RecordBatch.from_arrays(columns, rows.column_names))
    return header(rows.column_names) + bytes(lines)


def _skip_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(' \t,"') else "skip"


def decode(table: str, stream: BinaryIO, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The rows of a file, header first. Raises `pa.ArrowInvalid` on what it cannot parse."""
    known = arrow_schema(table)
    types = {n: known.field(n).type if n in known.names else pa.string() for n in columns}
    reader = pyarrow.csv.open_csv(
        stream,
        read_options=pyarrow.csv.ReadOptions(block_size=MAX_LINE_BYTES, use_threads=False),
        parse_options=pyarrow.csv.ParseOptions(
            newlines_in_values=True, invalid_row_handler=_skip_blank
        ),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True
        ),
    )
    for batch in reader:
        cells = [
            pc.replace_substring_regex(values, "^'", "", max_replacements=1)
            if values.type == pa.string()
            else values
            for values in batch.columns
        ]
        yield pa.RecordBatch.from_arrays(cells, schema=batch.schema)


def unescape_sql(column: str) -> str:
    return f"CASE WHEN starts_with({column}, '''') THEN substr({column}, 2) ELSE {column} END"
