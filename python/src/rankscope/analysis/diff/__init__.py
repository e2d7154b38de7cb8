"""What changed between two runs: the content of `diff --json`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from rankscope.analysis.diff.compare import Change, Comparison, Metric, Strata, estimate, measure
from rankscope.analysis.diff.hashes import Hashes, compare_hashes
from rankscope.analysis.passes import place_paths
from rankscope.analysis.places import placed_passes
from rankscope.analysis.query import records
from rankscope.analysis.scratch import Scratch
from rankscope.analysis.stats import size_class_sql
from rankscope.store.run import Run

MIN_CHANGE_PCT = 5.0
ALL_COMPILES = "(all compiles)"

# Among hundreds of passes some move by chance, so one must move this share of the whole.
_MATERIAL = 0.01
_OK = "coalesce(status, 'ok') = 'ok'"

_Measured = Mapping[Hashable, Strata]


@dataclass(frozen=True)
class Diff:
    """Each list has its changes first, the largest leading. Rows that failed are left out."""

    operations: list[Change]
    compiles: list[Change]
    passes: list[Change]
    collectives: list[Change]
    hashes: Hashes
    warnings: list[str]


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
        *(measure(run, _by_name("operations")) for run in runs),
    )
    by_name = [measure(run, _by_name("compiles")) for run in runs]
    together = [{name: strata[0] for name, strata in side.items()} for side in by_name]
    typical = estimate(together[0].values())
    compiles = _compare(Comparison("time_ns", "compile", least), *by_name)
    if len(compiles) > 1 and all(together):
        compiles.insert(0, Comparison("time_ns", "compile", least)(ALL_COMPILES, *together))

    with Scratch(before) as scratch_before, Scratch(after) as scratch_after:
        old, new = placed_passes(scratch_before), placed_passes(scratch_after)
        paths = place_paths(before, old) | place_paths(after, new)
        floor = _MATERIAL * typical.value if typical else 0
        passes = _compare(
            Comparison("time_ns", "compile", least, floor),
            _passes(before, old, paths),
            _passes(after, new, paths),
        )
        hashes = compare_hashes(runs, (old, new), paths)
    warnings = [text for name, run in zip("AB", runs, strict=True) for text in _warnings(name, run)]
    return Diff(operations, compiles, passes, _collectives(runs, least), hashes, warnings)


def gate(diff: Diff, limit_pct: float) -> Gate:
    """Which times rose by more than the limit. Counts and bytes do not gate."""

    def over(changes: list[Change], finding: str) -> list[Change]:
        return [c for c in changes if c.finding == finding and (c.change_pct or 0) > limit_pct]

    every = (*diff.operations, *diff.compiles, *diff.passes, *diff.collectives)
    times = [change for change in every if change.metric == "time_ns"]
    undecided = over(diff.operations + diff.compiles[:1], "too_few_samples")
    compared = sum(1 for change in times if change.before and change.after)
    return Gate(limit_pct, over(times, "higher"), undecided, compared)


def _by_name(table: str) -> str:
    return f"""SELECT coalesce(name, '') AS key, 0 AS stratum, duration_ns AS value
               FROM {table} WHERE {_OK}"""


def _compare(comparison: Comparison, before: _Measured, after: _Measured) -> list[Change]:
    changes = (comparison(str(k), before.get(k, {}), after.get(k, {})) for k in {*before, *after})
    return sorted(changes, key=_importance)


def _importance(change: Change) -> tuple[Any, ...]:
    old, new = (side.value if side else 0 for side in (change.before, change.after))
    changed = change.finding not in ("same", "noise", "too_few_samples")
    return (not changed, -abs(new - old), change.name)


def _passes(run: Run, placed: str, paths: Mapping[int, str]) -> _Measured:
    """By self time, so that a slower pass does not also accuse the pipelines around it."""
    by_place: Mapping[Any, Strata] = measure(
        run,
        f"""SELECT place AS key, compile_name AS stratum, self_ns AS value FROM {placed}
            LEFT JOIN (SELECT hash(hash(source, compile)) AS compile_key, hash(name) AS compile_name
                       FROM compiles) USING (compile_key)
            WHERE {_OK}""",
    )
    return {paths[place]: strata for place, strata in by_place.items()}


def _collectives(runs: tuple[Run, Run], least: float) -> list[Change]:
    """For each operation if both runs tag theirs, so that runs of any length compare."""
    query = f"""
        SELECT concat(coalesce(origin, '(no origin)'), ': ', kind) AS key, bytes, duration_ns,
            hash(hash(comm_size, {size_class_sql("bytes")})) AS stratum,
            CASE WHEN op IS NOT NULL THEN hash(op) END AS op_key
        FROM collectives WHERE {_OK}
    """
    with Scratch(runs[0]) as before, Scratch(runs[1]) as after:
        sides = [(scratch.run, scratch.table(query)) for scratch in (before, after)]
        totals = [
            records(
                run,
                f"""SELECT sum(duration_ns)::DOUBLE AS ns,
                        list(DISTINCT key) FILTER (op_key IS NULL) AS untagged
                    FROM {table}""",
            )[0]
            for run, table in sides
        ]
        untagged = {key for total in totals for key in total["untagged"] or ()}

        def both(select: str) -> list[_Measured]:
            return [measure(run, select.format(calls=table)) for run, table in sides]

        def counted(total: str, group: str) -> list[_Measured]:
            return both(
                f"SELECT key, 0 AS stratum, {total} AS value FROM {{calls}} GROUP BY {group}"
            )

        times = both("SELECT key, stratum, duration_ns AS value FROM {calls}")
        sums: dict[Metric, str] = {"calls": "count(*)", "bytes": "sum(bytes)"}
        per_op = {metric: counted(total, "key, op_key") for metric, total in sums.items()}
        per_run = {metric: counted(total, "key") for metric, total in sums.items()}

    groups = []
    material_ns = _MATERIAL * (totals[0]["ns"] or 0)
    for key in {*times[0], *times[1], *per_run["calls"][0], *per_run["calls"][1]}:
        old_times, new_times = (side.get(key, {}) for side in times)
        if key in untagged:
            calls = sum(stratum.samples for stratum in old_times.values())
            time = Comparison("time_ns", "call", least, material_ns / max(calls, 1))
            per, counts = "run", per_run
        else:
            ops = [sum(s.samples for s in side.get(key, {}).values()) for side in per_op["calls"]]
            floor = material_ns / max(ops[0], 1)
            time = Comparison("time_ns", "operation", least, floor, (ops[0], ops[1]))
            per, counts = "operation", per_op
        group = [time(str(key), old_times, new_times)] if old_times or new_times else []
        for metric, (was, now) in counts.items():
            if key in was or key in now:
                group.append(
                    Comparison(metric, per, 0)(str(key), was.get(key, {}), now.get(key, {}))
                )
        groups.append(group)
    groups.sort(key=lambda g: (min(_importance(change)[0] for change in g), _importance(g[0])))
    return [change for group in groups for change in group]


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
