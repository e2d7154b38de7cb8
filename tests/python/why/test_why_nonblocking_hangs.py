"""Hangs among calls that are posted, tagged or received from any source, and in set-up."""

import pytest

from rankscope import open_run
from rankscope.analysis.why import find_stall
from why.why_scenes import NOW, SECOND, Hang, findings, judge, ranks


class MpiHang(Hang):
    def wait(self, rank, kind, peer=None, tag=None, seq=None, **fields):
        """A call on the main thread, which waits for it unless `blocked` is 0."""
        fields = {"blocked": 1, "started": None, "thread": 101 + rank, **fields}
        self.call([rank], kind, seq=seq, peer=peer, tag=tag, **fields)

    def done(self, rank, kind, peer, tag, seq, age=40):
        row = {"rank": rank, "kind": kind, "peer": peer, "tag": tag, "seq": seq, "status": "ok"}
        row |= {"start_ns": NOW - age * SECOND, **self._seat("world", rank)}
        self.records.setdefault("collectives", []).append(row)

    def exchange(self, rank, seq, kinds=("recv", "send"), **fields):
        """Its part in a ring's halo exchange."""
        for peer in ((rank - 1) % len(self.sources), (rank + 1) % len(self.sources)):
            for kind in ("recv", "send"):
                self.done(rank, kind, peer, 0, seq - 1)
                if kind in kinds:
                    self.wait(rank, kind, peer, 0, seq, **fields)


def assert_blames(verdict, culprits, waiting):
    assert verdict.verdict == "stalled"
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == (culprits, waiting)
    assert not findings(verdict, "cycle") + findings(verdict, "all_entered")


@pytest.mark.parametrize("posted", [(), ("recv",), ("recv", "send")])
def test_a_rank_hung_in_a_halo_exchange(tmp_path, posted):
    hang = MpiHang(6)
    hang.exchange(2, 10, posted, blocked=0)
    for rank, ahead in ((0, 1), (1, 0), (3, 0), (4, 1), (5, 2)):
        hang.exchange(rank, 10 + ahead)
    verdict = hang.judge(tmp_path)
    assert_blames(verdict, [2], [0, 1, 3, 4, 5])
    assert findings(verdict, "only_posted" if "send" in posted else "never_enqueued")


def test_a_posted_call_is_no_stall_and_has_arrived(tmp_path):
    hang = MpiHang(3)
    hang.wait(0, "all_reduce", seq=7, blocked=0)
    assert hang.judge(tmp_path / "posted").verdict == "idle"
    hang.wait(1, "all_reduce", seq=7)
    assert_blames(hang.judge(tmp_path / "awaited"), [2], [1])


def test_a_stall_is_as_old_as_the_wait(tmp_path):
    hang = MpiHang(2)
    hang.wait(0, "all_reduce", seq=7, progress_ns=NOW - 2 * SECOND)
    assert hang.judge(tmp_path).verdict != "stalled"


@pytest.mark.parametrize("others", ["ask_for_work", "finalize", "exited"])
def test_a_hung_worker_of_an_any_source_master(tmp_path, others):
    hang = MpiHang(4)
    hang.wait(0, "recv")
    for worker in (1, 3):
        if others == "ask_for_work":
            hang.wait(worker, "recv", peer=0)
        elif others == "finalize":
            hang.wait(worker, "teardown", seq=7)
        else:
            hang.sources[worker]["state"] = "closed"
    verdict = hang.judge(tmp_path)
    assert_blames(verdict, [2], [0] if others == "exited" else [0, 1, 3])
    assert "rank 0's recv on `world` (id id-world) from any source" in verdict.reason
    assert [link.data["on"] for link in findings(verdict, "waiting") if link.ranks == [0]] == [[2]]


def test_a_master_whose_polling_was_just_interrupted_still_waits(tmp_path):
    hang = MpiHang(3)
    hang.wait(0, "recv", progress_ns=NOW - SECOND // 20)
    hang.wait(1, "teardown", seq=7)
    assert_blames(hang.judge(tmp_path), [2], [0, 1])


def test_a_hung_worker_after_the_job_was_killed(tmp_path):
    hang = MpiHang(3)
    hang.wait(0, "recv")
    hang.sources[1]["progress_ns"] = NOW  # Its teardown returned as the job fell apart.
    assert_blames(judge(hang.write(tmp_path, "closed")), [2], [0])


def test_a_hung_master(tmp_path):
    hang = MpiHang(3)
    hang.wait(1, "recv", peer=0)
    hang.wait(2, "send", peer=0, tag=1, seq=4)
    assert_blames(hang.judge(tmp_path), [0], [1, 2])


def test_a_master_that_no_one_can_send_to_is_in_a_cycle(tmp_path):
    hang = MpiHang(3)
    hang.wait(0, "recv")
    hang.wait(1, "recv", peer=0)
    hang.wait(2, "teardown", seq=7)
    assert findings(hang.judge(tmp_path), "cycle")[0].ranks == [0, 1, 2]


@pytest.mark.parametrize("call", [{"kind": "recv"}, {"kind": "teardown", "seq": 7}])
def test_waiting_for_a_message_or_the_end_while_others_work_is_no_stall(
    tmp_path, monkeypatch, call
):
    hang = MpiHang(3)
    hang.wait(0, **call)
    hang.sources[1]["progress_ns"] = NOW
    with open_run(hang.write(tmp_path)) as run:
        queries, sql = [], run.sql
        monkeypatch.setattr(run, "sql", lambda *args: queries.append(args[0]) or sql(*args))
        assert find_stall(run) is None
    assert not any("collectives" in query for query in queries)


@pytest.mark.parametrize(
    ("last_call_age", "hung", "blamed"),
    [(1, [], []), (30, [], [1, 2]), (1, [3], [3])],
    ids=["at_work", "busy_without_calls", "beside_a_hung_rank"],
)
def test_a_spare_rank_waits_in_a_barrier_for_a_team(tmp_path, last_call_age, hung, blamed):
    hang = MpiHang(3 + len(hung))
    hang.wait(0, "barrier", seq=7)
    for rank, kind in ((1, "send"), (2, "recv")):
        hang.done(rank, kind, 3 - rank, 0, 1, age=last_call_age)
        hang.sources[rank]["progress_ns"] = NOW
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict == "stalled", ranks(verdict.culprits)) == (bool(blamed), blamed)


