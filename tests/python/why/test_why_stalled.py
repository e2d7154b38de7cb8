from dataclasses import asdict

import pytest

from rankscope import open_run
from rankscope.analysis.why import BlockingCall, find_stall
from rankscope.analysis.why.graph import next_hops, sinks
from support.runs import source_of, write_run
from why.training import Training
from why.why_scenes import NOW, SECOND, Hang, findings, judge, ranks


def in_pass_route():
    hang = Hang(8)
    hang.open(2, "scope", "step", age=40)
    hang.open(2, "compile", "plan", age=34)
    hang.open(2, "pass", "route")
    hang.call([0, 1, 3, 4, 5, 6, 7], op="42", origin="pack")
    return hang


def test_names_the_rank_its_pass_and_the_waiters(tmp_path):
    verdict = in_pass_route().judge(tmp_path)
    assert verdict.verdict == "stalled"
    assert verdict.reason == "Rank 2 has been in pass `route` for 33.0 s, and 7 ranks wait on it."
    assert [asdict(party) for party in verdict.culprits] == [
        {"source": source_of(2), "rank": 2, "role": "worker"}
    ]
    assert ranks(verdict.waiting) == [0, 1, 3, 4, 5, 6, 7]
    assert verdict.blocking == [BlockingCall("world", "id-world", 7, "all_reduce")]
    [root] = findings(verdict, "never_enqueued")
    assert [item["name"] for item in root.data["inside"]] == ["step", "plan", "route"]
    assert (root.data["op"], root.data["origin"]) == ("42", "pack")


@pytest.mark.parametrize("state", ["running", "closed"], ids=["killed", "said_goodbye"])
def test_the_answer_is_the_same_after_the_job_has_ended(tmp_path, state):
    live = in_pass_route().judge(tmp_path / "live")
    dead = judge(in_pass_route().write(tmp_path / "dead", state))
    assert asdict(dead) | {"evidence": []} == asdict(live) | {"evidence": []}


@pytest.mark.parametrize("first_killed", [2, 5], ids=["culprit", "waiter"])
def test_a_process_killed_earlier_in_the_hang_changes_nothing(tmp_path, first_killed):
    hang = Hang(8, age=100)
    hang.open(2, "scope", "load")
    hang.call([0, 1, 3, 4, 5, 6, 7])
    hang.fall_silent(first_killed, ago=30, quiet=70)
    verdict = judge(hang.write(tmp_path))
    assert ranks(verdict.culprits) == [2]
    assert len(verdict.waiting) == 7
    assert "`load`" in verdict.reason


def test_the_limit_decides(tmp_path):
    hang = Hang(2, age=5)
    hang.call([0])
    with open_run(hang.write(tmp_path)) as run:
        assert find_stall(run) is None
        assert ranks(find_stall(run, 4 * SECOND).culprits) == [1]


def test_an_old_call_on_a_stream_that_makes_progress_is_not_stalled(tmp_path):
    hang = Hang(2)
    hang.call([0, 1], started=0, stream=1, progress_ns=NOW - SECOND)
    assert hang.judge(tmp_path).verdict != "stalled"


def test_polling_reads_no_records_until_there_is_a_stall(tmp_path, monkeypatch):
    hang = Hang(2, age=1)
    hang.call([0], "send", peer=1)
    with open_run(hang.write(tmp_path)) as run:
        queries, sql = [], run.sql
        monkeypatch.setattr(run, "sql", lambda *args: queries.append(args[0]) or sql(*args))
        assert find_stall(run) is None
    assert queries
    assert not any("collectives" in query or "spans" in query for query in queries)


def test_follows_a_chain_through_sends_and_communicators(tmp_path):
    hang = Hang(5)
    hang.members |= {"left": [0, 1, 2], "right": [3, 4]}
    hang.call([0, 1], comm="left")
    hang.call([2], "recv", peer=3, seq=1)
    hang.call([3], comm="right", age=4)  # Not yet stalled itself, and still no culprit.
    verdict = hang.judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([4], [0, 1, 2, 3])
    assert [call.comm for call in verdict.blocking] == ["right"]
    chain = [(link.ranks, link.data["on"]) for link in findings(verdict, "waiting")]
    assert chain == [([3], [4]), ([2], [3]), ([0, 1], [2])]


