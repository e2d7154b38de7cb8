import pytest
from report_rows import MS, T0, S, call, compiled, operation, report_of, span

from rankscope import open_run
from rankscope.analysis.report import build_report
from rankscope.analysis.stats import Times
from support.runs import write_run


def test_percentiles_are_exact_values_that_occurred(tmp_path):
    report = report_of(tmp_path, spans=[span("load", ns) for ns in range(1, 201)])
    assert report.spans[0].time == Times(200, 20100, 100, 198, 200)


def test_spans_come_longest_first_with_host_and_gpu_apart(tmp_path):
    spans = [span("gemm", 5), span("gemm", 90, timer="cuda_event"), span("load", 20)]
    found = [(s.name, s.timer) for s in report_of(tmp_path, spans=spans).spans]
    assert found == [("gemm", "cuda_event"), ("load", "host"), ("gemm", "host")]


def test_an_unfinished_row_is_counted_apart_and_is_never_zero(tmp_path):
    spans = [span("a", 10, status="threw"), span("a", None, status="unfinished")]
    a, b = report_of(tmp_path, spans=[*spans, span("b", None, status="unfinished")]).spans
    assert (a.time, a.failed, a.unfinished) == (Times(1, 10, 10, 10, 10), 1, 1)
    assert b.time == Times(0, None, None, None, None)


def test_collectives_are_grouped_by_kind_and_size_with_bus_bandwidth(tmp_path):
    calls = [call(ns, size=4000) for ns in (1000, 2000, 4000)]
    calls += [call(500, size=8), call(100, kind="barrier", size=None)]
    large, small, barrier = report_of(tmp_path, collectives=calls).collectives
    assert (large.kind, large.max_bytes, large.total_bytes) == ("all_reduce", 4000, 12000)
    assert (large.time.p50_ns, large.time.p99_ns) == (2000, 4000)
    assert large.busbw_gb_per_s == 3.0  # 2 GB/s, times 2 (n - 1) / n.
    assert small.max_bytes == 8
    assert (barrier.total_bytes, barrier.busbw_gb_per_s) == (None, None)


def test_freely_varying_sizes_give_one_row_a_power_of_two(tmp_path):
    calls = [call(10, kind="send", size=size) for size in range(0, 1025)]
    found = report_of(tmp_path, collectives=calls).collectives
    assert len(found) == 12
    assert (found[0].min_bytes, found[0].max_bytes, found[0].time.count) == (513, 1024, 512)


def test_an_operation_has_its_compile_and_its_longest_workers_execution(tmp_path):
    ahead = T0 + 2 * S  # Rank 1's clock is off, which must not matter.
    (found,) = report_of(
        tmp_path,
        operations=[operation("1", 50 * MS, bytes=7), operation("2", 90 * MS, status="failed")],
        spans=[span("step", 10 * MS, op="1"), span("dispatch", 49 * MS, rank=None, op="1")],
        collectives=[call(5 * MS, 1, op="1", start_ns=ahead + ns) for ns in (0, 25 * MS)],
        **compiled(({"op": "1"}, [("route", 8 * MS)])),
    ).operations
    assert (found.count, found.failed, found.total_bytes, found.slowest_op) == (2, 1, 7, "2")
    assert found.end_to_end.total_ns == 140 * MS
    assert (found.compile.count, found.compile.p50_ns) == (1, 8 * MS)
    assert (found.execution.count, found.execution.p50_ns) == (1, 30 * MS)


def test_nested_self_times_add_up_and_a_repeated_pass_stays_apart(tmp_path):
    tree = [("cse", 10), ("func", 1, [("cse", 20), ("fold", 30)]), ("cse", 40)]
    report = report_of(tmp_path, **compiled(({}, tree), ({}, tree)))
    assert [(n.path, n.depth, n.time.total_ns, n.self_ns) for n in report.pass_tree] == [
        ("cse", 0, 20, 20),
        ("func", 0, 102, 2),
        ("func/cse", 1, 40, 40),
        ("func/fold", 1, 60, 60),
        ("cse #2", 0, 80, 80),
    ]
    assert sum(p.self_ns for p in report.passes) == report.compiles[0].time.total_ns
    top = report.passes[0]
    assert (top.name, top.self_ns, top.runs, top.compiles) == ("cse", 140, 6, 2)


def test_a_pass_that_only_some_compiles_have_stays_under_its_own_parent(tmp_path):
    first = [("loop", 1, [("dom", 5)]), ("loop", 1, [("dom", 7)])]
    second = [("loop", 1), ("loop", 1, [("dom", 100)])]
    report = report_of(tmp_path, **compiled(({}, first), ({}, second)))
    assert {n.path: n.self_ns for n in report.pass_tree if n.depth} == {
        "loop/dom": 5,
        "loop #2/dom": 107,
    }


