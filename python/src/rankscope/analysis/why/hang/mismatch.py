"""Members that made different calls at one `seq`, whether the calls hung or went on to finish."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from rankscope.analysis.why.verdict import BlockingCall, Party
from rankscope.engine.catalog import LATEST
from rankscope.model.job import Job
from rankscope.model.kinds import SEND
from rankscope.model.query import Row, records
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# These calls may move other sizes and types on each member, as `MPI_Alltoallv` does.
UNEVEN_KINDS = ("all_to_all", "gather", "scatter", "neighbor")
_REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter", "scan")
_EVEN_KINDS = (*_REDUCTIONS, "broadcast", "all_gather")
_ROOTED_KINDS = ("broadcast", "reduce", "gather", "scatter")
_COLLECTIVES = (*_EVEN_KINDS, *UNEVEN_KINDS, "barrier")
_SHAPE_KEY = f"""hash(kind::TEXT, if(kind IN {_EVEN_KINDS}, bytes, NULL),
                      if(kind IN {_ROOTED_KINDS}, peer::BIGINT, NULL))"""
# Of one communicator at one cut. Only a member that runs far ahead of the others leaves more.
_MOST_FRAGMENTS = 64


class Shape(NamedTuple):
    """What the members of a call must agree on. A part that cannot be compared is None."""

    kind: str | None
    bytes: int | None
    root: int | None
    dtype: str | None = None


@dataclass(frozen=True)
class Mismatch:
    call: BlockingCall
    variants: dict[Shape, list[Party]]  # The most common first.
    finished: bool  # On every member that made it.

    @property
    def culprits(self) -> list[Party]:
        return minority(self.variants.values())


class Fragment(NamedTuple):
    """Some members' share of a call, whose other rows are elsewhere. Keys are hashes."""

    comm_key: int
    seq: int
    shape_key: int
    dtype_key: int | None
    first_end_ns: int  # LATEST for what has not ended.
    last_end_ns: int


def minority(groups: Iterable[list[Party]]) -> list[Party]:
    """Those outside the largest group; everyone if no group is the largest."""
    largest, *rest = sorted(groups, key=len, reverse=True)
    odd = [largest, *rest] if rest and len(rest[0]) == len(largest) else rest
    return [party for group in odd for party in group]


def count_members(scratch: Scratch, calls: str) -> str:
    """A row for each collective. This pass is over every call, so it asks little."""
    return scratch.table(
        f"""SELECT comm_key, seq, min(shape) <> max(shape) AS differs,
                   count(*) >= max(comm_size) AS whole
            FROM (SELECT comm_key, seq, comm_size, hash(kind, bytes, dtype_key, peer) AS shape
                  FROM {calls} WHERE flow < {SEND})
            GROUP BY comm_key, seq"""
    )


def first_mismatch(run: Run, job: Job, calls: str, counted: str) -> Mismatch | None:
    """The earliest, since a call too many or too few shifts all later ones.

    `calls` is `load_calls`' table, and `counted` that of `count_members`. Calls that are still open
    are compared with those in it.
    """
    with Scratch(run) as scratch:
        suspects = scratch.table(
            f"""SELECT comm_key, seq FROM {counted} WHERE differs
                UNION ALL SELECT hash(comm_id), seq FROM model.pending WHERE what = 'call'"""
        )
        if not records(run, f"FROM {suspects} LIMIT 1"):
            return None
        legs = _legs(scratch, job, calls)
        key = _first_key(run, legs, suspects)
        if key is None:
            return None
        rows = records(run, f"FROM {legs} WHERE comm_key = $comm_key AND seq = $seq", key)
    names = records(
        run,
        """SELECT DISTINCT comm, comm_id, dtype, hash(dtype) AS type
           FROM (SELECT comm, comm_id, seq, dtype FROM model.calls
                 UNION ALL SELECT comm, comm_id, seq, NULL FROM model.pending)
           WHERE hash(comm_id) = $comm_key AND seq = $seq ORDER BY ALL""",
        key,
    )
    known = {name: all(row[name] is not None for row in rows) for name in ("size", "root", "type")}
    types_differ = known["type"] and len({row["type"] for row in rows}) > 1
    types = {row["type"]: row["dtype"] for row in names if types_differ}
    sources = {process.key: process.source for process in job.processes.values()}
    groups: dict[Shape, list[Party]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["rank"] or 0):
        size, root = (row[name] if known[name] else None for name in ("size", "root"))
        shape = Shape(row["kind"], size, root, types.get(row["type"]))
        groups[shape].append(job.party(sources[row["source_key"]], row["rank"]))
    variants = dict(sorted(groups.items(), key=lambda group: -len(group[1])))
    call = BlockingCall(
        names[0]["comm"], names[0]["comm_id"], key["seq"], next(iter(variants)).kind
    )
    return Mismatch(call, variants, all(row["ok"] for row in rows))


