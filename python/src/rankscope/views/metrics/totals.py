"""What `/metrics` needs of a run's rows, in bounded memory. Rows may be added in any order."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from rankscope.errors import RankscopeError
from rankscope.store import csv_text
from rankscope.store.manifest import FileEntry, read_manifest
from rankscope.store.run import Run
from rankscope.views.metrics import counters
from rankscope.views.metrics.histograms import TIMED, Histogram, Histograms
from rankscope.views.metrics.readings import SAMPLED, LatestReadings, Reading, Series

_COLUMNS = {
    "counters": counters.COLUMNS,
    **{table: timed.columns for table, timed in TIMED.items()},
    **{table: sampled.columns for table, sampled in SAMPLED.items()},
}


@dataclass(frozen=True)
class Totals:
    histograms: dict[str, Histogram]
    counters: dict[tuple[str, str], list[float]]
    readings: dict[str, dict[Series, Reading]]


class Tally:
    """Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._histograms = Histograms()
        self._counters = counters.CounterSums()
        self._readings = LatestReadings()

    def add(self, table: str, rows: pa.RecordBatch) -> None:
        if table not in _COLUMNS or not rows.num_rows:
            return
        with self._lock:
            if table in TIMED:
                self._histograms.add(table, rows)
            elif table in SAMPLED:
                self._readings.add(table, rows)
            else:
                self._counters.add(rows)

    def totals(self) -> Totals:
        with self._lock:
            return Totals(
                copy.deepcopy(self._histograms.by_table),
                {key: list(sums) for key, sums in self._counters.sums.items()},
                {table: dict(latest) for table, latest in self._readings.by_table.items()},
            )


def totals_of(run: Run) -> Totals:
    """Reads the whole run."""
    tally = Tally()
    for table, columns in _COLUMNS.items():
        if run.row_count(table):
            quoted = ", ".join(f'"{column}"' for column in columns)
            for rows in run.stream(f"SELECT {quoted} FROM {table}"):
                tally.add(table, rows)
    return tally.totals()


class LiveTotals:
    """Follows a collector's commits. Make it just before that collector starts.

    What the folder already holds is added in the background, and is read only as far as it was
    committed then, so that no row counts twice.
    """

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._tally = Tally()
        self._warn = warn
        self._closing = False
        try:
            files = [entry for entry in read_manifest(folder)[0].files if entry.table in _COLUMNS]
        except RankscopeError:  # A new folder, or one that the collector will refuse.
            files = []
        self._reader = threading.Thread(
            target=self._catch_up, args=(folder.absolute(), files), daemon=True
        )
        if files:
            self._reader.start()

    def on_commit(self, table: str, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            self._tally.add(table, batch)

    def totals(self) -> Totals | None:
        """None while it is catching up: Prometheus would take the climb for new work."""
        return None if self._reader.is_alive() else self._tally.totals()

    def close(self) -> None:
        self._closing = True
        if self._reader.is_alive():
            self._reader.join()

    def _catch_up(self, folder: Path, files: list[FileEntry]) -> None:
        for entry in files:
            try:
                with open(folder / entry.name, "rb") as file:
                    header = file.readline()
                    committed = pa.BufferReader(file.read(entry.bytes - len(header)))
                for rows in csv_text.decode(entry.table, committed, entry.columns):
                    if self._closing:
                        return
                    self._tally.add(entry.table, rows)
            except FileNotFoundError:  # It has expired meanwhile.
                continue
            except (OSError, ValueError, KeyError, pa.ArrowException) as error:
                self._warn(f"/metrics leaves out part of {folder / entry.name}: {error}")
