"""Which parts of a live run will get no more rows, and so are worth digesting now."""

from __future__ import annotations

import statistics

from rankscope.engine.catalog import EARLIEST, catalog_of, span_of
from rankscope.engine.parts import Part, Spread, all_cuts, between, most_rows
from rankscope.store.expiry import counted_files, retention_of
from rankscope.store.run import Run

# By then the blocks of the index that reach into a part are closed, so its digests' names stay.
_SETTLED_NS = 15 * 10**9
# Under `--keep` there may be no such time. Rows that come later still are counted as left out.
_HURRIED_NS = 10**9
# A process whose clock or rows are further behind the others' than this is not waited for.
_MOST_BEHIND_NS = 60 * 10**9
# Under `--keep`, rows must be cut off and digested well before their turn to expire has come.
_FULL_SHARE, _PART_SHARE = 0.6, 0.25
_LEAST_ROWS = 10_000  # The digests of fewer are hardly smaller than the rows.


def is_limited(run: Run) -> bool:
    return any(manifest.keep_bytes is not None for manifest in run.manifests)


def settled_parts(run: Run, *, to_the_end: bool = False) -> list[Part]:
    """From the run's start on. `to_the_end` is for a run that is over, and about to lose rows."""
    limited, spread = is_limited(run), Spread(run)
    settled_ns = spread.last_ns
    if not to_the_end:
        settled_ns = min(settled_ns, _reached_ns(run, _HURRIED_NS if limited else _SETTLED_NS))
    cuts = all_cuts(run, lasting=limited)
    if limited and (history := catalog_of(run).history):  # These stay, whoever falls behind.
        settled_ns = max(settled_ns, span_of(history[-1])[1])
    cuts = [ns for ns in cuts if ns <= settled_ns]
    rest = spread.between(cuts[-1] if cuts else EARLIEST, settled_ns)
    if limited and rest > 0 and (to_the_end or rest >= _rows_to_cut_off(run)):
        cuts.append(settled_ns)
    return between(cuts)[:-1]


def _reached_ns(run: Run, margin_ns: int) -> int:
    """The time, on the rows' own clocks, before which no running process will end another row."""
    query = """SELECT coalesce(heartbeat_ns, $end) FROM sources WHERE state = 'running'
               AND kind = 'process'"""
    end_ns = run.end_ns or 0
    times: list[int] = run.sql(query, {"end": end_ns})[0].to_pylist()
    if not times:
        return end_ns
    return max(min(times), statistics.median_low(times) - _MOST_BEHIND_NS) - margin_ns


def _rows_to_cut_off(run: Run) -> float:
    """A share of those that the fullest folder has room for. Infinite while none is near full."""
    fullness = max(
        sum(entry.bytes for entry in counted_files(manifest)) / manifest.keep_bytes
        for manifest in run.manifests
        if manifest.keep_bytes
    )
    if fullness < _FULL_SHARE and not retention_of(run).expired_rows:
        return float("inf")
    room = Spread(run).rows / fullness
    return max(_PART_SHARE * room, min(_LEAST_ROWS, most_rows(run)))