@pytest.mark.parametrize("state", ["silent", "closed"])
def test_a_rank_that_was_at_work_when_it_went_is_not_excused(tmp_path, state):
    hang = MpiHang(2)
    hang.wait(0, "barrier", seq=7)
    hang.done(1, "send", 0, 0, 1, age=34)
    hang.fall_silent(1, ago=33)
    hang.sources[1]["state"] = state
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits), ranks(verdict.waiting)) == (
        "failed",
        [1],
        [0],
    )


@pytest.mark.parametrize("age", [33.5, 500], ids=["seen_in_rows", "seen_in_heartbeats"])
def test_listener_threads_are_no_stall_and_hide_no_hang(tmp_path, age):
    hang = MpiHang(3)
    for rank in range(3):
        hang.wait(rank, "recv", tag=9, thread=500 + rank, age=age)
        hang.done(rank, "send", (rank + 1) % 3, 0, 1, age=33)
    assert hang.judge(tmp_path / "computing").verdict != "stalled"
    hang.wait(0, "all_reduce", seq=7)
    hang.wait(2, "all_reduce", seq=7)
    assert_blames(hang.judge(tmp_path / "hung"), [1], [0, 2])


@pytest.mark.parametrize("sent", [1, 33], ids=["other_series", "same_series"])
@pytest.mark.parametrize("buffered", [False, True])
def test_a_receive_for_another_tag_than_was_sent(tmp_path, sent, buffered):
    hang = MpiHang(3)
    hang.wait(1, "recv", peer=0, tag=2, seq=1)
    hang.wait(2, "teardown", seq=7)
    if buffered:
        hang.done(0, "send", 1, sent, 1)
        hang.wait(0, "teardown", seq=7)
    else:
        hang.wait(0, "send", peer=1, tag=sent, seq=1)
    verdict = hang.judge(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([0, 1], [2])
    [tags] = findings(verdict, "other_tags")
    assert (tags.data["tag"], tags.data["sent_tags"]) == (2, [sent])
    assert "because rank 1 expects tag 2 on `world`" in verdict.reason
    assert f"while rank 0 sent it tag {sent}," in verdict.reason


def test_a_receive_may_offer_more_room_than_the_message_needs(tmp_path):
    hang = MpiHang(2)
    hang.wait(0, "send", peer=1, tag=0, seq=1, bytes=8)
    hang.wait(1, "recv", peer=0, tag=0, seq=1, bytes=16)
    verdict = hang.judge(tmp_path)
    assert (verdict.verdict, verdict.culprits) == ("stalled", [])


@pytest.mark.parametrize(
    ("size", "listed", "culprit"), [(4, True, 2), (4, False, 2), (5, True, 2), (5, False, None)]
)
def test_a_member_that_has_not_come_to_a_set_up(tmp_path, size, listed, culprit):
    hang = MpiHang(size)
    hang.members["world"] = [0, 1, 2, 3]
    hang.open(2, "scope", "load")
    for rank in (0, 1, 3):
        hang.wait(rank, "setup", seq=1)
    tables = hang.tables()
    tables["communicators"] = [
        row if listed else {**row, "members": None}
        for row in tables["communicators"]
        if row["rank"] != 2
    ]
    hang.tables = lambda: dict(tables)
    verdict = hang.judge(tmp_path)
    assert_blames(verdict, [culprit], [0, 1, 3])
    assert "has not come to the set-up of a communicator, setup #1 on `world`" in verdict.reason
    assert ("scope `load`" in verdict.reason) == (culprit == 2)


def test_a_culprit_that_may_be_waiting_unseen(tmp_path):
    hang = Hang(2)
    hang.call([0])
    hang.sources[1]["notes"] = {"unseen MPI one-sided calls": "a window was made"}
    verdict = hang.judge(tmp_path)
    assert verdict.verdict == "stalled"
    assert verdict.reason.endswith("But rank 1 may wait for others unseen, in MPI one-sided calls.")
