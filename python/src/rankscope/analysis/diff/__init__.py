"""What changed between two runs: the content of `diff --json`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rankscope.analysis.diff.collectives import compare_collectives
from rankscope.analysis.diff.compare import MATERIAL, Change, Comparison, Measured, estimate
from rankscope.analysis.diff.hashes import Hashes, compare_hashes
from rankscope.analysis.diff.samples import take_samples
from rankscope.analysis.words import plural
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
    approximate_percentiles: bool = False  # In a run of several parts they are within 1%.


@dataclass(frozen=True)
class Gate:
    """`undecided`: an end-to-end or compile time over the limit, with too few samples to judge."""

    limit_pct: float
    regressions: list[Change]
    undecided: list[Change]
    compared: int


def diff_runs(before: Run, after: Run, min_change_pct: float = MIN_CHANGE_PCT) -> Diff:
    runs, least = (before, after), min_change_pct / 100
    old, new = map(take_samples, runs)
    operations = _compare(Comparison("time_ns", "operation", least), old.operations, new.operations)
    by_name = [old.compiles, new.compiles]
    together = [{name: strata[0] for name, strata in side.items()} for side in by_name]
    typical = estimate(together[0].values())
    compiles = _compare(Comparison("time_ns", "compile", least), *by_name)
    if len(compiles) > 1 and all(together):
        compiles.insert(0, Comparison("time_ns", "compile", least)(ALL_COMPILES, *together))

    paths = old.paths | new.paths
    floor = MATERIAL * typical.value if typical else 0
    passes = _compare(
        Comparison("time_ns", "compile", least, floor),
        _by_path(old.passes, paths),
        _by_path(new.passes, paths),
    )
    hashes = compare_hashes(runs, (old.hashes, new.hashes), paths)
    warnings = [text for name, run in zip("AB", runs, strict=True) for text in _warnings(name, run)]
    failures = [old.failures, new.failures]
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
    collectives = compare_collectives(old.calls, new.calls, least)
    approximate = old.approximate or new.approximate
    return Diff(operations, compiles, passes, collectives, hashes, warnings, broken, approximate)


def gate(diff: Diff, limit_pct: float) -> Gate:
    """Which times rose by more than the limit. Counts and bytes do not gate."""

    def over(changes: list[Change], finding: str) -> list[Change]:
        return [c for c in changes if c.finding == finding and (c.change_pct or 0) > limit_pct]

    every = (*diff.operations, *diff.compiles, *diff.passes, *diff.collectives)
    times = [change for change in every if change.metric == "time_ns"]
    undecided = over(diff.operations + diff.compiles[:1], "too_few_samples")
    compared = sum(1 for change in times if change.before and change.after)
    return Gate(limit_pct, over(times, "higher"), undecided, compared)


def _compare(comparison: Comparison, before: Measured, after: Measured) -> list[Change]:
    changes = (comparison(str(k), before.get(k, {}), after.get(k, {})) for k in {*before, *after})
    return sorted(changes, key=Change.importance)


def _by_path(passes: Measured, paths: Mapping[int, str]) -> Measured:
    return {path: passes[place] for place, path in paths.items() if place in passes}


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
