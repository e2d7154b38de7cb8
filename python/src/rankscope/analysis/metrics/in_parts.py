"""The totals of `/metrics` from digests, for a server that does not have the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from rankscope.analysis.metrics import counters
from rankscope.analysis.metrics.histograms import TIMED, Histograms, LabelSet
from rankscope.analysis.metrics.readings import SAMPLED, LatestReadings
from rankscope.analysis.metrics.totals import Totals
from rankscope.engine import Tables, digests
from rankscope.model.query import select, stream
from rankscope.model.relations import relation_of
from rankscope.store.columns import arrow_schema
from rankscope.store.run import Run


@dataclass(frozen=True)
class Totalled:
    series: list[LabelSet]
    last_rows: dict[str, dict[str, list[Any]]]  # By table and column, those that decide a total.


@dataclass(frozen=True)
class Totalling:
    name: ClassVar[str] = "metrics"
    result: ClassVar[type] = Totalled

    def digest(self, tables: Tables) -> Totalled:
        run, histograms = tables.run, Histograms()
        for table, timed in TIMED.items():
            for rows in stream(run, f"SELECT {_quoted(timed.columns)} FROM {relation_of(table)}"):
                if rows.num_rows:
                    histograms.add(table, rows)
        highest = ", ".join(f'max("{field}") AS "{field}"' for field in counters.FIELDS)
        queries = {
            "counters": f"""SELECT source, kind, name, device, {highest}
                FROM {relation_of("counters")} WHERE device IS NULL GROUP BY ALL ORDER BY ALL"""
        }
        for table, sampled in SAMPLED.items():
            queries[table] = f"""SELECT DISTINCT ON (source, {_quoted(sampled.labels)})
                {_quoted(sampled.columns)} FROM {relation_of(table)} ORDER BY time_ns DESC"""
        last_rows = {table: select(run, query).to_pydict() for table, query in queries.items()}
        return Totalled(histograms.series(), last_rows)


def totals_in_parts(run: Run) -> Totals:
    histograms, sums, readings = Histograms(), counters.CounterSums(), LatestReadings()
    for _, [found] in digests(run, [Totalling()]):
        for series in found.series:
            histograms.add_series(series)
        for table, columns in found.last_rows.items():
            schema = pa.schema(map(arrow_schema(table).field, columns))
            rows = pa.RecordBatch.from_pydict(columns, schema)
            if table == "counters":
                sums.add(rows)
            elif rows.num_rows:
                readings.add(table, rows)
    return Totals(histograms.by_table, sums.sums, readings.by_table)


def _quoted(columns: list[str] | tuple[str, ...]) -> str:
    return ", ".join(f'"{column}"' for column in columns)
