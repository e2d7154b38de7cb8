"""Query results as plain rows."""

from __future__ import annotations

from typing import Any

from rankscope.store.run import Params, Run

Row = dict[str, Any]

# Of a row joined with `sources`. A process may know its one rank only through its communicators,
# and then its scopes have none.
RANK_SQL = "coalesce(rank, try_cast(trim(ranks, '[]') AS BIGINT))"


def records(run: Run, query: str, params: Params = None) -> list[Row]:
    rows: list[Row] = run.sql(query, params).to_pylist()
    return rows
