"""Puts what several collectors stamped on one clock: the reference that they measured.

After this, "the collector's clock" means that one everywhere. A folder that cannot be put on it
loses its rows of `clocks`, so its hosts count as never measured, and its sources get a note.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rankscope.store.manifest import SILENT_AFTER_NS, CollectorClock
from rankscope.store.sources import Source
from rankscope.store.sql_views import literal

if TYPE_CHECKING:
    from rankscope.store.folder import Folder

# The subject of that note. Sources' `last_heard_ns` compare only if theirs is the same, or absent.
APART = "collector clock"
# The subject of a note on sources that are silent because their collector is gone.
UNHEARD = "collector"

DRIFT_DIVISOR = 10_000  # Two clocks are taken to drift apart by at most 1 part in this many.
# Beyond this bound, which of two processes fell silent first cannot be told.
_LOOSE_NS = 10**9
# Folders that ended this long before others are of an earlier job.
_EARLIER_NS = 15 * 60 * 10**9
# Collectors that are stopped together end within this time.
_OUTLIVED_NS = 3 * 10**9


@dataclass(frozen=True)
class Standing:
    """How one folder's collector stands to the run's clock."""

    ahead_ns: int = 0  # At its last commit.
    bound_ns: int | None = 0  # None if it cannot be related.
    note: str | None = None
    clock: CollectorClock | None = None  # With the run's base. None if its rows name no reference.

    def place(self, source: Source) -> Source:
        if source.kind == "import" or source.last_heard_ns is None:
            return source
        from_file = source.kind == "process" and source.last_heard_ns == source.heartbeat_ns
        if self.ahead_ns and not from_file:
            source = replace(source, last_heard_ns=source.last_heard_ns - self.ahead_ns)
        return replace(source, notes={**source.notes, APART: self.note}) if self.note else source

    def clocks_sql(self, rows: str) -> str:
        """The query `rows`, of the folder's `clocks`, as if the run's clock had measured them."""
        clock = self.clock
        if self.bound_ns is None:
            return f"SELECT * FROM ({rows}) WHERE false"
        if clock is None:
            return _moved(rows, f"time_ns - {self.ahead_ns:d}", f"{self.bound_ns:d}", "true")
        # Before it first heard from the reference, a collector was its own.
        direct = f"reference = {literal(clock.reference)}"
        own = f"(reference IS NULL OR reference = {literal(clock.own)})"
        drift = f"abs(time_ns - {clock.time_ns:d}) // {DRIFT_DIVISOR}"
        monotonic = f"time_ns - {clock.time_ns - clock.reference_ns:d}"
        at = f"if({direct}, reference_ns, {monotonic}) + {clock.reference_base_ns:d}"
        slack = f"if({direct}, reference_bound_ns, {clock.bound_ns:d} + {drift})"
        return _moved(rows, at, slack, f"{direct} OR {own}")


def _moved(rows: str, at: str, slack: str, known: str) -> str:
    return (
        f"SELECT * REPLACE ({at} AS time_ns, offset_ns + (time_ns - ({at})) AS offset_ns,"
        f" bound_ns + {slack} AS bound_ns, NULL::VARCHAR AS reference,"
        f" NULL::BIGINT AS reference_ns, NULL::BIGINT AS reference_bound_ns)"
        f" FROM ({rows}) WHERE {known}"
    )


def relate(folders: Sequence[Folder]) -> list[Standing]:
    """One for each folder. Their order makes no difference."""
    heard = {folder: count for folder in folders if (count := _heard(folder))}
    if len(heard) < 2:
        return [Standing()] * len(folders)
    # A folder from before collectors were related is on its host's wall clock.
    clocks = sorted(filter(None, (f.manifest.clock for f in heard)), key=lambda c: c.time_ns)
    of_host = {clock.host: clock for clock in clocks}
    groups: dict[str, dict[Folder, CollectorClock | None]] = {}
    for folder in sorted(heard, key=lambda folder: folder.path):
        clock = folder.manifest.clock or of_host.get(folder.manifest.writer_host)
        name = clock.reference if clock else folder.manifest.writer_host or str(folder.path)
        groups.setdefault(name, {})[folder] = clock

    recent_ns = max(folder.manifest.updated_ns for folder in heard) - _EARLIER_NS

    def weight(group: dict[Folder, CollectorClock | None]) -> tuple[bool, int]:
        return any(f.manifest.updated_ns > recent_ns for f in group), sum(heard[f] for f in group)

    main = max(groups.values(), key=weight)
    standings = {}
    for group in groups.values():
        base_ns = min((clock.reference_base_ns for clock in group.values() if clock), default=0)
        for folder, clock in group.items():
            standing = Standing() if clock is None else _standing(folder, clock, base_ns)
            if group is not main:
                ours, theirs = _called(next(iter(group))), _called(next(iter(main)))
                note = f"that of {ours} was never compared with that of {theirs}"
                standing = Standing(standing.ahead_ns, None, note)
            standings[folder] = standing
    return [standings.get(folder, Standing()) for folder in folders]


def _standing(folder: Folder, clock: CollectorClock, base_ns: int) -> Standing:
    note = None
    if clock.bound_ns > _LOOSE_NS:
        note = f"that of {_called(folder)} is known only to {clock.bound_ns / 1e9:.1f} s at the end"
    ahead_ns = clock.time_ns - clock.reference_ns - base_ns
    own = folder.manifest.clock and replace(clock, reference_base_ns=base_ns)
    return Standing(ahead_ns, clock.bound_ns, note, own)


def _heard(folder: Folder) -> int:
    """How many sources a collector has stamped, as against those that were read from files."""
    stamped = sum(
        source.kind == "scrape" or source.last_heard_ns not in (None, source.heartbeat_ns)
        for source in folder.sources.values()
        if source.kind != "import"
    )
    return stamped or any(e.table == "clocks" and e.rows for e in folder.manifest.files)


def _called(folder: Folder) -> str:
    clock, name = folder.manifest.clock, Path(folder.path).absolute().name
    host = clock.host if clock else folder.manifest.writer_host
    return f"{name} (on {host})" if host else name


def placed_sources(standings: Mapping[Folder, Standing]) -> Iterator[tuple[Source, Folder]]:
    """Every folder's sources as of now, with `last_heard_ns` on the run's clock."""
    for folder, standing in standings.items():
        sources = folder.sources_now()
        cut_off = {s.source for s in sources if _went_with_collector(s, folder)}
        if cut_off and not _was_outlived(folder, standings):
            cut_off = set()
        for source in sources:
            if source.source in cut_off:
                source = replace(source, notes={**source.notes, UNHEARD: _stopped(folder)})
            yield standing.place(source), folder


def stopped_early(standings: Mapping[Folder, Standing]) -> list[str]:
    """A note on each collector of a list that is gone, and that another one outlasted."""
    if all(folder.manifest.collectors == 1 for folder in standings):
        return []
    ends = {f: f.manifest.updated_ns - standing.ahead_ns for f, standing in standings.items()}
    early_ns = max(ends.values()) - _OUTLIVED_NS
    return [_stopped(f) for f, end_ns in ends.items() if end_ns < early_ns and not f.live]


def _stopped(folder: Folder) -> str:
    return f"the collector of {_called(folder)} stopped early"


def _went_with_collector(source: Source, folder: Folder) -> bool:
    if source.state != "silent" or source.kind != "process":
        return False
    return (source.last_heard_ns or 0) >= folder.manifest.updated_ns - SILENT_AFTER_NS


def _was_outlived(folder: Folder, standings: Mapping[Folder, Standing]) -> bool:
    """Whether another collector went on hearing processes that had begun before its last commit."""
    ours = standings[folder]
    ended_ns = folder.manifest.updated_ns - ours.ahead_ns
    for other, theirs in standings.items():
        if ours.note != theirs.note:
            if other.live and not folder.live:
                return True
        elif other.manifest.updated_ns - theirs.ahead_ns > ended_ns + _OUTLIVED_NS:
            for source in other.sources.values():
                heard_ns = (source.last_heard_ns or 0) - theirs.ahead_ns
                age_ns = (source.heartbeat_ns or 0) - (source.started_ns or 0)
                if heard_ns - age_ns < ended_ns < heard_ns - _OUTLIVED_NS:
                    return True
    return False
