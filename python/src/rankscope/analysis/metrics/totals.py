"""What `/metrics` needs of a run's rows, in bounded memory. Rows may be added in any order."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from rankscope.analysis.metrics import counters
from rankscope.analysis.metrics.histograms import TIMED, Histogram, Histograms, Labels
from rankscope.analysis.metrics.readings import SAMPLED, LatestReadings, Reading, Series
from rankscope.errors import RankscopeError
from rankscope.model.query import select, stream
from rankscope.model.relations import relation_of
from rankscope.store.growth import rows_added
from rankscope.store.manifest import FileEntry, read_manifest
from rankscope.store.run import Run

# Four times as long as an exporter may take to refresh a value.
_READINGS_STALE_NS = 120 * 10**9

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
            for rows in stream(run, f"SELECT {quoted} FROM {relation_of(table)}"):
                tally.add(table, rows)
    return tally.totals()


class FolderTotals:
    """`totals_of`, for one caller that asks again and again. Of a live run it reads what is new."""

    def __init__(self) -> None:
        self._tally = Tally()
        self._added: dict[tuple[Path, str, int], FileEntry] = {}

    def __call__(self, run: Run) -> Totals:
        if not run.live and not self._added:
            return totals_of(run)
        files = {
            (folder, entry.table, entry.index): entry
            for folder in run.paths
            for entry in read_manifest(folder)[0].files
            if entry.table in _COLUMNS
        }
        if any(_is_another(files[key], old) for key, old in self._added.items() if key in files):
            self._tally, self._added = Tally(), {}
        for (folder, *_), entry in files.items():
            self._follow(folder, entry)
        return self._tally.totals()

    def _follow(self, folder: Path, entry: FileEntry) -> None:
        key = folder, entry.table, entry.index
        try:
            for rows in rows_added(folder, entry, self._added.get(key)):
                self._tally.add(entry.table, rows)
        except FileNotFoundError:  # It has just expired, or the next manifest names its Parquet.
            return
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            self._tally, self._added = Tally(), {}  # Else some rows would count twice.
            raise RankscopeError(f"{folder / entry.name}: cannot be read: {error}") from None
        self._added[key] = entry


def _is_another(entry: FileEntry, before: FileEntry) -> bool:
    """Whether a new run has taken the place of the one that had the file `before`."""
    began_later = before.min_ns is not None and (entry.min_ns or 0) > before.min_ns
    return began_later or entry.rows < before.rows


def fresh_readings(
    run: Run, totals: Totals
) -> dict[str, list[tuple[Labels, tuple[float | None, ...]]]]:
    """By table, each device's latest values, unless they are stale.

    Age is told on the collector's clock, since a host's own may be minutes off.
    """
    heard = select(
        run,
        "SELECT source, last_heard_ns, behind_ns FROM model.processes WHERE behind_ns IS NOT NULL",
    ).to_pydict()
    behind_ns = dict(zip(heard["source"], heard["behind_ns"], strict=True))
    # An imported source was never heard, and has its own clock's time there.
    ended_ns = min(max(heard["last_heard_ns"], default=run.end_ns or 0), run.updated_ns)
    oldest_ns = (time.time_ns() if run.live else ended_ns) - _READINGS_STALE_NS
    fresh = {}
    for table, latest in totals.readings.items():
        timed = [
            (time_ns + behind_ns.get(source, 0), device, values)
            for (source, device), (time_ns, values) in latest.items()
        ]
        timed.sort(key=itemgetter(0))  # So that a device's latest source wins.
        fresh[table] = sorted({device: row for ns, device, row in timed if ns >= oldest_ns}.items())
    return fresh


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
                for rows in rows_added(folder, entry):
                    if self._closing:
                        return
                    self._tally.add(entry.table, rows)
            except FileNotFoundError:  # It has expired meanwhile.
                continue
            except (OSError, ValueError, KeyError, pa.ArrowException) as error:
                self._warn(f"/metrics leaves out part of {folder / entry.name}: {error}")
