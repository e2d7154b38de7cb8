"""Temporary tables that last for one analysis."""

from __future__ import annotations

import itertools
from contextlib import closing

import pyarrow as pa

from rankscope.model.query import select
from rankscope.model.relations import in_portions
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
        self.drop_all()

    def drop_all(self) -> None:
        while self._names:
            self.run.sql(f"DROP TABLE IF EXISTS {self._names.pop()}")

    def table(self, query: str, params: Params = None) -> str:
        name = self._new_name()
        select(self.run, f"CREATE TEMP TABLE {name} AS {query}", params)
        return name

    def scan(self, query: str) -> str:
        """The same, quicker, for a query that `in_portions` takes."""
        name = self._new_name()
        with closing(in_portions(self.run, query)) as portions:
            self.run.sql(f"CREATE TEMP TABLE {name} AS {next(portions)}")
            for portion in portions:
                self.run.sql(f"INSERT INTO {name} {portion}")
        return name

    def rows(self, rows: pa.Table) -> str:
        name = self._new_name()
        self.run.register(name, rows)
        return name

    def _new_name(self) -> str:
        self._names.append(name := f"scratch_{next(_numbers)}")
        return name
