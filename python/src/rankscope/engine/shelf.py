"""The files in `digests/`. A name says all that is needed to choose among them."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
import stat
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rankscope.store.expiry import DIGESTS
from rankscope.store.manifest import MANIFEST

_EDGE, _WORD = r"(-?[0-9]{1,19}|none)", r"([\w+-]+)"
_NAME = re.compile(
    r"\.".join([_WORD, _EDGE, _EDGE, "(part|aside)", "([0-9]{1,19}|none)", *[_WORD] * 4, "json"])
)
_ABANDONED_S = 3600  # A file that is being written is renamed long before this.


class Label(NamedTuple):
    kind: str
    after_ns: int | None
    through_ns: int | None
    role: str  # `part` for one of the plan, and `aside` for any other stretch of time.
    rows: int | None  # That it was made from, if it is lasting: meant to outlive them.
    version: str
    # The rest are hashes.
    options: str
    owners: str
    pieces: str

    @property
    def edges(self) -> tuple[int | None, int | None]:
        return self.after_ns, self.through_ns

    @property
    def file_name(self) -> str:
        return ".".join("none" if field is None else str(field) for field in self) + ".json"


class _Content(msgspec.Struct):
    crc32: int
    digest: msgspec.Raw


def hashed(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]


class Shelf:
    """The digests of one set of run folders. Only `write` and `copy_to` raise `OSError`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        home, *others = sorted(os.path.realpath(path) for path in paths)
        self._home, self._folder = Path(home), Path(home, DIGESTS)
        if others:  # Calls span folders, so one folder's digests are of no use to several.
            self._folder /= "with-" + hashed([ascii(os.path.relpath(p, home)) for p in others])

    def labels(self) -> list[Label]:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return []
        return [_label(match.groups()) for match in map(_NAME.fullmatch, sorted(names)) if match]

    def read(self, label: Label) -> bytes | None:
        """None if it is missing or damaged."""
        with suppress(OSError, msgspec.DecodeError):
            data = (self._folder / label.file_name).read_bytes()
            content = msgspec.json.decode(data, type=_Content)
            if zlib.crc32(content.digest) == content.crc32:
                return bytes(content.digest)
        return None

    def write(self, label: Label, digest: bytes) -> None:
        for folder in (self._home / DIGESTS, self._folder):
            with suppress(FileExistsError):
                folder.mkdir()
                _give_access(folder, like=self._home)
        staged = self._folder / f".{secrets.token_hex(8)}.new"
        try:
            with open(staged, "xb") as file:
                _give_access(file.fileno(), like=self._home / MANIFEST)
                file.write(msgspec.json.encode(_Content(zlib.crc32(digest), msgspec.Raw(digest))))
                if label.rows is not None:  # It may soon be all that is left of them.
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(staged, self._folder / label.file_name)
        finally:
            staged.unlink(missing_ok=True)

    def remove(self, labels: Iterable[Label]) -> None:
        for label in labels:
            with suppress(OSError):
                (self._folder / label.file_name).unlink()

    def sweep(self) -> None:
        """Removes what killed processes had begun to write."""
        with suppress(OSError):
            for path in self._folder.glob(".*.new"):
                if path.stat().st_mtime < time.time() - _ABANDONED_S:
                    path.unlink()

    def copy_to(self, run_folder: Path) -> None:
        """The lasting ones, for a copy of the run in one folder."""
        for label in self.labels():
            if label.rows is not None:
                (run_folder / DIGESTS).mkdir(exist_ok=True)
                with suppress(FileNotFoundError):
                    shutil.copy(self._folder / label.file_name, run_folder / DIGESTS)


def _give_access(target: Path | int, like: Path) -> None:
    """The same as to the run, whoever asks for an answer and whatever their umask."""
    model = like.stat()
    for owner in ((-1, model.st_gid), (model.st_uid, -1)):
        with suppress(OSError):
            os.chown(target, *owner)
    with suppress(OSError):
        os.chmod(target, stat.S_IMODE(model.st_mode))


def _label(words: Sequence[str]) -> Label:
    fields: list[Any] = list(words)
    for place in (1, 2, 4):
        fields[place] = None if words[place] == "none" else int(words[place])
    return Label(*fields)
