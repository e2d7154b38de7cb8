"""Where compile time went: as one tree, by pass, and by compile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rankscope.analysis.stats import Times, times_sql, whole
from rankscope.model.kinds import FAILED_SQL
from rankscope.model.query import Row, records
from rankscope.store.run import Run


@dataclass(frozen=True)
class PassNode:
    """One place in the pipeline. `time` is wall time with nested passes, one value a compile."""

    path: str
    name: str | None
    occurrence: int
    depth: int
    kind: str | None
    runs: int | None
    time: Times
    self_ns: int | None
    summed_ns: int | None  # Over all threads: above the wall time where runs overlapped.
    failed: int
    unfinished: int


@dataclass(frozen=True)
class PassTotal:
    """One pass wherever it ran. Self times add up; total times would count nested passes twice."""

    name: str | None
    kind: str | None
    compiles: int
    runs: int | None
    self_ns: int | None
    failed: int


@dataclass(frozen=True)
class CompileSummary:
    """The compiles of one name, which for the clang plugin is the source file."""

    name: str | None
    time: Times
    failed: int
    unfinished: int
    top_pass: str | None  # The one with the most self time.
    top_pass_self_ns: int | None
    recompiles: int  # Those that gave a reason.
    reason: str | None  # The latest.


# The aggregates that `pass_tree` reads, over rows of `placed_passes` grouped by place.
PLACE_SQL = f"""
    place, any_value(parent_place) AS parent_place, any_value(name) AS name,
    any_value(occurrence) AS occurrence, min(kind) AS kind, sum(sibling) / count(*) AS sibling,
    sum(runs) AS runs, {times_sql("duration_ns")} AS time, sum(self_ns) AS self_ns,
    sum(summed_ns) AS summed_ns, count(*) FILTER ({FAILED_SQL}) AS failed,
    count(*) FILTER (status = 'unfinished') AS unfinished
"""


def label(name: str | None, occurrence: int) -> str:
    """Such as `cse`, then `cse #2`."""
    return f"{name or ''} #{occurrence}" if occurrence > 1 else name or ""


def _walk(places: Iterable[Row]) -> Iterator[tuple[Row, str, int]]:
    """Each place with its path and depth: in pre-order, siblings in the order in which they ran."""
    children: dict[int | None, list[Row]] = defaultdict(list)
    for row in sorted(places, key=lambda r: (r["sibling"], r["name"] or "", r["occurrence"])):
        children[row["parent_place"]].append(row)
    stack = [(row, "", 0) for row in reversed(children[None])]
    while stack:
        row, prefix, depth = stack.pop()
        path = prefix + label(row["name"], row["occurrence"])
        yield row, path, depth
        stack += [(child, path + "/", depth + 1) for child in reversed(children[row["place"]])]


def pass_tree(places: Iterable[Row]) -> list[PassNode]:
    return [
        PassNode(
            path=path,
            name=row["name"],
            occurrence=row["occurrence"],
            depth=depth,
            kind=row["kind"],
            runs=whole(row["runs"]),
            time=Times.from_sql(row["time"]),
            self_ns=whole(row["self_ns"]),
            summed_ns=whole(row["summed_ns"]),
            failed=row["failed"],
            unfinished=row["unfinished"],
        )
        for row, path, depth in _walk(places)
    ]


def _places(run: Run, placed: str) -> list[Row]:
    return records(run, f"SELECT {PLACE_SQL} FROM {placed} GROUP BY place")


def summarise_tree(run: Run, placed: str) -> list[PassNode]:
    return pass_tree(_places(run, placed))


def place_paths(run: Run, placed: str) -> dict[int, str]:
    return {row["place"]: path for row, path, _ in _walk(_places(run, placed))}


def summarise_passes(run: Run, placed: str) -> list[PassTotal]:
    """Most self time first."""
    rows = records(
        run,
        f"""
        SELECT name, kind, count(DISTINCT compile_key) AS compiles, sum(runs)::BIGINT AS runs,
            sum(self_ns)::BIGINT AS self_ns, count(*) FILTER ({FAILED_SQL}) AS failed
        FROM {placed} GROUP BY name, kind ORDER BY self_ns DESC NULLS LAST, name, kind
        """,
    )
    return [PassTotal(**row) for row in rows]


def summarise_compiles(run: Run, placed: str) -> list[CompileSummary]:
    """Longest total time first."""
    rows = records(
        run,
        f"""
        WITH own AS MATERIALIZED (
            SELECT compile_key, name, start_ns, duration_ns, status,
                nullif(reason, '') AS reason
            FROM model.compiles),
        top AS (
            SELECT own.name, placed.name AS top_pass, sum(self_ns)::BIGINT AS top_pass_self_ns
            FROM own JOIN {placed} AS placed USING (compile_key) WHERE self_ns IS NOT NULL
            GROUP BY own.name, placed.name
            QUALIFY row_number() OVER (
                PARTITION BY own.name ORDER BY top_pass_self_ns DESC, top_pass) = 1),
        totals AS (
            SELECT name, {times_sql("duration_ns")} AS time,
                count(*) FILTER ({FAILED_SQL}) AS failed,
                count(*) FILTER (status = 'unfinished') AS unfinished,
                count(reason) AS recompiles, arg_max(reason, start_ns) AS reason
            FROM own GROUP BY name)
        SELECT totals.*, top_pass, top_pass_self_ns
        FROM totals LEFT JOIN top ON totals.name IS NOT DISTINCT FROM top.name
        ORDER BY time.total DESC NULLS LAST, totals.name
        """,
    )
    return [CompileSummary(**{**row, "time": Times.from_sql(row["time"])}) for row in rows]
