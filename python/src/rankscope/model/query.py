"""Queries over the model's relations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rankscope.model.relations import expand
from rankscope.store.run import Params, Run

Row = dict[str, Any]


def select(run: Run, query: str, params: Params = None) -> pa.Table:
    return run.sql(expand(run, query), params)


def stream(run: Run, query: str) -> Iterator[pa.RecordBatch]:
    """A batch at a time. It does not see a `Scratch`'s tables."""
    return run.stream(expand(run, query))


def records(run: Run, query: str, params: Params = None) -> list[Row]:
    rows: list[Row] = select(run, query, params).to_pylist()
    return rows
