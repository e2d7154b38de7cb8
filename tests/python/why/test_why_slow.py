import random

import pytest

from rankscope.analysis.why import MinLateness
from support.runs import source_of, write_run
from support.simulated_job import Job, simulate
from why.why_scenes import MS, SECOND, START, clocks, findings, judge, lockstep, rank_two_by, ranks

OFFSETS = [0, 2 * SECOND, -2 * SECOND, 11_560 * MS]


@pytest.fixture
def why(tmp_path):
    def run(tables, **options):
        return judge(write_run(tmp_path / str(len(list(tmp_path.iterdir()))), **tables), **options)

    return run


def simulated(**fields):
    return simulate(Job(**fields))[0]


def test_the_last_to_arrive_is_blamed_and_the_others_time_is_waiting(why):
    verdict = why(lockstep(late=rank_two_by(50), offsets=OFFSETS))
    assert verdict.verdict == "slow"
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([2], [0, 1, 3])
    assert verdict.reason == (
        "The job lost 32% (1.95 s) because rank 2 spends 50.0 ms more than its peers in `load`"
        " each step."
    )
    assert findings(verdict, "split")[0].data == {
        "calls": 40,
        "transfer_ns": 40 * 4 * 5 * MS,
        "waiting_ns": 40 * 3 * 50 * MS,
    }
    awaited = findings(verdict, "awaited")[0].data
    assert (awaited["op"], awaited["origins"]) == ("op-1", ["route"])
    assert awaited["waited_ns"] == 40 * 50 * MS
    assert [(call.comm, call.kind) for call in verdict.blocking] == [("world", "all_reduce")]


@pytest.mark.parametrize("late", [0, 50])
@pytest.mark.parametrize("slow_link", [False, True])
def test_a_late_rank_slow_transfer_both_and_neither(why, late, slow_link):
    def transfer(step):
        return 60 if slow_link and step >= 20 else 5

    verdict = why(lockstep(late=rank_two_by(late), transfer=transfer))
    assert verdict.verdict == ("slow" if late or slow_link else "healthy")
    assert ranks(verdict.culprits) == ([2] if late else [])
    slowed = [
        (e.data["call_ns"], e.data["usual_call_ns"]) for e in findings(verdict, "slow_transfer")
    ]
    assert slowed == [(60 * MS, 5 * MS)] * slow_link


def test_transfer_that_was_always_slower_than_on_like_communicators(why):
    rows, communicators = [], []
    for group in range(4):
        for row in lockstep(size=2, transfer=lambda _, g=group: 50 if g == 3 else 5)["collectives"]:
            rows.append({**row, "rank": 2 * group + row["rank"], "comm_id": str(group)})
            if row["seq"] == 1:
                keys = ("rank", "comm", "comm_id", "comm_rank", "comm_size")
                communicators.append({key: rows[-1][key] for key in keys})
    verdict = why({"collectives": rows, "communicators": communicators})
    assert [evidence.ranks for evidence in findings(verdict, "slow_transfer")] == [[6, 7]]


def test_larger_messages_are_not_slower_transfer(why):
    tables = lockstep(transfer=lambda step: 60 if step >= 20 else 5)
    for row in tables["collectives"]:
        row["bytes"] *= 12 if row["seq"] > 20 else 1
    assert why(tables).verdict == "healthy"


def test_warm_up_is_neither_lateness_nor_slow_transfer(why):
    tables = lockstep(
        late=lambda rank, step: 900 * (rank == 1 and step < 5),
        transfer=lambda step: 300 if step < 5 else 5,
    )
    verdict = why(tables)
    assert verdict.verdict == "healthy"
    assert findings(verdict, "passing_lateness")[0].ranks == [1]


def test_one_long_pause_hides_no_lateness(why):
    tables = lockstep(late=lambda rank, step: 50 * (rank == 2) + 600_000 * (step == 20))
    assert ranks(why(tables).culprits) == [2]


