"""The data of the page's charts, labelled and ready for page.js to draw."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from rankscope.analysis.page import Page
from rankscope.analysis.page.breakdown import Activity, Breakdown
from rankscope.analysis.page.suspects import is_fault, suspects
from rankscope.analysis.page.timeline import Lane, Timeline
from rankscope.analysis.page.trends import Points, Trend
from rankscope.analysis.page.waiting import WaitingMap
from rankscope.analysis.passes import PassNode, label
from rankscope.analysis.report import Report
from rankscope.analysis.report.collectives import CollectiveSummary
from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.analysis.why.verdict import Loss, Verdict
from rankscope.analysis.words import UNKNOWN
from rankscope.views.report_sheets import heaviest
from rankscope.views.terminal import safe

Chart = dict[str, Any]

LOSSES = 6
_LABEL_LENGTH = 60
_FLAME_NODES = 400
_BANDWIDTH_LINES = 8
_ACTIVITIES = {"other spans": "other spans", "untimed": "in no span", "call": "blocked in calls"}


def chart_data(page: Page) -> dict[str, Chart]:
    """Those that have something to show. Times are nanoseconds since the report's start."""
    report = page.report
    culprits = suspects(report.why)
    faults = [loss for loss in report.why.losses if is_fault(loss, report.why)]
    zero = report.start_ns or 0
    shared = {"span": (report.end_ns or 0) - zero}
    charts = {}
    if page.steps:
        charts["steps"] = shared | _steps(page.steps, report.why, zero - page.offset_ns)
    if page.waiting:
        anyone = any(loss.pattern == "rotating" for loss in faults)
        charts["waiting"] = shared | _waiting(page.waiting, zero, culprits) | {"anyone": anyone}
    if page.breakdown:
        activities = {"activities": _activities(page.breakdown, faults)}
        charts["breakdown"] = shared | activities | _over_time(page.breakdown, zero)
        charts["ranks"] = activities | _by_rank(page.breakdown, culprits)
    if page.timeline:
        charts["timeline"] = _timeline(page.timeline)
    if any(node.time.total_ns for node in report.pass_tree):
        charts["flame"] = _flame(report)
    if lines := _bandwidth(report.collectives):
        charts["bandwidth"] = {"lines": lines}
    if page.power:
        charts["power"] = shared | {"trends": [_trend(page.power, zero, "GPUs")]}
    ways = (("rx", page.received), ("tx", page.sent))
    if trends := [_trend(trend, zero, "NICs", way) for way, trend in ways if trend]:
        charts["network"] = shared | {"trends": trends}
    return charts


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return f"{share:.1%}" if share < 0.01 else f"{share:.0%}"


def _text(name: object) -> str:
    """Plotly reads tags and entities in every label, and templates in some."""
    text = safe(name)
    if len(text) > _LABEL_LENGTH:
        text = f"{text[: _LABEL_LENGTH // 2]}\u2026{text[-_LABEL_LENGTH // 2 :]}"
    return html.escape(text, quote=False).replace("%", "&#37;")


def _steps(steps: StepTimes, why: Verdict, zero: int) -> Chart:
    marks = [
        {
            "label": f"{number}: {loss.pattern.replace('_', ' ')}, {percent(loss.share)}",
            "from": loss.from_ns - zero,
            "to": loss.to_ns - zero,
            "hot": is_fault(loss, why),
        }
        for number, loss in enumerate(why.losses[:LOSSES], 1)
        if loss.from_ns is not None and loss.to_ns is not None
    ]
    return {
        "edges": [ns - zero for ns in (steps.from_ns, *steps.end_ns)],
        "mean": steps.mean_ns,
        "longest": steps.longest_ns if steps.steps > len(steps.end_ns) else None,
        "mended": [max(ns, 0) for ns in steps.mended_ns] if why.losses else None,
        "marks": marks,
    }


def _row(rank: int | None, others: int, culprits: Collection[int]) -> Chart:
    label = f"{others:,} others" if rank is None else f"rank {rank}"
    return {"label": label, "culprit": rank in culprits}


def _waiting(waiting: WaitingMap, zero: int, culprits: Collection[int]) -> Chart:
    others = waiting.ranks - len(waiting.rows) + 1
    return {
        "start": waiting.axis.start_ns - zero,
        "bucket": waiting.axis.bucket_ns,
        "rows": [
            _row(row.rank, others, culprits) | {"total": row.total_ns, "cells": row.caused_ns}
            for row in waiting.rows
        ],
    }


