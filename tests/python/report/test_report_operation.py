import json

from report_rows import MS, T0, S, call, compiled, operation, span

from rankscope import open_run
from rankscope.analysis.operation import list_operations, operation_report
from rankscope.analysis.page import build_page
from rankscope.views.page import render_page
from support.runs import fill, live_run, source_of, write_run


def planned(*instructions):
    rows = [{"op": "1", "participant": r, "instructions": n} for r, n in enumerate(instructions)]
    tree = [("lower", MS), ("optimise", MS, [("route", 2 * MS)])]
    return {"participants": rows, **compiled(({"op": "1", "plan_hash": "ab"}, tree))}


def step(rank, number, ms, **more):
    return span("step", ms * MS, rank, T0 + number * S, **{"op": "1", "step": number, **more})


def report_in(folder, op="1"):
    with open_run(folder) as run:
        return operation_report(run, op)


def test_from_the_passes_to_each_workers_steps(tmp_path):
    found = report_in(
        write_run(
            tmp_path,
            operations=[operation("1", 3 * S, bytes=9, attributes='{"tensor": "wte"}')],
            spans=[step(0, 0, 30), step(1, 0, 30), step(0, 0, 999, op="2")],
            collectives=[call(ms * MS, r, op="1", step=0) for r, ms in enumerate((25, 5))],
            **planned(4, 6),
        )
    )
    assert (found.name, found.status, found.attributes) == ("reshard", "ok", {"tensor": "wte"})
    assert (found.duration_ns, found.compile_ns, found.execution_ns) == (3 * S, 4 * MS, 30 * MS)
    assert [node.path for node in found.compiles[0].passes][1:] == ["optimise", "optimise/route"]
    assert [(w.rank, w.instructions, w.collective_ns, w.bytes) for w in found.workers] == [
        (0, 4, 25 * MS, 1024),
        (1, 6, 5 * MS, 1024),
    ]
    assert (found.steps[0].busiest_rank, found.steps[0].busiest_ns) == (1, 25 * MS)
    assert (found.complete, found.participants, found.missing) == (True, [0, 1], [])


def test_steps_are_matched_by_number_and_never_by_position(tmp_path):
    spans = [step(0, 0, 1), step(0, 1, 10), step(0, 2, 100), step(1, 2, 130), step(1, 0, 2)]
    steps = report_in(write_run(tmp_path, spans=spans)).steps
    assert [
        (s.step, s.min_ns, s.max_ns, s.spread_ns, s.slowest_rank, s.missing) for s in steps
    ] == [
        (0, MS, 2 * MS, MS, 1, []),
        (1, 10 * MS, 10 * MS, 0, 0, [1]),
        (2, 100 * MS, 130 * MS, 30 * MS, 1, []),
    ]


def test_missing_participants_are_named_and_late_rows_complete_the_report(tmp_path, cli):
    with live_run(tmp_path, spans=[step(0, 0, 1)], **planned(1, 1, 0, 1)) as writer:
        found = report_in(tmp_path)
        assert (found.complete, found.missing) == (False, [1, 3])  # Rank 2 has nothing to do.
        assert "Missing: ranks 1, 3." in cli("report", tmp_path, "--op", "1")[1]
        fill(writer, spans=[step(1, 0, 1), step(3, 0, 1)])
        assert report_in(tmp_path).complete is True


def named(*shares):
    columns = ("participant", "label", "instructions")
    rows = [{"op": "1", **dict(zip(columns, share, strict=True))} for share in shares]
    return planned() | {"participants": rows}


def test_participants_are_shown_by_their_labels(tmp_path, cli):
    shares = named((0, "a/gpu0", 1), (0, "a/gpu1", 2), (1, "[red]b\x1b/gpu0", 4), (2, "idle", 0))
    folder = write_run(tmp_path / "run", spans=[step(0, 0, 1)], **shares)
    found = json.loads(cli("report", folder, "--op", "1", "--json", "--csv", tmp_path / "csv")[1])
    assert (found["participants"], found["missing"]) == ([0, 1], [1])
    assert [(w["label"], w["instructions"]) for w in found["workers"]] == [("a/gpu0 and a/gpu1", 3)]
    assert found["named"][1] == {"label": "a/gpu1", "rank": 0, "instructions": 2, "reported": True}
    assert "a/gpu1" in (tmp_path / "csv/op_named.csv").read_text()
    text = cli("report", folder, "--op", "1")[1]
    assert "Missing: rank 1 ([red]b\\x1b/gpu0). 1 of 2" in text
    with open_run(folder) as run:
        assert "rank 0 (a/gpu0 and a/gpu1)" in render_page(run, script_url="plotly.js")


def test_a_participant_with_no_rank_is_neither_missing_nor_done(tmp_path, cli):
    spans = [step(0, 0, 1)]
    only = write_run(tmp_path / "only", spans=spans, **named((None, "a", 1), (None, "b", 2)))
    found = report_in(only)
    assert (found.participants, found.missing, found.complete) == (None, [], None)
    assert [(p.label, p.reported) for p in found.named] == [("a", None), ("b", None)]
    assert "no rank for 2 of its participants" in cli("report", only, "--op", "1")[1]

    mixed = report_in(
        write_run(tmp_path / "mixed", spans=spans, **named((0, "a", 1), (None, "b", 2)))
    )
    assert (mixed.participants, mixed.missing, mixed.complete) == ([0], [], None)