@pytest.mark.parametrize(("head", "behind"), [(1, 0), (None, None)], ids=["seen", "by_order"])
def test_queued_calls_are_listed_and_do_not_block(tmp_path, head, behind):
    hang = Hang(4)
    hang.members |= {"a": [0, 1, 2], "b": [0, 3]}
    hang.call([0, 1], comm="a", started=head, stream=1)
    hang.call([0, 1], comm="a", seq=8, started=behind, stream=1)
    hang.call([0], comm="b", started=behind, stream=1)  # Rank 3 is missing too, but is not due.
    verdict = hang.judge(tmp_path)
    assert ranks(verdict.culprits) == [2]
    assert verdict.blocking == [BlockingCall("a", "id-a", 7, "all_reduce")]
    assert findings(verdict, "also_quiet")[0].ranks == [3]
    assert len(findings(verdict, "queued")[0].data["calls"]) == 3
    assert findings(verdict, "progress")[0].data["members"] == [
        {"enqueued": 6, "finished": 6, "ranks": [2]},
        {"enqueued": 8, "finished": 6, "ranks": [0, 1]},
    ]


def test_enqueued_but_not_started(tmp_path):
    hang = Hang(4)
    hang.call([0, 1, 2], stream=1)
    hang.call([3], stream=1, started=0)
    verdict = hang.judge(tmp_path)
    assert ranks(verdict.culprits) == findings(verdict, "not_started")[0].ranks == [3]


def test_started_by_no_one(tmp_path):
    hang = Hang(2)
    hang.call([0, 1], stream=1, started=0)
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict, verdict.culprits) == ("stalled", [])
    assert findings(verdict, "not_started")[0].ranks == [0, 1]


@pytest.mark.parametrize("odd", [{"kind": "all_gather"}, {"bytes": 512}])
def test_a_different_kind_or_size(tmp_path, odd):
    hang = Hang(4)
    hang.call([0, 1, 2])
    hang.call([3], **odd)
    verdict = hang.judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([3], [0, 1, 2])
    [mismatch] = findings(verdict, "mismatch")
    assert mismatch.data["variants"][1].items() >= {**odd, "ranks": [3]}.items()


def test_a_send_and_a_receive_of_different_sizes(tmp_path):
    hang = Hang(2)
    hang.call([0], "send", peer=1, bytes=8)
    hang.call([1], "recv", peer=0, bytes=16)
    assert findings(hang.judge(tmp_path), "mismatch")[0].ranks == [0, 1]


def test_an_uneven_all_to_all_is_no_mismatch(tmp_path):
    hang = Hang(3)
    for rank in range(3):
        hang.call([rank], "all_to_all", bytes=100 + rank)
    verdict = hang.judge(tmp_path)
    assert findings(verdict, "all_entered")
    assert not findings(verdict, "mismatch")


def test_members_at_different_calls_are_no_mismatch(tmp_path):
    hang = Hang(3)
    hang.call([0, 1], "broadcast", seq=7, peer=2)
    hang.call([2], "all_reduce", seq=8, bytes=4)
    verdict = hang.judge(tmp_path)
    assert verdict.culprits == []
    assert not findings(verdict, "mismatch")


def test_a_cycle(tmp_path):
    hang = Hang(3)
    hang.members |= {"a": [0, 1], "b": [0, 1]}
    hang.call([0], comm="a")
    hang.call([1], comm="b")
    hang.call([2])
    verdict = hang.judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([0, 1], [2])
    assert findings(verdict, "cycle")
    assert {call.comm for call in verdict.blocking} == {"a", "b"}


def test_two_receives_that_face_each_other_are_a_cycle(tmp_path):
    hang = Hang(2)
    hang.call([0], "recv", peer=1)
    hang.call([1], "recv", peer=0)
    assert findings(hang.judge(tmp_path), "cycle")[0].ranks == [0, 1]


def test_everyone_entered(tmp_path):
    hang = Hang(4)
    hang.call(range(4))
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict, verdict.culprits) == ("stalled", [])
    assert ranks(verdict.waiting) == [0, 1, 2, 3]
    assert "no culprit is known" in verdict.reason


@pytest.mark.parametrize("had_entered", [False, True])
def test_a_silent_process(tmp_path, had_entered):
    hang = Hang(4)
    hang.call([0, 1, 2, 3] if had_entered else [0, 1, 2])
    hang.fall_silent(3, ago=33)
    verdict = judge(hang.write(tmp_path))
    assert ranks(verdict.culprits) == findings(verdict, "silent")[0].ranks == [3]
    assert "unknown since 2025-01-15 08:16:07 UTC" in verdict.reason


