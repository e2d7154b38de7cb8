"""Which rows of `clocks` to read for a stretch of time, so that a long run costs no more."""

from __future__ import annotations

from rankscope.store.run import Run

# Measurements up to this much further from a stretch than the nearest one count too.
NEAR_NS = 30 * 10**9

_DUE_NS = 20 * 10**9  # A collector measures each clock twice in this time.
_REACH_NS = _DUE_NS + NEAR_NS + 10 * 10**9  # The last is for the pooling of a shared clock's.
_FEW_ROWS = 30_000  # Choosing among these costs as much as reading them.
_MOST_ROWS = 250_000  # The search for a clock's nearest measurement ends here.
_ENDLESS_NS = 1 << 62

# The processes that lived near the stretch, and were not measured there.
_UNMEASURED = f"""
SELECT min(coalesce(started_ns, -{_ENDLESS_NS})) AS first_ns,
       max(coalesce(greatest(heartbeat_ns, ended_ns), {_ENDLESS_NS})) AS last_ns
FROM sources ANTI JOIN (FROM {{near}} WHERE time_ns + offset_ns BETWEEN $first AND $last
                        AND bound_ns IS NOT NULL) USING (source)
WHERE kind = 'process' AND coalesce(started_ns <= $last, true)
  AND coalesce(greatest(heartbeat_ns, ended_ns, last_heard_ns) >= $first, true)"""


def extent(run: Run) -> tuple[int, int]:
    """The time to which the run is narrowed, as a window or a part."""
    firsts = (ns for ns in (run.since_ns, run.after_ns) if ns is not None)
    lasts = (ns for ns in (run.until_ns, run.through_ns) if ns is not None)
    return max(firsts, default=-_ENDLESS_NS), min(lasts, default=_ENDLESS_NS)


def rows_near(run: Run, first_ns: int, last_ns: int) -> str:
    """A view with the measurements that are nearest to that time, on each source's own clock.

    In a long run a source may have none there, and so count as never measured: one that was not
    alive then, or whose nearest is very far away.
    """

    def around(reach_ns: int) -> tuple[str, int, int]:
        return "clocks", first_ns - reach_ns, last_ns + reach_ns

    rows, reach_ns = run.row_count("clocks"), _REACH_NS
    if rows <= _FEW_ROWS or run.rows_between(*around(reach_ns)) == rows:
        return "clocks"
    query = _UNMEASURED.format(near=run.between(*around(reach_ns)))
    (lives,) = run.sql(query, {"first": first_ns - _DUE_NS, "last": last_ns + _DUE_NS}).to_pylist()
    if lives["first_ns"] is not None:
        needed_ns = max(first_ns - lives["first_ns"], lives["last_ns"] - last_ns)
        while reach_ns < needed_ns and run.rows_between(*around(2 * reach_ns)) <= _MOST_ROWS:
            reach_ns *= 2
    return run.between(*around(reach_ns))
