"""Reads the files that `FileSink` and the spool write."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from rankscope.wire.message import MAX_MESSAGE_BYTES, Message, WireError, oversize, parse_message

MAGIC_PREFIX = b"rankscope/"
MAGIC = MAGIC_PREFIX + b"1\n"

_FRAME = struct.Struct("<III")


def read_messages(file: BinaryIO) -> Iterator[Message | WireError]:
    """Yields each message, or what is wrong with it. Stops where the next cannot be found."""
    magic = file.read(len(MAGIC))
    if magic != MAGIC:
        if MAGIC.startswith(magic):
            yield _cut_short(0)
        elif magic.startswith(MAGIC_PREFIX):
            yield WireError("wrong_version", "it is not of format 1; upgrade rankscope")
        else:
            yield WireError("malformed", "it does not begin as a message file does")
        return
    offset = len(MAGIC)
    while frame := file.read(_FRAME.size):
        if len(frame) < _FRAME.size:
            yield _cut_short(offset)
            return
        header_size, payload_size, checksum = _FRAME.unpack(frame)
        size = header_size + payload_size
        if size > MAX_MESSAGE_BYTES:
            yield oversize(size)
            return
        if header_size == 0:  # A file system that crashed can leave a tail of zeros.
            yield _cut_short(offset)
            return
        header, payload = file.read(header_size), file.read(payload_size)
        if len(header) + len(payload) < size:
            yield _cut_short(offset)
            return
        if zlib.crc32(payload, zlib.crc32(header)) != checksum:
            yield WireError("corrupt", f"the message at byte {offset:,} fails its checksum")
        else:
            try:
                yield parse_message(header, payload)
            except WireError as error:
                yield error
        offset += _FRAME.size + size


def _cut_short(offset: int) -> WireError:
    return WireError("truncated", f"the message at byte {offset:,} is cut short")
