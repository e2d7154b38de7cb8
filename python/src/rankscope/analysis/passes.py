"""Where compile time went, as one tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rankscope.analysis.merging.straddlers import split
from rankscope.analysis.merging.tally import Tally, count, least, total
from rankscope.analysis.stats import TROUBLES, Times, times
from rankscope.engine import Tables
from rankscope.model.passes import PASS_COLUMNS, with_places
from rankscope.model.query import Row
from rankscope.model.scratch import Scratch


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


# What `pass_tree` reads, of rows that have their places.
PLACES = Tally(
    ("place", "parent_place", "name", "occurrence"),
    {
        "kind": least("kind"),
        "rows": count(),
        "siblings": total("sibling"),
        "runs": total("runs"),
        "time": times("duration_ns"),
        "self_ns": total("self_ns"),
        "summed_ns": total("summed_ns"),
        **TROUBLES,
    },
)


def load_compiles(tables: Tables) -> str:
    return tables.scratch.table(
        """SELECT compile_key, source, source_key, for_rank, op, name, start_ns, duration_ns,
               status, nullif(reason, '') AS reason, plan_hash IS NOT NULL AS hashed
           FROM model.compiles"""
    )


def split_passes(tables: Tables, compiles: str) -> tuple[str, bytes]:
    """As `split`, of the passes and of their `compiles`, which is `load_compiles`' table."""
    times = "compile_key AS unit, start_ns, start_ns + duration_ns AS end_ns"
    rows = tables.scratch.table(
        f"""SELECT {times}, false AS closes, {PASS_COLUMNS}, ir_hash IS NOT NULL AS hashed
            FROM model.passes
            UNION ALL BY NAME
            SELECT {times}, true AS closes, compile_key, name FROM {compiles}"""
    )
    return split(tables.scratch, rows, tables.part)


def place(scratch: Scratch, rows: str) -> tuple[str, str]:
    """Of rows from `split_passes`: the passes with their places, and each `compile_name`."""
    names = f"(SELECT compile_key, name AS compile_name FROM {rows} WHERE closes)"
    return with_places(scratch, f"(FROM {rows} WHERE NOT closes)"), names


def label(name: str | None, occurrence: int) -> str:
    """Such as `cse`, then `cse #2`."""
    return f"{name or ''} #{occurrence}" if occurrence > 1 else name or ""


def _walk(places: Iterable[Row]) -> Iterator[tuple[Row, str, int]]:
    """Each place with its path and depth: in pre-order, siblings in the order in which they ran."""
    children: dict[int | None, list[Row]] = defaultdict(list)
    for row in sorted(
        places, key=lambda r: (r["siblings"] / r["rows"], r["name"] or "", r["occurrence"])
    ):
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
            runs=row["runs"],
            time=Times.of(row["time"]),
            self_ns=row["self_ns"],
            summed_ns=row["summed_ns"],
            failed=row["failed"],
            unfinished=row["unfinished"],
        )
        for row, path, depth in _walk(places)
    ]


def place_paths(places: Iterable[Row]) -> dict[int, str]:
    return {row["place"]: path for row, path, _ in _walk(places)}
