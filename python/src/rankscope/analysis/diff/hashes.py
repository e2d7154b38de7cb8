"""The first pass whose output differs between two runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rankscope.model.query import records, select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# Compiles are paired by name, rank and order, since ids and sources are new in every run.
_COMPILES = """
    SELECT compile_key, name, for_rank AS rank, op, start_ns, plan_hash,
        row_number() OVER (PARTITION BY name, for_rank ORDER BY start_ns, source, compile) AS nth
    FROM model.compiles
"""


@dataclass(frozen=True)
class FirstDifference:
    compile: str | None
    rank: int | None
    nth: int  # Among the compiles of that name and rank, from 1.
    path: str | None  # None if every hashed pass agrees and only the plan differs.
    before: str
    after: str


@dataclass(frozen=True)
class Hashes:
    compared: int  # Pairs of compiles that have a hash at the same place.
    differing: int
    first: FirstDifference | None


def compare_hashes(
    runs: tuple[Run, Run], placed: tuple[str, str], paths: Mapping[int, str]
) -> Hashes:
    """`placed` are the runs' tables from `placed_passes`, and `paths` names their places."""
    before, after = runs
    with Scratch(after) as scratch:
        copied = scratch.rows(select(before, _hashes(placed[0])))
        pairs = records(
            after,
            f"""
        SELECT name, rank, nth, list(
                {{'place': place,
                  'before': old.hash, 'after': new.hash}} ORDER BY new.position
            ) FILTER (old.hash <> new.hash) AS differences
        FROM (SELECT *, hash(hash(name, rank, nth)) AS pair FROM ({_hashes(placed[1])})) AS new
        JOIN (SELECT hash(hash(name, rank, nth)) AS pair, place, hash FROM {copied}) AS old
        USING (pair, place)
        GROUP BY name, rank, nth ORDER BY min(start_ns), name, rank, nth
        """,
        )
    differing = [pair for pair in pairs if pair["differences"]]
    if not differing:
        return Hashes(len(pairs), 0, None)
    pair = differing[0]
    # A pipeline comes before its passes in the tree, but its output comes after theirs.
    first, *later = pair["differences"]
    for row in later:
        if row["place"] and paths[row["place"]].startswith(f"{paths.get(first['place'])}/"):
            first = row
    difference = FirstDifference(
        pair["name"],
        pair["rank"],
        pair["nth"],
        paths.get(first["place"]),
        first["before"],
        first["after"],
    )
    return Hashes(len(pairs), len(differing), difference)


def _hashes(placed: str) -> str:
    """Every hash of a run. A plan's has place 0 and no position, which puts it last."""
    return f"""
        WITH own AS MATERIALIZED ({_COMPILES})
        SELECT own.name, rank, nth, own.start_ns, position, place, ir_hash AS hash
        FROM {placed} JOIN own USING (compile_key) WHERE ir_hash IS NOT NULL
        UNION ALL
        SELECT name, rank, nth, start_ns, NULL, 0::UBIGINT, plan_hash FROM own
        WHERE plan_hash IS NOT NULL
    """
