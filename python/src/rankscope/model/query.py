"""Query results as plain rows."""

from __future__ import annotations

from typing import Any

from rankscope.store.run import Params, Run

Row = dict[str, Any]

# A worker may know its one rank only through its communicators, and then its scopes have none.
# A coordinator that merely tags a row with a rank is a member of no communicator.
SOURCES_SQL = """(
    SELECT *, if(source IN (SELECT source FROM communicators WHERE rank IS NOT NULL),
                 try_cast(trim(ranks, '[]') AS BIGINT), NULL) AS sole_rank
    FROM sources)"""
RANK_SQL = "coalesce(rank, sole_rank)"  # Of a row joined with those.


def records(run: Run, query: str, params: Params = None) -> list[Row]:
    rows: list[Row] = run.sql(query, params).to_pylist()
    return rows
