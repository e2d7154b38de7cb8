"""Reads one rank's PyTorch Flight Recorder dump, JSON or pickle."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from rankscope.importers.files import integer
from rankscope.importers.flight_calls import Call, Group, fold
from rankscope.importers.plain_data import Allowance, DataError, load

MAX_RANKS = 1 << 20

_MAX_DIMENSIONS = 64  # PyTorch's own limit.
_MAX_FRAMES = 40
# What an entry or a group costs of the allowance. Each takes more bytes than this in a real dump.
_ITEM_COST = 60
# These retire a call that did not complete only when they give up on it.
_WATCHED_BACKENDS = ("nccl", "xccl", "rccl")

# PyTorch has many spellings of each, such as `_allgather_base`. The first that occurs counts.
_KINDS = (
    ("barrier", "barrier"),
    ("allreduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("reducescatter", "reduce_scatter"),
    ("alltoall", "all_to_all"),
    ("broadcast", "broadcast"),
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
    ("send", "send"),
    ("recv", "recv"),
)
_DTYPES = {
    "Bool": ("bool", 1),
    "Byte": ("uint8", 1),
    "Char": ("int8", 1),
    "Short": ("int16", 2),
    "Int": ("int32", 4),
    "Long": ("int64", 8),
    "UInt16": ("uint16", 2),
    "UInt32": ("uint32", 4),
    "UInt64": ("uint64", 8),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Float": ("float32", 4),
    "Double": ("float64", 8),
    "ComplexHalf": ("complex32", 4),
    "ComplexFloat": ("complex64", 8),
    "ComplexDouble": ("complex128", 16),
}
_PEER = re.compile(r"(?:->|<-) ?(\d+)")  # After this rank, in both directions.


@dataclass
class Dump:
    groups: dict[str, Group] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    # Gloo's groups had no name in `pg_config`, where each replaced the one before.
    unnamed_ranks: list[int] = field(default_factory=list)
    whole: bool = False  # Whether it has every entry since the process began.
    unbroken: bool = False  # Whether it has every entry since its first.


def parse_dump(data: bytes, allowance: Allowance) -> Dump:
    allowance.renew()
    document = load(data, allowance)
    if not isinstance(document, dict) or not ("entries" in document or "pg_config" in document):
        raise DataError("it has neither `entries` nor `pg_config`")
    allowance.renew()
    try:
        return _dump(document, allowance)
    except KeyError as error:
        raise DataError(f"an entry lacks {error}") from None
    except (
        *(TypeError, ValueError, AttributeError),
        *(IndexError, OverflowError, RecursionError),
    ) as error:
        raise DataError(f"a field is malformed ({error!s:.120})") from None


def _dump(document: dict[str, Any], allowance: Allowance) -> Dump:
    dump = Dump()
    configs, entries = document.get("pg_config") or {}, document.get("entries") or ()
    allowance.spend(_ITEM_COST * (len(configs) + len(entries)))
    for key, config in configs.items():
        members = _members(config.get("ranks"), allowance)
        if name := _text(config.get("name", key)):
            dump.groups[name] = Group(_text(config.get("desc") or "") or None, members)
        else:
            dump.unnamed_ranks = members or []
    names = {}  # By `pg_id`, which means something on this rank only.
    calls = []
    for position, entry in enumerate(entries):
        name, label = map(_text, entry.get("process_group") or (entry["pg_id"], ""))
        dump.groups.setdefault(name, Group(label or None))
        if entry.get("pg_id") is not None:
            names[integer(entry["pg_id"])] = name
        calls.append(_call(entry, name, position, allowance))
    calls.sort(key=lambda call: call.order)
    dump.unbroken = bool(calls) and calls[-1].order - calls[0].order == len(calls) - 1
    dump.whole = dump.unbroken and calls[0].order == 0
    _add_status(dump, document.get("pg_status") or {}, names)
    dump.calls = fold(calls, dump.groups)
    return dump


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"a {type(value).__name__} is where a name belongs")
    return str(value)[:1024]


def _optional(value: Any) -> int | None:
    """PyTorch writes an unknown time as null or 0."""
    return None if value is None else integer(value) or None


def _members(ranks: Any, allowance: Allowance) -> list[int] | None:
    listed = ranks
    if isinstance(ranks, str) and ranks:
        allowance.spend(len(ranks) // 2)
        listed = json.loads(ranks)
    elif ranks:
        allowance.spend(len(ranks))
    members = [integer(rank) for rank in listed or ()]
    if not all(0 <= rank < MAX_RANKS for rank in members):
        raise ValueError(f"a group has a rank outside 0 to {MAX_RANKS - 1}")
    return members or None


def _tensors(
    entry: dict[str, Any], side: str, allowance: Allowance
) -> tuple[str | None, int | None]:
    """The element type and total bytes of the `input` or `output` tensors."""
    shapes, dtypes = entry.get(f"{side}_sizes") or (), entry.get(f"{side}_dtypes") or ()
    allowance.spend(len(shapes) + len(dtypes))
    known = [
        (name.lower(), 1) if name.startswith("Float8") else _DTYPES.get(name)
        for name in map(_text, dtypes)
    ]
    if not shapes or len(shapes) != len(known):
        return None, None
    total = 0
    for shape, dtype in zip(shapes, known, strict=True):
        if dtype is None:
            return None, None
        if len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"a tensor has {len(shape):,} dimensions")
        allowance.spend(1 + len(shape))
        total += math.prod(map(integer, shape)) * dtype[1]
    return known[0] and known[0][0], integer(total)


def _stack(frames: Any, allowance: Allowance) -> str | None:
    """A line for each frame, innermost first. A stack is not worth refusing a dump for."""
    if not isinstance(frames, list):
        return None
    lines = []
    for frame in frames[:_MAX_FRAMES]:
        if isinstance(frame, dict):
            parts = (frame.get(key) for key in ("name", "filename", "line"))
            name, file, line = (_text(p) if isinstance(p, str | int) else "?" for p in parts)
            lines.append(f"{name} ({file}:{line})".replace("\n", " "))
            allowance.spend(1 + len(lines[-1]) // 64)
    return "\n".join(lines) or None


def _duration_ns(milliseconds: Any) -> int | None:
    if milliseconds is None:
        return None
    number = float(milliseconds if isinstance(milliseconds, float) else _text(milliseconds))
    return integer(round(number * 1e6))


def _call(entry: dict[str, Any], group: str, position: int, allowance: Allowance) -> Call:
    backend, _, name = _text(entry["profiling_name"]).partition(":")
    backend, name = (backend, name) if name else ("", backend)
    spelling = name.lower().replace("_", "")
    kind = next((kind for word, kind in _KINDS if word in spelling), name)
    peer = _PEER.search(name)
    dtype, sent = _tensors(entry, "input", allowance)
    out_dtype, received = _tensors(entry, "output", allowance)
    # The larger side is the whole buffer, which is the size that nccl-tests prints.
    size = max((side for side in (sent, received) if side is not None), default=None)
    completed = entry.get("state") == "completed"
    retired = entry.get("retired") is True and not backend.startswith(_WATCHED_BACKENDS)
    has_tensors = bool(entry.get("input_sizes") or entry.get("output_sizes"))
    return Call(
        order=integer(entry.get("record_id", position)),
        group=group,
        kind=kind,
        seq=integer(entry["seq_id" if "seq_id" in entry else "collective_seq_id"]),
        p2p_seq=integer(entry.get("p2p_seq_id", 0)),
        peer=integer(peer[1]) if peer else None,
        dtype=None if kind == "barrier" else dtype or out_dtype,
        bytes=None if kind == "barrier" else size,
        enqueue_ns=_optional(entry.get("time_created_ns")),
        duration_ns=_duration_ns(entry.get("duration_ms")),
        finished_ns=_optional(entry.get("time_discovered_completed_ns")),
        started=entry.get("state") == "started",
        finished=completed or retired,
        may_have_failed=retired and not completed,
        on_host=backend == "gloo",
        closes=spelling == "coalesced" or ("coalesced" in spelling and not has_tensors),
        is_share=name.endswith("_oop"),
        marked_p2p=entry.get("is_p2p") is True,
        stack=None if completed else _stack(entry.get("frames"), allowance),
    )


def _add_status(dump: Dump, status: dict[Any, Any], names: dict[int, str]) -> None:
    by_id = {integer(key): counts for key, counts in status.items()}
    # Ids and numeric names both rise as groups are made, which pairs those without an entry.
    if len(by_id) == len(dump.groups) and all(name.isdecimal() for name in dump.groups):
        in_order = dict(zip(sorted(by_id), sorted(dump.groups, key=int), strict=True))
        if names.items() <= in_order.items():
            names = in_order
    for pg_id, name in names.items():
        if pg_id in by_id:
            group = dump.groups[name]
            group.last_enqueued = integer(by_id[pg_id]["last_enqueued_collective"])
            group.last_completed = integer(by_id[pg_id]["last_completed_collective"])
