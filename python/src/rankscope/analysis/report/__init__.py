"""The summary of a run: the content of `report --json`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rankscope.analysis.passes import (
    CompileSummary,
    PassNode,
    PassTotal,
    summarise_compiles,
    summarise_passes,
    summarise_tree,
)
from rankscope.analysis.report.collectives import CollectiveSummary, summarise_collectives
from rankscope.analysis.report.counters import CounterSummary, WaitSummary, summarise_counters
from rankscope.analysis.report.gpus import GpuSummary, GpuTotal, summarise_gpus, total_of
from rankscope.analysis.report.links import LinkSummary, summarise_links
from rankscope.analysis.report.nics import NicSummary, summarise_nics
from rankscope.analysis.report.operations import OperationSummary, summarise_operations
from rankscope.analysis.report.spans import SpanSummary, load_spans
from rankscope.analysis.why import STALLED_AFTER_NS, Verdict, diagnose
from rankscope.model.calls import load_calls
from rankscope.model.passes import placed_passes
from rankscope.model.readings import load_readings
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run
from rankscope.store.status import Status


@dataclass(frozen=True)
class Report:
    """`status` covers the whole run, and the rest the time from `start_ns` to `end_ns`."""

    start_ns: int | None
    end_ns: int | None
    narrowed: bool
    why: Verdict
    status: Status
    operations: list[OperationSummary]
    compiles: list[CompileSummary]
    pass_tree: list[PassNode]
    passes: list[PassTotal]
    collectives: list[CollectiveSummary]
    spans: list[SpanSummary]
    waits: list[WaitSummary]
    counters: list[CounterSummary]
    gpus: list[GpuSummary]
    gpu_total: GpuTotal
    nics: list[NicSummary]
    links: list[LinkSummary]


@dataclass(frozen=True)
class Loaded:
    """What one parse of a run's large tables leaves: the names of temporary tables."""

    calls: str
    span_summaries: list[SpanSummary]
    spans: str
    timed_spans: str
    gpu: str
    nic: str


@contextmanager
def load(run: Run) -> Iterator[Loaded]:
    with Scratch(run) as scratch:
        summaries, spans, timed = load_spans(scratch)  # First, so that the calls reuse its memory.
        with load_calls(run) as calls:
            yield Loaded(calls, summaries, spans, timed, *load_readings(scratch))


def build_report(
    run: Run, stalled_after_ns: float = STALLED_AFTER_NS, expect: Iterable[str] = ()
) -> Report:
    with load(run) as loaded:
        return summarise(run, loaded, stalled_after_ns, expect)


def summarise(
    run: Run, loaded: Loaded, stalled_after_ns: float = STALLED_AFTER_NS, expect: Iterable[str] = ()
) -> Report:
    with Scratch(run) as scratch:
        placed = placed_passes(scratch)
        compiles = summarise_compiles(run, placed)
        pass_tree, passes = summarise_tree(run, placed), summarise_passes(run, placed)
    waits, counters = summarise_counters(run)
    gpus = summarise_gpus(run, loaded.gpu, loaded.calls, loaded.spans)
    start_ns, end_ns = run.start_ns, run.end_ns
    if start_ns is not None and run.since_ns is not None:
        start_ns = max(start_ns, run.since_ns)
    if end_ns is not None and run.until_ns is not None:
        end_ns = min(end_ns, run.until_ns)
    return Report(
        start_ns=start_ns,
        end_ns=end_ns,
        narrowed=(start_ns, end_ns) != (run.start_ns, run.end_ns),
        why=diagnose(run, stalled_after_ns=stalled_after_ns, expect=expect),
        status=run.status(),
        operations=summarise_operations(run, loaded.calls, loaded.spans),
        compiles=compiles,
        pass_tree=pass_tree,
        passes=passes,
        collectives=summarise_collectives(run, loaded.calls),
        spans=loaded.span_summaries,
        waits=waits,
        counters=counters,
        gpus=gpus,
        gpu_total=total_of(gpus),
        nics=summarise_nics(run, loaded.nic),
        links=summarise_links(run),
    )
