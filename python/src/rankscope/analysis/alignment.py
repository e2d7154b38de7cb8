"""One shift for each source, which puts its times on the collector's clock."""

from __future__ import annotations

from dataclasses import dataclass

from rankscope.store.run import Run

# The best estimate of each minute shows drift, which a single shift cannot follow.
_ESTIMATES = """
WITH known AS (
    SELECT *, greatest($first - (time_ns + offset_ns), time_ns + offset_ns - $last, 0) AS away_ns
    FROM clocks WHERE offset_ns IS NOT NULL AND bound_ns IS NOT NULL
    QUALIFY away_ns <= min(away_ns) OVER (PARTITION BY source) + 30000000000
)
SELECT source, arg_min(offset_ns, (bound_ns, time_ns)) AS offset_ns, min(bound_ns) AS bound_ns
FROM known GROUP BY source, time_ns // 60000000000 ORDER BY bound_ns, offset_ns
"""


@dataclass(frozen=True)
class Shift:
    offset_ns: int = 0
    bound_ns: int | None = None  # None if the clock was never compared with the collector's.


def shifts(run: Run, first_ns: int, last_ns: int) -> dict[str, Shift]:
    """For the time from `first_ns` to `last_ns`. The bound covers the drift within it."""
    estimates: dict[str, list[tuple[int, int]]] = {}
    for row in run.sql(_ESTIMATES, {"first": first_ns, "last": last_ns}).to_pylist():
        estimates.setdefault(row["source"], []).append((row["offset_ns"], row["bound_ns"]))
    sources = run.table("sources").select(["source", "kind", "host"]).to_pylist()
    hosts = {source["source"]: source["host"] for source in sources}
    best_of_host: dict[str | None, tuple[int, int]] = {}
    for name, found in estimates.items():  # From the tightest bound on.
        best_of_host.setdefault(hosts.get(name), found[0])

    result = {}
    for source in sources:
        found, host = estimates.get(source["source"], []), best_of_host.get(source["host"])
        if source["kind"] == "scrape":  # The collector stamped its readings.
            result[source["source"]] = Shift(0, 0)
        elif found and host is not None:
            # Processes of one host share a clock. Moving them by their own estimates would put
            # the estimates' noise between them, so that is done only where those disagree.
            offset, bound = found[0]
            chosen = host[0] if abs(offset - host[0]) <= bound + host[1] else offset
            result[source["source"]] = Shift(chosen, max(abs(o - chosen) + b for o, b in found))
        else:
            result[source["source"]] = Shift(host[0] if host else 0)
    return result
