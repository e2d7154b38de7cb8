"""`open_run`: a run's tables as Arrow, and SQL over them."""

from __future__ import annotations

import copy
import itertools
import os
import re
import threading
import weakref
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.errors import RankscopeError
from rankscope.store import slices, sources
from rankscope.store.collector_clocks import Standing, placed_sources, relate, stopped_early
from rankscope.store.columns import REPLACED, SNAPSHOTS, UNCOUNTED, plain, start_columns
from rankscope.store.database import batches, connect, translated_errors
from rankscope.store.folder import Folder
from rankscope.store.folder_sets import run_folders
from rankscope.store.host_time import learn_clocks
from rankscope.store.identity import Identities, identify
from rankscope.store.identity.seats import with_members
from rankscope.store.manifest import MANIFEST
from rankscope.store.pieces import Piece
from rankscope.store.schema import TABLES
from rankscope.store.sql_views import view_query, with_true_ranks
from rankscope.store.status import Status, summarize
from rankscope.store.windows import Between, Selection, Window
from rankscope.store.workspace import Workspace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Params: TypeAlias = "Sequence[Any] | Mapping[str, Any] | None"

MEMORY_BYTES = 1 << 30
CHECKED_AT_ONCE_BYTES = 64 << 20
_numbers = itertools.count()


def open_run(
    *paths: str | os.PathLike[str],
    last_ns: int | None = None,
    since_ns: int | None = None,
    until_ns: int | None = None,
    threads: int | None = None,
    memory_bytes: int = MEMORY_BYTES,
    check_all: bool = False,
) -> Run:
    """Opens one run folder, or several as one run, as of their last commit.

    A folder that holds run folders named `collector-*` stands for all of them.
    `since_ns` and `until_ns` (Unix time) or `last_ns` (before the run's end) narrow the records
    and readings to those that overlap that time. Queries use `threads` cores, by default all,
    and go on in temporary files beyond `memory_bytes`. The files of a large run are checked for
    changes as they are needed, or with `check_all` at once.
    """
    if not paths:
        raise RankscopeError("open_run needs the path of at least one run folder.")
    found = run_folders(paths)
    learn_clocks(path / MANIFEST for path in found)
    check_bytes = None if check_all else CHECKED_AT_ONCE_BYTES // len(found)
    with ExitStack() as opened:
        folders = []
        for path in found:
            folders.append(Folder(path, check_bytes=check_bytes))
            opened.callback(folders[-1].close)
        run = Run(folders, opened.pop_all(), threads, memory_bytes)
    if last_ns is not None and run.end_ns is not None:
        since_ns = max(run.end_ns - last_ns, since_ns or 0)
    run.since_ns, run.until_ns = since_ns, until_ns
    return run