def _activities(breakdown: Breakdown, faults: Sequence[Loss]) -> list[Chart]:
    """The hot one is where the largest fault's time went."""
    hot = None
    if faults and faults[0].pattern == "slow_transfer":
        hot = Activity("call")
    elif faults:
        hot = Activity("untimed" if faults[0].span is None else "span", faults[0].span)
    has_spans = any(activity.what == "span" for activity in breakdown.activities)
    labels = _ACTIVITIES | ({} if has_spans else {"untimed": "outside calls"})
    return [
        {
            "what": activity.what,
            "label": labels.get(activity.what) or _text(activity.name),
            "hot": activity == hot,
        }
        for activity in breakdown.activities
    ]


def _over_time(breakdown: Breakdown, zero: int) -> Chart:
    axis = breakdown.axis
    return {"start": axis.start_ns - zero, "bucket": axis.bucket_ns, "shares": breakdown.shares}


def _by_rank(breakdown: Breakdown, culprits: Collection[int]) -> Chart:
    others = breakdown.ranks - len(breakdown.rows) + 1
    return {"rows": [_row(r.rank, others, culprits) | {"times": r.ns} for r in breakdown.rows]}


def _timeline(timeline: Timeline) -> Chart:
    names: dict[str | None, int] = {}

    def lane_data(lane: Lane) -> Chart:
        slices = [
            [
                s.what,
                names.setdefault(s.name, len(names)),
                s.start_ns,
                s.duration_ns,
                s.step,
                s.merged,
                int(s.on_gpu),
            ]
            for s in lane.slices
        ]
        name = _text(lane.role) if lane.rank is None else f"rank {lane.rank}"
        if lane.label is not None:
            name += f" ({_text(lane.label)})"
        return {"label": name, "culprit": lane.culprit, "slices": slices}

    lanes = [lane_data(lane) for lane in timeline.lanes]
    return {"lanes": lanes, "names": [_text(name) for name in names]}


def _flame(report: Report) -> Chart:
    nodes: Sequence[PassNode] = heaviest(report.pass_tree, _FLAME_NODES)
    top_ns = sum(node.time.total_ns or 0 for node in nodes if node.depth == 0)
    total_ns = max(sum(compiled.time.total_ns or 0 for compiled in report.compiles), top_ns)
    root = report.compiles[0].name if len(report.compiles) == 1 else "all compiles"
    rows = [{"label": _text(root), "parent": None, "total": total_ns, "self": None, "runs": None}]
    ancestors = [0]
    for node in nodes:
        del ancestors[node.depth + 1 :]
        rows.append(
            {
                "label": _text(label(node.name, node.occurrence)),
                "parent": ancestors[-1],
                "total": node.time.total_ns or 0,
                "self": node.self_ns,
                "runs": node.runs,
            }
        )
        ancestors.append(len(rows) - 1)
    return {"nodes": rows, "depth": 2 + max(node.depth for node in nodes)}


def _bandwidth(collectives: Sequence[CollectiveSummary]) -> list[Chart]:
    lines: dict[tuple[str | None, int | None], list[tuple[int, float, int]]] = defaultdict(list)
    for calls in collectives:  # Those that took the most time first.
        if calls.busbw_gb_per_s and calls.min_bytes and calls.max_bytes:
            size = (calls.min_bytes + calls.max_bytes) // 2
            lines[calls.kind, calls.comm_size].append(
                (size, calls.busbw_gb_per_s, calls.time.count)
            )
    several = len({size for _, size in lines}) > 1
    return [
        {"label": _text(kind) + f", {size} ranks" * several, "points": sorted(points)}
        for (kind, size), points in list(lines.items())[:_BANDWIDTH_LINES]
    ]


def _trend(trend: Trend, zero: int, noun: str, way: str = "") -> Chart:
    def moved(points: Points) -> Points:
        return [(at_ns + trend.axis.start_ns - zero, value) for at_ns, value in points]

    return {
        "way": way,
        "label": f"mean of {trend.devices:,} {noun}",
        "lines": [
            {"label": _text(f"{line.host}:{line.device}"), "points": moved(line.points)}
            for line in trend.lines
        ],
        **{name: moved(getattr(trend, name)) for name in ("mean", "low", "high")},
    }