def fragments(run: Run, calls: str, counted: str) -> list[Fragment]:
    """The calls that lack members, before or after all those that have them. Between those, a
    member's row was dropped."""
    end = f"coalesce(if(status = 'unfinished', NULL, start_ns + duration_ns), {LATEST})"
    rows = records(
        run,
        f"""WITH counted AS NOT MATERIALIZED (FROM {counted} WHERE seq IS NOT NULL),
            outer_calls AS (
                SELECT comm_key, seq, seq > last AS is_after
                FROM counted LEFT JOIN (SELECT comm_key, min(seq) AS first, max(seq) AS last
                                        FROM counted WHERE whole GROUP BY comm_key) USING (comm_key)
                WHERE NOT coalesce(seq BETWEEN first AND last, false)
                QUALIFY row_number() OVER (PARTITION BY comm_key, is_after ORDER BY seq)
                        <= {_MOST_FRAGMENTS})
            SELECT comm_key, seq, min({_SHAPE_KEY}) AS shape_key,
                   min(if(kind IN {_EVEN_KINDS}, dtype_key, NULL)) AS dtype_key,
                   min({end}) AS first_end_ns, max({end}) AS last_end_ns
            FROM {calls} SEMI JOIN outer_calls USING (comm_key, seq)
            WHERE kind IN {_COLLECTIVES} GROUP BY comm_key, seq ORDER BY comm_key, seq""",
    )
    return [Fragment(**row) for row in rows]


def open_fragments(run: Run) -> list[Fragment]:
    rows = records(
        run,
        f"""SELECT DISTINCT hash(comm_id) AS comm_key, seq, {_SHAPE_KEY} AS shape_key
            FROM model.pending WHERE what = 'call' AND kind IN {_COLLECTIVES}""",
    )
    return [
        Fragment(**row, dtype_key=None, first_end_ns=LATEST, last_end_ns=LATEST) for row in rows
    ]


