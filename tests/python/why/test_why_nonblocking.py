"""Slow and healthy jobs whose calls are posted, tagged or received from any source."""

import random

import pytest

from rankscope import open_run
from rankscope.analysis.report import build_report
from rankscope.analysis.why import MinLateness
from support.runs import write_run
from why.why_scenes import (
    MS,
    SECOND,
    START,
    Mpi,
    findings,
    halo,
    judge,
    lockstep,
    rank_two_by,
    ranks,
    work_queue,
)


@pytest.fixture
def why(tmp_path):
    def run(tables, **options):
        return judge(write_run(tmp_path / str(len(list(tmp_path.iterdir()))), **tables), **options)

    return run


def work(slow=(), factor=1.5, jitter=0.05):
    noise = random.Random(3)
    return lambda rank, _: 10 * (factor if rank in slow else 1) * noise.lognormvariate(0, jitter)


@pytest.mark.parametrize("slow", [[], [2]])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"reduce": True},
        {"rendezvous": True},
        {"tag": lambda step: step},
        {"size": 9},
        {"steps": 12},
    ],
    ids=lambda layout: next(iter(layout), "plain"),
)
def test_a_halo_exchange(why, layout, slow):
    verdict = why(halo(work(slow), **layout).tables())
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow" if slow else "healthy", slow)


def test_a_halo_exchanges_lateness_is_that_of_a_step(why):
    tables = halo(work([2], jitter=0), tag=lambda step: step, rendezvous=True).tables()
    verdict = why(tables)
    assert ranks(verdict.waiting) == [0, 1, 3]
    late = findings(verdict, "late_rank")[0].data
    assert late["late_per_call_ns"] == pytest.approx(5 * MS, rel=0.05)
    assert why(tables, min_lateness=MinLateness(call_ns=4 * MS)).verdict == "slow"
    assert why(tables, min_lateness=MinLateness(call_ns=6 * MS)).verdict == "healthy"


def test_one_wait_for_several_calls_hides_no_lesser_culprit(why):
    job = halo(lambda rank, _: {1: 20, 4: 16}.get(rank, 10), size=6)
    assert ranks(why(job.tables()).culprits) == [1, 4]


def test_without_clocks_a_halo_exchange_is_not_called_healthy(why):
    verdict = why({"collectives": halo(work([2])).rows})
    assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])


@pytest.mark.parametrize("slow", [[], [2]])
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "layout",
    [{}, {"size": 3}, {"size": 24, "tasks": 900}, {"master": 2.5}, {"tag": lambda task: task}],
    ids=["plain", "two_workers", "many_workers", "busy_master", "tag_a_task"],
)
def test_a_master_and_its_workers(why, layout, dynamic, slow):
    verdict = why(work_queue(work(slow, 2, jitter=0.2), dynamic=dynamic, **layout).tables())
    if slow and dynamic and layout.get("size") == 24:  # 22 others take over half of its tasks.
        assert verdict.losses[0].share == pytest.approx(0.5 / 23, abs=0.005)
        assert verdict.losses[0].ranks == slow
        slow = []
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow" if slow else "healthy", slow)


def test_workers_that_take_over_a_slow_ones_tasks_do_not_wait(why):
    verdict = why(work_queue(work([2], 3, jitter=0)).tables())
    assert ranks(verdict.waiting) == [0]
    late = findings(verdict, "late_rank")[0].data
    assert late["late_per_call_ns"] == pytest.approx(20 * MS, rel=0.05)


def test_a_worker_so_slow_that_it_does_three_tasks(why):
    assert ranks(why(work_queue(work([2], 10), tasks=55).tables()).culprits) == [2]


@pytest.mark.parametrize(("master", "blamed"), [(4, []), (30, [0])])
def test_a_master_is_blamed_only_when_its_workers_mostly_wait(why, master, blamed):
    assert ranks(why(work_queue(work(), master=master).tables()).culprits) == blamed


@pytest.mark.parametrize("slow", [[], [2]])
def test_serial_phases_at_both_ends_are_no_lateness(why, slow):
    job = Mpi(4)
    job.meet("barrier")
    job.now[0] += 1000
    job.meet("broadcast")
    halo(work(slow, 2), steps=150, job=job)
    job.now[0] += 1000
    job.meet("barrier")
    job.now[0] += 9000
    job.meet("teardown")
    assert ranks(why(job.tables()).culprits) == slow


def test_a_slow_rank_of_a_job_that_is_mostly_calls_in_most_phases(why):
    job, pace = Mpi(4), work([2], 3)
    for _ in range(2):
        halo(pace, steps=30, reduce=True, job=job)
        for _ in range(200):
            job.now = [now + pace(rank, 0) / 100 for rank, now in enumerate(job.now)]
            job.meet("all_to_all", transfer=7)
    assert ranks(why(job.tables()).culprits) == [2]


@pytest.mark.parametrize(("one_host", "blamed"), [(True, [2]), (False, [])])
def test_a_rank_that_is_held_up_in_sends_that_were_received(why, one_host, blamed):
    job = Mpi(4)
    for _ in range(50):
        sent = [now + 5 for now in job.now]
        for rank, start in enumerate(sent):
            job.row(
                rank, "send", start, start + (20 if rank == 2 else 0.1), None, (rank + 1) % 4, 0
            )
        for rank in range(4):
            job.recv(rank, (rank - 1) % 4, 0, sent[rank - 1] + 0.1)
    clock = {"clock_id": "boot", "clock_base_ns": 0} if one_host else {}
    sources = [{"ranks": [rank], **clock} for rank in range(4)]
    assert ranks(why({**job.tables(), "sources": sources}).culprits) == blamed


