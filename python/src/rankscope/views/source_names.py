"""What people call a source. Its id is the last resort."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rankscope.store.status import SourceStatus
from rankscope.views.terminal import format_ranks


def source_names(sources: Sequence[SourceStatus]) -> dict[str, str]:
    """By id, such as `rank 2` or `agent (reshard, pid 7 on n01)`. No two are the same."""
    alike = lookalikes(sources)
    holders = Counter(map(_ranks, sources))
    return {
        source.source: _ranks(source)
        if source.ranks and holders[_ranks(source)] == 1
        else _label(source, with_id=source.source in alike)
        for source in sources
    }


def lookalikes(sources: Sequence[SourceStatus]) -> set[str]:
    """The ids of those that nothing else tells apart."""
    labels = Counter(map(_label, sources))
    return {source.source for source in sources if labels[_label(source)] > 1}


def _ranks(source: SourceStatus) -> str:
    noun = "rank" if len(source.ranks) == 1 else "ranks"
    return f"{noun} {format_ranks(source.ranks)}" if source.ranks else ""


def _label(source: SourceStatus, *, with_id: bool = False) -> str:
    place = [f"pid {source.pid}"] * (source.pid is not None)
    place += [f"on {source.host}"] * bool(source.host)
    words = [_ranks(source), source.role or source.kind, source.program, " ".join(place)]
    first, *rest = filter(None, [*words, f"id {source.source}" * with_id])
    return f"{first} ({', '.join(rest)})" if rest else first
