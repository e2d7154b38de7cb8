"""A run that is read in parts gets the charts that it would get whole."""

import pytest
from report_rows import T0, S, call, span

from rankscope import open_run
from rankscope.analysis.page import build_page, folding
from rankscope.analysis.page.digest import Charts
from rankscope.engine import plan
from rankscope.views.page import write_page
from support.large_hang import write_hang
from support.runs import write_run
from support.synthetic_job import write_job

pytestmark = pytest.mark.untimed


@pytest.fixture
def both(monkeypatch):
    """Gives a run's page as one part, and in parts of so many rows."""

    def pages(path, part_rows, **window):
        with open_run(path, **window) as run:
            whole = build_page(run)
        monkeypatch.setenv("RANKSCOPE_PART_ROWS", str(part_rows))
        monkeypatch.setattr(folding, "_HELD_ROWS", 1)  # So that what was folded is folded again.
        with open_run(path, **window) as run:
            assert len(plan(run)) >= 2
            return whole, build_page(run)

    return pages


def times(page):
    names = [activity.name or activity.what for activity in page.breakdown.activities]
    rows = page.breakdown.rows
    return {(row.rank, name): ns for row in rows for name, ns in zip(names, row.ns, strict=True)}


def assert_alike(whole, parted, share):
    within = share * (whole.report.end_ns - whole.report.start_ns)
    first, second = times(whole), times(parted)
    for key in first | second:
        assert second.get(key, 0) == pytest.approx(first.get(key, 0), abs=within), key
    totals = [{row.rank: row.total_ns for row in page.waiting.rows} for page in (whole, parted)]
    assert totals[1] == pytest.approx(totals[0], abs=within)


def test_a_slow_job_looks_the_same_and_its_digests_are_kept(tmp_path, both, monkeypatch):
    whole, parted = both(write_job(tmp_path, ops=6, steps=20, slow_rank=2), 1800)
    assert_alike(whole, parted, 0.015)
    assert parted.timeline == whole.timeline
    for name in ("power", "received", "sent"):
        means = [
            [sum(value for _, value in line.points) / len(line.points) for line in trend.lines]
            for trend in (getattr(whole, name), getattr(parted, name))
        ]
        assert means[0] and means[1] == pytest.approx(means[0], rel=0.02)

    monkeypatch.setattr(Charts, "digest", None)
    with open_run(tmp_path) as run:
        assert build_page(run) == parted


@pytest.mark.parametrize("window", [{}, {"since_ns": T0 + 30 * S, "until_ns": T0 + 170 * S}])
def test_what_lasts_through_several_parts_counts_once(tmp_path, both, window):
    """Rank 0 works half of an epoch. Rank 1 waits for most of it, while a thread of its ticks."""
    spans = [span("work", S, 0, T0 + n * S) for n in range(0, 200, 2)]
    spans += [span("tick", S, 1, T0 + n * S) for n in range(200)]
    spans += [span("epoch", 180 * S, 0, T0 + 20 * S)]
    calls = [
        call(S, 0, start_ns=T0 + 199 * S, seq=1),
        call(150 * S, 1, start_ns=T0 + 50 * S, seq=1),
    ]
    calls += [call(S, 0, start_ns=T0 + 41 * S, comm_id="own", seq=1)]
    whole, parted = both(write_run(tmp_path, spans=spans, collectives=calls), 200, **window)
    assert times(parted)[1, "call"] == pytest.approx((120 if window else 150) * S, rel=0.01)
    assert_alike(whole, parted, 0.015)


def test_a_hang_is_drawn_to_the_last_heartbeat(tmp_path, both):
    [path] = write_hang(tmp_path, 16, 1, [3], steps=30, hung_s=10)
    whole, parted = both(path, 1200)
    assert times(parted)[3, "load_batch"] == pytest.approx((10 + 30 / 8) * S, rel=0.02)
    assert_alike(whole, parted, 0.02)


def test_the_timeline_of_a_long_operation_says_that_it_is_only_its_end(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "400")
    spans = [span("step", S, 0, T0 + n * S, op="7") for n in range(500)]
    operations = [{"op": "7", "name": "train", "start_ns": T0, "duration_ns": 500 * S}]
    with open_run(write_run(tmp_path / "run", spans=spans, operations=operations)) as run:
        page = build_page(run)
    assert T0 + 250 * S < page.timeline.since_ns < T0 + 450 * S
    write_page(tmp_path / "page.html", page)
    assert "· only since" in (tmp_path / "page.html").read_text()
