"""Compile time by compile, as one tree, and by pass."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from rankscope.analysis.merging.straddlers import Straddlers
from rankscope.analysis.merging.tally import (
    Group,
    Tally,
    Totals,
    count,
    distinct,
    in_order,
    last_by,
    total,
)
from rankscope.analysis.passes import PLACES, PassNode, pass_tree, place, split_passes
from rankscope.analysis.stats import TROUBLES, Times, times
from rankscope.engine import Part, Tables
from rankscope.model.query import Row
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run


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


_COMPILES = Tally(
    ("name",),
    {
        "time": times("duration_ns"),
        "recompiles": count("reason IS NOT NULL"),
        "reason": last_by("start_ns", "reason"),
        **TROUBLES,
    },
)
_PASSES = Tally(
    ("name", "kind"),
    {
        "compiles": distinct("compile_key"),
        "runs": total("runs"),
        "self_ns": total("self_ns"),
        "failed": TROUBLES["failed"],
    },
)
_COSTS = Tally(("compile_name", "name"), {"self_ns": total("self_ns")})


class PassesDigest(msgspec.Struct):
    places: list[Group] = []
    passes: list[Group] = []
    costs: list[Group] = []


class CompilesDigest(msgspec.Struct):
    compiles: list[Group]
    passes: PassesDigest
    carried: bytes = b""


def digest_compiles(tables: Tables, compiles: str) -> CompilesDigest:
    """`compiles` is the table of `load_compiles`."""
    own = _COMPILES.of(tables.run, compiles, tables.part.is_whole)
    if not tables.run.row_count("passes"):
        return CompilesDigest(own, PassesDigest())
    settled, carried = split_passes(tables, compiles)
    return CompilesDigest(own, _passes(tables.scratch, settled, tables.part.is_whole), carried)


def _passes(scratch: Scratch, rows: str, is_whole: bool = False) -> PassesDigest:
    run, (placed, names) = scratch.run, place(scratch, rows)
    costs = f"""
        SELECT compile_name, name, sum(self_ns) AS self_ns FROM {placed} JOIN {names}
        USING (compile_key) WHERE self_ns IS NOT NULL GROUP BY compile_name, name"""
    if is_whole:  # A build of thousands of files has a million of these.
        costs = f"""FROM ({costs}) QUALIFY row_number() OVER (
                        PARTITION BY compile_name ORDER BY self_ns DESC, name) = 1"""
    return PassesDigest(
        PLACES.of(run, placed, is_whole), _PASSES.of(run, placed), _COSTS.of(run, f"({costs})")
    )


class CompileTotals:
    def __init__(self, run: Run) -> None:
        self._compiles, self._places = Totals(_COMPILES), Totals(PLACES)
        self._passes, self._costs = Totals(_PASSES), Totals(_COSTS)
        self._straddlers = Straddlers(run, lambda *rows: self._add_passes(_passes(*rows)))

    def add(self, part: Part, digest: CompilesDigest) -> None:
        self._compiles.add(digest.compiles)
        self._add_passes(digest.passes)
        self._straddlers.add(part, digest.carried)

    def _add_passes(self, digest: PassesDigest) -> None:
        self._places.add(digest.places)
        self._passes.add(digest.passes)
        self._costs.add(digest.costs)

    def summarise(self) -> tuple[list[CompileSummary], list[PassNode], list[PassTotal]]:
        """Compiles with the longest total time first, and passes with the most self time."""
        self._straddlers.finish()
        top: dict[str | None, Row] = {}
        for row in sorted(
            self._costs.rows(), key=lambda r: in_order(r["name"], largest=r["self_ns"])
        ):
            top.setdefault(row["compile_name"], row)
        compiles = []
        for row in self._compiles.rows():
            cost = top.get(row["name"], {})
            row.update(time=Times.of(row["time"]), reason=row["reason"] and row["reason"][1])
            row.update(top_pass=cost.get("name"), top_pass_self_ns=cost.get("self_ns"))
            compiles.append(CompileSummary(**row))
        passes = [PassTotal(**row) for row in self._passes.rows()]
        return (
            sorted(compiles, key=lambda c: in_order(c.name, largest=c.time.total_ns)),
            pass_tree(self._places.rows()),
            sorted(passes, key=lambda p: in_order(p.name, p.kind, largest=p.self_ns)),
        )
