"""Tells whether a file still holds what was written.

A CSV file that another program saved again is read and written as we would write it. If that
gives the committed checksum, only its quoting or line ends had changed. Nothing else is accepted.
"""

from __future__ import annotations

import csv
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rankscope.errors import RankscopeError
from rankscope.store import csv_text
from rankscope.store.manifest import FileEntry
from rankscope.store.schema import TABLES

_BLOCK_BYTES = 1 << 20
_ALWAYS_CHECKED_BYTES = 16 << 20  # Below this a checksum is quick, and surer than a time stamp.
_CELLS = {
    "int": r"(?:-?[0-9]+)?",
    "float": r"(?:-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?|-?inf)?",
    "text": r'(?:[^",\udc80-\udcff]*|"(?:[^"\udc80-\udcff]|"")*")',
}


def is_intact(file: BinaryIO, entry: FileEntry, *, may_grow: bool) -> bool:
    """Whether the file is, or if it `may_grow` begins with, the committed bytes."""
    found = os.fstat(file.fileno())
    if found.st_size < entry.bytes or (found.st_size > entry.bytes and not may_grow):
        return False
    if found.st_mtime_ns == entry.mtime_ns and entry.bytes > _ALWAYS_CHECKED_BYTES:
        return True
    return checksum(file, entry.bytes) == entry.crc32


def chunks(file: BinaryIO, end: int, start: int = 0) -> Iterator[bytes]:
    for offset in range(start, end, _BLOCK_BYTES):
        yield os.pread(file.fileno(), min(_BLOCK_BYTES, end - offset), offset)


def checksum(file: BinaryIO, size: int) -> int:
    value = 0
    for chunk in chunks(file, size):
        value = zlib.crc32(chunk, value)
    return value


def restore(path: Path, entry: FileEntry, copy: Path) -> None:
    """Writes the original bytes of a file that was saved again to `copy`, or says why it cannot."""
    if path.suffix != ".csv":
        raise _changed(path, "its size or checksum differs")
    for crlf in (b"\n", b"\r\n"):  # Within text, one may be a changed line end or the text's own.
        lines = 0
        with open(path, "rb") as file, open(copy, "w+b") as out:
            for line in as_written(path, file, entry):
                out.write(line.replace(b"\r\n", crlf))
                lines += 1
            out.flush()
            if (out.tell(), checksum(out, out.tell())) == (entry.bytes, entry.crc32):
                return
    # A checksum does not say where.
    rows = f"it has {max(lines - 1, 0):,} rows of {entry.rows:,}"
    missing = ", so some are missing" if lines - 1 < entry.rows else ", and its checksum differs"
    raise _changed(path, rows + missing)


def as_written(path: Path, file: BinaryIO, entry: FileEntry) -> Iterator[bytes]:
    """The header and rows in our own quoting. Raises at the first that we cannot have written."""
    types = {column.name: column.type for column in TABLES[entry.table].columns}
    row_form = re.compile(",".join(_CELLS[types.get(name, "text")] for name in entry.columns))
    form = re.compile(re.escape(",".join(entry.columns)))
    csv.field_size_limit(max(csv.field_size_limit(), csv_text.MAX_LINE_BYTES))
    with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="") as text:
        rows = csv.reader(text)
        try:
            for cells in rows:
                if not "".join(cells).strip():
                    continue
                line = ",".join(map(csv_text.quoted, cells))
                if not form.fullmatch(line):
                    shown = ",".join(cells)[:200]
                    raise _changed(path, f"line {rows.line_num:,} reads {shown!r}")
                form = row_form
                yield f"{line}\n".encode()
        except csv.Error as error:
            raise _changed(path, f"line {rows.line_num:,} is not CSV ({error})") from None


def _changed(path: Path, where: str) -> RankscopeError:
    return RankscopeError(
        f"{path}: was changed after rankscope wrote it: {where}. "
        "Restore the original, and edit only copies outside the run folder."
    )
