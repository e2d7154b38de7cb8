"""A member that is behind its peers, and calls that differ although they finished."""

import pytest

from support.runs import write_run
from why.why_scenes import NOW, SECOND, Hang, findings, judge, lockstep, ranks


def with_finished(hang, finished):
    tables = hang.tables()
    for row in tables["communicators"]:
        row["finished_seq"] = finished.get(row["rank"], 6)
    hang.tables = lambda: dict(tables)
    return hang


def test_a_member_that_has_not_finished_what_its_peers_have(tmp_path):
    hang = Hang(4)
    hang.call([1], seq=7, stream=1)
    hang.call([1], seq=8, stream=1, started=0)
    hang.call([0, 2, 3], seq=9, stream=1)
    verdict = with_finished(hang, {0: 8, 2: 8, 3: 8}).judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([1], [0, 2, 3])
    assert [call.seq for call in verdict.blocking] == [7]
    assert findings(verdict, "behind")[0].data["finished_by"] == [0, 2, 3]


@pytest.mark.parametrize(
    ("kind", "left", "status", "culprits"),
    [
        ("all_reduce", [1, 2], "ok", [1, 2]),
        ("all_reduce", [1, 2, 3], "ok", []),
        ("all_reduce", [1], "aborted", []),
        ("broadcast", [1], "ok", [1]),
        ("broadcast", [1, 2], "ok", []),
    ],
)
def test_when_being_left_in_a_call_is_blamed(tmp_path, kind, left, status, culprits):
    hang = Hang(4)
    hang.call(left, kind)
    gone = [rank for rank in range(4) if rank not in left]
    hang.enqueued |= {("world", rank): 7 for rank in gone}
    hang.records["collectives"] = [
        {"rank": rank, "seq": 7, "kind": kind, "status": status, **hang._seat("world", rank)}
        for rank in gone
    ]
    verdict = with_finished(hang, dict.fromkeys(gone, 7)).judge(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("stalled", culprits)


def job_with(odd, rank=3, **usual):
    tables = lockstep(steps=12)
    for row in tables["collectives"]:
        row.update({"dtype": "float32", "device": None, **usual})
        if row["rank"] == rank and row["seq"] in (5, 9):
            row.update(odd)
    return tables


@pytest.mark.parametrize(
    ("odd", "usual", "words"),
    [
        ({"kind": "all_gather"}, {}, "rank 3 called all_gather"),
        ({"bytes": 8}, {}, "rank 3 called all_reduce of 8 bytes"),
        ({"dtype": "int32"}, {}, "rank 3 called all_reduce of 1,048,576 bytes as int32"),
        ({"peer": 1}, {"kind": "broadcast", "peer": 0}, "with root 1"),
        ({"bytes": 8}, {"kind": "broadcast", "peer": 0}, "rank 3 called broadcast of 8 bytes"),
    ],
)
def test_calls_that_differ_and_finished(tmp_path, odd, usual, words):
    verdict = judge(write_run(tmp_path, **job_with(odd, **usual)))
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [3])
    assert verdict.reason.startswith("Calls differ at #5 on `world`")
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        ({"bytes": 8, "dtype": "int32"}, {"kind": "all_to_all"}),
        ({"bytes": 8}, {"kind": "gather", "peer": 0}),
        ({"dtype": "uint8"}, {"kind": "broadcast", "peer": 3}),
        ({"bytes": 8}, {"kind": "broadcast", "peer": 3}),
        ({"bytes": None, "dtype": None}, {}),
    ],
    ids=["uneven_split", "gatherv", "packed", "room_to_spare", "unknown"],
)
def test_calls_that_may_differ(tmp_path, odd, usual):
    verdict = judge(write_run(tmp_path, **job_with(odd, **usual)))
    assert verdict.verdict != "failed"
    assert not findings(verdict, "mismatch")


def test_a_call_too_many_is_not_blamed_on_those_who_have_left(tmp_path):
    hang = Hang(4)
    hang.call([3], seq=7)
    hang.records["collectives"] = [
        {"rank": rank, "seq": 6, "status": "ok", "start_ns": NOW - 40 * SECOND}
        | {"kind": "all_reduce", "bytes": 4 if rank == 3 else 64, **hang._seat("world", rank)}
        for rank in range(4)
    ]
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("stalled", [3])


def test_a_root_that_has_left_a_call_in_which_the_others_hang(tmp_path):
    hang = Hang(4)
    hang.call([0, 1, 2])
    hang.enqueued["world", 3] = 7
    row = {"rank": 3, "seq": 7, "kind": "broadcast", "peer": 3, "status": "ok"}
    hang.records["collectives"] = [row | hang._seat("world", 3)]
    verdict = with_finished(hang, {3: 7}).judge(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("stalled", [3])
    assert not findings(verdict, "all_entered")
