"""Collectives by kind and size."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from rankscope.analysis.merging.packing import pack
from rankscope.analysis.merging.straddlers import Straddlers
from rankscope.analysis.merging.tally import (
    Group,
    Tally,
    Totals,
    count,
    in_order,
    least,
    most,
    total,
)
from rankscope.analysis.stats import (
    TROUBLES,
    Times,
    p50_and_p99,
    percentiles,
    size_class_sql,
    times,
)
from rankscope.engine import Part, Tables
from rankscope.model.calls import POSTED_SQL, with_waits
from rankscope.model.query import records, select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run


@dataclass(frozen=True)
class CollectiveSummary:
    """Calls of one kind, communicator size and power-of-two class of sizes; one call a rank."""

    kind: str | None
    comm_size: int | None
    min_bytes: int | None
    max_bytes: int | None
    total_bytes: int | None
    count: int  # With those that have no duration, as in some imports.
    time: Times  # In which a thread was blocked. The total has a wait for several calls once.
    busbw_gb_per_s: float | None  # The median blocking call's.
    failed: int
    unfinished: int


_KEYS = ("kind", "comm_size", "size_class")
_CALLS = Tally(
    _KEYS,
    {
        "min_bytes": least("bytes"),
        "max_bytes": most("bytes"),
        "total_bytes": total("bytes"),
        "count": count(),
        "time": times("blocked_ns", f"if({POSTED_SQL}, 0, blocked_ns)"),
        "busbw": percentiles("busbw"),
        **TROUBLES,
    },
)
# The rest of the total time: the posted calls' shares of their waits.
_SHARES = Tally(_KEYS, {"waited_ns": total("waited_ns")})
_POSTED = "source_key, rank, kind::TEXT AS kind, comm_size, size_class, start_ns, duration_ns"
_POSTED += ", blocked_ns"
# A wait may go on in the next part. Each rank's waits nearest to a cut are carried to the merge:
# about so many in all, at least one each, and none of more calls than this.
_NEAR_WAITS, _CALLS_A_WAIT = 1000, 10_000


class CollectivesDigest(msgspec.Struct):
    calls: list[Group]
    shares: list[Group] = []
    carried: bytes = b""


def digest_collectives(tables: Tables) -> CollectivesDigest:
    run = tables.run
    rows = f"""(
        SELECT *, {size_class_sql("bytes")} AS size_class,
            if(isfinite(busbw_gb_per_s) AND blocked_ns = duration_ns, busbw_gb_per_s, NULL) AS busbw
        FROM {tables.calls})"""
    calls = _CALLS.of(run, rows, tables.part.is_whole)
    posted = f"(SELECT {_POSTED} FROM {rows} WHERE {POSTED_SQL})"
    if not records(run, f"FROM {posted} LIMIT 1"):
        return CollectivesDigest(calls)
    with Scratch(run) as briefly:
        settled, carried = _split_waits(briefly, posted, tables.part)
        return CollectivesDigest(calls, _SHARES.of(run, settled), carried)


def _split_waits(scratch: Scratch, posted: str, part: Part) -> tuple[str, bytes]:
    """As `split`. The rows to sum up now have their `waited_ns`."""
    cuts = {"ASC": part.after_ns, "DESC": part.through_ns}
    places = [
        f"row_number() OVER (PARTITION BY source_key, rank ORDER BY wait_began_ns {way})"
        for way, cut_ns in cuts.items()
        if cut_ns is not None
    ]
    if not places:
        return with_waits(posted), b""
    rows = scratch.table(
        f"""SELECT *, hash(hash(source_key, rank, wait_began_ns)) AS unit
            FROM {with_waits(posted)}"""
    )
    near = scratch.table(
        f"""SELECT unit FROM {rows} GROUP BY unit, source_key, rank, wait_began_ns
            QUALIFY count(*) <= {_CALLS_A_WAIT} AND least({", ".join(places)}) <= 1 +
                {_NEAR_WAITS} // (SELECT count(DISTINCT (source_key, rank)) FROM {rows})"""
    )
    carried = select(scratch.run, f"SELECT {_POSTED} FROM {rows} SEMI JOIN {near} USING (unit)")
    return f"(FROM {rows} ANTI JOIN {near} USING (unit))", pack(carried)


class CollectiveTotals:
    def __init__(self, run: Run) -> None:
        self._calls, self._shares = Totals(_CALLS), Totals(_SHARES)
        self._straddlers = Straddlers(run, self._settle, _split_waits)

    def add(self, part: Part, digest: CollectivesDigest) -> None:
        self._calls.add(digest.calls)
        self._shares.add(digest.shares)
        self._straddlers.add(part, digest.carried)

    def _settle(self, scratch: Scratch, rows: str) -> None:
        self._shares.add(_SHARES.of(scratch.run, with_waits(f"(SELECT {_POSTED} FROM {rows})")))

    def summarise(self) -> list[CollectiveSummary]:
        """Longest total time first."""
        self._straddlers.finish()
        found = []
        for row in self._calls.rows():
            if shares := self._shares.groups.get(tuple(row[key] for key in _KEYS)):
                row["time"]["total"] += shares[-1]
            del row["size_class"]
            busbw, _ = p50_and_p99(row.pop("busbw"))
            row.update(time=Times.of(row["time"]), busbw_gb_per_s=busbw and float(f"{busbw:.6g}"))
            found.append(CollectiveSummary(**row))
        return sorted(
            found, key=lambda c: in_order(c.kind, c.comm_size, c.min_bytes, largest=c.time.total_ns)
        )
