"""Calls that differ are found wherever the run is cut into parts."""

import pytest

from rankscope import open_run
from rankscope.engine import plan
from support.runs import write_run
from why.training import Training
from why.why_scenes import MS, NOW, SECOND, START, Hang, judge, ranks

WORLD = {"comm": "world", "comm_id": "id-world", "comm_size": 4}


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "800")


def steps_until(end_ns):
    job = Training(steps=60)
    for row in job.calls + job.spans:
        row["start_ns"] += end_ns - START - job.wall_ns
    return job.tables() | {"collectives": [call | WORLD for call in job.calls]}


def gauges(from_ns, to_ns, **cells):
    times = range(from_ns, to_ns, (to_ns - from_ns) // 1500)
    return [{"rank": 0, "name": "heat", "kind": "gauge", "time_ns": ns, **cells} for ns in times]


def assert_blames_rank_1(path, verdict, seq, **options):
    with open_run(path) as run:
        assert len(plan(run)) > 2
    found = judge(path, **options)
    assert (found.verdict, ranks(found.culprits)) == (verdict, [1])
    assert found.reason.startswith(f"Calls differ at #{seq} ")


@pytest.mark.parametrize("odd", [{"bytes": 8}, {"dtype": "int32"}, {"kind": "all_gather"}, {}])
def test_one_member_ends_before_a_cut_and_the_others_after(tmp_path, odd):
    job = Training()
    for call in job.calls:
        call["dtype"] = "float32"
    with open_run(write_run(tmp_path / "plain", **job.tables())) as run:
        cut_ns = plan(run)[0].through_ns
    call = next(c for c in job.calls[1::4] if c["start_ns"] + c["duration_ns"] > cut_ns)
    call |= odd | {"start_ns": min(call["start_ns"], cut_ns - 2000)}
    call["duration_ns"] = cut_ns - 1000 - call["start_ns"]
    path = write_run(tmp_path / "run", **job.tables())
    if odd:
        assert_blames_rank_1(path, "failed", call["seq"])
    else:
        assert judge(path).verdict == "healthy"


def test_the_odd_call_ended_long_ago_and_the_others_still_hang(tmp_path):
    hang, began_ns = Hang(4, age=600), NOW - 600 * SECOND
    hang.call([0, 2, 3], seq=61)
    hang.call([1], seq=62)
    odd = {"rank": 1, "comm_rank": 1, "seq": 61, "kind": "broadcast", "peer": 1, "bytes": 8}
    hang.records = steps_until(began_ns - SECOND) | {"counters": gauges(began_ns, NOW)}
    hang.records["collectives"].append(WORLD | odd | {"start_ns": began_ns - MS, "duration_ns": 9})
    assert_blames_rank_1(hang.write(tmp_path), "stalled", 61)


def test_an_earlier_attempt_ended_in_unfinished_calls_that_differ(tmp_path):
    tables, later_ns = steps_until(NOW - 34 * SECOND), NOW + 60 * SECOND
    call = WORLD | {"seq": 61, "kind": "all_reduce", "status": "unfinished"}
    sources = []
    for rank in range(4):
        own = {"rank": rank, "comm_rank": rank, "bytes": 8 if rank == 1 else 1024}
        tables["collectives"].append(call | own | {"start_ns": NOW - 33 * SECOND})
        again = {"source": f"b{rank:015x}", "attempt": 1, "started_ns": later_ns}
        sources.append({"ranks": [rank], "started_ns": START, "heartbeat_ns": NOW})
        sources.append({"ranks": [rank], "heartbeat_ns": later_ns + 300 * SECOND} | again)
    counters = gauges(later_ns, later_ns + 300 * SECOND, source=f"b{0:015x}")
    path = write_run(tmp_path, sources=sources, counters=counters, **tables)
    assert_blames_rank_1(path, "failed", 61, attempt=0)
