"""Which of the rows that `--keep` has deleted an answer still covers, through their digests."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.engine.catalog import Edges, catalog_of, span_of
from rankscope.engine.digesting import Kind
from rankscope.engine.kept import kept_for
from rankscope.engine.parts import Part
from rankscope.store.expiry import retention_of
from rankscope.store.run import Run


@dataclass(frozen=True)
class Coverage:
    summarised_rows: int  # Expired, and in the answer through their digests.
    from_ns: int | None  # The time in which those lie.
    to_ns: int | None
    left_out_rows: int  # In no digest that could be used.
    at_most: bool  # Whether some of those may lie outside the time that was asked for.
    other_options: bool  # Whether digests of some of them were kept, but for another question.


def coverage(run: Run, kind: Kind, during: Edges = (None, None)) -> Coverage | None:
    """Of the digests of a kind that the run has given so far. None if it has all its rows."""
    retention = retention_of(run)
    firsts, lasts = zip(span_of(during), span_of((run.since_ns, run.until_ns)), strict=True)
    first_ns, last_ns = max(firsts), min(lasts)
    expired_from_ns, expired_to_ns = span_of((retention.expired_from_ns, retention.expired_to_ns))
    if not retention.expired_rows or expired_to_ns < first_ns or last_ns < expired_from_ns:
        return None
    kept, catalog = kept_for(run), catalog_of(run)
    is_narrowed = first_ns > expired_from_ns or last_ns < expired_to_ns
    summarised, elsewhere, other_options, times = 0, 0, False, []
    for part in filter(kept.is_eroded, (Part(*edges) for edges in catalog.history)):
        after_ns, through_ns = span_of(part.edges)
        if (part, kind) in kept.stood_in:
            if gone := kept.stood_in[part, kind] - kept.rows_in(part):
                summarised += gone
                times += [max(after_ns, expired_from_ns), min(through_ns, expired_to_ns)]
        elif through_ns < first_ns or after_ns >= last_ns:
            elsewhere += max(0, catalog.rows_of(part.edges) - kept.rows_in(part))
        else:
            other_options |= catalog.rows_of(part.edges) > kept.rows_in(part) and (
                not kept.has_lasting(part, kind)
            )
    summarised = min(summarised, retention.expired_rows)
    left_out = max(0, retention.expired_rows - summarised - elsewhere)
    if not summarised and not left_out:
        return None
    from_ns, to_ns = min(times, default=None), max(times, default=None)
    if retention.expired_to_ns is None:
        from_ns = to_ns = None
    return Coverage(summarised, from_ns, to_ns, left_out, is_narrowed, other_options)
