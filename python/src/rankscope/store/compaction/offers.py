"""How a Parquet copy takes the place of its CSV file.

Only one process at a time may change `run.json`, and in a live run that is the writer. So a copy
waits in `.compacting/` beside an offer, which says what it is a copy of. Whoever commits next
takes it. The offer is deleted last, so after a kill at any step the next commit finishes the work.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rankscope.store.manifest import FileEntry, table_of
from rankscope.store.table_files import extend

WAITING = ".compacting"


@dataclass(frozen=True)
class Offer:
    csv: FileEntry
    parquet: FileEntry


def parquet_name(entry: FileEntry) -> str:
    return entry.name.removesuffix(".csv") + ".parquet"


def make_offer(folder: Path, offer: Offer) -> None:
    """The copy must be in `WAITING`, whole."""
    waiting, name = folder / WAITING, f"{offer.csv.name}.json"
    extend(waiting, FileEntry(f"{name}.new"), [msgspec.json.encode(offer)], sync=True)
    os.replace(waiting / f"{name}.new", waiting / name)


def offered(folder: Path) -> list[str]:
    """The CSV files for which an offer waits."""
    try:
        names = os.listdir(folder / WAITING)
    except OSError:
        return []
    return sorted(name.removesuffix(".json") for name in names if name.endswith(".csv.json"))


def take_offers(folder: Path, lists: Iterable[list[FileEntry]]) -> list[str]:
    """Puts each copy in its file's place in these lists, if the file is still what was copied.

    Returns what to delete, in this order, once the lists are committed.
    """
    names = offered(folder)
    if not names:
        return []
    places = {entry.name: (files, n) for files in lists for n, entry in enumerate(files)}
    spent = []
    for name in names:
        with suppress(OSError):  # The next commit tries again.
            if offer := _read(folder, name):
                spent += _take(folder, offer, places)
            spent.append(f"{WAITING}/{name}.json")
    return spent


def _read(folder: Path, name: str) -> Offer | None:
    try:
        offer = msgspec.json.decode((folder / WAITING / f"{name}.json").read_bytes(), type=Offer)
    except msgspec.DecodeError:
        return None
    is_sound = offer.csv.name == name and offer.parquet.name == parquet_name(offer.csv)
    return offer if is_sound and table_of(name) else None


def _take(folder: Path, offer: Offer, places: dict[str, tuple[list[FileEntry], int]]) -> list[str]:
    csv, copy = offer.csv, offer.parquet
    waiting = f"{WAITING}/{copy.name}"
    if copy.name in places:
        return [csv.name, waiting]
    moved = _is_there(folder / copy.name, copy)
    if csv.name in places:
        files, place = places[csv.name]
        is_same = (files[place].bytes, files[place].crc32) == (csv.bytes, csv.crc32)
        if is_same and (moved or _is_there(folder / waiting, copy)):
            if not moved:
                os.replace(folder / waiting, folder / copy.name)
            files[place] = copy
            return [csv.name, waiting]
    return [copy.name, waiting] if moved else [waiting]  # The file has grown or expired since.


def _is_there(path: Path, entry: FileEntry) -> bool:
    try:
        found = path.stat()
    except FileNotFoundError:
        return False
    return (found.st_size, found.st_mtime_ns) == (entry.bytes, entry.mtime_ns)
