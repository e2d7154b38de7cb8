"""Reads one rank's PyTorch Flight Recorder dump, JSON or pickle."""

from __future__ import annotations

import io
import json
import math
import pickle
import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

from rankscope.importers.files import integer, is_pickle

MAX_RANKS = 1 << 20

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
    ("coalesced", "group"),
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
_PEERS = re.compile(r"(\d+)\s*(?:->|<-)\s*(\d+)")  # This rank, then its peer, in both directions.


class DumpError(Exception):
    """Why a file is no usable dump."""


@dataclass
class Call:
    order: int
    group: str
    kind: str
    seq: int  # Of the group's last collective: this one, unless it is a send or a receive.
    p2p_seq: int
    peer: int | None
    dtype: str | None
    bytes: int | None
    enqueue_ns: int | None
    duration_ns: int | None
    finished_ns: int | None  # When PyTorch noticed.
    started: bool
    finished: bool
    batch: int | None = None  # Shared by the sends and receives that were issued as one.

    @property
    def is_p2p(self) -> bool:
        return self.kind in ("send", "recv")


@dataclass
class Group:
    label: str | None = None
    members: list[int] | None = None
    # PyTorch's counts. They are of sends and receives whenever one of those came last.
    last_enqueued: int | None = None
    last_completed: int | None = None


@dataclass
class Dump:
    groups: dict[str, Group] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)


# The pure Python one: in C, a damaged memo index makes it allocate gigabytes.
class _DataUnpickler(pickle._Unpickler):
    """A dump is plain data, so nothing that could run code is let through."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise DumpError(f"the pickle asks for {module}.{name}, which no dump does; it was not run")


def parse_dump(data: bytes) -> Dump:
    try:
        document = _DataUnpickler(io.BytesIO(data)).load() if is_pickle(data) else json.loads(data)
    except DumpError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = str(error) or type(error).__name__
        raise DumpError(f"it is cut off or damaged ({cause:.120})") from None
    if not isinstance(document, dict) or not ("entries" in document or "pg_config" in document):
        raise DumpError("it has neither `entries` nor `pg_config`")
    try:
        return _dump(document)
    except KeyError as error:
        raise DumpError(f"an entry lacks {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise DumpError(f"a field is malformed ({error!s:.120})") from None


def _dump(document: dict[str, Any]) -> Dump:
    dump = Dump()
    for key, config in (document.get("pg_config") or {}).items():
        dump.groups[_text(config.get("name", key))] = Group(
            _text(config.get("desc") or "") or None, _members(config.get("ranks"))
        )
    names = {}  # By `pg_id`, which means something on this rank only.
    for position, entry in enumerate(document.get("entries") or ()):
        name, label = map(_text, entry.get("process_group") or (entry["pg_id"], ""))
        dump.groups.setdefault(name, Group(label or None))
        if entry.get("pg_id") is not None:
            names[integer(entry["pg_id"])] = name
        dump.calls.append(_call(entry, name, position))
    dump.calls.sort(key=lambda call: call.order)
    _add_status(dump, document.get("pg_status") or {}, names)
    _resolve_batches(dump)
    return dump


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"a {type(value).__name__} is where a name belongs")
    return str(value)[:1024]


def _optional(value: Any) -> int | None:
    """PyTorch writes an unknown time as null or 0."""
    return None if value is None else integer(value) or None


def _members(ranks: Any) -> list[int] | None:
    listed = json.loads(ranks) if isinstance(ranks, str) and ranks else ranks
    members = [integer(rank) for rank in listed or ()]
    if not all(0 <= rank < MAX_RANKS for rank in members):
        raise ValueError(f"a group has a rank outside 0 to {MAX_RANKS - 1}")
    return members or None


def _tensors(entry: dict[str, Any], side: str) -> tuple[str | None, int | None]:
    """The element type and total bytes of the `input` or `output` tensors."""
    shapes, dtypes = entry.get(f"{side}_sizes") or (), entry.get(f"{side}_dtypes") or ()
    known = [
        (name.lower(), 1) if name.startswith("Float8") else _DTYPES.get(name) for name in dtypes
    ]
    if not shapes or len(shapes) != len(known):
        return None, None
    total = 0
    for shape, dtype in zip(shapes, known, strict=True):
        if dtype is None:
            return None, None
        total += math.prod(map(integer, shape)) * dtype[1]
    return known[0] and known[0][0], integer(total)


def _call(entry: dict[str, Any], group: str, position: int) -> Call:
    name = _text(entry["profiling_name"]).partition(":")[2] or _text(entry["profiling_name"])
    spelling = name.lower().replace("_", "")
    kind = next((kind for word, kind in _KINDS if word in spelling), name)
    peers = _PEERS.search(name)
    (dtype, sent), (out_dtype, received) = _tensors(entry, "input"), _tensors(entry, "output")
    # The larger side is the whole buffer, which is the size that nccl-tests prints.
    size = max((side for side in (sent, received) if side is not None), default=None)
    duration_ms = entry.get("duration_ms")
    state = entry.get("state")
    return Call(
        order=integer(entry.get("record_id", position)),
        group=group,
        kind=kind,
        seq=integer(entry["seq_id" if "seq_id" in entry else "collective_seq_id"]),
        p2p_seq=integer(entry.get("p2p_seq_id", 0)),
        peer=integer(peers[2]) if peers else None,
        dtype=dtype or out_dtype,
        bytes=None if kind == "barrier" else size,
        enqueue_ns=_optional(entry.get("time_created_ns")),
        duration_ns=None if duration_ms is None else integer(round(float(duration_ms) * 1e6)),
        finished_ns=_optional(entry.get("time_discovered_completed_ns")),
        started=state == "started",
        finished=state == "completed" or entry.get("retired") is True,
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
            group.last_enqueued = max(0, integer(by_id[pg_id]["last_enqueued_collective"]))
            group.last_completed = max(0, integer(by_id[pg_id]["last_completed_collective"]))


def _resolve_batches(dump: Dump) -> None:
    """Batched sends and receives never change state: the `coalesced` entry after them does."""
    calls: list[Call] = []
    for call in dump.calls:
        group = dump.groups[call.group]
        if call.is_p2p and group.last_enqueued and group.last_enqueued == group.last_completed:
            call.finished = True
        batched = 0
        if call.kind == "group":
            for earlier in reversed(calls):
                same = (earlier.group, earlier.p2p_seq) == (call.group, call.p2p_seq)
                if not (earlier.is_p2p and same) or earlier.batch is not None:
                    break
                earlier.batch = call.order
                earlier.started, earlier.finished = call.started, call.finished
                batched += 1
        if not batched:
            calls.append(call)
    dump.calls = calls