@pytest.mark.parametrize("slow", [[], [3]])
def test_a_loop_of_reductions_whose_leaves_run_ahead(why, slow):
    job, pace = Mpi(5), work(slow, 2)
    for step in range(40):
        ready = [now + pace(rank, step) for rank, now in enumerate(job.now)]
        for rank, start in enumerate(ready):
            job.row(rank, "reduce", start, (start if rank else max(ready)) + 0.01, peer=0)
    job.meet("teardown")
    verdict = why(job.tables())
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow" if slow else "healthy", slow)


@pytest.mark.parametrize("slow", [[], [4]])
@pytest.mark.parametrize("tagged", [False, True], ids=["collectives", "tags"])
def test_teams_that_meet_only_at_the_end(why, tagged, slow):
    job, pace = Mpi(9), work(slow, 2)
    for step in range(40):
        for team in (range(3), range(3, 6), range(6, 9)):
            ready = {rank: job.now[rank] + pace(rank, step) for rank in team}
            end = max(ready.values()) + 0.01
            for place, rank in enumerate(team):
                if tagged:
                    job.row(rank, "send", ready[rank], end, None, team[(place + 1) % 3], 0)
                    job.row(rank, "recv", ready[rank], end, None, team[place - 1], 0)
                else:
                    seat = {"comm": "team", "comm_id": f"team{team[0]}", "comm_rank": place}
                    job.row(rank, "all_reduce", ready[rank], end, comm_size=3, **seat)
    job.meet("barrier")
    verdict = why(job.tables())
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow" if slow else "healthy", slow)
    if slow:
        assert verdict.blocking[0].kind != "barrier"
        late = findings(verdict, "late_rank")[0].data
        assert late["late_per_call_ns"] == pytest.approx(10 * MS, rel=0.1)


def test_set_up_is_no_steady_work_and_leaves_no_gap(why):
    job = Mpi(4)
    for _ in range(8):
        job.now[0] += 100
        job.meet("setup")
    for step in range(40):
        job.now = [now + 10 for now in job.now]
        job.meet("setup" if step % 2 else "all_reduce")
    job.now[0] += 5000
    job.meet("teardown")
    verdict = why(job.tables())
    assert verdict.verdict == "healthy"
    assert not findings(verdict, "dropped_rows")


@pytest.mark.parametrize("status", ["ok", "cancelled"])
def test_a_listener_thread_hides_no_work(why, status):
    job = halo(work([2]))
    for rank, end in enumerate(job.now):
        job.row(rank, "recv", 0, end, peer=0, tag=99, status=status, seq=None)
    assert ranks(why(job.tables()).culprits) == [2]


def posted_early(tables):
    """Each call is posted 90 ms before its thread comes to wait for it."""
    for row in tables["collectives"]:
        row["blocked_ns"] = row["duration_ns"]
        row["start_ns"] -= 90 * MS
        row["duration_ns"] += 90 * MS
    return tables


def test_only_the_blocked_part_of_a_collective_is_waiting(tmp_path):
    with open_run(write_run(tmp_path, **posted_early(lockstep(late=rank_two_by(50))))) as run:
        report = build_report(run)
    assert ranks(report.why.culprits) == [2]
    split = findings(report.why, "split")[0].data
    assert (split["transfer_ns"], split["waiting_ns"]) == (40 * 4 * 5 * MS, 40 * 3 * 50 * MS)
    [calls] = report.collectives
    assert calls.time.total_ns == split["transfer_ns"] + split["waiting_ns"]
    assert calls.busbw_gb_per_s is None


def test_a_nonblocking_collective_is_slow_only_where_a_thread_waits_for_it(why):
    tables = posted_early(lockstep(transfer=lambda step: 60 if step >= 20 else 5))
    assert why(tables).losses[0].pattern == "slow_transfer"
    hidden = posted_early(lockstep())
    for row in hidden["collectives"][:80]:
        row["start_ns"] += 80 * MS
        row["duration_ns"] -= 80 * MS
    assert why(hidden).verdict == "healthy"


def test_a_cancelled_call_is_no_failure(tmp_path):
    row = {"rank": 0, "kind": "recv", "start_ns": START, "duration_ns": 60 * SECOND}
    with open_run(write_run(tmp_path, collectives=[{**row, "status": "cancelled"}])) as run:
        report = build_report(run)
    assert (report.collectives[0].failed, report.why.culprits) == (0, [])


@pytest.mark.parametrize(("noted", "blamed"), [([2], []), ([0, 1, 2, 3], []), ([1], [2])])
def test_lateness_that_may_be_unseen_waiting_is_not_blamed(why, noted, blamed):
    notes = {"unseen MPI one-sided calls": "a window was made"}
    sources = [{"ranks": [rank], "notes": notes} for rank in noted]
    verdict = why({**lockstep(late=rank_two_by(50)), "sources": sources})
    assert verdict.verdict == ("slow" if blamed else "inconclusive")
    assert ranks(verdict.culprits) == blamed
    assert findings(verdict, "unseen_waits")[0].ranks == ([1] if blamed else [2])
    assert blamed or "rank 2 may wait for others unseen, in MPI one-sided calls" in verdict.reason
