"""`run.json`: the one file whose replacement commits a change to a run folder."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_origin, get_type_hints

import msgspec

from rankscope.errors import RankscopeError
from rankscope.store.host_time import now_on
from rankscope.store.schema import FORMAT_VERSION
from rankscope.store.sources import SequenceRanges, Source

MANIFEST = "run.json"
SILENT_AFTER_NS = 5 * 10**9
_FORMAT_KEY = "rankscope_format"
_FILE_NAME = re.compile(r"([a-z_]+)(?:\.([0-9]+))?\.(csv|parquet|jsonl)")

_T = TypeVar("_T")
_Int64: TypeAlias = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
EncodedFiles: TypeAlias = dict[str, tuple[dict[str, Any], str]]  # By name: its fields and JSON.


@dataclass
class FileEntry:
    """The committed part of one file."""

    name: str
    bytes: _Int64 = 0
    rows: _Int64 = 0
    min_ns: _Int64 | None = None
    max_ns: _Int64 | None = None
    crc32: int = 0
    mtime_ns: int = 0  # While the file still has it, readers skip the checksum.
    columns: list[str] = field(default_factory=list)
    escaped: list[str] = field(default_factory=list)  # Columns with a cell behind a `'`.
    # The rest is the index of blocks.py, which earlier versions leave out.
    extent: list[_Int64] = field(default_factory=list)  # The whole file as one block.
    blocks: int = 0  # How many its file in `index/` has.
    blocks_crc32: int = 0
    last_block: list[_Int64] = field(default_factory=list)  # One that follows those.

    @property
    def table(self) -> str:
        return self.name.partition(".")[0]

    @property
    def index(self) -> int:
        parts = self.name.split(".")
        return int(parts[1]) if len(parts) == 3 else 0

    def widen(self, min_ns: int | None, max_ns: int | None) -> None:
        times = [t for t in (self.min_ns, self.max_ns, min_ns, max_ns) if t is not None]
        if times:
            self.min_ns, self.max_ns = min(times), max(times)


def file_name(table: str, index: int) -> str:
    return f"{table}.{index}.csv" if index else f"{table}.csv"


def table_of(name: str) -> str | None:
    """The table that a file of this name would belong to."""
    match = _FILE_NAME.fullmatch(name)
    return match[1] if match else None


@dataclass(frozen=True)
class Expired:
    files: int = 0
    rows: int = 0
    bytes: int = 0

    def __add__(self, other: Expired) -> Expired:
        return Expired(self.files + other.files, self.rows + other.rows, self.bytes + other.bytes)


@dataclass(frozen=True)
class CollectorClock:
    """When the collector's clock read `time_ns`, the monotonic clock `reference` read
    `reference_ns`, within `bound_ns`."""

    host: str
    own: str  # The name of the collector's own monotonic clock.
    reference: str
    reference_base_ns: int  # What makes that clock Unix time.
    time_ns: int
    reference_ns: int
    bound_ns: int


@dataclass
class Manifest:
    finished: bool = False
    updated_ns: int = 0
    writer_host: str = ""
    writer_pid: int = 0
    keep_bytes: int | None = None
    rejected_messages: int = 0
    notes: dict[str, str] = field(default_factory=dict)
    collectors: int = 1  # How many its sources were given.
    clock: CollectorClock | None = None
    expired: dict[str, Expired] = field(default_factory=dict)
    expired_from_ns: int | None = None  # The time that the expired records and readings covered.
    expired_to_ns: int | None = None
    files: list[FileEntry] = field(default_factory=list)  # A table's files go from old to new.

    def is_written_elsewhere(self) -> bool:
        """Whether a writer on another host is at work: some file systems keep locks to one host."""
        is_recent = now_on(self.writer_host) - self.updated_ns < SILENT_AFTER_NS
        return not self.finished and is_recent and self.writer_host != socket.gethostname()

    def encode(self, sources: Iterable[str], encoded: EncodedFiles | None = None) -> bytes:
        """A commit encodes only what has changed: `sources` are JSON already, and `encoded` keeps
        that of the files from one call to the next."""
        head = {_FORMAT_KEY: FORMAT_VERSION, **vars(self)}
        files = ",\n".join(_encode_files(head.pop("files"), {} if encoded is None else encoded))
        records = ",\n".join(sources)
        opening = json.dumps(head, default=vars)[:-1]
        return f'{opening},\n"files": [\n{files}\n],\n"sources": [\n{records}\n]}}\n'.encode()


def _encode_files(entries: list[FileEntry], encoded: EncodedFiles) -> list[str]:
    before = encoded.copy()
    encoded.clear()
    for entry in entries:
        known = before.get(entry.name)
        if known is None or known[0] != vars(entry):
            known = vars(entry).copy(), json.dumps(vars(entry), separators=(",", ": "))
        encoded[entry.name] = known
    return [text for _, text in encoded.values()]


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    """For `isinstance`, which takes `int | None` but of `list[int]` only the `list`."""
    hints = get_type_hints(kind)
    return {n: get_origin(t) if isinstance(t, GenericAlias) else t for n, t in hints.items()}


def _build(kind: type[_T], record: dict[str, Any]) -> _T:
    """Skips the keys that a later version added."""
    types = _field_types(cast(Hashable, kind))
    known = {name: value for name, value in record.items() if name in types}
    for name, value in known.items():
        if not isinstance(value, types[name]):
            raise ValueError(f"{name} is {value!r:.40}")
    return kind(**known)


def source_from_json(record: dict[str, Any]) -> Source:
    return _build(Source, record | {"batches": SequenceRanges(record.get("batches", []))})


def read_manifest(folder: Path) -> tuple[Manifest, list[Source]]:
    path = folder / MANIFEST
    try:
        document = _parse(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise RankscopeError(_not_a_run(folder)) from None
    except OSError as error:
        raise RankscopeError(f"{path}: cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise RankscopeError(
            f"{path}: not valid JSON ({error}); it is damaged or not ours."
        ) from None
    version = document.get(_FORMAT_KEY) if isinstance(document, dict) else None
    if version is None:
        raise RankscopeError(f"{folder}: not a run folder; its {MANIFEST} is another program's.")
    if version != FORMAT_VERSION:
        raise RankscopeError(
            f"{folder}: has format {version}, and this rankscope reads format {FORMAT_VERSION}; "
            "upgrade rankscope."
        )
    try:
        files = document.pop("files")
        clock = document.pop("clock", None)
        manifest = _build(Manifest, document)
        manifest.clock = None if clock is None else _build(CollectorClock, clock)
        if isinstance(files, msgspec.Raw):
            manifest.files = msgspec.json.decode(files, type=list[FileEntry])
        else:
            manifest.files = msgspec.convert(files, list[FileEntry])
        manifest.expired = {t: _build(Expired, gone) for t, gone in document["expired"].items()}
        for entry in manifest.files:
            if table_of(entry.name) is None:
                raise ValueError(f"{entry.name!r} is not a table's file")
        return manifest, [source_from_json(record) for record in document["sources"]]
    except (KeyError, TypeError, ValueError, AttributeError, msgspec.DecodeError) as error:
        raise RankscopeError(f"{path}: is damaged ({error!r}); restore it from a copy.") from None


def _parse(data: bytes) -> Any:
    """It leaves `files` raw if it can: thousands of them are then decoded five times as fast."""
    try:
        raw = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:  # It is stricter: no byte-order mark, and no lone surrogate.
        return json.loads(data)
    return {key: text if key == "files" else json.loads(bytes(text)) for key, text in raw.items()}


def _not_a_run(folder: Path) -> str:
    if not folder.exists():
        return f"{folder}: no such folder."
    if not folder.is_dir():
        return f"{folder}: is a file; name the run folder."
    if any(folder.glob("*.rankscope")):
        return f"{folder}: holds message files; first `rankscope import {folder} --out RUN`."
    return f"{folder}: not a run folder, since it has no {MANIFEST}."
