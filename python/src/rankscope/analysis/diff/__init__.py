"""What changed between two runs: the content of `diff --json`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rankscope.analysis.diff.collectives import compare_collectives
from rankscope.analysis.diff.compare import (
    MATERIAL,
    Change,
    Comparison,
    Measured,
    Strata,
    estimate,
    measure,
)
from rankscope.analysis.diff.hashes import Hashes, compare_hashes
from rankscope.analysis.passes import place_paths
from rankscope.analysis.words import plural
from rankscope.model.kinds import OK_SQL
from rankscope.model.passes import placed_passes
from rankscope.model.query import records
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

MIN_CHANGE_PCT = 5.0  # Two runs of one program on a quiet machine differ by a few percent.
ALL_COMPILES = "(all compiles)"


@dataclass(frozen=True)
class Diff:
    """Each list has its changes first, the largest leading. Rows that failed are left out."""

    operations: list[Change]
    compiles: list[Change]
    passes: list[Change]
    collectives: list[Change]
    hashes: Hashes
    warnings: list[str]
    broken: list[str]  # Operations and compiles that ended well in A, and that B tried in vain.


@dataclass(frozen=True)
class Gate:
    """`undecided`: an end-to-end or compile time over the limit, with too few samples to judge."""

    limit_pct: float
    regressions: list[Change]
    undecided: list[Change]
    compared: int


def diff_runs(before: Run, after: Run, min_change_pct: float = MIN_CHANGE_PCT) -> Diff:
    runs, least = (before, after), min_change_pct / 100
    operations = _compare(
        Comparison("time_ns", "operation", least),
        *(measure(run, _by_name("model.operations")) for run in runs),
    )
    by_name = [measure(run, _by_name("model.compiles")) for run in runs]
    together = [{name: strata[0] for name, strata in side.items()} for side in by_name]
    typical = estimate(together[0].values())
    compiles = _compare(Comparison("time_ns", "compile", least), *by_name)
    if len(compiles) > 1 and all(together):
        compiles.insert(0, Comparison("time_ns", "compile", least)(ALL_COMPILES, *together))

    with Scratch(before) as scratch_before, Scratch(after) as scratch_after:
        old, new = placed_passes(scratch_before), placed_passes(scratch_after)
        paths = place_paths(before, old) | place_paths(after, new)
        floor = MATERIAL * typical.value if typical else 0
        passes = _compare(
            Comparison("time_ns", "compile", least, floor),
            _passes(before, old, paths),
            _passes(after, new, paths),
        )
        hashes = compare_hashes(runs, (old, new), paths)
    warnings = [text for name, run in zip("AB", runs, strict=True) for text in _warnings(name, run)]
    failures = [_failures(run) for run in runs]
    for side, found in zip("AB", failures, strict=True):
        warnings += [
            f"Run {side} has {plural(count, noun)} that failed or never finished, left out here."
            for noun, names in found.items()
            if (count := sum(names.values()))
        ]
    broken = [
        change.name
        for noun, changes in (("operation", operations), ("compile", compiles))
        for change in changes
        if change.finding == "removed" and change.name in failures[1][noun]
    ]
    collectives = compare_collectives(runs, least)
    return Diff(operations, compiles, passes, collectives, hashes, warnings, broken)


def gate(diff: Diff, limit_pct: float) -> Gate:
    """Which times rose by more than the limit. Counts and bytes do not gate."""

    def over(changes: list[Change], finding: str) -> list[Change]:
        return [c for c in changes if c.finding == finding and (c.change_pct or 0) > limit_pct]

    every = (*diff.operations, *diff.compiles, *diff.passes, *diff.collectives)
    times = [change for change in every if change.metric == "time_ns"]
    undecided = over(diff.operations + diff.compiles[:1], "too_few_samples")
    compared = sum(1 for change in times if change.before and change.after)
    return Gate(limit_pct, over(times, "higher"), undecided, compared)


def _by_name(relation: str) -> str:
    return f"""SELECT coalesce(name, '') AS key, 0 AS stratum, duration_ns AS value
               FROM {relation} WHERE {OK_SQL}"""


def _compare(comparison: Comparison, before: Measured, after: Measured) -> list[Change]:
    changes = (comparison(str(k), before.get(k, {}), after.get(k, {})) for k in {*before, *after})
    return sorted(changes, key=Change.importance)


def _passes(run: Run, placed: str, paths: Mapping[int, str]) -> Measured:
    """By self time, so that a slower pass does not also accuse the pipelines around it."""
    by_place: Mapping[Any, Strata] = measure(
        run,
        f"""SELECT place AS key, compile_name AS stratum, self_ns AS value FROM {placed}
            LEFT JOIN (SELECT compile_key, hash(name) AS compile_name FROM model.compiles)
            USING (compile_key)
            WHERE {OK_SQL}""",
    )
    return {paths[place]: strata for place, strata in by_place.items()}


def _failures(run: Run) -> dict[str, dict[str, int]]:
    """How many operations and compiles of each name did not end well, or are still open."""
    return {
        noun: {
            row["name"]: row["count"]
            for row in records(
                run,
                f"""SELECT coalesce(name, '') AS name, count(*) AS count FROM (
                        SELECT name FROM model.{noun}s WHERE NOT {OK_SQL}
                        UNION ALL
                        SELECT name FROM model.pending
                        ANTI JOIN model.{noun}s USING (source, start_ns)
                        WHERE what = '{noun}'
                            AND source IN (SELECT source FROM model.processes WHERE unended))
                    GROUP BY 1""",
            )
        }
        for noun in ("operation", "compile")
    }


def _warnings(name: str, run: Run) -> list[str]:
    status = run.status()
    warnings = []
    if status.stored < status.recorded:
        warnings.append(
            f"Run {name} holds {status.stored:,} of the {status.recorded:,} rows it recorded,"
            " so its counts and bytes may be too low."
        )
    if any(source.tail_unknown for source in status.sources):
        warnings.append(f"Run {name} has sources that went silent, so it may be cut short.")
    if status.live:
        warnings.append(f"Run {name} is still being collected.")
    return warnings
