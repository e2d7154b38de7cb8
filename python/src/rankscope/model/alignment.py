"""One shift for each source, which puts its times on the collector's clock."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.model.clocks import load_readers, nearest_sql
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_MINUTE_NS = 60 * 10**9

# The best estimate of each minute shows drift, which a single shift cannot follow.
_ESTIMATES = f"""
SELECT clock, arg_min(offset_ns, (bound_ns, time_ns)) AS offset_ns, min(bound_ns) AS bound_ns
FROM {{known}} GROUP BY clock, time_ns // {_MINUTE_NS} ORDER BY bound_ns, offset_ns
"""


@dataclass(frozen=True)
class Shift:
    offset_ns: int = 0
    bound_ns: int | None = None  # None if the clock was never compared with the collector's.
    clock: str | None = None  # Sources with the same one are in line exactly. None if not shared.


def shifts(run: Run, first_ns: int, last_ns: int) -> dict[str, Shift]:
    """For the time from `first_ns` to `last_ns`. The bound covers the drift within it."""
    readers = load_readers(run)
    with Scratch(run) as scratch:
        known = nearest_sql(scratch, readers, first_ns, last_ns)
        rows = run.sql(_ESTIMATES.format(known=known)).to_pylist()
    estimates: dict[str, list[tuple[int, int]]] = {}
    for row in rows:
        estimates.setdefault(row["clock"], []).append((row["offset_ns"], row["bound_ns"]))
    sources = run.table("sources").select(["source", "kind", "host"]).to_pylist()
    hosts = {source["source"]: source["host"] for source in sources}
    best_of_host: dict[str | None, tuple[int, int]] = {}
    for clock, found in estimates.items():  # From the tightest bound on.
        best_of_host.setdefault(hosts[clock], found[0])

    result = {}
    for source in sources:
        reader = readers[source["source"]]
        found, host = estimates.get(reader.clock, []), best_of_host.get(hosts[reader.clock])
        chosen, bound_ns = host[0] if host else 0, None
        if source["kind"] == "scrape":  # The collector stamped its readings.
            collector = run.collector_of(source["source"])
            chosen, bound_ns = collector.ahead_ns, collector.bound_ns
        elif found and host is not None:
            # Processes of one host share a clock, even if they do not name it. Moving them by their
            # own estimates would put the noise between them: that is done only if those disagree.
            offset, bound = found[0]
            chosen = host[0] if abs(offset - host[0]) <= bound + host[1] else offset
            bound_ns = max(abs(o - chosen) + b for o, b in found)
        shared = reader.clock if reader.shared else None
        result[source["source"]] = Shift(chosen + reader.skew_ns, bound_ns, shared)
    return result
