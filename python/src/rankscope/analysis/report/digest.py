"""What the report needs of one part of a run. Each table is parsed once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import msgspec

from rankscope.analysis.merging.series import SeriesDigest
from rankscope.analysis.merging.tally import Group
from rankscope.analysis.passes import load_compiles
from rankscope.analysis.report.collectives import CollectivesDigest, digest_collectives
from rankscope.analysis.report.compiles import CompilesDigest, digest_compiles
from rankscope.analysis.report.counters import Latest, LatestCounters
from rankscope.analysis.report.gpus import GpusDigest, digest_gpus
from rankscope.analysis.report.links import LinksDigest, digest_links
from rankscope.analysis.report.nics import digest_nics
from rankscope.analysis.report.operations import OperationsDigest, digest_operations
from rankscope.analysis.report.spans import digest_spans, work_sql
from rankscope.engine import Tables
from rankscope.model.readings import load_readings


class ReportDigest(msgspec.Struct):
    spans: list[Group]
    collectives: CollectivesDigest
    operations: OperationsDigest
    compiles: CompilesDigest
    counters: list[Latest]
    gpus: GpusDigest
    nics: SeriesDigest
    links: LinksDigest


@dataclass(frozen=True)
class Summary:
    """A kind of digest. It goes before the verdict's, for which it leaves the spans."""

    name: ClassVar[str] = "report"
    result: ClassVar[object] = ReportDigest

    def digest(self, tables: Tables) -> ReportDigest:
        run = tables.run
        spans, in_spans = tables.once(digest_spans)
        in_calls = tables.scratch.table(work_sql(tables.calls, "true"))
        work = f"(FROM {in_spans} UNION ALL FROM {in_calls})"
        compiles = load_compiles(tables)
        gpu = nic = None
        if run.row_count("gpu") or run.row_count("nic"):
            gpu, nic = load_readings(tables.scratch)
        return ReportDigest(
            spans,
            digest_collectives(tables),
            digest_operations(tables, compiles, work),
            digest_compiles(tables, compiles),
            LatestCounters().digest(tables),
            digest_gpus(tables, gpu, work),
            SeriesDigest() if nic is None else digest_nics(tables, nic),
            digest_links(run),
        )
