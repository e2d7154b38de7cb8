"""Turns packed rows into Arrow tables.

`Decoder.split` cuts a message into parts without looking at a row. `decode` then joins the parts
of many messages that have one layout, so numpy's cost for a call is paid once for all of them.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from rankscope.wire.message import MAX_MESSAGE_BYTES, Message, WireError, count, oversize

# Rows refer to strings by number, so a small message can stand for terabytes of text.
MAX_TEXT_BYTES = 256 << 20
MAX_ROW_TEXT_BYTES = 1 << 20

# Enough to hide the cost of each call, while the arrays still fit in the processor's cache.
_GROUP_ROWS = 32768

_FIELD = re.compile(r"([^:]+):([a-z]([1-9][0-9]{0,5}))")
_NUMPY_TYPES = {"i16": "<i2", "i32": "<i4", "i64": "<i8", "f64": "<f8", "s16": "<u2"}
_LETTERS_FOR = {"int": "i", "float": "if", "text": "s"}


@dataclass(frozen=True, eq=False)
class Layout:
    """How one table's rows are packed. `dtype` names only the fields that are wanted."""

    table: str
    width: int
    dtype: np.dtype[np.void] | None  # None for a table that is not wanted.


@dataclass(slots=True)
class Part:
    """One table of one message."""

    layout: Layout
    rows: int
    data: memoryview
    strings: list[Any]
    source: str


class Decoder:
    """`wanted` gives each table's columns and their types: `int`, `float` or `text`."""

    def __init__(self, wanted: Mapping[str, Mapping[str, str]]) -> None:
        self._wanted = wanted
        self._layout = functools.lru_cache(maxsize=256)(self._parse_layout)

    def split(self, message: Message) -> list[Part]:
        """The message's rows, less those of tables that are not wanted."""
        if message.size > MAX_MESSAGE_BYTES:
            raise oversize(message.size)
        tables, strings = message.header.get("tables", []), message.header.get("strings", [])
        if type(tables) is not list or type(strings) is not list:
            raise _undecodable("its tables or its strings are not a list")
        payload = memoryview(message.payload)
        parts = []
        offset = total = 0
        for table in tables:
            if type(table) is not dict:
                raise _undecodable("a table is not an object")
            name, fields, rows = table.get("name"), table.get("fields"), count(table, "rows")
            if type(name) is not str or type(fields) is not str or len(name + fields) > 1 << 14:
                raise _undecodable("a table's name or fields are missing, or too long")
            if rows:
                layout = self._layout(name, fields)
                end = offset + rows * layout.width
                if layout.dtype is not None:
                    parts.append(Part(layout, rows, payload[offset:end], strings, message.source))
                offset = end
                total += rows
        if offset != len(payload):
            raise _undecodable(f"its tables take {offset:,} bytes, its payload {len(payload):,}")
        if message.type == "batch" and total != message.rows:
            raise _undecodable(f"it claims {message.rows:,} rows, and its tables {total:,}")
        return parts

    def _parse_layout(self, table: str, fields: str) -> Layout:
        columns = self._wanted.get(table, {})
        found: dict[str, tuple[str, int]] = {}
        width = 0
        for field in fields.split(","):
            match = _FIELD.fullmatch(field)
            if not match or int(match[3]) % 8:
                raise _undecodable(f"the field {field[:40]!r} is not name:type")
            name, kind = match[1], match[2]
            if name in columns and kind in _NUMPY_TYPES:
                if name in found or kind[0] not in _LETTERS_FOR[columns[name]]:
                    raise _undecodable(f"{table}.{name} is repeated, or cannot be {kind}")
                found[name] = (_NUMPY_TYPES[kind], width)
            width += int(match[3]) // 8
        if not columns:
            return Layout(table, width, None)
        dtype = np.dtype(
            {
                "names": list(found),
                "formats": [kind for kind, _ in found.values()],
                "offsets": [offset for _, offset in found.values()],
                "itemsize": width,
            }
        )
        return Layout(table, width, dtype)


def decode(
    parts: Iterable[Part], on_bad: Callable[[Part, WireError], None]
) -> Iterator[tuple[str, pa.Table]]:
    """Yields named tables, each of many parts with one layout, and reports the parts that are bad.

    A table has a `source` column, and its text is dictionary-encoded. A column that is null in
    every row is left out.
    """
    groups = _group(parts)[::-1]
    while groups:
        group = groups.pop()
        try:
            table = _decode_alike(group[0].layout, group)
        except WireError as error:
            if len(group) == 1:
                on_bad(group[0], error)
            else:  # Halving finds the bad ones without slowing the usual case.
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        else:
            yield group[0].layout.table, table


