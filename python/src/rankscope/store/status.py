"""Who reported, and where every recorded row is: the content of `status --json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rankscope.store.identity import Mixup
from rankscope.store.manifest import Expired, Manifest
from rankscope.store.sources import Source


@dataclass(frozen=True)
class SourceStatus:
    source: str
    kind: str
    host: str | None
    pid: int | None
    program: str | None
    role: str | None
    ranks: list[int]
    attempt: int
    state: str
    last_heard_ns: int | None
    tail_unknown: bool  # It may have recorded more than `recorded` after it was last heard.
    recorded: int
    stored: int
    dropped: dict[str, int]
    unconfirmed: int
    elsewhere: int
    expired: int
    notes: dict[str, str]
    ended_ns: int | None = None
    exit_code: int | None = None
    signal: str | None = None


@dataclass(frozen=True)
class Status:
    """recorded = stored + dropped + unconfirmed + elsewhere + expired."""

    recorded: int
    stored: int
    dropped: int
    unconfirmed: int
    elsewhere: int
    expired: int
    rejected_messages: int
    dropped_by_reason: dict[str, int]
    expired_files: dict[str, Expired]  # By table.
    live: bool
    notes: dict[str, str]
    sources: list[SourceStatus]
    warnings: list[Mixup] = field(default_factory=list)  # About who is who.


def _source_status(source: Source) -> SourceStatus:
    return SourceStatus(
        source=source.source,
        kind=source.kind,
        host=source.host,
        pid=source.pid,
        program=source.program,
        role=source.role,
        ranks=source.ranks,
        attempt=source.attempt,
        state=source.state,
        last_heard_ns=source.last_heard_ns,
        tail_unknown=source.state == "silent",
        recorded=source.total,
        stored=source.stored,
        dropped={reason: count for reason, count in sorted(source.dropped.items()) if count},
        unconfirmed=source.unconfirmed,
        elsewhere=source.elsewhere,
        expired=source.expired,
        notes=source.notes,
        ended_ns=source.ended_ns,
        exit_code=source.exit_code,
        signal=source.signal,
    )


def summarize(
    sources: Iterable[Source], manifests: Sequence[Manifest], live: bool, warnings: list[Mixup]
) -> Status:
    listed = [_source_status(source) for source in sources]
    dropped: Counter[str] = Counter()
    for source in listed:
        dropped.update(source.dropped)
    expired: dict[str, Expired] = {}
    for manifest in manifests:
        for table, gone in manifest.expired.items():
            expired[table] = expired.get(table, Expired()) + gone
    return Status(
        recorded=sum(source.recorded for source in listed),
        stored=sum(source.stored for source in listed),
        dropped=dropped.total(),
        unconfirmed=sum(source.unconfirmed for source in listed),
        elsewhere=sum(source.elsewhere for source in listed),
        expired=sum(source.expired for source in listed),
        rejected_messages=sum(manifest.rejected_messages for manifest in manifests),
        dropped_by_reason=dict(sorted(dropped.items())),
        expired_files=expired,
        live=live,
        notes={key: note for manifest in manifests for key, note in manifest.notes.items()},
        sources=listed,
        warnings=warnings,
    )
