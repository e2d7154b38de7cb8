"""What the web page shows. Every chart's data is bounded, whatever the number of rows or ranks."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.breakdown import Breakdown, breakdown
from rankscope.analysis.page.digest import Charts, MergedCharts
from rankscope.analysis.page.samples import count_ranks, take_samples
from rankscope.analysis.page.timeline import Timeline, timeline, timeline_in_parts
from rankscope.analysis.page.trends import Trend, gpu_power, nic_rate, series_of
from rankscope.analysis.page.waiting import WaitingMap, waiting_map
from rankscope.analysis.recent import recent_ns
from rankscope.analysis.report import Report, build_report
from rankscope.analysis.why import STALLED_AFTER_NS
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.verdict import ranks_of
from rankscope.engine import plan
from rankscope.model.query import records
from rankscope.model.scratch import Scratch
from rankscope.model.windows import CALLS, SPANS
from rankscope.store.folder_sets import shortest
from rankscope.store.run import Run

_BUCKETS, _TREND_BUCKETS = 80, 300
_CELLS, _LEAST_BUCKETS = 1_000_000, 10  # With very many ranks, the charts have fewer buckets.


@dataclass(frozen=True)
class Page:
    name: str  # Of the run's folder.
    report: Report
    offset_ns: int = 0  # The charts' clock less the collector's, which the losses are on.
    steps: StepTimes | None = None
    waiting: WaitingMap | None = None
    breakdown: Breakdown | None = None
    timeline: Timeline | None = None
    power: Trend | None = None
    received: Trend | None = None
    sent: Trend | None = None


def build_page(
    run: Run,
    op: str | None = None,
    expect: Iterable[str] = (),
    stalled_after_ns: float = STALLED_AFTER_NS,
) -> Page:
    """The timeline is of `op`; else of the operation that is stalled, or the slowest."""
    name = ", ".join(path.resolve().name for path in shortest(run.paths))
    if run.start_ns is None or run.end_ns is None:
        return Page(name, build_report(run, stalled_after_ns, expect))
    period = (
        run.start_ns if run.since_ns is None else max(run.start_ns, run.since_ns),
        run.end_ns if run.until_ns is None else min(run.end_ns, run.until_ns),
    )
    room = max(_CELLS // count_ranks(run), _LEAST_BUCKETS)
    buckets, trend_axis = min(room, _BUCKETS), Axis.over(*period, min(room, _TREND_BUCKETS))
    parts = len(plan(run))
    merged = MergedCharts(run, period, parts, buckets, trend_axis) if parts > 1 else None
    report = build_report(run, stalled_after_ns, expect, {Charts(): merged.add} if merged else {})
    steps = StepTimes.in_verdict(report.why)
    if steps and steps.found_by == "time":  # These are slices of time, and no steps.
        steps = None
    with Scratch(run) as scratch:
        if merged:
            samples, series = merged.samples.samples(scratch), merged.series(scratch)
        else:
            usual_ns = statistics.median_low(steps.mean_ns) if steps else 0
            samples = take_samples(scratch, Axis.in_steps(*period, buckets, usual_ns), period)
            series = series_of(scratch)
        return Page(
            name,
            report,
            samples.offset_ns,
            steps,
            waiting_map(run, samples, report.why),
            breakdown(run, samples, report.why),
            _timeline(run, report, op, in_parts=parts > 1),
            *_trends(run, report, series, trend_axis, period[1]),
        )


def _trends(
    run: Run, report: Report, series: dict[str, str], axis: Axis, end_ns: int
) -> tuple[Trend | None, Trend | None, Trend | None]:
    culprits = set(ranks_of(report.why.culprits))
    uuids = [gpu.uuid for gpu in report.gpus if gpu.uuid and culprits & set(gpu.ranks)]
    repeats = [gpu.uuid for gpu in report.gpus if gpu.uuid and gpu.is_repeat]
    hosts = [s.host for s in report.status.sources if s.host and culprits & set(s.ranks)]
    power, received, sent = (series.get(name) for name in ("power", "rx", "tx"))
    return (
        gpu_power(run, power, axis, end_ns, uuids, repeats) if power else None,
        nic_rate(run, received, axis, end_ns, hosts) if received else None,
        nic_rate(run, sent, axis, end_ns, hosts) if sent else None,
    )


def _timeline(run: Run, report: Report, op: str | None, *, in_parts: bool) -> Timeline | None:
    if not in_parts:
        op = _telling_operation(run, report) if op is None else op
        return None if op is None else timeline(run, op, report.why.culprits)
    chosen = op
    if chosen is None:
        firsts = (recent_ns(run, SPANS + CALLS, run.until_ns), run.since_ns)
        with run.within(max(filter(None, firsts), default=None), run.until_ns) as stretch:
            chosen = _telling_operation(stretch, report)
    if chosen is None:
        return None
    return timeline_in_parts(run, chosen, report.why.culprits, is_recent=op is None)


def _telling_operation(run: Run, report: Report) -> str | None:
    def first(relation: str, order: str) -> str | None:
        query = f"SELECT op FROM model.{relation} WHERE op IS NOT NULL ORDER BY {order}, op LIMIT 1"
        return next((str(row["op"]) for row in records(run, query)), None)

    slowest = next((found.slowest_op for found in report.operations if found.slowest_op), None)
    still_open = first("pending", "start_ns")
    if report.why.verdict in ("stalled", "failed") and still_open is not None:
        return still_open
    return (
        slowest
        or first("compiles", "duration_ns DESC")
        or still_open
        or first("calls", "duration_ns DESC")
    )
