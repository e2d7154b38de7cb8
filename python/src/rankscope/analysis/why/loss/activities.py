"""In which span, pass, compile or wait the extra work of a loss was spent."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Flags, Floats, Ints, by_key, lower_median
from rankscope.analysis.why.loss.digest import Digest
from rankscope.analysis.why.loss.timeline import Timeline
from rankscope.analysis.why.matching import Matching
from rankscope.model.query import records

# A rank's longest names. The rest cannot explain a quarter of anything.
_NAMES = 64
# Passes and waits lie inside spans, and a compile that had to be done again says more than they do.
_IN_COMPILE, _PASS, _RECOMPILE = 900, 1000, 2000
_PARTY = "hash(source_key, rank::INTEGER) AS party"


class Key(NamedTuple):
    what: str
    name: str | None
    depth: int


@dataclass(frozen=True)
class Activity:
    what: str  # `span`, `pass`, `compile`, `recompile` or `wait`.
    name: str | None
    ns: float
    usual_ns: float


@dataclass(frozen=True)
class Recompiles:
    """`name` is what took the most time, and `reason` is that of its latest compile."""

    times: int
    name: str | None
    reason: str


class Activities:
    """Reads a rank's rows when it is first asked about."""

    def __init__(
        self, matching: Matching, digest: Digest, timelines: dict[int, Timeline], spans: str | None
    ) -> None:
        self._matching, self._digest, self._timelines = matching, digest, timelines
        self._spans, self._spent = spans, dict[int, dict[Key, Floats]]()

    def explain(
        self, extra: dict[int, Floats], peers: list[int], usual_steps: Flags | None
    ) -> list[Activity]:
        """What these ranks spent longer in than their peers, or than in their usual steps.
        The most telling comes first."""
        self._load([*extra, *peers])
        totals: dict[Key, Floats] = defaultdict(lambda: np.zeros(2))
        for row, ns in extra.items():
            for key, spent in self._spent[row].items():
                usual = self._usual(row, key, peers, usual_steps)
                totals[key] += spent[ns > 0].sum(), usual[ns > 0].sum()
        longer = {key: float(ns - usual) for key, (ns, usual) in totals.items()}
        keys = telling(longer, sum(float(ns.sum()) for ns in extra.values()))
        return [Activity(key.what, key.name, *totals[key].tolist()) for key in keys[:3]]

    def name_steps(self, extra: dict[int, Floats], usual_steps: Flags) -> list[str | None]:
        """For each step, what its latest rank spent the extra time in; else the commonest such."""
        self._load(list(extra))
        names: dict[int, str | None] = {}
        most = np.max(list(extra.values()), axis=0) if extra else np.zeros(usual_steps.size)
        for row, ns in extra.items():
            longer = {
                key: spent - self._usual(row, key, [], usual_steps)
                for key, spent in self._spent[row].items()
            }
            for step in np.flatnonzero((ns > 0) & (ns == most)):
                keys = telling({key: more[step] for key, more in longer.items()}, ns[step])
                names[int(step)] = keys[0].name or keys[0].what if keys else None
        [(commonest, _)] = Counter(names.values()).most_common(1) or [(None, 0)]
        return [names.get(step, commonest) for step in range(usual_steps.size)]

    def spent(self, row: int) -> dict[Key, float]:
        """A rank's work in all steps, by what it was in."""
        self._load([row])
        return {key: float(ns.sum()) for key, ns in self._spent[row].items()}

    def main_span(self, row: int) -> str | None:
        """The innermost span that takes most of a rank's work."""
        spent = {key: ns for key, ns in self.spent(row).items() if key.what == "span"}
        keys = telling(spent, float(np.nansum(self._digest.sums.own[row])))
        return keys[0].name if keys else None

    def has_span(self, row: int, name: str) -> bool:
        self._load([row])
        return any(key.name == name for key in self._spent[row])

    def recompiles(self, rows: Collection[int]) -> Recompiles:
        keys = [self._digest.team.members[row].key for row in rows]
        [found] = records(
            self._matching.run,
            f"""SELECT sum(times)::BIGINT AS times,
                       unnest(arg_max({{name: name, reason: reason}}, ns))
                FROM (SELECT name, count(*) AS times, coalesce(sum(duration_ns), 0) AS ns,
                             arg_max(reason, start_ns) AS reason
                      FROM (SELECT *, {_PARTY} FROM model.compiles)
                      WHERE reason <> '' AND {self._matching.among("party", keys)}
                      GROUP BY name)""",
        )
        return Recompiles(**found)

    def _usual(self, row: int, key: Key, peers: list[int], usual_steps: Flags | None) -> Floats:
        spent = self._spent[row][key]
        if usual_steps is not None and usual_steps.any():
            return np.full_like(spent, spent[usual_steps].mean())
        # A peer that times nothing says nothing. With no other, nothing is known to be longer.
        others = [self._spent[peer] for peer in peers if peer != row and self._spent[peer]]
        if not others:
            return spent
        by_name = [
            sum((ns for k, ns in other.items() if k[:2] == key[:2]), np.zeros_like(spent))
            for other in others
        ]
        return lower_median(np.array(by_name))

    def _load(self, rows: list[int]) -> None:
        new = sorted(set(rows) - set(self._spent))
        self._spent |= {row: {} for row in new}
        if not new or self._digest.cuts_ns is None:
            return
        members, scratch = self._digest.team.members, self._matching.scratch
        keys = pa.array([members[row].key for row in new], pa.uint64())
        chosen = scratch.rows(pa.table({"party": keys, "row": new}))
        timed = scratch.table(
            " UNION ALL ".join(
                f"FROM ({part}) JOIN {chosen} USING (party)" for part in self._parts()
            )
        )
        names = scratch.table(
            f"""SELECT (row_number() OVER () - 1)::INTEGER AS number, * FROM (
                    SELECT row, what, name, max(depth) AS depth,
                           coalesce(sum(duration_ns) FILTER (start_ns IS NULL), 0)::DOUBLE AS ns
                    FROM {timed} GROUP BY row, what, name
                    QUALIFY row_number() OVER (
                        PARTITION BY row ORDER BY sum(duration_ns) DESC, what, name) <= {_NAMES})"""
        )
        intervals = dict(
            by_key(
                scratch.run.sql(
                    f"""SELECT number, start_ns, start_ns + duration_ns
                        FROM {timed} t JOIN {names} n
                        ON t.row = n.row AND t.what = n.what AND t.name IS NOT DISTINCT FROM n.name
                        WHERE start_ns IS NOT NULL"""
                )
            )
        )
        for named in records(scratch.run, f"FROM {names} ORDER BY row, what, name"):
            row, cuts_ns = named["row"], self._digest.cuts_ns[named["row"]]
            spent = np.full(cuts_ns.size - 1, named["ns"] / (cuts_ns.size - 1))
            if named["number"] in intervals:
                own = self._timelines[members[row].who].own
                starts, ends = intervals[named["number"]]
                spent += np.diff(_summed(own(starts), own(ends), own(cuts_ns)))
            self._spent[row][Key(named["what"], named["name"], named["depth"])] = spent

    def _parts(self) -> list[str]:
        """What has no start, such as a wait's total, is spread over all steps."""
        run = self._matching.run
        before = "0" if run.since_ns is None and run.after_ns is None else "min(total_ns)"
        parts = [
            f"""SELECT {_PARTY}, 'pass' AS what, name, {_PASS} AS depth, start_ns,
                       self_ns AS duration_ns FROM model.passes WHERE self_ns >= 0""",
            f"""SELECT {_PARTY}, if(reason <> '', 'recompile', 'compile'),
                       if(reason <> '', NULL, name), if(reason <> '', {_RECOMPILE}, {_IN_COMPILE}),
                       start_ns, duration_ns FROM model.compiles WHERE duration_ns >= 0""",
            f"""SELECT {_PARTY}, 'wait', name, {_PASS}, NULL, coalesce(max(total_ns) - {before}, 0)
                FROM model.counters WHERE kind = 'wait' GROUP BY party, name""",
        ]
        if self._spans:
            parts += [
                f"SELECT party, 'span', name, depth, start_ns, duration_ns FROM {self._spans}"
            ]
        return parts