def test_a_compile_says_why_it_was_needed(tmp_path, cli):
    write_run(tmp_path, **compiled(({"op": "1", "reason": "new shape"}, [("lower", MS)])))
    assert report_in(tmp_path).compiles[0].reason == "new shape"
    assert "reason: new shape" in cli("report", tmp_path, "--op", "1")[1]


def test_a_participant_still_at_work_leaves_it_incomplete(tmp_path, cli):
    opened = {"op": "1", "start_ns": T0}
    pending = [opened | {"what": "operation", "name": "reshard"}]
    pending += [opened | {"rank": 0, "what": "scope", "name": "unpack", "step": 1}]
    sources = [{"ranks": [0], "heartbeat_ns": T0 + 3 * S}]
    with live_run(tmp_path, spans=[step(0, 0, 1)], pending=pending, sources=sources, **planned(1)):
        found = report_in(tmp_path)
        text = cli("report", tmp_path, "--op", "1")[1]
    assert (found.status, found.duration_ns, found.complete) == ("open", None, False)
    assert (found.open[1].name, found.open[1].open_ns) == ("unpack", 3 * S)
    assert "not all have finished" in text and "unpack" in text


def test_an_unfinished_step_has_no_time(tmp_path):
    cut = step(0, 0, 0, status="unfinished") | {"duration_ns": None}
    found = report_in(write_run(tmp_path, spans=[step(0, 0, 1), cut], **planned(1)))
    assert (found.steps[0].max_ns, found.steps[0].missing, found.complete) == (None, [0], False)


def test_without_a_plan_the_communicators_say_who_takes_part(tmp_path):
    member = {"rank": 0, "comm_id": "7", "comm_rank": 0, "comm_size": 2, "members": "[0, 5]"}
    calls = [call(5, op="1"), call(5, op="2", kind="send")]
    write_run(tmp_path, collectives=calls, communicators=[member])
    assert report_in(tmp_path).missing == [5]
    unknown = report_in(tmp_path, "2")
    assert (unknown.complete, unknown.participants) == (None, None)


def test_only_the_latest_attempt_counts(tmp_path):
    spans = [step(0, 0, 99), step(1, 0, 99), step(0, 0, 5, source="f" * 16)]
    sources = [{"source": source_of(0)}, {"source": "f" * 16, "attempt": 1}]
    found = report_in(write_run(tmp_path, spans=spans, sources=sources, **planned(1, 1)))
    assert (found.attempt, found.execution_ns, found.missing) == (1, 5 * MS, [1])


def test_pages_are_in_order_of_start_and_hold_whole_reports(tmp_path):
    rows = [operation(str(9 - n), MS, start_ns=T0 + n) for n in range(5)]
    write_run(tmp_path, operations=rows, spans=[step(0, 0, 1, op="7")])
    with open_run(tmp_path) as run:
        page = list_operations(run, offset=1, limit=2)
        assert (page.total, [report.op for report in page.reports]) == (5, ["8", "7"])
        assert page.reports[1] == operation_report(run, "7")
        assert list_operations(run, offset=5).reports == []


def test_the_command_prints_json_and_names_an_unknown_id(tmp_path, cli):
    write_run(tmp_path, spans=[step(0, 0, 1)], **planned(1))
    assert json.loads(cli("report", tmp_path, "--op", "1", "--json")[1])["complete"] is True
    code, out, err = cli("report", tmp_path, "--op", "1' OR '1'='1")
    assert (code, out) == (2, "")
    assert "has no operation" in err and "Its first: 1." in err


def test_scopes_belong_to_the_rank_that_only_their_process_calls_name(tmp_path):
    ours = {"op": "1", "step": 0, "source": source_of(3)}
    write_run(
        tmp_path,
        operations=[operation("1", S)],
        spans=[span("backward", 20 * MS, rank=None, **ours)],
        collectives=[call(5 * MS, rank=3, start_ns=T0 + 20 * MS, **ours)],
        communicators=[{"rank": 3, "comm_id": "7", "comm_rank": 3, "comm_size": 4}],
    )
    found = report_in(tmp_path)
    assert [(w.rank, w.duration_ns, w.calls) for w in found.workers] == [(3, 25 * MS, 1)]
    with open_run(tmp_path) as run:
        page = build_page(run)
    assert page.report.operations[0].execution.max_ns == found.execution_ns == 25 * MS
    assert [(lane.rank, len(lane.slices)) for lane in page.timeline.lanes] == [(3, 2)]


def test_a_coordinator_that_tags_a_scope_with_a_rank_is_not_that_worker(tmp_path):
    ours = {"op": "1", "source": source_of(None)}
    spans = [span("wait", S, rank=None, **ours), span("dispatch", MS, **ours), step(0, 0, 20)]
    write_run(tmp_path, operations=[operation("1", S)], spans=spans)
    with open_run(tmp_path) as run:
        summary = build_page(run).report.operations[0]
    assert summary.execution.max_ns == report_in(tmp_path).execution_ns == 20 * MS


def test_a_worker_with_no_rank_is_named_as_status_names_it(tmp_path, cli):
    sources = [{"source": source_of(None), "role": "agent", "program": "reshard", "pid": 7}]
    write_run(tmp_path, spans=[span("pack", 5, rank=None, op="1", step=0)], sources=sources)
    text = cli("report", tmp_path, "--op", "1")[1]
    assert text.count("agent (reshard, pid 7 on node0)") == 2 and "c" * 8 not in text
