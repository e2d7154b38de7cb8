"""Reads one NCCL Inspector log: a JSON object for each finished call."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

from rankscope.importers.files import Input, integer

MAX_BAD_LINES = 1000

_MAX_RECORD_CHARS = 1 << 20
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]\ufeff]*")  # They may have been put in an array.
_NEXT_RECORD = re.compile(r"\n[ \t]*\{")
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "allgatherv": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "alltoallv": "all_to_all",
}
# For these the log has one rank's share, where nccl-tests prints the total.
_SHARED = {"all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"}
_TIMERS = {"kernel_gpu": "kernel", "kernel_cpu": "host", "collective_cpu": "host"}


@dataclass
class Damage:
    lines: list[int] = field(default_factory=list)
    gave_up_at: int | None = None  # The line from which on nothing was read.


def read_log(given: Input, damage: Damage) -> Iterator[dict[str, Any]]:
    """Rows of `collectives`, with `host`, `pid` and `logged_ns`."""
    text = io.TextIOWrapper(given.file, given.encoding, errors="replace")
    # Format 4.3 has `header` and `metadata` once, before each batch of calls.
    batch: dict[str, Any] = {}
    for number, record in _records(text, damage):
        try:
            row = _row(batch | record)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            batch = {}  # This line may have begun another communicator's batch.
            damage.lines.append(number)
            if len(damage.lines) >= MAX_BAD_LINES:
                damage.gave_up_at = number
                return
        else:
            if row is not None:
                yield row
            elif "header" in record:
                batch = {key: record[key] for key in ("header", "metadata") if key in record}


def _records(text: TextIO, damage: Damage) -> Iterator[tuple[int, Any]]:
    """Each JSON value with its first line, however they are laid out. None for a damaged one."""
    decode = json.JSONDecoder().raw_decode
    held, start, line, more = "", 0, 1, True
    while True:
        if more and len(held) - start < _MAX_RECORD_CHARS:
            block = text.read(_MAX_RECORD_CHARS)
            held, start, more = held[start:] + block, 0, bool(block)
        if start == len(held):
            return
        if (gap := _BETWEEN_RECORDS.match(held, start)) and gap.end() > start:
            end = gap.end()
        else:
            try:
                record, end = decode(held, start)
            except (ValueError, RecursionError):
                yield line, None
                if not (following := _NEXT_RECORD.search(held, start)):
                    damage.gave_up_at = line if more and text.read(1) else None
                    return
                end = following.end() - 1
            else:
                yield line, record
        line += held.count("\n", start, end)
        start = end


def _ns(microseconds: Any) -> int:
    if isinstance(microseconds, float):
        return integer(round(microseconds * 1000))
    return integer(integer(microseconds) * 1000)


def _row(record: dict[str, Any]) -> dict[str, Any] | None:
    header, metadata = record["header"], record["metadata"]
    prefix = "coll" if "coll_perf" in record else "p2p"
    call = record.get(f"{prefix}_perf")
    if call is None:
        return None  # Statistics of the Inspector itself.
    name = call[prefix].strip().lower()
    kind = _KINDS.get(name, name)
    if not kind or ("p2p_peer" in call) != (kind in ("send", "recv")):
        raise ValueError("a call needs a name, and has a peer only if it is a send or a receive")
    ranks, size = integer(header["n_ranks"]), integer(call[f"{prefix}_msg_size_bytes"])
    duration_ns = _ns(call[f"{prefix}_exec_time_us"])
    logged_ns = _ns(metadata["dump_timestamp_us"])

    trace = call.get("event_trace_ts") or {}
    enqueue_ns = _ns(trace.get(f"{prefix}_start_ts", 0)) or None
    channels = [
        (_ns(event["kernel_start_ts"]), _ns(event["kernel_stop_ts"]))
        for event in trace.get("kernel_events") or ()
        if event.get("kernel_start_ts") and event.get("kernel_stop_ts")
    ]
    start_ns = None  # `logged_ns` is when a whole batch was written, by default at exit.
    if channels:
        # The log's own figure is the longest channel's, which hides one that began late.
        start_ns = min(start for start, _ in channels)
        duration_ns = max(duration_ns, max(stop for _, stop in channels) - start_ns)
    comm_id = str(header["id"])
    label = header.get("comm_name")
    return {
        "host": str(metadata["hostname"]),
        "pid": integer(metadata["pid"]),
        "logged_ns": logged_ns,
        "comm": comm_id if label in (None, "", "unknown") else str(label),
        "comm_id": comm_id,
        "comm_rank": integer(header["rank"]),
        "comm_size": ranks,
        "seq": integer(call[f"{prefix}_sn"]),
        "kind": kind,
        "peer": integer(call["p2p_peer"]) if "p2p_peer" in call else None,
        "num_ops": 1,
        "bytes": integer(size * ranks if kind in _SHARED else size),
        "enqueue_ns": enqueue_ns,
        "start_ns": start_ns,
        "duration_ns": integer(duration_ns) or None,
        "timer": _TIMERS.get(call.get(f"{prefix}_timing_source")),
        "status": "ok",
    }
