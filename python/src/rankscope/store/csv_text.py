"""Rows to CSV and back.

Text that a spreadsheet would run as a formula goes behind a `'`. So does text that begins with a
`'`, which is why dropping one leading `'` undoes the escape exactly.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rankscope.store.columns import arrow_schema
from rankscope.store.csv_lines import Lines, text_scalar

MAX_LINE_BYTES = 4 << 20
_NEVER_IN_UTF8 = b"\xff"

# The last four signs are the full-width ones, which some spreadsheets also take.
_FORMULA = r"^(?:['\t\r\n]|\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
# Semicolons and tabs too: a spreadsheet that splits there could find a formula behind one.
_STRUCTURAL = r'[",;\t\r\n]|^ | $'
_NEEDS_QUOTES = re.compile(_STRUCTURAL)
_SPECIAL = pc.MatchSubstringOptions(f"{_FORMULA}|{_STRUCTURAL}")


def header(columns: Sequence[str]) -> bytes:
    return ",".join(columns).encode() + b"\n"


def quoted(cell: str) -> str:
    """One cell that has its escape already, as `encode` writes it."""
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _as_cells(text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """The text escaped and quoted where it must be; and, if any was escaped, which."""
    if not pc.match_substring_regex(text, options=_SPECIAL).true_count:
        return text, None
    formula = pc.match_substring_regex(text, _FORMULA)
    text = pc.if_else(
        formula, pc.binary_join_element_wise(text_scalar("'"), text, text_scalar("")), text
    )
    doubled = pc.replace_substring(text, '"', '""')
    quoted = pc.binary_join_element_wise(
        text_scalar('"'), doubled, text_scalar('"'), text_scalar("")
    )
    cells = pc.if_else(pc.match_substring_regex(text, _STRUCTURAL), quoted, text)
    return cells, formula if formula.true_count else None


def encode(rows: pa.RecordBatch) -> tuple[pa.Buffer, list[str]]:
    """The lines of rows whose text is dictionary-encoded, and the columns that had an escape."""
    if not rows.num_rows:
        return pa.py_buffer(b""), []
    lines, escaped = assemble(rows)
    return lines.finish(), escaped


def assemble(rows: pa.RecordBatch) -> tuple[Lines, list[str]]:
    """The same of at least one row, yet to be finished.

    This is a collector's main cost, so text is examined once for each dictionary, not each row.
    """
    lines, escaped = Lines(rows.num_rows), []
    words, cells, formulas = pa.nulls(0), pa.nulls(0), None
    for place, (name, values) in enumerate(zip(rows.schema.names, rows.columns, strict=True)):
        lines.add_constant("," if place else "")
        if values.null_count == len(values):
            continue
        if pa.types.is_dictionary(values.type):
            if not words.equals(values.dictionary):  # Columns often share one.
                words = values.dictionary
                cells, formulas = _as_cells(words)
            lines.add_cells(cells, values.indices)
            if formulas is not None and formulas.take(values.indices).true_count:
                escaped.append(name)
        elif pa.types.is_floating(values.type):
            lines.add_numbers(pc.if_else(pc.is_nan(values), pa.scalar(None, values.type), values))
        else:
            lines.add_numbers(values)
    lines.add_constant("\n")
    return lines, escaped


def to_csv(rows: pa.Table) -> bytes:
    """Any table as a whole file, with the same care for its text."""
    columns = [values.combine_chunks() for values in rows.columns]
    columns = [v.dictionary_encode() if v.type == pa.string() else v for v in columns]
    lines, _ = encode(pa.RecordBatch.from_arrays(columns, rows.column_names))
    return header(rows.column_names) + bytes(lines)


def decode(table: str, stream: BinaryIO, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The rows that follow a header. Raises `pa.ArrowInvalid` on what it cannot parse."""
    if not stream.read(1):
        return
    stream.seek(-1, os.SEEK_CUR)
    yield from decode_some(table, stream, columns)


def decode_some(table: str, stream: BinaryIO, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The same of a stream that has at least one row, and need not be able to seek."""
    lines = pa.TransformInputStream(pa.PythonFile(stream, "r"), _hide_nuls)
    for batch in pyarrow.csv.open_csv(lines, **_options(table, columns, columns)):
        cells = [unescaped(_show_nuls(values)) for values in batch.columns]
        yield pa.RecordBatch.from_arrays(cells, schema=batch.schema)


def decode_columns(
    table: str, lines: pa.Buffer, columns: Sequence[str], wanted: Sequence[str]
) -> pa.Table:
    """The `wanted` columns of all lines, null if they lack one. Text keeps its escapes."""
    safe = _hide_nuls(lines)
    rows = pyarrow.csv.read_csv(safe, **_options(table, columns, wanted))
    return rows if safe is lines else pa.table([*map(_show_nuls, rows.columns)], rows.schema.names)


def _hide_nuls(lines: pa.Buffer) -> pa.Buffer:
    """Before version 26, Arrow may miss a comma or a quote that follows a NUL (its GH-50481)."""
    if np.frombuffer(lines, np.uint8).min(initial=1):
        return lines
    return pa.py_buffer(bytes(lines).replace(b"\0", _NEVER_IN_UTF8))


def _show_nuls(values: pa.Array) -> pa.Array:
    if values.type != pa.string():
        return values
    values = pc.replace_substring(values, _NEVER_IN_UTF8, "\0")
    values.validate(full=True)
    return values


def _options(table: str, columns: Sequence[str], wanted: Sequence[str]) -> dict[str, Any]:
    known = arrow_schema(table)
    return {
        "read_options": pyarrow.csv.ReadOptions(
            column_names=list(columns), block_size=MAX_LINE_BYTES, use_threads=False
        ),
        "parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types={
                name: known.field(name).type if name in known.names else pa.string()
                for name in wanted
            },
            include_columns=list(wanted),
            include_missing_columns=True,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    }


def unescaped(values: pa.Array) -> pa.Array:
    if values.type != pa.string():
        return values
    return pc.replace_substring_regex(values, "^'", "", max_replacements=1)


def unescape_sql(column: str) -> str:
    return f"CASE WHEN starts_with({column}, '''') THEN substr({column}, 2) ELSE {column} END"