def recompiles_differ(matching: Matching) -> bool:
    """Whether some rank keeps recompiling and others do not. That is no warm-up, however early."""
    if not matching.run.row_count("compiles"):
        return False
    rows = records(
        matching.run,
        f"SELECT {_PARTY}, count(*) AS times FROM model.compiles WHERE reason <> '' GROUP BY party",
    )
    times = {row["party"]: row["times"] for row in rows}
    counts = [times.get(key, 0) for key in {seat.party_key for seat in matching.seats}]
    return bool(max(counts) >= min(counts) + 2)


def telling(longer: dict[Key, float], extra_ns: float) -> list[Key]:
    """An outer span is as much longer as those in it. So the cause is the inner one that gained
    most, unless the outer one gained more outside all of them."""
    keys = [key for key, ns in longer.items() if ns >= thresholds.EXPLAINS * extra_ns > 0]
    keys.sort(key=lambda key: (key.depth, -longer[key]))
    if not keys:
        return []
    cause = keys[0]
    for key in keys:
        inner_ns = sum(ns for other, ns in longer.items() if other.depth == key.depth and ns > 0)
        if key.depth > cause.depth and longer[key] >= min(longer[cause], extra_ns) - inner_ns:
            cause = key
    return [cause, *sorted(set(keys) - {cause}, key=lambda key: (-longer[key], str(key)))]


def _summed(starts: Ints, ends: Ints, times: Ints) -> Floats:
    """The intervals' time up to each of `times`."""
    total = np.zeros(times.size)
    for edges, sign in ((starts, 1), (ends, -1)):
        edges = np.sort(edges - times[0])
        passed = np.searchsorted(edges, times - times[0])
        sums = np.concatenate([[0], np.cumsum(edges, dtype=np.float64)])
        total += sign * (passed * (times - times[0]).astype(np.float64) - sums[passed])
    return total