class Run:
    """A snapshot, made by `open_run`: open a live folder again to see more. Threads may share it.

    Ranks and attempts are as `identities` has them, which is as recorded unless launchers erred.

    Attributes:
        paths: The folders.
        live: Whether a collector is still writing to any of them.
        unread_folders: How many more collectors the job had than there are folders here.
        updated_ns: The last commit, on the collector's clock.
        start_ns, end_ns: The first and last time in the whole run; None if it is empty.
        since_ns, until_ns: The time to which the tables are narrowed, if any.
        after_ns, through_ns: The time in which its rows end, if it is a `part`.
    """

    def __init__(
        self, folders: list[Folder], resources: ExitStack, threads: int | None, memory_bytes: int
    ) -> None:
        self._folders = folders
        self._resources = resources.enter_context(Workspace())
        self._finalizer = weakref.finalize(self, resources.close)
        self._settings = {"memory_limit": f"{memory_bytes}B"}
        if threads is not None:
            self._settings["threads"] = str(threads)
        self._lock = threading.RLock()
        self._database: DuckDBPyConnection | None = None
        self._defined: set[str] = set()
        self._ranges: dict[tuple[str, Between], str] = {}

        copies: dict[str, list[tuple[sources.Source, Folder]]] = {}
        self._standings = dict(zip(folders, relate(folders), strict=True))
        for source, folder in placed_sources(self._standings):
            copies.setdefault(source.source, []).append((source, folder))
        self._recorded = [sources.merge([s for s, _ in found]) for found in copies.values()]
        self._states: dict[str, pa.Table] = {}  # As recorded,
        self._corrected_states: dict[str, pa.Table] = {}  # and corrected.
        self._home = {}  # The folder with each source's newest state.
        for name, found in copies.items():
            latest = sources.newest(source for source, _ in found)
            self._home[name] = next(folder for source, folder in found if source is latest)

        self.paths = [folder.path for folder in folders]
        self.live = any(folder.live for folder in folders)
        self.updated_ns = max(
            f.manifest.updated_ns - s.ahead_ns for f, s in self._standings.items()
        )
        self.manifests = [folder.manifest for folder in folders]
        self.unread_folders = max(0, max(m.collectors for m in self.manifests) - len(folders))
        files = [e for f in folders for e in f.manifest.files if e.table not in UNCOUNTED]
        times = [t for entry in files for t in (entry.min_ns, entry.max_ns) if t is not None]
        times += [s.heartbeat_ns for s in self._recorded if s.heartbeat_ns is not None]
        times += [m.expired_from_ns for m in self.manifests if m.expired_from_ns is not None]
        self.start_ns, self.end_ns = min(times, default=None), max(times, default=None)
        self.since_ns: int | None = None
        self.until_ns: int | None = None
        self.after_ns: int | None = None
        self.through_ns: int | None = None

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def since(self, since_ns: int) -> Run:
        """The same snapshot, narrowed to that time and after. Close it before this one."""
        return self.within(since_ns, None)

    def within(self, since_ns: int | None, until_ns: int | None) -> Run:
        """The same snapshot, narrowed to another time. Close it before this one."""
        other = self._again()
        other.since_ns, other.until_ns = since_ns, until_ns
        return other

    def part(self, after_ns: int | None, through_ns: int | None) -> Run:
        """The same with only the rows that end in that time. Close it before this one.

        Rows that have no time or are unfinished are in the part that has no `through_ns`.
        """
        part = self._again()
        part.after_ns, part.through_ns = after_ns, through_ns
        return part

    def pieces(self) -> list[Piece]:
        """What must be read for its records and readings."""
        found = []
        for number, folder in enumerate(self._folders):
            for table in (name for name in TABLES if name not in (*SNAPSHOTS, *UNCOUNTED)):
                timed = bool(start_columns(table))
                for entry, stretches in folder.find(table, self._window(table)):
                    for first_row, rows, _, _, first_ns, last_ns in stretches:
                        ends = (first_ns, last_ns) if timed and first_ns <= last_ns else (None,) * 2
                        found.append(Piece(number, table, entry.index, first_row, rows, *ends))
        return found

    def between(self, table: str, least: int | None, most: int | None) -> str:
        """The name of a view with a range of a table's rows, whatever this run is narrowed to.

        The range is of `time_ns` in `cpu`, of `time_ns + offset_ns` in `clocks`, and of `group`
        in `group_calls`.
        """
        key = (table, Between(least, most))
        with self._lock, translated_errors():
            database = self._prepare("")
            if key not in self._ranges:
                name = f"_range_{len(self._ranges)}"
                database.execute(f"CREATE VIEW {name} AS {self._view(*key)}")
                self._ranges[key] = name
            return self._ranges[key]

    def rows_between(self, table: str, least: int | None, most: int | None) -> int:
        """How many rows a query of that view reads."""
        found = (file for f in self._folders for file in f.find(table, Between(least, most)))
        return sum(stretch.rows for _, stretches in found for stretch in stretches)

    def _again(self) -> Run:
        """It shares the folders and who is who, and has a database of its own."""
        run = copy.copy(self)
        run.identities, run._sources = self.identities, self._sources
        run._resources, run._ranges = Workspace(), {}
        run._finalizer = weakref.finalize(run, run._resources.close)
        run._lock, run._database, run._defined = threading.RLock(), None, set()
        return run

    @cached_property
    def identities(self) -> Identities:
        """Who is who: the starts of the job, and the ranks that were claimed wrongly."""
        return identify(self._recorded, lambda: self._state("communicators"))

    @cached_property
    def _sources(self) -> list[sources.Source]:
        return sorted(
            map(self.identities.corrected, self._recorded),
            key=lambda s: (s.attempt, s.ranks, s.role or "", s.host or "", s.source),
        )

    def status(self) -> Status:
        """Who reported and what was lost, over the whole run."""
        return summarize(self._sources, self.manifests, self.live, self.identities.mixups)

    def stopped_collectors(self) -> list[str]:
        """Processes that seem never to have reported may have been sending to one of these."""
        return stopped_early(self._standings)

    def collector_of(self, source: str) -> Standing:
        """How the clock of the collector that last heard a source stands to the run's."""
        return self._standings[self._home[source]]

    @property
    def notes(self) -> dict[str, str]:
        """Those of `status`, without its look at every source."""
        return {k: note for folder in self._folders for k, note in folder.manifest.notes.items()}

    def row_count(self, table: str) -> int:
        """The rows of a table in the whole run, without reading its records or readings."""
        if table in SNAPSHOTS:
            return int(self.table(table).num_rows)
        _require_table(table)
        return sum(folder.row_count(table) for folder in self._folders)

    def table(self, name: str) -> pa.Table:
        """A whole table, in memory."""
        _require_table(name)
        if name not in SNAPSHOTS:
            return self.sql(f"SELECT * FROM {name}")
        if name not in self._corrected_states:
            self._corrected_states[name] = self._corrected_state(name)
        return self._corrected_states[name]

    def sql(self, query: str, params: Params = None) -> pa.Table:
        """Runs DuckDB SQL in which each table is a view. `params` fill `?` or `$name`."""
        with self._lock, translated_errors():
            result = self._prepare(query).sql(query, params=params)
            return pa.table({}) if result is None else result.to_arrow_table()

    def stream(self, query: str, params: Params = None) -> Iterator[pa.RecordBatch]:
        """Like `sql`, a batch at a time. It does not see TEMP tables."""
        with self._lock, translated_errors():
            cursor = self._prepare(query).cursor()
        with cursor, translated_errors():
            yield from batches(cursor.sql(query, params=params))

    def portions(self, table: str, columns: Collection[str]) -> Generator[str, None, None]:
        """At least one query, each valid until the next, that together have a growing table's rows.

        Where many of its `columns` are read, that is quicker than its view. They may lack others.
        """
        window, unsliced = self._window(table), []
        condition = window.condition(table)
        wanted = {"source", "rank", *columns, *re.findall(r"\w+", condition)}
        names = [column for column in TABLES[table].column_names if column in wanted]

        def sliced() -> Iterator[slices.Slice]:
            for folder in self._folders:
                for entry, stretches in folder.find(table, window):
                    if found := folder.slices(entry, stretches):
                        yield from found
                    else:
                        unsliced.append(folder.readable(entry, stretches, self._resources))

        name = None
        for rows in slices.parse(sliced(), names, self.threads):
            name = f"_portion_{next(_numbers)}"
            with self._lock:
                self._prepare("").register(name, rows)
            del rows
            try:
                yield self._corrected(table, f"SELECT * FROM {name} WHERE {condition}")
            finally:
                with self._lock:
                    self._prepare("").unregister(name)
        if unsliced or not name:
            yield self._corrected(table, view_query(table, unsliced, condition))

    @property
    def threads(self) -> int:
        """How many cores a query may use."""
        return int(self.sql("SELECT current_setting('threads')")[0][0].as_py())

    def as_recorded(self, name: str) -> Iterator[pa.RecordBatch]:
        """A table with the ranks and attempts that its sources claimed, a batch at a time."""
        _require_table(name)
        if name == "sources":
            claimed = {source.source: source for source in self._recorded}
            yield from plain(name, [claimed[s.source].to_row() for s in self._sources]).to_batches()
        elif name in REPLACED:
            yield from self._state(name).to_batches()
        else:
            with self._lock, translated_errors():
                query = self._files(name, self._window(name))
            yield from self.stream(query)

    def register(self, name: str, rows: pa.Table) -> None:
        """Makes rows of your own a table that queries can join."""
        with self._lock:
            database = self._prepare("")
            database.register("_registered", rows)
            quoted = name.replace('"', '""')
            database.execute(f'CREATE OR REPLACE TABLE "{quoted}" AS FROM _registered')
            database.unregister("_registered")

    def interrupt(self) -> None:
        """From another thread: makes the `sql` call in progress fail."""
        if self._database is not None and self._finalizer.alive:
            self._database.interrupt()

    def _corrected_state(self, name: str) -> pa.Table:
        if name == "sources":
            return plain(name, [source.to_row() for source in self._sources])
        rows = self.identities.corrected_rows(self._state(name))
        return with_members(rows, self.identities.attempts) if name == "communicators" else rows

    def _state(self, table: str) -> pa.Table:
        if table not in self._states:
            parts = []
            for folder in self._folders:
                rows = folder.state(table)
                at_home = [source for source, home in self._home.items() if home is folder]
                parts.append(rows.filter(pc.is_in(rows["source"], pa.array(at_home, pa.string()))))
            self._states[table] = pa.concat_tables(parts)
        return self._states[table]

    def _prepare(self, query: str) -> DuckDBPyConnection:
        """Defines the tables that the query may use. Parts of files cost a copy."""
        if not self._finalizer.alive:
            raise RankscopeError("This run is closed; open it again.")
        if self._database is None:
            self._database = connect(self._settings, self._resources)
        words = set(re.findall(r"\w+", query.lower()))
        listing = bool(words & {"show", "information_schema", "duckdb_views", "duckdb_columns"})
        for table in TABLES:
            if table not in self._defined and (listing or table in words):
                if table in SNAPSHOTS:
                    self.register(table, self.table(table))
                else:
                    view = self._view(table, self._window(table))
                    self._database.execute(f"CREATE VIEW {table} AS {view}")
                self._defined.add(table)
        return self._database

    def _view(self, table: str, wanted: Selection) -> str:
        return self._corrected(table, self._files(table, wanted))

    def _corrected(self, table: str, rows: str) -> str:
        if TABLES[table].kind == "record" and self.identities.ranks:
            return with_true_ranks(rows, self.identities.ranks)
        return rows

    def _window(self, table: str) -> Window:
        if table == "clocks":
            return Window()
        return Window(self.since_ns, self.until_ns, self.after_ns, self.through_ns)

    def _files(self, table: str, wanted: Selection) -> str:
        if table == "clocks" and any(s != Standing() for s in self._standings.values()):
            each = (
                s.clocks_sql(self._files_in([f], table, wanted)) for f, s in self._standings.items()
            )
            return " UNION ALL ".join(each)
        return self._files_in(self._folders, table, wanted)

    def _files_in(self, folders: list[Folder], table: str, wanted: Selection) -> str:
        files = (
            folder.readable(entry, stretches, self._resources)
            for folder in folders
            for entry, stretches in folder.find(table, wanted)
        )
        return view_query(table, files, wanted.condition(table))


def _require_table(name: str) -> None:
    if name not in TABLES:
        raise RankscopeError(f"There is no table {name!r}; the tables are {', '.join(TABLES)}.")
