"""Finds the files to import, and tells them apart by their first bytes."""

from __future__ import annotations

import enum
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankscope.errors import RankscopeError

MAX_FILE_BYTES = 2 << 30

_HEAD_BYTES = 65536
_INSPECTOR_KEYS = re.compile(r'"(coll_perf|p2p_perf|inspector_output_format_version)"\s*:')
_DUMP_KEYS = re.compile(r'"(pg_config|pg_status|entries|nccl_comm_state|comm_lib_version)"\s*:')


class Kind(enum.Enum):
    MESSAGES = "message file"
    FLIGHT_RECORDER = "Flight Recorder dump"
    INSPECTOR = "NCCL Inspector log"


@dataclass
class Imported:
    files: int = 0  # Those that could be read, new or not.
    rows: int = 0
    repeated_rows: int = 0  # Already in the run, so not added.
    warnings: list[str] = field(default_factory=list)


def source_id(*identity: object) -> str:
    """The same for the same process, so that importing it again finds it."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


def integer(value: Any) -> int:
    """A field that must be a whole number that a column can hold. Some tools write it as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"a {type(value).__name__} is where a number belongs")
    number = int(value)
    if abs(number) >= 2**63 or (isinstance(value, float) and number != value):
        raise ValueError(f"{value!r:.40} is not a 64-bit integer")
    return number


def is_pickle(head: bytes) -> bool:
    return head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")


def kind_of(path: Path) -> Kind | None:
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"rankscope/"):
        return Kind.MESSAGES
    if is_pickle(head):
        return Kind.FLIGHT_RECORDER
    text = head.decode(json.detect_encoding(head), errors="replace")
    if _INSPECTOR_KEYS.search(text):
        return Kind.INSPECTOR
    if text.lstrip().startswith("{") and _DUMP_KEYS.search(text):
        return Kind.FLIGHT_RECORDER
    return None


def _walk(path: Path, out: Path) -> Iterator[Path]:
    if not path.exists():
        raise RankscopeError(f"{path}: no such file or folder.")
    if not path.is_dir():
        yield path
        return
    for found in sorted(path.rglob("*")):
        hidden = any(part.startswith(".") for part in found.relative_to(path).parts)
        if found.is_file() and not hidden and found.resolve().parent != out.resolve():
            yield found


def find_files(paths: Sequence[Path], out: Path) -> tuple[dict[Kind, list[Path]], list[str]]:
    """The files of each kind in or under `paths`, less the run `out`; and why others are left."""
    found: dict[Kind, list[Path]] = {}
    skipped = []
    distinct = {file.resolve(): file for given in paths for file in _walk(given, out)}
    for path in distinct.values():
        try:
            size = path.stat().st_size
            if not path.is_file():
                skipped.append(f"{path}: is not a regular file; save it to one first.")
            elif size > MAX_FILE_BYTES:
                skipped.append(f"{path}: is over the limit of 2 GiB for an imported file.")
            elif kind := kind_of(path):
                found.setdefault(kind, []).append(path)
            elif size:
                kinds = ", ".join(kind.value for kind in Kind)
                skipped.append(f"{path}: is none of these: {kinds}.")
            else:
                skipped.append(f"{path}: is empty.")
        except OSError as error:
            skipped.append(f"{path}: cannot be read: {error.strerror}.")
    return found, skipped
