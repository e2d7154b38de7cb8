"""Sources that read one monotonic clock are compared exactly."""

import json

import pytest

from rankscope import open_run
from rankscope.analysis.page import build_page
from rankscope.model.alignment import shifts
from support.runs import source_of, write_run
from why.why_scenes import MS, SECOND, START, clocks, findings, judge, lockstep, rank_two_by, ranks

# As if the wall clock had been stepped between the processes' starts.
BASES = [0, 300 * MS, -200 * MS, 7]


def job(path, *, ids="aaaa", hosts="wxyz", bases=BASES, **tables):
    sources = [
        {"ranks": [rank], "host": hosts[rank], "clock_id": ids[rank], "clock_base_ns": START + base}
        for rank, base in enumerate(bases)
    ]
    calls = lockstep(late=rank_two_by(50), kind="reduce", offsets=bases)
    return write_run(path, sources=sources, **calls, **tables)


def loosely_measured(bases):
    errors = [13 * MS, -13 * MS, 5 * MS, 0]
    return clocks([base + error for base, error in zip(bases, errors, strict=True)], 14 * MS)


@pytest.mark.parametrize("measured", [[], loosely_measured(BASES)], ids=["unmeasured", "loose"])
def test_arrivals_on_one_clock_are_exact(tmp_path, measured):
    verdict = judge(job(tmp_path, clocks=measured))
    assert ranks(verdict.culprits) == [2] and not findings(verdict, "clocks")
    awaited = findings(verdict, "awaited")[0]
    assert (awaited.data["waited_ns"], awaited.data["clock_bound_ns"]) == (40 * 50 * MS, 0)


def test_other_clocks_are_still_in_doubt(tmp_path):
    verdict = judge(job(tmp_path, ids="aaba"))
    assert verdict.verdict == "inconclusive" and "were not measured" in verdict.reason


def test_one_measurement_serves_all_that_share_the_clock(tmp_path):
    measured = [row for rank, row in enumerate(clocks(BASES, 1000)) if rank in (1, 3)]
    verdict = judge(job(tmp_path, ids="aabb", clocks=measured))
    assert ranks(verdict.culprits) == [2]
    assert findings(verdict, "awaited")[0].data["waited_ns"] == 40 * 50 * MS


@pytest.mark.parametrize(("hosts", "verdict"), [("wxyz", "inconclusive"), ("wwww", "slow")])
def test_copies_of_one_machine_do_not_share_its_clock(tmp_path, hosts, verdict):
    bases = [0, 60 * SECOND, 120 * SECOND, 180 * SECOND]
    assert judge(job(tmp_path, hosts=hosts, bases=bases)).verdict == verdict


@pytest.mark.parametrize("measured", [[], loosely_measured(BASES)], ids=["unmeasured", "loose"])
def test_the_page_and_a_trace_put_them_in_line(tmp_path, cli, measured):
    folder = job(tmp_path / "run", clocks=measured)
    with open_run(folder) as run:
        moved = shifts(run, START, START + SECOND)
        timeline = build_page(run).timeline
    assert len({moved[source_of(rank)].offset_ns - BASES[rank] for rank in range(4)}) == 1
    assert timeline.hosts == 1
    assert (
        len({lane.slices[-1].start_ns + lane.slices[-1].duration_ns for lane in timeline.lanes})
        == 1
    )

    assert cli("export", folder, "--trace", tmp_path / "trace.json")[0] == 0
    text = (tmp_path / "trace.json").read_text()
    steps = [event for event in json.loads(text)["traceEvents"] if event["name"] == "step"]
    assert len({event["ts"] for event in steps}) == len(steps) // 4 == 40
    assert "not aligned" not in text