def test_heavy_jitter_accuses_no_one(why):
    noise = random.Random(1)
    verdict = why(lockstep(late=lambda *_: noise.expovariate(1 / 60)))
    assert (verdict.losses[0].pattern, verdict.culprits) == ("rotating", [])


def test_lateness_that_began_lately_or_comes_every_few_calls(why):
    lately = why(lockstep(late=lambda rank, step: 50 * (rank == 2 and step >= 28)))
    assert ranks(lately.culprits) == [2]
    assert findings(lately, "late_rank")[0].data["recent_only"]
    now_and_then = why(lockstep(late=lambda rank, step: 300 * (rank == 2 and step % 8 == 0)))
    assert ranks(now_and_then.culprits) == [2]


@pytest.mark.parametrize(
    ("minimum", "blamed"),
    [
        (MinLateness(), []),
        (MinLateness(share=0.03), [2]),
        (MinLateness(call_ns=4 * MS), [2]),
        (MinLateness(call_ns=6 * MS), []),
    ],
)
def test_the_minimum_is_stated_and_can_be_changed(why, minimum, blamed):
    verdict = why(lockstep(late=rank_two_by(5)), min_lateness=minimum)
    assert ranks(verdict.culprits) == blamed
    assert blamed or str(minimum) in verdict.reason


def test_last_narrows_the_time(why):
    tables = lockstep(steps=100, late=lambda rank, step: 50 * (rank == 2 and step < 70))
    assert ranks(why(tables).culprits) == [2]
    assert why(tables, last_ns=3 * SECOND).verdict == "healthy"


def test_waiting_is_followed_to_its_root(why):
    verdict = why(simulated(tensor=4, pipeline=4, data=4, late={21: 0.5}, bound_ns=None))
    assert ranks(verdict.culprits) == [21]
    assert len(verdict.waiting) == 63


def test_a_lesser_culprit_behind_a_greater_one(why):
    assert ranks(why(simulated(tensor=4, late={0: 2, 1: 0.3})).culprits) == [0, 1]


def test_a_heavier_stage_is_no_fault_and_hides_no_straggler(why):
    layout = {"tensor": 2, "pipeline": 4, "data": 2, "stage_work": (1, 1, 1, 1.6), "jitter": 0.01}
    verdict = why(simulated(**layout, world_all_reduce=True))
    assert verdict.verdict == "healthy"
    assert findings(verdict, "uneven_work")[0].ranks == [12, 13, 14, 15]
    assert ranks(why(simulated(**layout, late={13: 0.3})).culprits) == [13]


def test_a_rank_with_little_to_do_does_not_make_its_partner_late(why):
    assert why(simulated(pipeline=1, data=4, late={3: -0.5}, late_once_a_step=False)).culprits == []


def test_calls_that_overlap_compute_do_not_make_a_waiter_a_root(why):
    """Ranks 0 and 1 share `tp`, as do 2 and 3. `dp` starts early and runs beside the compute."""
    rows = []
    for step in range(20):
        for rank in range(4):
            tp_arrival = 40 if rank == 0 else 10
            tp_end = 41 if rank < 2 else 11
            for comm, comm_id, comm_rank, start, end in (
                ("tp", f"tp{rank // 2}", rank % 2, tp_arrival, tp_end),
                ("dp", f"dp{rank % 2}", rank // 2, tp_end + 1, 45),
                ("tp", f"tp{rank // 2}b", rank % 2, tp_end + 10, tp_end + 30),
                ("dp", f"dp{rank % 2}b", rank // 2, max(tp_end + 11, 45), 100),
            ):
                row = {"rank": rank, "comm": comm, "comm_id": comm_id, "comm_rank": comm_rank}
                row |= {"comm_size": 2, "seq": step + 1, "kind": "all_reduce", "status": "ok"}
                times = {"start_ns": (100 * step + start) * MS, "duration_ns": (end - start) * MS}
                rows.append(row | times)
    assert ranks(why({"collectives": rows}).culprits) == [0]


def test_a_pipeline_of_sends_is_judged_by_arrival_times(why):
    layout = {"tensor": 1, "pipeline": 8, "data": 1, "late": {5: 0.5}}
    assert ranks(why(simulated(**layout)).culprits) == [5]
    assert ranks(why(simulated(**layout, ranks_a_process=8, bound_ns=None)).culprits) == [5]
    for bound_ns, cause in ((None, "not measured"), (SECOND, "good only to 1.00 s")):
        verdict = why(simulated(**layout, bound_ns=bound_ns))
        assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])
        assert "cannot be told" in verdict.reason
        assert cause in verdict.reason