def test_a_rank_that_died_first_keeps_its_own_time_and_no_stale_counts(tmp_path):
    hang = Hang(4)
    hang.call([0, 1, 2])
    hang.fall_silent(3, ago=33)
    verdict = judge(hang.write(tmp_path))
    assert [evidence.text for evidence in findings(verdict, "unknown_since")] == [
        "Rank 3 is silent, unknown since 2025-01-15 08:16:07 UTC.",
        "Ranks 0-2 are silent, unknown since 2025-01-15 08:16:40 UTC.",
    ]
    [progress] = findings(verdict, "progress")
    assert progress.data["members"] == [{"enqueued": 7, "finished": 6, "ranks": [0, 1, 2]}]


def test_a_member_that_never_reported(tmp_path):
    hang = Hang(3)
    del hang.sources[1]
    hang.call([0, 2])
    [culprit] = hang.judge(tmp_path).culprits
    assert (culprit.source, culprit.rank) == (None, 1)


def test_a_member_that_exited(tmp_path):
    hang = Hang(2)
    hang.call([0])
    hang.sources[1]["state"] = "closed"
    assert hang.judge(tmp_path).reason.startswith("Rank 1 exited without enqueuing all_reduce #7")


def test_a_groups_finished_part_accuses_no_one(tmp_path):
    hang = Hang(3)
    hang.call([0], "recv", peer=1, seq=4, group=9)
    hang.call([0], "recv", peer=2, seq=4, group=9)
    sent = {"rank": 2, "comm_id": "id-world", "kind": "send", "peer": 0, "seq": 4, "group": 3}
    hang.records["group_calls"] = [sent]
    assert ranks(hang.judge(tmp_path).culprits) == [1]


def test_a_busy_rank_is_named_only_once_its_heartbeat_is_newer_than_the_call(tmp_path):
    for age, expected in ((10.5, []), (13, [1])):
        hang = Hang(2, age)
        hang.call([0])
        hang.sources[1]["progress_ns"] = NOW
        assert ranks(hang.judge(tmp_path / str(age)).culprits) == expected


def test_workers_wait_on_the_coordinators_compile(tmp_path):
    hang = Hang(4)
    hang.open(None, "operation", "reshard", op="42", age=35)
    hang.open(None, "compile", "plan", op="42", age=34)
    hang.open(None, "pass", "route", op="42")
    for rank in range(4):
        hang.open(rank, "wait", "program", op="42" if rank < 3 else "43")
    verdict = hang.judge(tmp_path)
    assert [(party.rank, party.role) for party in verdict.culprits] == [(None, "coordinator")]
    assert ranks(verdict.waiting) == [0, 1, 2]
    assert verdict.reason == (
        "The coordinator (pid 100 on node0) has been in pass `route` for 33.0 s,"
        " and 3 ranks wait on it."
    )


def test_a_collective_that_awaits_a_worker_that_awaits_the_compile(tmp_path):
    hang = Hang(2)
    hang.open(None, "pass", "route", op="42")
    hang.open(1, "wait", "program", op="42")
    hang.call([0])
    verdict = hang.judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([None], [0, 1])


def test_an_operation_held_up_outside_of_calls(tmp_path):
    hang = Hang(2)
    hang.open(None, "operation", "reshard", op="42")
    hang.open(1, "scope", "verify", op="42")
    verdict = hang.judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([1], [None])
    assert "`verify`" in verdict.reason


def test_a_long_operation_is_stalled_only_when_nothing_moves(tmp_path):
    hang = Hang(2)
    hang.open(None, "operation", "reshard", op="42")
    assert findings(hang.judge(tmp_path / "still"), "no_progress")
    hang.sources[1]["progress_ns"] = NOW
    assert hang.judge(tmp_path / "moving").verdict != "stalled"


def test_with_no_call_or_operation_open_the_job_is_idle(tmp_path):
    hang = Hang(2)
    hang.open(0, "scope", "serve")
    hang.open(1, "wait", "queue")
    assert hang.judge(tmp_path).verdict == "idle"


def test_a_long_pass_that_nothing_awaits_is_told_and_not_blamed(tmp_path):
    hang = Hang(1)
    hang.open(0, "pass", "route")
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])
    assert "pass `route`" in verdict.reason