def _legs(scratch: Scratch, job: Job, calls: str) -> str:
    """Each member's part in each collective, with only what must be the same on all."""
    # NCCL's Inspector numbers each kind of collective on its own.
    processes = [p for p in job.processes.values() if p.program != "nccl-inspector"]
    sources = scratch.rows(
        pa.table(
            {
                "source_key": pa.array([p.key for p in processes], pa.uint64()),
                "imported": pa.array([p.imported for p in processes], pa.bool_()),
            }
        )
    )
    numbered_alike = "true"
    if any(process.imported for process in processes):
        numbered_alike = f"NOT imported OR comm_key NOT IN (FROM {_numbered_apart(scratch, calls)})"

    def of(rows: str) -> str:
        # Data that is only moved may be raw bytes on one side, as with `MPI_PACKED`.
        return f"""
            SELECT source_key, rank, comm_key, comm_rank, comm_size, seq, start_ns, kind, ok,
                   if(kind IN {_EVEN_KINDS}, bytes, NULL) AS size,
                   if(kind IN {_ROOTED_KINDS}, peer, NULL) AS root,
                   if(bytes > 0 AND (kind IN {_REDUCTIONS} OR (kind IN {_EVEN_KINDS}
                      AND dtype_key NOT IN (hash('uint8'), hash('int8')))),
                      dtype_key, NULL) AS type,
                   kind = 'broadcast' AND device_key IS NULL AND NOT imported AS roomy
            FROM {rows} JOIN {sources} USING (source_key)
            WHERE kind IN {_COLLECTIVES} AND seq IS NOT NULL AND ({numbered_alike})"""

    legs = of(f"(SELECT *, coalesce(status = 'ok', true) AS ok FROM {calls})")
    if scratch.run.row_count("pending"):
        # A dump's unfinished calls are rows too, and a live call may have ended since.
        still_open = scratch.table(
            f"""SELECT * FROM (
                    SELECT hash(source) AS source_key, rank::INTEGER AS rank, seq, start_ns, bytes,
                           hash(comm_id) AS comm_key, comm_rank::INTEGER AS comm_rank,
                           comm_size::INTEGER AS comm_size, peer::INTEGER AS peer, false AS ok,
                           try_cast(kind AS {_kind_type(scratch.run, calls)}) AS kind,
                           NULL::UBIGINT AS dtype_key, 0::UBIGINT AS device_key
                    FROM model.pending WHERE what = 'call' AND kind IN {_COLLECTIVES})
                ANTI JOIN {calls} USING (source_key, comm_key, seq)"""
        )
        legs += f" UNION ALL {of(still_open)}"
    return f"({legs})"


def _numbered_apart(scratch: Scratch, calls: str) -> str:
    """The communicators on which one `seq` may be another call on each member.

    Some versions of PyTorch give sends and receives numbers from those of the collectives. That
    shows as gaps, unless the messages all came before a member's first collective in its dump.
    """
    return scratch.table(
        f"""WITH members AS (
                SELECT comm_key, min(seq) AS first, max(seq) - min(seq) >= count(seq) AS has_gaps,
                       min(start_ns) FILTER (seq IS NOT NULL) AS from_ns,
                       max(start_ns) FILTER (seq IS NOT NULL) AS to_ns,
                       list(start_ns) FILTER (kind IN ('send', 'recv')) AS messages
                FROM {calls} WHERE comm_key IN (
                    SELECT comm_key FROM {calls} WHERE kind IN ('send', 'recv') AND seq IS NULL)
                GROUP BY comm_key, source_key, rank)
            SELECT comm_key FROM members GROUP BY comm_key
            HAVING bool_or(has_gaps) OR NOT coalesce(max(first) = 1 OR bool_or(
                list_bool_or([ns > from_ns AND ns < to_ns FOR ns IN messages])), false)"""
    )


def _kind_type(run: Run, calls: str) -> str:
    """A union of the table's enumeration with text would turn every row of it into text."""
    return str(records(run, f"DESCRIBE SELECT kind FROM {calls}")[0]["column_type"])


def _first_key(run: Run, legs: str, suspects: str) -> Row | None:
    def differ(column: str) -> str:
        return f"(min({column}) <> max({column}) AND count({column}) = count(*))"

    rows = records(
        run,
        f"""SELECT comm_key, seq FROM {legs} SEMI JOIN {suspects} USING (comm_key, seq)
            GROUP BY comm_key, seq
            HAVING count(DISTINCT (source_key, rank)) = count(*)  -- Else an id was used twice.
               AND count(*) <= coalesce(max(comm_size), count(*))
               AND ({differ("kind")} OR (
                    -- While a member is missing from a call that hangs, that explains more.
                    (bool_or(ok) OR count(*) = max(comm_size))
                    AND ({differ("root")} OR {differ("type")} OR ({differ("size")}
                         -- MPI programs do receive a broadcast into a buffer with room to spare.
                         AND NOT (bool_and(roomy AND ok) AND min(size) = coalesce(
                             min(size) FILTER (comm_rank = root), min(size)))))))
            ORDER BY count(*) < max(comm_size), min(start_ns), seq LIMIT 1""",
    )
    return rows[0] if rows else None