@pytest.mark.parametrize("late", [0, 50])
def test_without_calibration_rooted_calls_are_not_ranked(why, late):
    verdict = why(lockstep(late=rank_two_by(late), kind="broadcast", offsets=OFFSETS))
    assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])
    assert findings(verdict, "clocks")


def test_with_offsets_and_drift_the_truth_is_inside_the_bound(tmp_path):
    tables = lockstep(late=rank_two_by(50), kind="reduce", offsets=OFFSETS)
    for row in tables["collectives"]:
        row["start_ns"] += (row["start_ns"] - START) * 50 // 10**6 * (row["rank"] == 2)
    write_run(tmp_path, **tables, clocks=clocks(OFFSETS, 200_000))
    awaited = findings(judge(tmp_path), "awaited")[0]
    assert awaited.ranks == [2]
    per_call, bound = awaited.data["waited_ns"] / 40, awaited.data["clock_bound_ns"]
    assert per_call <= 50 * MS <= per_call + 2 * bound < 55 * MS


def test_groups_are_matched_through_their_calls(why):
    tables = lockstep(late=rank_two_by(50), offsets=OFFSETS)
    calls = []
    for row in tables["collectives"]:
        shared = {"rank": row["rank"], "group": row["seq"], "comm_id": "1", "seq": row["seq"]}
        calls.append({**shared, "kind": "send", "peer": (row["rank"] + 1) % 4, "origin": "pack"})
        calls.append({**shared, "kind": "recv", "peer": (row["rank"] - 1) % 4, "origin": "pack"})
        row.update(kind="group", group=row["seq"], seq=None)
    verdict = why({**tables, "group_calls": calls, "clocks": clocks(OFFSETS, 100_000)})
    assert ranks(verdict.culprits) == [2]
    assert findings(verdict, "awaited")[0].data["origins"] == ["pack"]


@pytest.mark.parametrize(
    ("steps", "outcome"), [(1, "inconclusive"), (4, "inconclusive"), (5, "slow")]
)
def test_few_calls(why, steps, outcome):
    verdict = why(lockstep(steps=steps, late=rank_two_by(50)))
    assert verdict.verdict == outcome
    assert outcome == "slow" or "too few" in verdict.reason.lower()


def test_dropped_rows_do_not_look_like_work(why):
    noise = random.Random(2)
    tables = lockstep(steps=200, transfer=lambda step: 400)
    rows = tables["collectives"]
    few = [row for row in rows if row["rank"] != 1 or noise.random() > 0.15]
    assert why({"collectives": few}).verdict == "healthy"
    many = [row for row in rows if row["rank"] != 1 or noise.random() > 0.5]
    verdict = why({"collectives": many})
    assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])
    assert "rank 1 were dropped" in verdict.reason


def test_a_few_dropped_long_waits_accuse_no_one(why):
    rows = lockstep(late=lambda rank, step: 2000 * (rank == 2 and step % 2))["collectives"]
    kept = [row for row in rows if row["rank"] != 1 or row["seq"] not in (6, 16, 26, 36)]
    assert ranks(why({"collectives": kept}).culprits) == [2]


