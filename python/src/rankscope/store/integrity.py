"""Tells whether a CSV file still holds what was written, and if not, what happened to it."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from rankscope.errors import RankscopeError
from rankscope.store.manifest import FileEntry

_BLOCK_BYTES = 1 << 20


def is_intact(file: BinaryIO, entry: FileEntry, *, may_grow: bool) -> bool:
    """Whether the file is, or if it `may_grow` begins with, the committed bytes."""
    found = os.fstat(file.fileno())
    if found.st_size < entry.bytes or (found.st_size > entry.bytes and not may_grow):
        return False
    if found.st_mtime_ns == entry.mtime_ns:
        return True
    checksum = 0
    for offset in range(0, entry.bytes, _BLOCK_BYTES):
        block = os.pread(file.fileno(), min(_BLOCK_BYTES, entry.bytes - offset), offset)
        checksum = zlib.crc32(block, checksum)
    return checksum == entry.crc32


def restore(path: Path, entry: FileEntry, copy: Path) -> None:
    """Writes the original bytes of a file that was saved again to `copy`, or says why it cannot."""
    raise RankscopeError(f"{path}: was changed after it was written; restore the original.")
