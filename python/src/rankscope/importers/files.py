"""Finds the files to import, also in archives, and tells them apart by their first bytes."""

from __future__ import annotations

import enum
import gzip
import hashlib
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Protocol, cast

from rankscope.errors import RankscopeError

MAX_FILE_BYTES = 2 << 30
# Dumps and logs shrink less than this when compressed, and runs of one byte a thousand times.
MAX_GROWTH = 100
FREE_GROWTH_BYTES = 8 << 20

_MAX_LAYERS = 4  # As of gzipped dumps in a .tar.gz in a .zip.
_HEAD_BYTES = 65536
_ZIP_ENCRYPTED = 1
_INSPECTOR_KEYS = re.compile(r'"(coll_perf|p2p_perf|inspector_output_format_version)"\s*:')
_DUMP_KEYS = re.compile(r'"(pg_config|pg_status|entries|nccl_comm_state|comm_lib_version)"\s*:')
# What the standard library raises on a damaged archive.
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, tarfile.TarError, zipfile.BadZipFile),
)


class Kind(enum.Enum):
    MESSAGES = "message file"
    FLIGHT_RECORDER = "Flight Recorder dump"
    INSPECTOR = "NCCL Inspector log"


@dataclass(frozen=True)
class Input:
    """A file that can be read once, until the next is asked for."""

    path: Path  # In an archive: the archive's path, then the member's.
    kind: Kind
    file: BinaryIO
    encoding: str  # If it is text.
    stored: Path  # The file on disk: the outermost archive, if it is in one.
    stored_bytes: int


@dataclass
class Imported:
    files: int = 0  # Those that could be read, new or not.
    rows: int = 0
    repeated_rows: int = 0  # Already in the run, so not added.
    warnings: list[str] = field(default_factory=list)


class Importer(Protocol):
    def add(self, given: Input) -> None: ...

    def finish(self) -> Imported: ...


def source_id(*identity: object) -> str:
    """The same for the same process, so that importing it again finds it."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


def integer(value: Any) -> int:
    """A field that must be a whole number that a column can hold. Some tools write it as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"a {type(value).__name__} is where a number belongs")
    if isinstance(value, str) and len(value) > 32:
        raise ValueError("a long text is where a number belongs")
    number = int(value)
    if not -(2**63) < number < 2**63 or (isinstance(value, float) and number != value):
        raise ValueError(f"{value!r:.40} is not a 64-bit integer")
    return number


def is_pickle(head: bytes) -> bool:
    return head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")


def _kind_of(head: bytes) -> Kind | None:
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


def find_inputs(paths: Sequence[Path], out: Path, skipped: list[str]) -> Iterator[Input]:
    """The files in or under `paths`, less the run `out`. Says in `skipped` why others are left."""
    distinct = {file.resolve(): file for given in paths for file in _walk(given, out)}
    for path in distinct.values():
        try:
            size = path.stat().st_size
            if not path.is_file():
                skipped.append(f"{path}: is not a regular file; save it to one first.")
            elif size > MAX_FILE_BYTES:
                skipped.append(f"{path}: is over the limit of 2 GiB for an imported file.")
            else:
                with open(path, "rb") as file:
                    yield from _Unpacker(path, size, skipped).inputs(path, file, 0)
        except OSError as error:
            skipped.append(f"{path}: cannot be read: {error.strerror}.")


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


def _is_hidden(name: str) -> bool:
    """Of an archive's member, whose folders may be: PyTorch's own is `~/.cache/torch`."""
    return PurePosixPath(name).name.startswith(".")