def test_the_same_passes_in_another_order_keep_their_own_times(tmp_path):
    tables = compiled(({}, [("a", 1), ("b", 10)]), ({}, [("b", 100), ("a", 1000)]))
    assert {n.path: n.self_ns for n in report_of(tmp_path, **tables).pass_tree} == {
        "a": 1001,
        "b": 110,
    }


def test_a_pass_whose_parent_was_dropped_is_still_shown(tmp_path):
    tables = compiled(({}, [("outer", 1, [("inner", 5)])]))
    del tables["passes"][0]
    assert [(n.path, n.self_ns) for n in report_of(tmp_path, **tables).pass_tree] == [("inner", 5)]


def test_a_threaded_pass_has_wall_and_summed_time(tmp_path):
    tables = compiled(({}, [("tile", 10, {"summed_ns": 38, "runs": 4})]))
    (node,) = report_of(tmp_path, **tables).pass_tree
    assert (node.time.total_ns, node.summed_ns, node.runs) == (10, 38, 4)


def test_hundreds_of_compiles_by_pass_and_by_source_file(tmp_path):
    files = [
        ({"name": f"src/{n}.cc", "source": f"{n:016x}"}, [("Inliner", 100), ("GVN", n)])
        for n in range(300)
    ]
    tables = compiled(*files)
    for row in tables["compiles"] + tables["passes"]:
        row["compile"] = 1  # Each process numbers its own.
    report = report_of(tmp_path, **tables)
    assert [(p.name, p.self_ns) for p in report.passes] == [("GVN", 44850), ("Inliner", 30000)]
    heavy, light = report.compiles[0], report.compiles[-1]
    assert (heavy.name, heavy.time.total_ns, heavy.top_pass) == ("src/299.cc", 399, "GVN")
    assert (light.name, light.top_pass) == ("src/0.cc", "Inliner")


def wait(rank, seconds, calls, total_ns, max_ns, errors=0):
    counts = {"calls": calls, "total_ns": total_ns, "max_ns": max_ns, "errors": errors}
    return {"rank": rank, "time_ns": T0 + seconds * S, "name": "staging", "kind": "wait", **counts}


WAITS = [wait(0, 0, 1, 900, 900), wait(0, 100, 3, 1000, 900, 1), wait(1, 100, 2, 60, 40)]


def test_cumulative_waits_and_counters_count_each_process_once(tmp_path):
    counter = {"name": "copied", "kind": "counter"}
    values = [(0, 0, 5.0), (0, 1, 8.0), (1, 0, 2.0)]
    counters = [counter | {"rank": r, "time_ns": T0 + t, "value": v} for r, t, v in values]
    report = report_of(tmp_path, counters=WAITS + counters)
    (found,) = report.waits
    assert (found.calls, found.total_ns, found.max_ns, found.errors) == (5, 1060, 900, 1)
    assert [(c.series, c.sum, c.min, c.max) for c in report.counters] == [(2, 10.0, 2.0, 8.0)]


def test_last_keeps_recent_rows_and_only_the_rise_of_a_wait(tmp_path):
    spans = [span("old", 5), span("new", 5, start_ns=T0 + 99 * S)]
    report = report_of(tmp_path, last_ns=10 * S, spans=spans, counters=WAITS)
    assert [s.name for s in report.spans] == ["new"]
    assert (report.narrowed, report.end_ns - report.start_ns) == (True, 10 * S)
    (found,) = report.waits
    assert (found.calls, found.total_ns, found.max_ns) == (4, 160, None)
    assert report.status.stored == 5


def test_several_folders_are_one_run(tmp_path):
    folders = [write_run(tmp_path / str(r), spans=[span("load", 10 + r, r)]) for r in (0, 1)]
    with open_run(*folders) as run:
        assert build_report(run).spans[0].time.total_ns == 21


def test_an_operation_that_hangs_is_listed_once_and_has_no_time(tmp_path):
    opened = {"what": "operation", "name": "reshard"}
    (found,) = report_of(
        tmp_path,
        operations=[operation("1", 9 * MS)],
        pending=[opened | {"op": "1", "start_ns": T0}, opened | {"op": "2", "start_ns": T0 + 1}],
        spans=[span("step", 8 * MS, op="1"), span("step", MS, op="2")],
        sources=[{"state": "silent"}],
    ).operations
    assert (found.count, found.unfinished) == (2, 1)
    assert (found.execution.count, found.execution.p50_ns) == (1, 8 * MS)


@pytest.mark.parametrize("odd", [{"kind": "all_to_all_v"}, {"status": "timed_out"}])
def test_a_kind_or_status_of_a_later_version_is_kept(tmp_path, odd):
    report = report_of(tmp_path, collectives=[call(2 * MS, size=8), call(MS, **odd)])
    kinds = ["all_reduce", odd.get("kind", "all_reduce")]
    assert [(found.kind, found.count) for found in report.collectives] == [(k, 1) for k in kinds]
