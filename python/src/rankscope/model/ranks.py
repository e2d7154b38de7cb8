"""Whose row a row is. This is the one rule, for Python and for SQL.

The store has corrected what launchers got wrong. But a process lists every rank that it ever put
on a row, and tagging a row with a rank does not make a process that rank:

- A rank is *foreign* to a process that has no place in a communicator under it, while another
  process is that rank. A helper in no communicator that has the members' role, such as a data
  loader, keeps the rank that it inherited.
- A row with no rank, or a foreign one, is its process's own. It counts as a rank's only if the
  process has just one, and is a member of a communicator under it.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa

from rankscope.store.identity import Identities
from rankscope.store.run import Run
from rankscope.store.sql_views import literal

# Where no communicator says which roles do the job's work, the library's default role does.
_DEFAULT_ROLE = "worker"

_CLAIMS = """
    SELECT source, role, ranks, seats FROM sources LEFT JOIN (
        SELECT source, list(DISTINCT rank) AS seats FROM communicators GROUP BY source)
    USING (source)"""


@dataclass(frozen=True, slots=True)
class Owner:
    """One process as the owner of rows."""

    ranks: list[int]  # Those that it is.
    sole_rank: int | None
    foreign: Collection[int]

    def rank_of(self, recorded: int | None) -> int | None:
        return self.sole_rank if recorded is None or recorded in self.foreign else recorded


_lock = threading.RLock()
_owners: WeakKeyDictionary[Identities, dict[str, Owner]] = WeakKeyDictionary()
_expressions: WeakKeyDictionary[Run, str] = WeakKeyDictionary()


def load_owners(run: Run) -> dict[str, Owner]:
    """By source. Reads state tables only, and once for a snapshot."""
    with _lock:
        if run.identities not in _owners:
            _owners[run.identities] = _find_owners(run)
        return _owners[run.identities]


def rank_sql(run: Run) -> str:
    """`Owner.rank_of` as an expression over a stored row's `source` and `rank`."""
    with _lock:
        if run not in _expressions:
            _expressions[run] = _expression(run, load_owners(run))
        return _expressions[run]


def _find_owners(run: Run) -> dict[str, Owner]:
    processes = [
        (source, role, json.loads(ranks or "[]"), seats)
        for source, role, ranks, seats in zip(*run.sql(_CLAIMS).to_pydict().values(), strict=True)
    ]
    working = {role for _, role, _, seats in processes if seats} or {_DEFAULT_ROLE}
    seated = {rank for *_, seats in processes for rank in seats or ()}
    at_work = {rank for _, role, claimed, _ in processes if role in working for rank in claimed}
    owners = {}
    for source, role, claimed, seats in processes:
        held = set(seats or ())
        taken = seated if held else () if role in working else at_work
        foreign = {rank for rank in claimed if rank in taken and rank not in held}
        ranks = [rank for rank in claimed if rank not in foreign]
        is_sole = len(ranks) == 1 and ranks[0] in held
        owners[source] = Owner(ranks, ranks[0] if is_sole else None, foreign or ())
    return owners


def _expression(run: Run, owners: dict[str, Owner]) -> str:
    """It is no join, so a row that has its rank costs one test. An ENUM is the look-up table."""
    sole = {source: o.sole_rank for source, o in owners.items() if o.sole_rank is not None}
    own = "NULL::BIGINT"
    if sole:
        run.register("sole_sources", pa.table({"source": list(sole)}))
        run.sql("CREATE TYPE sole_source AS ENUM (FROM sole_sources)")
        ranks = f"'{list(sole.values())}'::BIGINT[]"
        own = f"({ranks})[enum_code(try_cast(source AS sole_source))::BIGINT + 1]"
    is_own = "rank IS NULL"
    if foreign := [(source, rank) for source, owner in owners.items() for rank in owner.foreign]:
        ranks = ", ".join({f"{rank:d}" for _, rank in foreign})
        pairs = ", ".join(literal(f"{source} {rank:d}") for source, rank in foreign)
        is_own += f" OR (rank IN ({ranks}) AND concat_ws(' ', source, rank) IN ({pairs}))"
    return f"CASE WHEN {is_own} THEN {own} ELSE rank END"
