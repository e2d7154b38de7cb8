"""A list in RANKSCOPE_ENDPOINT, read as the library reads it (src/base/collectors.cc)."""

from __future__ import annotations

import os
import re

_SPACES = " \t\r\n"
_PATHS = ("ipc://", "file://")
_LAST_NUMBER = re.compile(rb"([^.]*?)([0-9]{1,18})([^.0-9]*(?:\..*)?)", re.DOTALL)
_WORD = 2**64


def split_endpoints(text: str) -> list[str]:
    """The entries, unchecked. A path may hold commas, so only a scheme ends it."""
    entries: list[str] = []
    for piece in text.split(","):
        in_path = entries and entries[-1].lstrip(_SPACES).startswith(_PATHS)
        if in_path and not piece.lstrip(_SPACES).startswith((*_PATHS, "tcp://")):
            entries[-1] += f",{piece}"
        else:
            entries.append(piece)
    return entries if len(entries) == 1 else [entry.strip(_SPACES) for entry in entries]


def collector_of_host(host: str, count: int) -> int:
    """Which of `count` collectors a host uses, from 0."""
    name = os.fsencode(host)
    if found := _LAST_NUMBER.fullmatch(name):
        number = int(found[2])
        return (number + _hash(b"%b%d%b" % (found[1], number // count, found[3]))) % count
    return _hash(name) % count


def _hash(text: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in text:
        value = (value ^ byte) * 0x100000001B3 % _WORD
    return (value ^ value >> 32) * 0x9E3779B97F4A7C15 % _WORD >> 32