def test_paused_polling_raises_no_false_hang(tmp_path):
    hang = Hang(2)
    hang.call([0], stream=1)
    hang.sources[0]["notes"] = {"gpu_polling": "paused"}
    verdict = hang.judge(tmp_path)
    assert verdict.verdict == "inconclusive"
    assert findings(verdict, "polling_paused")[0].ranks == [0]


@pytest.mark.parametrize("scopes_have_ranks", [True, False])
def test_ranks_of_one_process_are_told_apart(tmp_path, scopes_have_ranks):
    hang = Hang(2)
    hang.open(0, "scope", "step", thread=1, age=32)
    hang.open(1, "scope", "unpack", thread=2)
    hang.call([0], thread=1)
    tables = hang.tables()
    tables["sources"] = [{**hang.sources[0], "ranks": [0, 1]}]
    for row in tables["pending"] + tables["communicators"]:
        row["source"] = source_of(0)
        if row.get("what") == "scope" and not scopes_have_ranks:
            row["rank"] = None
    verdict = judge(write_run(tmp_path, **tables))
    assert verdict.reason.startswith("Rank 1 has been in scope `unpack`")


def test_members_with_no_ranks_of_their_own_are_pointed_out(tmp_path):
    rows = [{**row, "rank": None} for row in Hang(2).tables()["communicators"]]
    assert findings(judge(write_run(tmp_path, communicators=rows)), "shared_rank")


def test_that_is_the_headline_where_their_calls_cannot_be_judged(tmp_path):
    calls = [{**row, "rank": None} for row in Training(2).calls]
    seats = [{key: row[key] for key in row if key.startswith("comm")} for row in calls[:2]]
    verdict = judge(write_run(tmp_path, collectives=calls, communicators=seats))
    assert verdict.verdict == "inconclusive"
    assert verdict.reason.endswith("or set Context::rank.")


@pytest.mark.parametrize("attempt", [0, 1], ids=["same_attempt", "next_attempt"])
def test_an_earlier_starts_hang_is_not_the_jobs(tmp_path, attempt):
    tables = in_pass_route().tables()
    again = Hang(8).tables()
    for row in again["communicators"]:
        row["source"] = source_of(100 + row["rank"])
    for source in again["sources"]:
        source.update(source=source_of(100 + source["ranks"][0]), attempt=attempt, started_ns=NOW)
    write_run(tmp_path, **{name: tables[name] + again[name] for name in tables})
    assert judge(tmp_path).verdict == "idle"
    if attempt:
        assert findings(judge(tmp_path), "attempts")[0].data == {"attempt": 1, "all": [0, 1]}
        assert ranks(judge(tmp_path, attempt=0).culprits) == [2]


def test_two_collectors_folders_give_the_same_answer(tmp_path):
    tables = in_pass_route().tables()
    whole = judge(write_run(tmp_path / "whole", **tables))
    for half in (0, 1):
        rows = {
            name: [row for row in rows if row.get("ranks", [row.get("rank")])[0] % 2 == half]
            for name, rows in tables.items()
        }
        write_run(tmp_path / str(half), **rows)
    with open_run(tmp_path / "0", tmp_path / "1") as run:
        assert find_stall(run) == whole


def test_a_chain_longer_than_pythons_recursion_limit():
    edges = {node: [node + 1] for node in range(20_000)} | {20_000: [19_999]}
    assert sinks(edges, [0]) == [[19_999, 20_000]]
    assert len(next_hops(edges, [20_000])) == 20_000


@pytest.mark.parametrize("recovered", [False, True])
def test_a_hang_that_a_watchdog_aborted(tmp_path, recovered):
    hang = Hang(3)
    hang.open(1, "scope", "load", age=601)
    rows = []
    for rank in (0, 2):
        hang.enqueued["world", rank] = 8
        call = {"rank": rank, "comm": "world", "comm_id": "id-world", "kind": "all_reduce"}
        call |= {"comm_rank": rank, "comm_size": 3, "status": "aborted"}
        rows.append({**call, "seq": 7, "start_ns": NOW - 601 * SECOND, "duration_ns": 600 * SECOND})
        rows.append({**call, "seq": 8, "start_ns": NOW - SECOND, "duration_ns": 5})
        if recovered:
            rows.append({**rows[-1], "comm_id": "new", "seq": 1, "start_ns": NOW, "status": "ok"})
    hang.records["collectives"] = rows
    verdict = judge(hang.write(tmp_path, "closed"))
    assert ranks(verdict.culprits) == ([] if recovered else [1])
    assert recovered or verdict.blocking == [BlockingCall("world", "id-world", 7, "all_reduce")]
