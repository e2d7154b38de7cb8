"""Query results as plain rows."""

from __future__ import annotations

from typing import Any

from rankscope.store.run import Params, Run

Row = dict[str, Any]


def records(run: Run, query: str, params: Params = None) -> list[Row]:
    rows: list[Row] = run.sql(query, params).to_pylist()
    return rows