class _Stream(io.RawIOBase):
    """What `read` gives, with the first bytes read ahead as `head`."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (block := read(_HEAD_BYTES - len(self.head))):
            self.head += block
        self._ahead = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._ahead.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(block)] = block
        return len(block)


class _Unpacker:
    """One file on disk. Damage or a limit is said once, and then looks like the end of the data."""

    def __init__(self, path: Path, size: int, skipped: list[str]) -> None:
        self._path, self._size, self._skipped = path, size, skipped
        self._limit = min(MAX_FILE_BYTES, FREE_GROWTH_BYTES + MAX_GROWTH * size)
        self._read_by_layer: Counter[int] = Counter()
        self._damaged: set[Path] = set()
        self._too_large = False

    def inputs(self, path: Path, file: Any, layer: int) -> Iterator[Input]:
        stream = _Stream(lambda size: self._read(path, file, size, layer))
        head, whole = stream.head, cast(BinaryIO, io.BufferedReader(stream))
        try:
            if head.startswith(b"\x1f\x8b"):
                members = _gunzipped(path, whole)
            elif head.startswith(b"PK\x03\x04"):  # Its index is at its end.
                members = self._unzipped(path, io.BytesIO(whole.read()) if layer else file)
            elif head[257:262] == b"ustar":
                members = self._untarred(path, whole)
            else:
                if kind := _kind_of(head):
                    encoding = json.detect_encoding(head)
                    yield Input(path, kind, whole, encoding, self._path, self._size)
                elif head:
                    kinds = ", ".join(kind.value for kind in Kind)
                    self._skip(path, f"is none of these: {kinds}, or a gzip, tar or zip of them")
                elif path not in self._damaged:
                    self._skip(path, "is empty")
                return
            if layer == _MAX_LAYERS:
                self._skip(path, "is packed too many times over; unpack it first")
                return
            for name, member in members:
                yield from self.inputs(name, member, layer + 1)
                if self._too_large:
                    return
        except _DAMAGE as error:
            self._note_damage(path, error)

    def _untarred(self, path: Path, file: BinaryIO) -> Iterator[tuple[Path, Any]]:
        with tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                name = path / member.name.lstrip("/")
                if member.isdir() or _is_hidden(member.name):
                    continue
                if member.isfile():
                    yield name, archive.extractfile(member)
                else:
                    self._skip(name, "is a link or a device, not a file")
        while file.read(_HEAD_BYTES):  # A gzip around it has its checksum at the very end.
            pass

    def _unzipped(self, path: Path, file: BinaryIO) -> Iterator[tuple[Path, Any]]:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                name = path / member.filename.lstrip("/")
                if member.filename.endswith("/") or _is_hidden(member.filename):
                    continue
                # `zipfile` unpacks other methods without a bound.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    self._skip(name, "is compressed with another method than deflate; unzip it")
                elif member.flag_bits & _ZIP_ENCRYPTED:
                    self._skip(name, "is encrypted; unzip it")
                else:
                    with archive.open(member) as opened:  # Not by name, which may be there twice.
                        yield name, opened

    def _read(self, path: Path, file: Any, size: int, layer: int) -> bytes:
        if self._too_large or path in self._damaged:
            return b""
        try:
            block: bytes = file.read1(min(size, 1 << 20))  # `read` drops what precedes damage.
        except _DAMAGE as error:
            self._note_damage(path, error)
            return b""
        self._read_by_layer[layer] += len(block)
        if self._read_by_layer[layer] > self._limit:
            self._skip(
                self._path,
                f"unpacks to over {self._limit >> 20:,} MiB, the limit for an archive of its size;"
                " unpack it first",
            )
            self._too_large = True
        return block

    def _note_damage(self, path: Path, error: Exception) -> None:
        if path not in self._damaged:
            self._damaged.add(path)
            self._skip(path, f"cannot be read to its end ({error!s:.120})")

    def _skip(self, path: Path, why: str) -> None:
        if not self._too_large:
            self._skipped.append(f"{path}: {why}.")


def _gunzipped(path: Path, file: BinaryIO) -> Iterator[tuple[Path, Any]]:
    with gzip.GzipFile(fileobj=file) as opened:
        yield path, opened