def _group(parts: Iterable[Part]) -> list[list[Part]]:
    groups: list[list[Part]] = []
    filling: dict[Layout, tuple[list[Part], int]] = {}
    for part in parts:
        group, rows = filling.get(part.layout, ([], _GROUP_ROWS))
        if rows >= _GROUP_ROWS:
            group, rows = [], 0
            groups.append(group)
        group.append(part)
        filling[part.layout] = group, rows + part.rows
    return groups


def _decode_alike(layout: Layout, parts: Sequence[Part]) -> pa.Table:
    rows = np.frombuffer(b"".join([part.data for part in parts]), layout.dtype)
    counts = np.array([part.rows for part in parts])
    sources = pa.array([part.source for part in parts], pa.string()).dictionary_encode()
    owners = np.repeat(sources.indices.to_numpy(), counts)
    columns = {"source": pa.DictionaryArray.from_arrays(owners, sources.dictionary, safe=False)}
    fields = {name: rows[name].copy() for name in rows.dtype.names or ()}  # Contiguous, aligned.
    text = {name: values for name, values in fields.items() if values.dtype.kind == "u"}
    columns |= _text_columns(text, parts, counts)
    for name, values in fields.items():
        if name not in text and (column := _numbers(values)) is not None:
            columns[name] = column
    return pa.table(columns)


def _numbers(values: npt.NDArray[Any]) -> pa.Array | None:
    nulls = np.isnan(values) if values.dtype.kind == "f" else values == np.iinfo(values.dtype).min
    return _array(values, nulls)


def _array(values: npt.NDArray[Any], nulls: npt.NDArray[np.bool_]) -> pa.Array | None:
    """Shares the memory of `values`. None if they are all null."""
    null_count = int(np.count_nonzero(nulls))
    if null_count == len(values):
        return None
    validity = pa.py_buffer(np.packbits(~nulls, bitorder="little")) if null_count else None
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)], null_count
    )


def _text_columns(
    fields: Mapping[str, npt.NDArray[Any]], parts: Sequence[Part], counts: npt.NDArray[Any]
) -> dict[str, pa.Array]:
    """Renumbers each part's strings into one dictionary, which all the columns share."""
    merged: list[Any] = []
    for part in parts:
        merged.append("")  # Where this part's nulls point. The first gives "" the code 0.
        merged += part.strings
    if set(map(type, merged)) != {str}:
        raise _undecodable("one of its strings is not a string")
    encoded = pa.array(merged, pa.string()).dictionary_encode()
    code_of = encoded.indices.to_numpy()
    sizes = np.array([len(part.strings) for part in parts])
    first_rows = np.cumsum(counts) - counts
    bases = np.repeat(np.cumsum(sizes + 1) - sizes - 1, counts)

    coded = {}
    for name, numbers in fields.items():
        highest = np.maximum.reduceat(numbers, first_rows)
        if (highest > sizes).any():
            raise _undecodable("a row refers to a string that is not there")
        if highest.any():
            coded[name] = code_of.take(bases + numbers)
    _check_text_size(list(coded.values()), pc.binary_length(encoded.dictionary).to_numpy())
    return {
        name: pa.DictionaryArray.from_arrays(indices, encoded.dictionary, safe=False)
        for name, codes in coded.items()
        if (indices := _array(codes, codes == 0)) is not None
    }


def _check_text_size(columns: Sequence[npt.NDArray[Any]], lengths: npt.NDArray[Any]) -> None:
    if not columns:
        return
    widest_row = int(lengths.max()) * len(columns)
    if widest_row <= MAX_ROW_TEXT_BYTES and widest_row * len(columns[0]) <= MAX_TEXT_BYTES:
        return
    row_bytes = np.sum([lengths.take(codes) for codes in columns], axis=0, dtype=np.int64)
    if row_bytes.max() > MAX_ROW_TEXT_BYTES:
        raise WireError("oversize", "a row's text is over the limit of 1 MiB")
    if row_bytes.sum() > MAX_TEXT_BYTES:
        raise WireError("oversize", "its rows' text is over the limit of 256 MiB")


def _undecodable(why: str) -> WireError:
    return WireError("undecodable", why)
