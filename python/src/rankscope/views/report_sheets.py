"""The tables of a report, as the terminal and the web page show them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rankscope.analysis.passes import PassNode, label
from rankscope.analysis.report import Report
from rankscope.analysis.report.collectives import CollectiveSummary
from rankscope.analysis.report.gpus import GpuSummary
from rankscope.analysis.report.links import LinkSummary
from rankscope.analysis.report.nics import NicSummary
from rankscope.analysis.stats import Readings
from rankscope.analysis.words import join_words, plural
from rankscope.store.bandwidth import BUS_TRAFFIC
from rankscope.views.sheet import Column, Sheet
from rankscope.views.terminal import UNKNOWN, format_bytes, format_count, format_ns, format_ranks

# A tree with more places than this is also listed flat, by self time.
_SMALL_TREE = 16
_NOTES = 3
_APPROXIMATE = "~ In a run this large, percentiles are within 1%. Counts and totals are exact."
# An interface is idle below this rate, which a login or rankscope's own heartbeats can reach.
_IDLE_BYTES_PER_S = 64 * 1024


def report_sheets(report: Report, *, in_full: bool = False) -> list[Sheet[Any]]:
    """Those that have rows, in the order in which they are shown."""
    compile_ns = _total(compiled.time.total_ns for compiled in report.compiles)
    sheets = [
        _operations(report),
        _compiles(report, compile_ns),
        tree_sheet(report.pass_tree, compile_ns),
        _passes(report, compile_ns),
        _collectives(report),
        _spans(report),
        _waits(report),
        _counters(report),
        _gpus(report),
        *([_gpu_readings(report)] if in_full else []),
        _links(report),
        _nics(report, in_full),
    ]
    sheets = [sheet for sheet in sheets if sheet.items]
    return _marked(sheets) if report.approximate_percentiles else sheets


def _marked(sheets: list[Sheet[Any]]) -> list[Sheet[Any]]:
    """With a `~` on each column of percentiles, which the first such sheet explains."""
    marked, notes = [], [_APPROXIMATE]
    for sheet in sheets:
        if any(column.percentile for column in sheet.columns):
            columns = [replace(c, header="~" * c.percentile + c.header) for c in sheet.columns]
            marked.append(replace(sheet, columns=columns, notes=[*sheet.notes, *notes]))
            notes = []
        else:
            marked.append(sheet)
    return marked


def _total(values: Any) -> int:
    return sum(value or 0 for value in values)


def _share(part: int | None, whole: int | None) -> str:
    return UNKNOWN if part is None or not whole else f"{100 * part / whole:.1f}%"


def _number(value: float | None, unit: str = "") -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return f"{value:,.0f}{unit}" if 99.95 <= abs(value) < 1e19 else f"{value:.3g}{unit}"


def _troubles(item: Any) -> str:
    counts = (("failed", item.failed), ("unfinished", getattr(item, "unfinished", 0)))
    return ", ".join(f"{count:,} {word}" for word, count in counts if count)


_TROUBLES: Column[Any] = Column("", _troubles, left=True, optional=1, alert=True)
_TIMES: list[Column[Any]] = [
    Column("count", lambda item: format_count(item.time.count)),
    Column("total", lambda item: format_ns(item.time.total_ns)),
    Column("p50", lambda item: format_ns(item.time.p50_ns), percentile=True),
    Column("p99", lambda item: format_ns(item.time.p99_ns), percentile=True),
]


def _operations(report: Report) -> Sheet[Any]:
    slowest = next((o.slowest_op for o in report.operations if o.slowest_op), None)
    return Sheet(
        [
            Column("Operations", lambda o: o.name),
            Column("count", lambda o: format_count(o.count)),
            Column("end to end", lambda o: format_ns(o.end_to_end.p50_ns), percentile=True),
            Column("p99", lambda o: format_ns(o.end_to_end.p99_ns), optional=2, percentile=True),
            Column("compile", lambda o: format_ns(o.compile.p50_ns), percentile=True),
            Column("execution", lambda o: format_ns(o.execution.p50_ns), percentile=True),
            Column("all bytes", lambda o: format_bytes(o.total_bytes)),
            _TROUBLES,
        ],
        report.operations,
        notes=[f"Median times. The slowest: --op {slowest}"] if slowest else [],
    )


def _compiles(report: Report, compile_ns: int) -> Sheet[Any]:
    several = len(report.compiles) > 1
    repeated = any(compiled.time.count > 1 for compiled in report.compiles)
    columns: list[Column[Any]] = [Column("Compiles", lambda c: c.name)]
    columns += _TIMES if repeated else _TIMES[:2]
    if several:
        columns.append(Column("share", lambda c: _share(c.time.total_ns, compile_ns), optional=3))
        columns.append(Column("costliest pass", lambda c: c.top_pass, left=True, optional=2))
    notes = [
        f"{c.name}: {plural(c.recompiles, 'recompile')}, the latest because: {c.reason}"
        for c in report.compiles
        if c.recompiles
    ]
    return Sheet([*columns, _TROUBLES], report.compiles, notes=notes[:_NOTES])


def heaviest(nodes: Sequence[PassNode], limit: int) -> list[PassNode]:
    """Still a tree: a pass is kept only with its ancestors. One that failed comes first."""
    weights: list[float] = []
    ancestors: list[int] = []
    for index, node in enumerate(nodes):
        del ancestors[node.depth :]
        weight = math.inf if node.failed or node.unfinished else node.time.total_ns or 0
        weights.append(weight)
        for ancestor in ancestors:
            weights[ancestor] = max(weights[ancestor], weight)
        ancestors.append(index)
    kept = sorted(range(len(nodes)), key=lambda index: (-weights[index], index))[:limit]
    return [nodes[index] for index in sorted(kept)]


def tree_sheet(nodes: Sequence[PassNode], compile_ns: int | None) -> Sheet[PassNode]:
    def summed(node: PassNode) -> str:
        overlapped = (node.summed_ns or 0) > 1.02 * (node.time.total_ns or 0)
        return format_ns(node.summed_ns) if overlapped else ""

    def across(value: Callable[[PassNode], int | None]) -> Callable[[PassNode], str]:
        return lambda node: format_ns(value(node)) if node.time.count > 1 else ""

    return Sheet(
        [
            Column("Pass tree", lambda n: "  " * min(n.depth, 8) + label(n.name, n.occurrence)),
            Column("runs", lambda n: format_count(n.runs)),
            Column("total", lambda n: format_ns(n.time.total_ns)),
            Column("self", lambda n: format_ns(n.self_ns)),
            Column("all threads", summed, optional=1),
            Column("p50", across(lambda n: n.time.p50_ns), optional=4, percentile=True),
            Column("p99", across(lambda n: n.time.p99_ns), optional=4, percentile=True),
            Column("share", lambda n: _share(n.time.total_ns, compile_ns), optional=2),
            _TROUBLES,
        ],
        nodes,
        choose=heaviest,
    )


def _passes(report: Report, compile_ns: int) -> Sheet[Any]:
    return Sheet(
        [
            Column("Passes by self time", lambda p: p.name),
            Column("self", lambda p: format_ns(p.self_ns)),
            Column("share", lambda p: _share(p.self_ns, compile_ns)),
            Column("runs", lambda p: format_count(p.runs)),
            Column("compiles", lambda p: format_count(p.compiles), optional=2),
            Column("kind", lambda p: p.kind, left=True, optional=3),
            _TROUBLES,
        ],
        report.passes if len(report.pass_tree) > _SMALL_TREE else [],
    )


def _sizes(calls: CollectiveSummary) -> str:
    low, high = format_bytes(calls.min_bytes), format_bytes(calls.max_bytes)
    return high if low == high else f"<={high}"


def _bus_bandwidth(calls: CollectiveSummary) -> str:
    rate = calls.busbw_gb_per_s
    return "<0.001" if rate and rate < 0.001 else _number(rate)


def _without_bandwidth(collectives: Sequence[CollectiveSummary]) -> list[str]:
    """Calls that moved bytes in a known time lack a bandwidth only if none of them blocked."""
    kinds = {
        calls.kind
        for calls in collectives
        if calls.busbw_gb_per_s is None and calls.kind in BUS_TRAFFIC
        if calls.max_bytes and calls.comm_size and calls.time.count > calls.failed
    }
    if not kinds:
        return []
    named = join_words(sorted(kinds), 3)
    return [f"No bus GB/s for asynchronous {named}: only blocking calls time a transfer."]


def _collectives(report: Report) -> Sheet[Any]:
    return Sheet(
        [
            Column("Collectives", lambda c: c.kind),
            Column("ranks", lambda c: format_count(c.comm_size), optional=2),
            Column("size", _sizes),
            Column("count", lambda c: format_count(c.count)),
            *_TIMES[1:],
            Column("bus GB/s", _bus_bandwidth, percentile=True),
            _TROUBLES,
        ],
        report.collectives,
        notes=_without_bandwidth(report.collectives),
    )


def _spans(report: Report) -> Sheet[Any]:
    return Sheet(
        [
            Column("Spans", lambda s: f"{s.name} (GPU)" if s.timer == "cuda_event" else s.name),
            *_TIMES,
            Column("max", lambda s: format_ns(s.time.max_ns), optional=2),
            _TROUBLES,
        ],
        report.spans,
    )


def _waits(report: Report) -> Sheet[Any]:
    return Sheet(
        [
            Column("Waits", lambda w: w.name),
            Column("count", lambda w: format_count(w.calls)),
            Column("total", lambda w: format_ns(w.total_ns)),
            Column("mean", lambda w: format_ns(w.mean_ns)),
            Column("max", lambda w: format_ns(w.max_ns)),
            Column("errors", lambda w: f"{w.errors:,}" if w.errors else "", optional=1, alert=True),
        ],
        [wait for wait in report.waits if wait.calls],
    )


def _counters(report: Report) -> Sheet[Any]:
    def apart(value: Callable[[Any], float]) -> Callable[[Any], str]:
        return lambda counter: _number(value(counter)) if counter.series > 1 else ""

    return Sheet(
        [
            Column("Counters", lambda c: c.name),
            Column(
                "latest", lambda c: "" if c.kind == "gauge" and c.series > 1 else _number(c.sum)
            ),
            Column("min", apart(lambda c: c.min), optional=2),
            Column("max", apart(lambda c: c.max), optional=2),
        ],
        report.counters,
    )


def gpu_name(host: str | None, index: int | None, uuid: str | None) -> str:
    return f"{host or UNKNOWN}:{uuid if index is None else index}"


def _mean_max(readings: Readings | None, unit: str) -> str:
    return UNKNOWN if readings is None else f"{readings.mean:.0f}/{readings.max:.0f}{unit}"


def _faults(gpu: GpuSummary) -> str:
    faults = [f"{gpu.ecc_errors:,} ECC"] if gpu.ecc_errors else []
    return ", ".join(faults + [f"XID {code}" for code in gpu.xid_codes])


def _energy(gpu: GpuSummary) -> str:
    return "~" * (gpu.energy_from == "integrated_power") + _number(gpu.energy_j, " J")


def _few(notes: list[str]) -> list[str]:
    more = [f"... and {len(notes) - _NOTES:,} more in --json"] if len(notes) > _NOTES else []
    return notes[:_NOTES] + more


class _GpuReading(NamedTuple):
    name: str
    readings: Readings
    show: Callable[[float], str]


def _gpus(report: Report) -> Sheet[GpuSummary]:
    def name(gpu: GpuSummary) -> str:
        return gpu_name(gpu.host, gpu.index, gpu.uuid)

    def memory(gpu: GpuSummary) -> str:
        return format_bytes(gpu.memory_used_bytes.max if gpu.memory_used_bytes else None)

    def most_troubled(gpus: Sequence[GpuSummary], limit: int) -> list[GpuSummary]:
        return sorted(gpus, key=lambda g: (not _faults(g), -(g.throttled_ns or 0), not g.ranks))[
            :limit
        ]

    total = report.gpu_total
    legend = "Mean/max."
    if total.cards_with_power > 1:
        legend += f" {total.cards_with_power:,} cards: {_number(total.mean_power_w, ' W')}"
        legend += f", {_number(total.energy_j, ' J')}."
    if any(gpu.energy_from == "integrated_power" for gpu in report.gpus):
        legend += " ~ is integrated from power."
    return Sheet(
        [
            Column("GPUs", name),
            Column("model", lambda g: g.model, left=True, optional=5),
            Column("ranks", lambda g: format_ranks(g.ranks)),
            Column("util", lambda g: _mean_max(g.util_pct, "%")),
            Column("memory", memory, optional=3),
            Column("power", lambda g: _mean_max(g.power_w, " W")),
            Column("temp", lambda g: _mean_max(g.temperature_c, " C"), optional=2),
            Column("energy", _energy),
            Column(
                "throttled", lambda g: "0" if g.throttled_ns == 0 else format_ns(g.throttled_ns)
            ),
            Column("samples", lambda g: format_count(g.samples), optional=4),
            Column("", _faults, left=True, optional=1, alert=True),
        ],
        report.gpus,
        choose=most_troubled,
        notes=[legend, *_few([f"{name(g)}: {note}" for g in report.gpus for note in g.notes])],
    )


def _gpu_readings(report: Report) -> Sheet[_GpuReading]:
    """Every statistic of each card and each partition."""
    items = []
    for gpu in report.gpus:
        card = gpu_name(gpu.host, gpu.index, gpu.uuid)
        found: list[tuple[str, Readings | None, Callable[[float], str]]] = [
            (f"{card} util", gpu.util_pct, "{:.1f}%".format),
            (f"{card} memory", gpu.memory_used_bytes, format_bytes),
            (f"{card} power", gpu.power_w, "{:.1f} W".format),
            (f"{card} temp", gpu.temperature_c, "{:.1f} C".format),
        ]
        for part in gpu.partitions:
            found += [
                (f"{card}/{part.partition} util", part.util_pct, "{:.1f}%".format),
                (f"{card}/{part.partition} memory", part.memory_used_bytes, format_bytes),
            ]
        items += [_GpuReading(name, readings, show) for name, readings, show in found if readings]

    def statistic(name: str) -> Column[_GpuReading]:
        return Column(
            name, lambda item: item.show(getattr(item.readings, name)), percentile=name[0] == "p"
        )

    return Sheet(
        [
            Column("GPU readings", lambda item: item.name),
            Column("samples", lambda item: format_count(item.readings.samples), optional=1),
            *map(statistic, ("mean", "min", "p50", "p99", "max")),
        ],
        items,
    )


def _rate(bytes_per_s: float | None) -> str:
    return UNKNOWN if bytes_per_s is None else f"{format_bytes(bytes_per_s)}/s"


def _links(report: Report) -> Sheet[LinkSummary]:
    def ends(link: LinkSummary) -> str:
        ranks = (link.from_rank, link.to_rank)
        return "rank " + " to ".join(UNKNOWN if rank is None else str(rank) for rank in ranks)

    def warning(link: LinkSummary) -> str:
        return f"slow: {link.share_of_usual:.0%} of the usual rate" if link.slow else ""

    return Sheet(
        [
            Column("Links", ends),
            Column("steps", lambda link: format_count(link.steps)),
            Column("sampled", lambda link: format_bytes(link.bytes)),
            Column("while busy", lambda link: _rate(link.bytes_per_s)),
            Column("", warning, left=True, optional=1, alert=True),
        ],
        report.links,
    )


def _nics(report: Report, in_full: bool) -> Sheet[NicSummary]:
    def peak(nic: NicSummary) -> float:
        return max(nic.rx_peak_bytes_per_s or 0, nic.tx_peak_bytes_per_s or 0)

    def of_link(nic: NicSummary) -> str:
        if not nic.link_bytes_per_s or nic.rx_peak_bytes_per_s is None:
            return UNKNOWN
        return f"{peak(nic) / nic.link_bytes_per_s:.0%}"

    doubtful = [f"{nic.host}:{nic.interface}" for nic in report.nics if nic.above_link_speed]
    notes = _few([f"{name}: above the link's speed; check the counter's unit" for name in doubtful])
    shown = [nic for nic in report.nics if in_full or peak(nic) >= _IDLE_BYTES_PER_S]
    if idle := len(report.nics) - len(shown):
        notes.append(f"{plural(idle, 'more interface')} with little or no traffic: see --all")
    return Sheet(
        [
            Column("NICs", lambda n: f"{n.host}:{n.interface}"),
            Column("rx mean", lambda n: _rate(n.rx_mean_bytes_per_s)),
            Column("rx peak", lambda n: _rate(n.rx_peak_bytes_per_s)),
            Column("tx mean", lambda n: _rate(n.tx_mean_bytes_per_s)),
            Column("tx peak", lambda n: _rate(n.tx_peak_bytes_per_s)),
            Column("peak/link", of_link, optional=2),
        ],
        shown,
        choose=lambda nics, limit: sorted(nics, key=lambda nic: -peak(nic))[:limit],
        notes=notes,
    )
