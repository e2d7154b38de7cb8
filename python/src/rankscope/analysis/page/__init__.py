"""What the web page shows. Every chart's data is bounded, whatever the number of rows or ranks."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.breakdown import Breakdown, breakdown
from rankscope.analysis.page.samples import take_samples
from rankscope.analysis.page.timeline import Timeline, timeline
from rankscope.analysis.page.trends import Trend, gpu_power, nic_rate
from rankscope.analysis.page.waiting import WaitingMap, waiting_map
from rankscope.analysis.report import Report, build_report
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.verdict import ranks_of
from rankscope.model.calls import load_calls
from rankscope.model.query import records
from rankscope.model.readings import load_readings
from rankscope.model.scratch import Scratch
from rankscope.store.folder_sets import shortest
from rankscope.store.run import Run

_BUCKETS = 80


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


def build_page(run: Run, op: str | None = None, expect: Iterable[str] = ()) -> Page:
    """The timeline is of `op`; else of the operation that is stalled, or the slowest."""
    name = ", ".join(path.resolve().name for path in shortest(run.paths))
    report = build_report(run, expect=expect)
    with load_calls(run) as calls, Scratch(run) as scratch:
        gpu, nic = load_readings(scratch)
        if report.start_ns is None or report.end_ns is None:
            return Page(name, report)
        period = (report.start_ns, report.end_ns)
        culprits = set(ranks_of(report.why.culprits))
        uuids = [gpu.uuid for gpu in report.gpus if gpu.uuid and culprits & set(gpu.ranks)]
        repeats = [gpu.uuid for gpu in report.gpus if gpu.uuid and gpu.is_repeat]
        hosts = [s.host for s in report.status.sources if s.host and culprits & set(s.ranks)]
        op = _telling_operation(run, report) if op is None else op
        steps = StepTimes.in_verdict(report.why)
        if steps and steps.found_by == "time":  # These are slices of time, and no steps.
            steps = None
        usual_ns = statistics.median_low(steps.mean_ns) if steps else 0
        axis = Axis.in_steps(*period, _BUCKETS, usual_ns)
        samples = take_samples(scratch, calls, axis, period)
        return Page(
            name,
            report,
            samples.offset_ns,
            steps,
            waiting_map(run, samples, report.why),
            breakdown(run, samples, report.why),
            None if op is None else timeline(run, op, report.why.culprits),
            gpu_power(run, gpu, period, uuids, repeats),
            nic_rate(run, nic, "rx", period, hosts),
            nic_rate(run, nic, "tx", period, hosts),
        )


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
