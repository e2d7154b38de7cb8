"""Temporary tables that last for one analysis."""

from __future__ import annotations

import itertools

import pyarrow as pa

from rankscope.model.query import select
from rankscope.store.run import Params, Run

_numbers = itertools.count()


class Scratch:
    """Names are unique, since threads may share a run. Leaving the `with` drops the tables."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._names: list[str] = []

    def __enter__(self) -> Scratch:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._names:
            self.run.sql(f"DROP TABLE IF EXISTS {self._names.pop()}")

    def table(self, query: str, params: Params = None) -> str:
        name = self._new_name()
        select(self.run, f"CREATE TEMP TABLE {name} AS {query}", params)
        return name

    def rows(self, rows: pa.Table) -> str:
        name = self._new_name()
        self.run.register(name, rows)
        return name

    def _new_name(self) -> str:
        self._names.append(f"scratch_{next(_numbers)}")
        return self._names[-1]
