"""`--keep`: when a file goes, and what a reader knows of the rows that have gone."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rankscope.store.columns import SNAPSHOTS, UNCOUNTED, start_columns
from rankscope.store.manifest import FileEntry, Manifest
from rankscope.store.schema import TABLES

if TYPE_CHECKING:
    from rankscope.store.run import Run

DIGESTS = "digests"
# The records and readings that have a time, and so belong to one part of a run.
TIMED = tuple(t for t in TABLES if t not in (*SNAPSHOTS, *UNCOUNTED) and start_columns(t))
GRACE_BYTES = 64 << 20

_RELEASED = ".released"  # Holds the time up to which no digest needs the rows any more.
_LEAST_FREE_BYTES = 4 * GRACE_BYTES


def release(folder: Path, through_ns: int) -> None:
    """Lets the folder's writer delete the rows up to that time."""
    staged = folder / f"{_RELEASED}.new"
    staged.write_text(f"{through_ns}\n")
    os.replace(staged, folder / _RELEASED)


def forget_release(folder: Path) -> None:
    (folder / _RELEASED).unlink(missing_ok=True)


def awaits_digests(folder: Path, entry: FileEntry, excess_bytes: int) -> bool:
    """Whether the file may stay for now, though the run is that much larger than it should be."""
    if excess_bytes > GRACE_BYTES:
        return False
    last_ns = entry.mtime_ns if entry.max_ns is None else entry.max_ns
    with suppress(OSError, ValueError):
        if last_ns <= int((folder / _RELEASED).read_text()):
            return False
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize > _LEAST_FREE_BYTES


def note_expired_times(manifest: Manifest, entry: FileEntry) -> None:
    if entry.table in TIMED and entry.min_ns is not None and entry.max_ns is not None:
        first_ns, last_ns = manifest.expired_from_ns, manifest.expired_to_ns
        manifest.expired_from_ns = min(entry.min_ns, entry.min_ns if first_ns is None else first_ns)
        manifest.expired_to_ns = max(entry.max_ns, entry.max_ns if last_ns is None else last_ns)


def counted_files(manifest: Manifest) -> list[FileEntry]:
    """Those whose size `--keep` limits."""
    return [e for e in manifest.files if e.table in TABLES and e.table not in SNAPSHOTS]


def has_excess(manifest: Manifest) -> bool:
    """Whether a writer that waits for no digest would delete a file."""
    files = counted_files(manifest)
    if manifest.keep_bytes is None or sum(entry.bytes for entry in files) <= manifest.keep_bytes:
        return False
    return max(Counter(entry.table for entry in files).values()) > 1


@dataclass(frozen=True)
class Retention:
    """Of a run's folders together. A folder of an earlier version does not say when."""

    expired_rows: int  # Of the `TIMED` tables.
    expired_from_ns: int | None
    expired_to_ns: int | None

    def has_all_after(self, after_ns: int) -> bool:
        last_ns = self.expired_to_ns
        return not self.expired_rows or (last_ns is not None and last_ns <= after_ns)


def retention_of(run: Run) -> Retention:
    rows, firsts, lasts = 0, [], []
    for manifest in run.manifests:
        if gone := sum(one.rows for table, one in manifest.expired.items() if table in TIMED):
            rows += gone
            firsts.append(manifest.expired_from_ns)
            lasts.append(manifest.expired_to_ns)
    times = [ns for ns in (*firsts, *lasts) if ns is not None]
    if not times or len(times) < 2 * len(firsts):
        return Retention(rows, None, None)
    return Retention(rows, min(times), max(times))
