"""The first pass whose output differs between two runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rankscope.analysis.merging.tally import in_order
from rankscope.model.passes import placed_passes
from rankscope.model.query import Row, records, select
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

# Compiles are paired by name, rank and order, since ids and sources are new in every run.
_COMPILES = """
    SELECT compile_key, name, for_rank AS rank, op, start_ns, plan_hash,
        row_number() OVER (PARTITION BY name, for_rank ORDER BY start_ns, source, compile) AS nth
    FROM model.compiles
"""
_COUNTS = """
    SELECT count(DISTINCT pair) AS compared, count(DISTINCT pair) FILTER (differs) AS differing
    FROM {pairs}"""
_EARLIEST = """
    SELECT name, rank, nth, start_ns,
        list({{'place': place, 'before': before, 'after': hash}} ORDER BY position) AS differences
    FROM {pairs} WHERE differs AND pair = (
        SELECT pair FROM {pairs} WHERE differs ORDER BY start_ns, name, rank, nth LIMIT 1)
    GROUP BY name, rank, nth, start_ns"""
_SLICE_HASHES = 2_000_000  # So many of one run's are in memory at a time.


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
    runs: tuple[Run, Run], counts: tuple[int, int], paths: Mapping[int, str]
) -> Hashes:
    """`counts` say how many hashes each run has, and `paths` names the places of their passes.

    No digest can hold every hash, so this reads the compiles and passes if both runs have any.
    """
    if not all(counts):
        return Hashes(0, 0, None)
    before, after = runs
    compared = differing = 0
    earliest: list[Row] = []
    slices = -(-max(counts) // _SLICE_HASHES)
    with Scratch(before) as scratch_before, Scratch(after) as scratch_after:
        old, new = (
            each.table(_hashes(placed_passes(each))) for each in (scratch_before, scratch_after)
        )
        for number in range(slices):
            chosen = f"WHERE pair % {slices} = {number}"
            with Scratch(after) as scratch:
                copied = scratch.rows(
                    select(before, f"SELECT pair, place, hash FROM {old} {chosen}")
                )
                pairs = scratch.table(
                    f"""SELECT new.*, old.hash AS before, old.hash <> new.hash AS differs
                        FROM (FROM {new} {chosen}) AS new
                        JOIN {copied} AS old USING (pair, place)"""
                )
                [found] = records(after, _COUNTS.format(pairs=pairs))
                compared += found["compared"]
                differing += found["differing"]
                earliest += records(after, _EARLIEST.format(pairs=pairs))
    if not earliest:
        return Hashes(compared, 0, None)
    pair = min(earliest, key=lambda p: in_order(p["start_ns"], p["name"], p["rank"], p["nth"]))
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
    return Hashes(compared, differing, difference)


def _hashes(placed: str) -> str:
    """Every hash of a run. A plan's has place 0 and no position, which puts it last."""
    return f"""
        WITH own AS MATERIALIZED (
            SELECT *, hash(hash(name, rank, nth)) AS pair FROM ({_COMPILES}))
        SELECT pair, own.name, rank, nth, own.start_ns, position, place, ir_hash AS hash
        FROM {placed} JOIN own USING (compile_key) WHERE ir_hash IS NOT NULL
        UNION ALL
        SELECT pair, name, rank, nth, start_ns, NULL, 0::UBIGINT, plan_hash FROM own
        WHERE plan_hash IS NOT NULL
    """
