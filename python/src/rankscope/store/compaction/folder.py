"""Compacts the files of one folder that can no longer grow."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rankscope.errors import RankscopeError
from rankscope.store import lock
from rankscope.store.columns import SNAPSHOTS
from rankscope.store.compaction.convert import convert
from rankscope.store.compaction.offers import (
    WAITING,
    Offer,
    make_offer,
    offered,
    parquet_name,
    take_offers,
)
from rankscope.store.folder import Folder
from rankscope.store.manifest import MANIFEST, FileEntry, Manifest, read_manifest
from rankscope.store.schema import TABLES
from rankscope.store.table_files import extend, sync_folder

_WRITER_PATIENCE_S = 30  # A writer commits every second, unless it is stopped or its disk is full.


class BusyError(RankscopeError):
    """Another process is compacting the folder."""


@dataclass(frozen=True)
class Compacted:
    files: int = 0
    csv_bytes: int = 0
    parquet_bytes: int = 0


def sealed(manifest: Manifest, *, live: bool) -> list[FileEntry]:
    """The CSV files of growing tables, oldest first. If live, each table's last is left out."""
    newest = {entry.table: entry.name for entry in manifest.files}
    files = (
        entry
        for entry in manifest.files
        if entry.table in TABLES and entry.table not in SNAPSHOTS and entry.name.endswith(".csv")
        if not (live and newest[entry.table] == entry.name)
    )
    return sorted(files, key=lambda entry: entry.mtime_ns)


def to_compact(path: Path) -> list[FileEntry]:
    with closing(Folder(path)) as folder:
        return sealed(folder.manifest, live=folder.live)


def compact(
    path: Path, files: list[FileEntry], advance: Callable[[int], object] = int
) -> Compacted:
    """Compacts these files, and finishes what an earlier try left. `advance` is given rows.

    One file is done before the next is begun, so it needs room for only one copy.
    """
    if not files and not (path / WAITING).exists():
        return Compacted()
    offers = []
    try:
        with _alone(path):
            _settle(path)
            for entry in files:
                if offer := _offer(path, entry, advance):
                    offers.append(offer)
                    _settle(path)
    except OSError as error:
        raise RankscopeError(
            f"{path}: cannot be compacted: {error.strerror or error}. The run is whole, and "
            "`rankscope compact` goes on where this stopped."
        ) from None
    listed = {entry.name for entry in read_manifest(path)[0].files}
    taken = [offer for offer in offers if offer.parquet.name in listed]
    return Compacted(
        len(taken), sum(o.csv.bytes for o in taken), sum(o.parquet.bytes for o in taken)
    )


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    waiting = path / WAITING
    waiting.mkdir(exist_ok=True)
    held = lock.acquire(waiting)
    try:
        if held is None or not lock.still_guards(held, waiting):
            raise BusyError(f"{path}: another rankscope is compacting it; let that one finish.")
        try:
            yield
        finally:
            with suppress(OSError):
                if not offered(path):
                    for name in sorted(os.listdir(waiting), key=lambda n: n == lock.LOCK_FILE):
                        (waiting / name).unlink()
                    waiting.rmdir()
    finally:
        if held is not None:
            lock.release(held)


def _offer(path: Path, entry: FileEntry, advance: Callable[[int], object]) -> Offer | None:
    """None if the file has expired or been compacted since it was listed."""
    name = parquet_name(entry)
    try:
        if os.path.lexists(path / name):
            raise RankscopeError(f"{path / name}: is in the way, and no part of the run; move it.")
        offer = Offer(entry, convert(path / entry.name, entry, path / WAITING / name, advance))
    except (RankscopeError, FileNotFoundError):
        if any(listed.name == entry.name for listed in read_manifest(path)[0].files):
            raise
        advance(entry.rows)
        return None
    make_offer(path, offer)
    return offer


def _settle(path: Path) -> None:
    """Waits for the writer to take the offers. If there is none, takes them itself."""
    deadline = time.monotonic() + _WRITER_PATIENCE_S
    while offered(path):
        if not _commit_without_writer(path):
            time.sleep(0.05)
        if time.monotonic() > deadline and offered(path):
            raise RankscopeError(
                f"{path}: its collector has taken no Parquet file in {_WRITER_PATIENCE_S} s: it is "
                "stopped, cannot write, or is an older rankscope. Compact the run once it ends."
            )


def _commit_without_writer(path: Path) -> bool:
    """Changes nothing in `run.json` but the files. False if a writer has the folder."""
    with open(path / lock.LOCK_FILE, "a+b") as held:
        try:
            # A shared lock keeps writers out, and does not make readers take the run for live.
            fcntl.flock(held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        manifest, sources = read_manifest(path)
        if manifest.is_written_elsewhere():
            return False
        spent = take_offers(path, [manifest.files])
        document = manifest.encode(json.dumps(source.to_json()) for source in sources)
        extend(path / WAITING, FileEntry(MANIFEST), [document], sync=True)
        sync_folder(path)
        os.replace(path / WAITING / MANIFEST, path / MANIFEST)
        sync_folder(path)
        for name in spent:
            (path / name).unlink(missing_ok=True)
    return True
