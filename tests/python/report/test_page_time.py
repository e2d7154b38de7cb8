"""Where the page says that the time went, and whom it draws hot."""

from dataclasses import replace

import pytest
from report_rows import MS, T0, S, call, span

from rankscope import open_run
from rankscope.analysis.page import build_page
from rankscope.analysis.why.verdict import Loss, Lost, Party, Verdict
from rankscope.views.page import write_page
from rankscope.views.page.charts import chart_data
from support.runs import source_of, write_run
from support.synthetic_job import write_job


def page_of(folder, **tables):
    with open_run(write_run(folder, **tables)) as run:
        return build_page(run)


def times_of(page, rank):
    (row,) = (row for row in page.breakdown.rows if row.rank == rank)
    pairs = zip(page.breakdown.activities, row.ns, strict=True)
    return {activity.name or activity.what: ns for activity, ns in pairs if ns}


def chain(ahead_ns=0):
    """Rank 0 stops for 2 s. Rank 1 waits for it, and rank 2, whose clock is ahead, for rank 1."""
    spans = [span("read", 2 * S, 0), *(span("add", S, r, T0 + 2 * S) for r in (0, 1))]
    spans += [span("add", S, 2, T0 + 2 * S + ahead_ns)]
    calls = [
        call(1000, 0, "send", start_ns=T0 + 2 * S, peer=1, seq=1),
        call(2 * S, 1, "recv", peer=0, seq=1),
        call(1000, 1, "send", start_ns=T0 + 2 * S, peer=2, seq=1),
        call(2 * S, 2, "recv", start_ns=T0 + ahead_ns, peer=1, seq=1),
    ]
    clocks = [
        {"source": source_of(r), "time_ns": T0, "offset_ns": ahead_ns * (r == 2), "bound_ns": 500}
        for r in range(3)
    ]
    sources = [{"ranks": [rank], "host": f"n{rank}"} for rank in range(3)]
    return {"spans": spans, "collectives": calls, "clocks": clocks, "sources": sources}


@pytest.mark.parametrize("ahead_ns", [0, S])
def test_a_rank_that_passes_a_delay_on_stays_cold(tmp_path, ahead_ns):
    waiting = page_of(tmp_path, **chain(ahead_ns)).waiting
    assert [row.total_ns for row in waiting.rows] == pytest.approx([2 * S, 0, 0], abs=2 * MS)
    hot = [ns for ns in waiting.rows[0].caused_ns if (ns or 0) > MS]
    assert hot == pytest.approx([waiting.axis.bucket_ns] * (2 * S // waiting.axis.bucket_ns))


def test_time_counts_once_however_spans_nest_and_calls_overlap(tmp_path):
    spans = [
        span("step", 8 * S, depth=0),
        span("backward", 5 * S, start_ns=T0 + S, depth=1),
        span("save", S, start_ns=T0 + 9 * S, depth=0),
    ]
    calls = [call(4 * S, start_ns=T0 + 2 * S, blocked_ns=2 * S, seq=seq) for seq in (1, 2)]
    page = page_of(tmp_path, spans=spans, collectives=calls)
    expected = {"step": 3 * S, "backward": 3 * S, "save": S, "untimed": S, "call": 2 * S}
    assert times_of(page, 0) == pytest.approx(expected, abs=5 * MS)
    assert page.waiting is None


def test_many_names_and_ranks_are_folded_without_losing_time(tmp_path):
    spans = [span(f"s{n}", S, rank, T0 + n * S) for n in range(10) for rank in range(20)]
    page = page_of(tmp_path, spans=spans)
    assert [row.rank for row in page.breakdown.rows][-1] is None and len(page.breakdown.rows) == 16
    assert times_of(page, None)["other spans"] == pytest.approx(3 * S, abs=5 * MS)


def test_a_loss_is_marked_where_the_steps_are_long(tmp_path):
    with open_run(write_job(tmp_path, ops=1, steps=60, slow_rank=2, slow_ms=20)) as run:
        page = build_page(run)
    chart = chart_data(page)["steps"]
    mark, steps = chart["marks"][0], zip(chart["edges"], chart["mean"], strict=False)
    marked = {mark["from"] <= at + ns / 2 <= mark["to"] for at, ns in steps if ns > 30 * MS}
    assert mark["hot"] and marked == {True}
    assert chart["mended"] == pytest.approx([12 * MS] * len(chart["mean"]), rel=0.25)
    assert page.waiting.axis.bucket_ns in chart["mean"]


def judged(page, outcome, pattern, ranks, name, **more):
    loss = Loss(pattern, 0.4, S, ranks, name, T0, T0 + 2 * S, "It reads <b>slowly</b>.", **more)
    culprits = [Party(None, r, None) for r in ranks if (outcome, pattern) == ("slow", "pauses")]
    why = Verdict(outcome, culprits, lost=Lost(0.4, S), losses=[loss])
    return replace(page, report=replace(page.report, why=why))


def test_only_what_the_verdict_blames_is_hot(tmp_path):
    page = page_of(tmp_path, **chain())

    def hot(*loss, **more):
        charts = chart_data(judged(page, *loss, **more))
        rows = [row["label"] for row in charts["waiting"]["rows"] if row["culprit"]]
        activities = [each["label"] for each in charts["ranks"]["activities"] if each["hot"]]
        return rows + activities + ["anyone"] * charts["waiting"]["anyone"]

    assert hot("slow", "pauses", [0], "read") == ["rank 0", "read"]
    assert hot("slow", "uneven_stages", [1, 2], "add") == ["rank 1", "rank 2", "add"]
    assert hot("slow", "rotating", [], "add") == ["add", "anyone"]
    assert hot("slow", "slow_transfer", [0, 1, 2], None) == ["blocked in calls"]
    assert hot("healthy", "uneven_stages", [1, 2], "add") == []
    assert hot("healthy", "pauses", [0], "read", expected=True) == []


def test_the_losses_are_listed_as_text(tmp_path):
    page = judged(page_of(tmp_path / "run", **chain()), "slow", "pauses", [0], "read")
    write_page(tmp_path / "page.html", page)
    text = (tmp_path / "page.html").read_text()
    assert "lost 40% (1.00 s)" in text and "It reads &lt;b&gt;slowly&lt;/b&gt;." in text

    unknown = replace(page.report.why.losses[0], share=None, from_ns=None, to_ns=None)
    why = replace(page.report.why, lost=None, losses=[unknown])
    write_page(tmp_path / "page.html", replace(page, report=replace(page.report, why=why)))
    assert "<td>-</td><td>1.00 s</td><td>pauses</td>" in (tmp_path / "page.html").read_text()
