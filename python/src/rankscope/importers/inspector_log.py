"""Reads one NCCL Inspector log: a JSON object for each finished call."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rankscope.importers.files import integer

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


def read_log(path: Path, bad_lines: list[int]) -> Iterator[dict[str, Any]]:
    """Rows of `collectives`, with `host`, `pid` and `logged_ns`. Appends to `bad_lines`."""
    with open(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with open(path, encoding=encoding, errors="replace") as lines:
        for number, text in _records(lines):
            try:
                row = _row(json.loads(text))
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                bad_lines.append(number)
            else:
                if row is not None:
                    yield row


def _records(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Each line, but an object that was indented over several lines stays whole."""
    first = 0
    gathered: list[str] = []
    for number, line in enumerate(lines, start=1):
        if gathered or line.rstrip() == "{":
            first = first if gathered else number
            gathered.append(line)
            if line.rstrip() == "}":
                yield first, "".join(gathered)
                gathered = []
        elif line.strip():
            yield number, line
    if gathered:
        yield first, "".join(gathered)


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
    if channels:
        # The log's own figure is the longest channel's, which hides one that began late.
        start_ns = min(start for start, _ in channels)
        duration_ns = max(duration_ns, max(stop for _, stop in channels) - start_ns)
    else:
        start_ns = enqueue_ns or logged_ns - duration_ns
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
        "start_ns": integer(start_ns),
        "duration_ns": integer(duration_ns) or None,
        "timer": _TIMERS.get(call.get(f"{prefix}_timing_source")),
        "status": "ok",
    }
