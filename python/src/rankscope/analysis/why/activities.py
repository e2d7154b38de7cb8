"""What a late rank spent its extra time on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import median
from textwrap import shorten

from rankscope.analysis.why.lateness import Excess
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of, sentence
from rankscope.analysis.words import format_ns, plural
from rankscope.model.job import Job
from rankscope.store.run import Run

_PEERS = 8
# Something explains lateness when it accounts for this much of it.
_EXPLAINS = 0.25
_REASON_CHARACTERS = 160  # In a headline. The evidence has all of it.

_TIME_SPENT = {
    "spans": """SELECT source, rank, 'span' AS what, name, sum(duration_ns::DOUBLE) AS ns,
                       max(depth) AS depth FROM {spans} WHERE {ours} GROUP BY ALL""",
    "passes": """SELECT source, rank, 'pass' AS what, name, sum(self_ns::DOUBLE) AS ns,
                        1000 AS depth FROM passes WHERE {ours} GROUP BY ALL""",
    # A compile with a reason is one that had to be done again. It says more than its passes do.
    "compiles": """SELECT source, rank, 'recompile' AS what, NULL::VARCHAR AS name, 2000 AS depth,
                          sum(ns) AS ns, sum(times) AS times,
                          arg_max((name, reason)::STRUCT(name TEXT, reason TEXT), ns) AS costliest
                   FROM (SELECT source, rank, name, sum(duration_ns::DOUBLE) AS ns,
                                count(*) AS times, arg_max(reason, start_ns) AS reason
                         FROM compiles WHERE reason <> '' AND {ours} GROUP BY ALL)
                   GROUP BY source, rank""",
    # Totals are cumulative. In a narrowed run, what came before the first row does not count.
    "counters": """SELECT source, rank, 'wait' AS what, name, 1000 AS depth,
                          (max(total_ns) - {before})::DOUBLE AS ns
                   FROM counters WHERE kind = 'wait' AND {ours} GROUP BY ALL""",
}


@dataclass(frozen=True)
class Recompiles:
    """`name` is what took the most time, and `reason` is that of its latest compile."""

    times: int
    name: str | None
    reason: str


@dataclass(frozen=True)
class Activity:
    what: str
    name: str | None
    ns: float
    peers_ns: float
    depth: int
    recompiles: Recompiles | None = None

    @property
    def extra_ns(self) -> float:
        return self.ns - self.peers_ns

    def __str__(self) -> str:
        return f"{self.what} `{self.name}`"

    @property
    def as_cause(self) -> str:
        if self.recompiles:
            reason = shorten(self.recompiles.reason, _REASON_CHARACTERS, placeholder=" ...")
            return f"it is recompiling `{self.recompiles.name}` ({reason})"
        return f"it spends longer in {self}"


def find_activities(
    run: Run, job: Job, late: Mapping[Party, Excess], spans: str
) -> dict[Party, list[Activity]]:
    """For each party, what it spent longer in than its peers did: the most telling first."""
    if not late:
        return {}
    peers = {
        party: [peer for peer in excess.peers if peer not in late][:_PEERS]
        for party, excess in late.items()
    }
    sources = {party.source for late_one, others in peers.items() for party in (late_one, *others)}
    query = " UNION ALL BY NAME ".join(_TIME_SPENT.values()).format(
        ours="source IN (SELECT unnest($sources::VARCHAR[]))",
        spans=spans,
        before="0" if run.since_ns is None else "min(total_ns)",
    )
    spent: dict[Party, dict[tuple[str, str], tuple[float, int]]] = defaultdict(dict)
    recompiles: dict[tuple[Party, str], Recompiles] = {}
    for row in run.sql(query, {"sources": list(sources)}).to_pylist():
        # What has no rank, in a process with several, belongs to each of them.
        party = job.party(row["source"], row["rank"])
        for owner in (
            [party] if party.rank is not None else job.parties_of(job.processes[row["source"]])
        ):
            ns, _ = spent[owner].get((row["what"], row["name"]), (0.0, 0))
            spent[owner][row["what"], row["name"]] = (ns + (row["ns"] or 0), row["depth"] or 0)
            if row["costliest"]:
                recompiles[owner, row["what"]] = Recompiles(int(row["times"]), **row["costliest"])
    found = {}
    for party, others in peers.items():
        activities = [
            Activity(
                *key,
                ns,
                median(spent[peer].get(key, (0, 0))[0] for peer in others),
                depth,
                recompiles.get((party, key[0])),
            )
            for key, (ns, depth) in spent[party].items()
            if others
        ]
        telling = [a for a in activities if a.extra_ns >= _EXPLAINS * late[party].total_ns]
        # An outer span is as much longer as the inner one that is the cause.
        most_ns = max((activity.extra_ns for activity in telling), default=0)
        most_ns = min(most_ns, late[party].total_ns)
        telling.sort(key=lambda a: (a.extra_ns < 0.6 * most_ns, -a.depth, -a.extra_ns))
        found[party] = telling[:3]
    return found


def activity_evidence(job: Job, party: Party, activity: Activity) -> Evidence:
    again = activity.recompiles
    words = (
        f"{job.name(party)} spent {format_ns(activity.ns)} in"
        f" {plural(again.times, 'recompile') if again else activity},"
        f" against {format_ns(activity.peers_ns)} on its peers"
    )
    data = {"name": activity.name, "ns": round(activity.ns), "peers_ns": round(activity.peers_ns)}
    if again:
        words += f"; `{again.name}` was last recompiled because: {again.reason}"
        data |= asdict(again)
    return Evidence(f"longer_{activity.what}", sentence(words), ranks_of([party]), data)


def keeps_recompiling(activities: list[Activity]) -> bool:
    """Compilers stop after a few recompiles, so these seldom make a rank late in most periods.
    But they are no jitter, and no warm-up that the peers share."""
    return any(
        first.recompiles and first.recompiles.times > 1 and first.ns > 2 * first.peers_ns
        for first in activities[:1]
    )
