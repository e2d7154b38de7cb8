"""Digests the parts of a run that have settled, and compacts its sealed files."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from rankscope.analysis.report.digest import Summary
from rankscope.analysis.why.whole.ahead import examinations, prepare
from rankscope.engine import Kind, Part
from rankscope.engine.catalog import LATEST
from rankscope.engine.digesting import PROGRESS, bring_up_to_date
from rankscope.engine.kept import kept_for
from rankscope.engine.settling import is_limited, settled_parts
from rankscope.errors import RankscopeError
from rankscope.store import expiry, lock
from rankscope.store.compaction import folder as compaction
from rankscope.store.folder_sets import PREFIX, run_folders
from rankscope.store.manifest import read_manifest
from rankscope.store.run import Run, open_run
from rankscope.store.writer import RunWriter

# A snapshot holds expired files open, and knows nothing of newer rows.
_ROUND_S = 20
_FILES_A_ROUND = 8


class Digester:
    """Makes what `why` and `report` need when they are given no options."""

    def __init__(self, folders: Sequence[Path], threads: int | None = None) -> None:
        self._folders, self._threads = list(folders), threads
        self._done: object = None  # The parts and rows of the last round that caught up.

    def catch_up(self, *, to_the_end: bool = False) -> bool:
        """One round. False if there was nothing to do."""
        folders = _with_siblings(self._folders)
        if folders == self._folders:
            return self._round(folders, to_the_end)
        if folders[0] not in self._folders and not to_the_end:
            return False  # The first collector's upkeep is for all.
        with _alone(folders[0].parent):
            return self._round(folders, to_the_end)

    def _round(self, folders: list[Path], to_the_end: bool) -> bool:
        with open_run(*folders, threads=self._threads) as run:
            if run.unread_folders and not is_limited(run):
                return False  # Answers will be of all folders, and cannot use one's digests.
            parts = settled_parts(run, to_the_end=to_the_end)
            with run.part(None, parts[-1].through_ns if parts else -LATEST) as settled:
                state = parts, settled.pieces()
            if state == self._done or not parts:
                return False
            made, is_done = self._digest(run, parts, to_the_end)
        self._done = state if is_done else None
        return made

    def _digest(self, run: Run, parts: list[Part], to_the_end: bool) -> tuple[bool, bool]:
        """Whether it made any, and whether it came to the last part."""
        if limited := is_limited(run):
            kept_for(run).make_lasting(parts)
        attempts = examinations(run, every_attempt=limited)
        kinds: list[Kind] = [Summary(), *attempts]
        made, count, deadline_s = False, 0, time.monotonic() + _ROUND_S
        while count < len(parts) and not (made and time.monotonic() > deadline_s):
            made |= bring_up_to_date(run, kinds, parts[count])
            count += 1
        is_over = to_the_end and count == len(parts) and not run.live
        needed_ns = [prepare(run, kind, parts[:count], is_over=is_over) for kind in attempts]
        if limited:
            through_ns = min([parts[count - 1].through_ns or LATEST, *needed_ns])
            for folder in run.paths:
                expiry.release(folder, LATEST if is_over else through_ns)
        return made, count == len(parts)


def _with_siblings(folders: list[Path]) -> list[Path]:
    """All of a run's folders, if this is one of several and the others are in reach."""
    [first, *others] = folders
    if not others and first.name.startswith(PREFIX) and read_manifest(first)[0].collectors > 1:
        with suppress(RankscopeError):
            return run_folders([first.parent])
    return folders


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Two that cut a run at once would choose different parts."""
    deadline_s = time.monotonic() + 3 * _ROUND_S
    while (held := lock.acquire(folder)) is None:
        if time.monotonic() > deadline_s:
            raise RankscopeError(f"{folder}: another rankscope is still digesting it.")
    try:
        yield
    finally:
        lock.release(held)


def compact_some(folder: Path) -> bool:
    """False if there was nothing to do."""
    try:
        return compaction.compact(folder, compaction.to_compact(folder)[:_FILES_A_ROUND]).files > 0
    except compaction.BusyError:
        return False


def finish(folders: Sequence[Path], *, compact: bool, warn: Callable[[str], None]) -> None:
    """For a run that nobody writes to any more. Whatever fails, the run stays whole."""
    for folder in folders if compact else ():
        try:
            files, progress = compaction.to_compact(folder), PROGRESS.get()
            rows = sum(entry.rows for entry in files)
            with progress("Compacting", rows) if progress else nullcontext(int) as advance:
                compaction.compact(folder, files, advance)
        except RankscopeError as error:
            warn(str(error))
    digester, more = Digester(folders), True
    try:
        while more and _too_large(folders):
            try:
                more = digester.catch_up(to_the_end=True)
            except Exception as error:
                warn(f"the oldest rows expire with no digest: {error}")
                more = False
            for folder, keep_bytes in _too_large(folders):
                RunWriter(folder, keep_bytes=keep_bytes, wait_for_digests=more).close()
    finally:
        for folder in folders:
            expiry.forget_release(folder)


def _too_large(folders: Sequence[Path]) -> list[tuple[Path, int | None]]:
    manifests = {folder: read_manifest(folder)[0] for folder in folders}
    return [(path, m.keep_bytes) for path, m in manifests.items() if expiry.has_excess(m)]
