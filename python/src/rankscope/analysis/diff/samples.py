"""One side of a comparison: a digest of each part of the run, merged."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from rankscope.analysis.diff.collectives import CallSamples, CallsDigest, CallTotals, digest_calls
from rankscope.analysis.diff.compare import Measured, measure, quartiles
from rankscope.analysis.merging.straddlers import Straddlers
from rankscope.analysis.merging.tally import Group, Tally, Totals, count
from rankscope.analysis.passes import PLACES, load_compiles, place, place_paths, split_passes
from rankscope.analysis.still_open import Ended, ended_since, still_open
from rankscope.engine import Tables, digests
from rankscope.model.kinds import OK_SQL
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_NOUNS = ("operation", "compile")
_BY_NAME = Tally(
    ("key",),
    {"value": quartiles(f"if({OK_SQL}, duration_ns, NULL)"), "failures": count(f"NOT {OK_SQL}")},
)
_PLACES = Tally(
    PLACES.keys,
    {
        "rows": PLACES.columns["rows"],
        "siblings": PLACES.columns["siblings"],
        "hashes": count("hashed"),
    },
)
# By self time, so that a slower pass does not also accuse the pipelines around it.
_PASSES = Tally(("key", "stratum"), {"value": quartiles("self_ns")})


@dataclass(frozen=True)
class Samples:
    operations: Measured
    compiles: Measured
    passes: Measured  # By place.
    paths: dict[int, str]
    calls: CallSamples
    failures: dict[str, Counter[str]]  # Of operations and compiles by name, with the open ones.
    hashes: int
    approximate: bool


class PassesDigest(msgspec.Struct):
    places: list[Group] = []
    times: list[Group] = []


class DiffDigest(msgspec.Struct):
    by_name: dict[str, list[Group]]
    ended: dict[str, Ended]
    plan_hashes: int
    passes: PassesDigest
    carried: bytes
    calls: CallsDigest


@dataclass(frozen=True)
class Sampling:
    """A kind of digest."""

    name: ClassVar[str] = "diff"
    result: ClassVar[object] = DiffDigest

    def digest(self, tables: Tables) -> DiffDigest:
        run, scratch, is_whole = tables.run, tables.scratch, tables.part.is_whole
        operations = scratch.table(
            "SELECT source, op, name, start_ns, duration_ns, status FROM model.operations"
        )
        compiles = load_compiles(tables)
        own = dict(zip(_NOUNS, (operations, compiles), strict=True))
        passes, carried = PassesDigest(), b""
        if run.row_count("passes"):
            settled, carried = split_passes(tables, compiles)
            passes = _passes(scratch, settled, is_whole)
        return DiffDigest(
            {noun: _by_name(run, rows, is_whole) for noun, rows in own.items()},
            {noun: ended_since(scratch, noun, rows) for noun, rows in own.items()},
            run.sql(f"SELECT count(*) FROM {compiles} WHERE hashed")[0][0].as_py(),
            passes,
            carried,
            digest_calls(tables, operations),
        )


def _by_name(run: Run, rows: str, exact: bool = False) -> list[Group]:
    return _BY_NAME.of(run, f"(SELECT *, coalesce(name, '') AS key FROM {rows})", exact)


def _passes(scratch: Scratch, rows: str, exact: bool = False) -> PassesDigest:
    run, (placed, names) = scratch.run, place(scratch, rows)
    timed = f"""(
        SELECT place AS key, stratum, self_ns FROM {placed}
        LEFT JOIN (SELECT compile_key, hash(compile_name) AS stratum FROM {names})
        USING (compile_key) WHERE {OK_SQL})"""
    return PassesDigest(_PLACES.of(run, placed), _PASSES.of(run, timed, exact))


def take_samples(run: Run) -> Samples:
    by_name = {noun: Totals(_BY_NAME) for noun in _NOUNS}
    ended: dict[str, Ended] = {noun: [] for noun in _NOUNS}
    places, times, calls = Totals(_PLACES), Totals(_PASSES), CallTotals(run)
    hashes, approximate = 0, False

    def add_passes(digest: PassesDigest) -> None:
        places.add(digest.places)
        times.add(digest.times)

    straddlers = Straddlers(run, lambda *rows: add_passes(_passes(*rows)))
    for part, [digest] in digests(run, [Sampling()]):
        for noun in _NOUNS:
            by_name[noun].add(digest.by_name[noun])
            ended[noun] += digest.ended[noun]
        add_passes(digest.passes)
        straddlers.add(part, digest.carried)
        calls.add(part, digest.calls)
        hashes += digest.plan_hashes
        approximate = not part.is_whole
    straddlers.finish()
    with Scratch(run) as scratch:
        for noun in _NOUNS:
            by_name[noun].add(_by_name(run, still_open(scratch, noun, ended[noun])))
    rows = {noun: totals.rows() for noun, totals in by_name.items()}
    return Samples(
        operations=measure(rows["operation"]),
        compiles=measure(rows["compile"]),
        passes=measure(times.rows()),
        paths=place_paths(places.rows()),
        calls=calls.samples(),
        failures={
            noun: +Counter({row["key"]: row["failures"] for row in rows[noun]}) for noun in _NOUNS
        },
        hashes=hashes + sum(row["hashes"] for row in places.rows()),
        approximate=approximate,
    )
