"""Tells whether a file still holds what was written, and if not, what happened to it.

A CSV file that another program saved again is read leniently and written as we would write it.
If that gives the committed checksum, only its dress had changed. Nothing else is accepted.
"""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.errors import RankscopeError
from rankscope.store import csv_text
from rankscope.store.columns import conform, time_range
from rankscope.store.manifest import FileEntry

_BLOCK_BYTES = 1 << 20
_ALWAYS_CHECKED_BYTES = 16 << 20  # Below this a checksum is quick, and surer than a time stamp.
_HEAD_BYTES = 65536
_BLANK_LINES = re.compile(rb'(?:[ \t,"]*(?:\r\n|\r|\n))*')
_DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_BAD_CELL = re.compile(r"column #(\d+).*conversion error to \w+: invalid value '(.{0,40})", re.S)


def is_intact(file: BinaryIO, entry: FileEntry, *, may_grow: bool) -> bool:
    """Whether the file is, or if it `may_grow` begins with, the committed bytes."""
    found = os.fstat(file.fileno())
    if found.st_size < entry.bytes or (found.st_size > entry.bytes and not may_grow):
        return False
    if found.st_mtime_ns == entry.mtime_ns and entry.bytes > _ALWAYS_CHECKED_BYTES:
        return True
    return checksum(file, entry.bytes) == entry.crc32


def blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The first `size` bytes."""
    for offset in range(0, size, _BLOCK_BYTES):
        yield os.pread(file.fileno(), min(_BLOCK_BYTES, size - offset), offset)


def checksum(file: BinaryIO, size: int) -> int:
    value = 0
    for block in blocks(file, size):
        value = zlib.crc32(block, value)
    return value


def _changed(path: Path, cause: str) -> RankscopeError:
    return RankscopeError(
        f"{path}: was changed after rankscope wrote it: {cause}. "
        "Restore the original, and edit only copies outside the run folder."
    )


def skip_header(path: Path, head: bytes, columns: list[str]) -> int:
    """Checks the header in a file's first bytes, and returns the offset of what follows it."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:4]:
        raise _changed(path, "it is UTF-16, not UTF-8")
    text = head.removeprefix(codecs.BOM_UTF8)
    blank = _BLANK_LINES.match(text)
    text = text[blank.end() :] if blank else text
    if not text:
        raise _changed(path, "it is empty")
    first, *rest = re.split(rb"[\r\n]+", text, maxsplit=1)
    line = first.decode(errors="replace").replace("\0", "")
    names = next(csv.reader(io.StringIO(line)), [])
    if names == columns:
        return len(head) - sum(map(len, rest))
    for delimiter, called in _DELIMITERS.items():
        if line.count(delimiter) > line.count(","):
            raise _changed(path, f"it is separated by {called}, not commas")
    if sorted(names) == sorted(columns):
        raise _changed(path, "its columns are in another order")
    if not {*names} & {*columns}:
        raise _changed(path, f"its first line, {line[:40]!r}, is not the header")
    if missing := [name for name in columns if name not in names]:
        raise _changed(path, f"its header lacks the column {missing[0]}")
    raise _changed(path, "its header has more columns")


def restore(path: Path, entry: FileEntry, copy: Path) -> None:
    """Writes the original bytes of a file that was saved again to `copy`, or says why it cannot."""
    if path.suffix != ".csv":
        raise _changed(path, "its size or checksum differs")
    # Changing the line ends may also have changed those inside of text.
    for undo_crlf in (False, True):
        with open(path, "rb") as file, open(copy, "wb") as out:
            file.seek(skip_header(path, file.read(_HEAD_BYTES), entry.columns))
            try:
                found = _rewrite(file, entry, out, undo_crlf)
            except pa.ArrowInvalid as error:
                raise _changed(path, _parse_cause(str(error), entry.columns)) from None
        if (found.bytes, found.crc32) == (entry.bytes, entry.crc32):
            return
        if found.rows != entry.rows:
            what = "are missing" if found.rows < entry.rows else "were added"
            raise _changed(path, f"rows {what}: it has {found.rows:,} of {entry.rows:,}")
    if (found.min_ns, found.max_ns) != (entry.min_ns, entry.max_ns):
        raise _changed(path, "its timestamps were rounded or edited (spreadsheets keep 15 digits)")
    raise _changed(path, "cells were rounded or edited, or rows were sorted")


def _rewrite(file: BinaryIO, entry: FileEntry, out: BinaryIO, undo_crlf: bool) -> FileEntry:
    head = csv_text.header(entry.columns)
    found = replace(
        entry, bytes=out.write(head), crc32=zlib.crc32(head), rows=0, min_ns=None, max_ns=None
    )
    for batch in csv_text.decode(entry.table, file, entry.columns):
        blank = reduce(pc.and_, map(pc.is_null, batch.columns))
        columns = batch.filter(pc.invert(blank)).columns
        for index, values in enumerate(columns):
            if values.type == pa.string():
                text = pc.replace_substring(values, "\r\n", "\n") if undo_crlf else values
                columns[index] = text.dictionary_encode()
        rows = pa.RecordBatch.from_arrays(columns, entry.columns)
        lines, _ = csv_text.encode(rows)
        found.bytes += out.write(lines)
        found.crc32 = zlib.crc32(lines, found.crc32)
        found.rows += rows.num_rows
        if entry.min_ns is not None:
            found.widen(*time_range(entry.table, conform(entry.table, rows)))
    return found


def _parse_cause(error: str, columns: list[str]) -> str:
    if cell := _BAD_CELL.search(error):
        column, value = columns[int(cell[1])], cell[2].removesuffix("'")
        if re.fullmatch(r"-?[0-9.,]+[eE][+-]?[0-9]+", value):
            what = "timestamps" if column.endswith("_ns") else "numbers"
            return f"its {what} were rounded: {column} holds {value}"
        return f"{column} holds {value!r}, which is not a number as rankscope writes them"
    if "UTF8" in error:
        return "it is no longer UTF-8"
    if row := re.search(r"Expected (\d+) columns, got (\d+)", error):
        return f"a row has {row[2]} cells instead of {row[1]}"
    return error