def test_a_dropped_last_call_is_no_work(why):
    tables = simulated(tensor=2, pipeline=4, data=2, steps=10, microbatches=1, dropped=0)
    rows = tables["collectives"].to_pylist()
    rows.remove([row for row in rows if (row["rank"], row["kind"]) == (0, "recv")][-1])
    tables["sources"][0]["dropped"] = {"ring_full": 1}
    assert why(tables | {"collectives": rows}).losses == []


def test_ranks_that_kept_different_windows(why):
    rows = lockstep(steps=60)["collectives"]
    kept = [row for row in rows if 3 * row["rank"] < row["seq"] < 60 - 2 * row["rank"]]
    assert why({"collectives": kept}).verdict == "healthy"


def test_a_member_with_no_rows_rules_out_healthy(why):
    rows = [row for row in lockstep(late=rank_two_by(50))["collectives"] if row["rank"] != 2]
    verdict = why({"collectives": rows})
    assert verdict.verdict == "inconclusive"
    assert findings(verdict, "missing_members")


def test_a_silent_rank_is_never_healthy(why):
    silent = {"ranks": [3], "state": "silent", "last_heard_ns": START}
    verdict = why({**lockstep(), "sources": [silent]})
    assert verdict.verdict == "inconclusive"
    assert verdict.reason == "Rank 3 is silent, unknown since 2025-01-15 08:00:00 UTC."


def test_calls_of_different_attempts_never_meet(tmp_path):
    first = lockstep(late=rank_two_by(50))["collectives"]
    second = [{**row, "source": source_of(row["rank"] + 10)} for row in lockstep()["collectives"]]
    sources = [{"source": source_of(rank + 10), "attempt": 1} for rank in range(4)]
    write_run(tmp_path, collectives=first + second, sources=sources)
    assert judge(tmp_path).verdict == "healthy"
    assert ranks(judge(tmp_path, attempt=0).culprits) == [2]


def test_a_pass_or_a_wait_as_the_reason(why):
    tables = {"collectives": lockstep(late=rank_two_by(50))["collectives"]}
    extra = [(rank, (100 + 2000 * (rank == 2)) * MS) for rank in range(4)]
    passes = [{"rank": rank, "name": "route", "self_ns": ns} for rank, ns in extra]
    assert "pass `route`" in why({**tables, "passes": passes}).reason
    waits = [{"rank": r, "name": "staging", "kind": "wait", "total_ns": ns} for r, ns in extra]
    verdict = why({**tables, "counters": waits})
    assert "wait `staging`" in verdict.reason
    assert findings(verdict, "longer_wait")[0].data["peers_ns"] == 100 * MS


def test_a_throttled_gpu_and_a_saturated_link(why):
    gpu, nic = [], []
    for rank in range(4):
        for second in range(5):
            reading = {"source": "monitor", "host": f"n{rank}", "time_ns": START + second * SECOND}
            throttle = "hw_thermal" if rank == 2 else "none"
            gpu.append({**reading, "uuid": f"GPU-{rank}", "throttle": throttle})
            rates = {"rx_bytes_per_s": 99.0 if rank == 2 else 9.0, "link_bytes_per_s": 100.0}
            nic.append({**reading, "interface": "ib0", "kind": "rdma", **rates})
    sources = [{"ranks": [rank], "host": f"n{rank}"} for rank in range(4)]
    sources.append({"source": "monitor", "role": "monitor", "state": "silent"})
    verdict = why({**lockstep(late=rank_two_by(50)), "gpu": gpu, "nic": nic, "sources": sources})
    assert "its GPU is throttled" in verdict.reason
    assert [e.data["reasons"] for e in findings(verdict, "gpu_throttled")] == ["hw_thermal"]
    assert [e.data["host"] for e in findings(verdict, "link_saturated")] == ["n2"]
    assert not findings(verdict, "unknown_since")
