"""The summary of a run: the content of `report --json`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rankscope.analysis.merging.tally import Totals
from rankscope.analysis.passes import PassNode
from rankscope.analysis.report.collectives import CollectiveSummary, CollectiveTotals
from rankscope.analysis.report.compiles import CompileSummary, CompileTotals, PassTotal
from rankscope.analysis.report.counters import CounterSummary, CounterTotals, WaitSummary
from rankscope.analysis.report.digest import ReportDigest, Summary
from rankscope.analysis.report.gpus import GpuSummary, GpuTotal, GpuTotals, total_of
from rankscope.analysis.report.links import LinkSummary, LinkTotals
from rankscope.analysis.report.nics import NicSummary, NicTotals
from rankscope.analysis.report.operations import OperationSummary, OperationTotals
from rankscope.analysis.report.spans import SPANS, SpanSummary, summarise_spans
from rankscope.analysis.why import STALLED_AFTER_NS, Inquest, Verdict
from rankscope.engine import Coverage, Kind, Part, coverage, digests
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
    approximate_percentiles: bool = False  # In a run of several parts they are within 1%.
    coverage: Coverage | None = None  # Of the rows that `--keep` has deleted, if any.


def build_report(
    run: Run,
    stalled_after_ns: float = STALLED_AFTER_NS,
    expect: Iterable[str] = (),
    also: Mapping[Kind, Callable[[Any], None]] | None = None,
) -> Report:
    """`also` has further kinds, which share the parse of each part, and who takes their results."""
    sections = _Sections(run)
    inquest = Inquest(run, stalled_after_ns=stalled_after_ns, expect=expect)
    also = also or {}
    for part, [summary, *examined] in digests(run, [Summary(), *inquest.kinds, *also]):
        sections.add(part, summary)
        for take in reversed([*also.values()]):
            take(examined.pop())
        inquest.add(part, examined)
    return sections.report(inquest.verdict())


class _Sections:
    """All but the verdict, merged from the parts so far."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._spans, self._collectives = Totals(SPANS), CollectiveTotals(run)
        self._operations, self._compiles = OperationTotals(run), CompileTotals(run)
        self._counters, self._gpus = CounterTotals(), GpuTotals()
        self._nics, self._links = NicTotals(), LinkTotals()
        self._approximate = False

    def add(self, part: Part, digest: ReportDigest) -> None:
        self._spans.add(digest.spans)
        self._collectives.add(part, digest.collectives)
        self._operations.add(part, digest.operations)
        self._compiles.add(part, digest.compiles)
        self._counters.add(digest.counters)
        self._gpus.add(digest.gpus)
        self._nics.add(digest.nics)
        self._links.add(digest.links)
        self._approximate = not part.is_whole

    def report(self, why: Verdict) -> Report:
        run = self._run
        compiles, pass_tree, passes = self._compiles.summarise()
        waits, counters = self._counters.summarise(run, Summary())
        gpus = self._gpus.summarise(run)
        start_ns, end_ns = run.start_ns, run.end_ns
        if start_ns is not None and run.since_ns is not None:
            start_ns = max(start_ns, run.since_ns)
        if end_ns is not None and run.until_ns is not None:
            end_ns = min(end_ns, run.until_ns)
        return Report(
            start_ns=start_ns,
            end_ns=end_ns,
            narrowed=(start_ns, end_ns) != (run.start_ns, run.end_ns),
            why=why,
            status=run.status(),
            operations=self._operations.summarise(),
            compiles=compiles,
            pass_tree=pass_tree,
            passes=passes,
            collectives=self._collectives.summarise(),
            spans=summarise_spans(self._spans),
            waits=waits,
            counters=counters,
            gpus=gpus,
            gpu_total=total_of(gpus),
            nics=self._nics.summarise(),
            links=self._links.summarise(),
            approximate_percentiles=self._approximate,
            coverage=coverage(run, Summary()),
        )
