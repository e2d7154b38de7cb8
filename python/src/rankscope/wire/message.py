"""One message: its header parsed and checked, its rows left as bytes.

This runs for every message, so it does only what costs the same however many rows there are.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

TOPIC_PREFIX = b"rankscope/1/"
ACKED_TOPIC = TOPIC_PREFIX + b"acked/"
MAX_MESSAGE_BYTES = 16 << 20

# Leaves room to add counts up, and to subtract times, within 64 bits.
_MAX_INTEGER = 1 << 62
_CPU_TOTALS = ("cpu_ns", "cpu_wait_ns", "major_faults")
_SOURCE = re.compile("[0-9a-f]{16}")


class WireError(Exception):
    """A message that breaks the format. `reason` is the name under which it is counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(slots=True)
class Process:
    host: str | None
    pid: int | None
    program: str | None
    role: str | None
    ranks: list[int]
    attempt: int | None
    started_ns: int | None
    clock_id: str | None
    clock_base_ns: int | None
    collectors: int | None = None
    first_collector: str | None = None


@dataclass(slots=True)
class Vitals:
    """What a heartbeat or a goodbye says about its source."""

    time_ns: int
    progress_ns: int | None
    recorded: int
    clock_max_ns: int | None
    process: Process
    notes: dict[str, str]
    cpu: dict[str, int | None]  # Empty from a source that does not say.
    ended_ns: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    died: bool = False


@dataclass(slots=True)
class Message:
    """In a heartbeat, `seq` and `first_row` hold `oldest` and `rows_before`."""

    type: str
    source: str
    seq: int
    first_row: int
    rows: int
    size: int
    header: dict[str, Any]
    payload: bytes

    def dropped(self) -> dict[str, int]:
        counts = _object(self.header, "dropped")
        for reason in counts:
            count(counts, reason)
        if sum(counts.values()) > _MAX_INTEGER:
            raise _bad("dropped", "a set of counts")
        return counts

    def vitals(self) -> Vitals:
        header = self.header
        process = _object(header, "process")
        ranks = process.get("ranks") or []
        if type(ranks) is not list or not all(map(_is_integer, ranks)):
            raise _bad("ranks", "a list of integers")
        notes = _object(header, "notes")
        if not all(type(note) is str for note in notes.values()):
            raise _bad("notes", "an object of strings")
        cpu = _object(header, "cpu")
        return Vitals(
            time_ns=count(header, "time_ns"),
            progress_ns=_integer(header, "progress_ns"),
            recorded=count(header, "recorded"),
            clock_max_ns=_integer(header, "clock_max_ns"),
            process=Process(
                host=_text(process, "host"),
                pid=_integer(process, "pid"),
                program=_text(process, "program"),
                role=_text(process, "role"),
                ranks=ranks,
                attempt=_integer(process, "attempt"),
                started_ns=_integer(process, "started_ns"),
                clock_id=_text(process, "clock_id"),
                clock_base_ns=_integer(process, "clock_base_ns"),
                collectors=_integer(process, "collectors"),
                first_collector=_text(process, "first_collector"),
            ),
            notes=notes,
            cpu={key: _integer(cpu, key) for key in _CPU_TOTALS} if cpu else {},
            ended_ns=_integer(header, "ended_ns"),
            exit_code=_integer(header, "exit_code"),
            signal=_text(header, "signal"),
            died=header.get("died") is True,
        )


def parse_frames(frames: list[bytes]) -> Message:
    """Parses a message as ZeroMQ delivers it."""
    topic = frames[0]
    if not topic.startswith(TOPIC_PREFIX):
        if topic.startswith(b"rankscope/"):
            raise WireError("wrong_version", f"the topic {topic[:40]!r} is not of wire format 1")
        raise WireError("malformed", "the topic does not begin with rankscope/")
    if len(frames) != 3:
        raise WireError("malformed", f"{len(frames)} frames in place of 3")
    return parse_message(frames[1], frames[2])


def parse_message(raw_header: bytes, payload: bytes) -> Message:
    """Checks only what says whose message this is, and which.

    The rest is checked when it is used, so that a batch with bad contents still has a number.
    """
    if len(raw_header) > MAX_MESSAGE_BYTES:
        raise oversize(len(raw_header) + len(payload))
    try:
        header = json.loads(raw_header.decode())
        if b"\\ud" in raw_header or b"\\uD" in raw_header:
            json.dumps(header, ensure_ascii=False).encode()  # JSON can spell half a surrogate pair.
    except (ValueError, RecursionError):
        raise WireError("malformed", "the header is not JSON in UTF-8") from None
    if type(header) is not dict:
        raise WireError("malformed", "the header is not a JSON object")
    source = header.get("source")
    if type(source) is not str or not _SOURCE.fullmatch(source):
        raise _bad("source", "16 lower-case hex digits")
    kind = header.get("type")
    if kind == "heartbeat":
        seq, first_row, rows = count(header, "oldest"), count(header, "rows_before"), 0
    elif kind in ("batch", "goodbye"):
        seq, first_row = count(header, "seq"), count(header, "first_row")
        rows = count(header, "rows")
    else:
        raise _bad("type", "batch, heartbeat or goodbye")
    if seq == 0 or first_row + rows > _MAX_INTEGER:
        raise WireError("malformed", "the message's numbering is out of range")
    size = len(raw_header) + len(payload)
    return Message(kind, source, seq, first_row, rows, size, header, payload)


def oversize(size: int) -> WireError:
    return WireError("oversize", f"{size:,} bytes is over the limit of 16 MiB for a message")


def count(holder: dict[str, Any], key: str) -> int:
    value = holder.get(key)
    if type(value) is not int or not 0 <= value < _MAX_INTEGER:
        raise _bad(key, "a count")
    return value


def _is_integer(value: object) -> bool:
    return type(value) is int and -_MAX_INTEGER < value < _MAX_INTEGER


def _integer(holder: dict[str, Any], key: str) -> int | None:
    value = holder.get(key)
    if value is not None and not _is_integer(value):
        raise _bad(key, "an integer")
    return value


def _text(holder: dict[str, Any], key: str) -> str | None:
    value = holder.get(key)
    if value is not None and type(value) is not str:
        raise _bad(key, "a string")
    return value or None


def _object(holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.get(key, {})
    if type(value) is not dict:
        raise _bad(key, "an object")
    return value


def _bad(key: str, wanted: str) -> WireError:
    return WireError("malformed", f"the header's {key[:40]!r} is not {wanted}")
