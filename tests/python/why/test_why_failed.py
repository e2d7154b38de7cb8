"""Who went first, for endings whose times no real process can be made to keep."""

import pytest

from rankscope import open_run
from rankscope.analysis.why import find_stall
from rankscope.store.job_notes import ENDED_BADLY, INTERRUPTED, JobNote
from rankscope.store.writer import RunWriter
from support.runs import source_of, write_run
from why.why_scenes import MS, NOW, SECOND, Hang, findings, judge, lockstep, rank_two_by, ranks

KILL, TERM, SEGV = ({"state": "died", "signal": f"SIG{name}"} for name in ("KILL", "TERM", "SEGV"))
ERROR, DONE = {"state": "closed", "exit_code": 1}, {"state": "closed", "exit_code": 0}
ABORT = TERM | {"notes": {"MPI": "this rank called MPI_Abort"}}
SILENT = {"state": "silent"}


class Ends(Hang):
    """Times are in milliseconds from `NOW`, until which every rank was at work."""

    def __init__(self, *endings):
        super().__init__(len(endings), age=0)
        for rank, (how, at) in enumerate(endings):
            at_ns = NOW + int(at * MS)
            times = {
                "heartbeat_ns": at_ns,
                "last_heard_ns": at_ns,
                "progress_ns": min(NOW, at_ns) - 1,
            }
            self.sources[rank] |= times | ({} if how is SILENT else {"ended_ns": at_ns}) | how

    def row(self, table, rank, start, end, **fields):
        times = {"start_ns": NOW + int(start * MS), "duration_ns": int((end - start) * MS)}
        self.records.setdefault(table, []).append({"rank": rank, **times, **fields})

    def call_fails(self, rank, at, since=-1, kind="all_reduce"):
        self.enqueued["world", rank] = 7
        call = {"kind": kind, "seq": 7, "status": "failed", **self._seat("world", rank)}
        self.row("collectives", rank, since, at, **call)

    def verdict(self, path, notes=(), **options):
        self.write(path)
        with RunWriter(path, sync=False) as writer:
            writer.notes.update({k: str(JobNote(what, NOW + at * MS)) for k, what, at in notes})
        return judge(path, **options)


@pytest.mark.parametrize(
    ("endings", "culprits"),
    [
        pytest.param([(KILL, 10), (KILL, 0), (KILL, 11), (KILL, 12)], [1], id="10_ms_later"),
        pytest.param([(KILL, 9), (KILL, 0), (KILL, 30), (KILL, 55)], [], id="one_slow_kill"),
        pytest.param([(TERM, 0), (SEGV, 1), (TERM, 0), (TERM, 1)], [1], id="a_tie"),
        pytest.param([(TERM, 0), (TERM, 1), (ABORT, 30), (TERM, 2)], [2], id="abort_ends_last"),
        pytest.param([(KILL, 0), (KILL, 1), (TERM, 20), (TERM, 20)], [0, 1], id="two_victims"),
        pytest.param([(TERM, 0), (TERM, 40), (TERM, 90), (KILL, 30_000)], [], id="scancel"),
        pytest.param([(TERM, 0), (TERM, 1000), (TERM, 1001)], [0], id="one_terminated"),
        pytest.param([(ERROR, 0), (ERROR, 30), (ERROR, 200)], [], id="the_same_error"),
        pytest.param([(SILENT, -700), (ERROR, 0), (SILENT, -200)], [1], id="no_black_box"),
        pytest.param([(DONE, 0), (DONE, 1), (KILL, 900)], [2], id="the_last_one"),
    ],
)
def test_the_order_of_endings(tmp_path, endings, culprits):
    verdict = Ends(*endings).verdict(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", culprits), verdict.reason


@pytest.mark.parametrize(
    "endings",
    [
        pytest.param([(DONE, 0), (DONE, 60_000)], id="at_different_times"),
        pytest.param([(SILENT, 0), (SILENT, 300)], id="the_collector_stopped"),
        pytest.param([(SILENT, 0), (SILENT, 9000)], id="both_left_with_no_goodbye"),
        pytest.param([(DONE, 0), (DONE, 1), (TERM, 100)], id="a_server_that_is_ended_last"),
    ],
)
def test_endings_that_are_no_failure(tmp_path, endings):
    assert Ends(*endings).verdict(tmp_path).verdict != "failed"


def test_ranks_that_waited_for_a_killed_one_were_not_killed_with_it(tmp_path):
    job = Ends((KILL, 12), (KILL, 0), (KILL, 30), (KILL, 55))
    job.call([0, 2, 3], age=0.001)
    assert ranks(job.verdict(tmp_path).culprits) == [1]


@pytest.mark.parametrize(("waiting", "culprits"), [([0, 1, 3], [2]), ([0], [])])
def test_a_lost_rank_whose_peers_are_killed_at_once(tmp_path, waiting, culprits):
    job = Ends((KILL, 10), (KILL, 10), (SILENT, -600), (KILL, 11))
    job.call(waiting, age=0)
    verdict = job.verdict(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", culprits)


def test_a_call_that_is_given_up_at_a_good_end_is_no_failure(tmp_path):
    job = Ends((DONE, 10), (DONE, 0))
    job.call_fails(0, at=5, since=-1000)
    job.records["collectives"][0]["blocked_ns"] = 0
    assert job.verdict(tmp_path).verdict != "failed"


@pytest.mark.parametrize(("status", "culprits"), [(1, [1]), (195, [])])
def test_ranks_that_exit_inside_their_calls(tmp_path, status, culprits):
    job = Ends(*(({"state": "died", "exit_code": status}, at) for at in (80, 0, 85)))
    job.call([0, 2], age=0)
    assert ranks(job.verdict(tmp_path).culprits) == culprits


@pytest.mark.parametrize(("usual_ms", "culprits"), [(50, [1]), (2, [])])
def test_deaths_that_were_only_stamped_late(tmp_path, usual_ms, culprits):
    job = Ends((KILL, 16), (KILL, 0), (KILL, 16))
    for rank in range(3):
        job.row("spans", rank, -1 - usual_ms, -1, name="compute", status="ok")
        job.open(rank, "scope", "compute", age=0.001)
    assert ranks(job.verdict(tmp_path).culprits) == culprits


def test_a_helper_that_is_killed_is_no_failure(tmp_path):
    job = Ends((DONE, 500), (DONE, 500))
    job.sources["helper"] = job.sources[1] | KILL | {"source": "f" * 16, "exit_code": None}
    job.sources["helper"] |= {"ended_ns": NOW, "heartbeat_ns": NOW, "started_ns": NOW - 1}
    assert job.verdict(tmp_path).verdict != "failed"


@pytest.mark.parametrize(
    ("parent", "child_ms", "notes", "failed"),
    [
        pytest.param(DONE, -400, [], False, id="its_parent_works_on"),
        pytest.param(DONE, 400, [], True, id="nothing_follows"),
        pytest.param(ERROR, -400, [], True, id="its_parent_fails_too"),
        pytest.param(DONE, -400, [(ENDED_BADLY, "status 1", 900)], True, id="the_job_says_so"),
    ],
)
def test_a_child_that_exits_with_an_error(tmp_path, parent, child_ms, notes, failed):
    job = Ends((parent, 500), (ERROR, child_ms))
    job.members = {}
    for number, source in job.sources.items():
        source |= {"ranks": [], "started_ns": NOW - (2 - number) * SECOND}
    assert (job.verdict(tmp_path, notes).verdict == "failed") == failed


@pytest.mark.parametrize("how", [ERROR, TERM], ids=["exits", "is_ended_meanwhile"])
def test_a_rank_that_raised_is_gone_only_after_its_peers(tmp_path, how):
    job = Ends((ERROR, 100), (how, 900), (ERROR, 120), (TERM, 200))
    job.row("spans", 1, -30, 1, name="step", depth=0, thread=1, status="threw")
    job.row("spans", 1, -20, 0, name="load", depth=1, thread=1, status="threw")
    job.call_fails(0, at=50)
    job.call_fails(2, at=51)
    verdict = job.verdict(tmp_path)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([1], [0, 2])
    assert "in scope `load`, and 2 ranks were left waiting" in verdict.reason


def test_a_rank_whose_own_call_fails_goes_before_those_that_are_killed(tmp_path):
    job = Ends((KILL, 15), (ERROR, 5), (KILL, 15), (KILL, 16))
    job.call_fails(1, at=0)
    assert ranks(job.verdict(tmp_path).culprits) == [1]


@pytest.mark.parametrize(("absent", "culprits"), [([], []), ([1], [1])])
def test_calls_that_fail_while_every_rank_is_there(tmp_path, absent, culprits):
    job = Ends(*((TERM, 400) if rank in absent else (ERROR, 100 + rank) for rank in range(3)))
    for rank in set(range(3)) - set(absent):
        job.call_fails(rank, at=rank, since=-5000)
    verdict = job.verdict(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", culprits)


def after_nccl(error):
    return ERROR | {"notes": {"NCCL set-up error": error}}


@pytest.mark.parametrize(
    ("kind", "error"), [("setup", ' with NCCL\'s "system error"'), ("all_reduce", "")]
)
def test_a_failed_call_is_not_open_and_a_set_up_has_its_error(tmp_path, kind, error):
    job = Ends((after_nccl("system error"), 10), (TERM, 1000))
    job.call_fails(0, at=0, kind=kind)
    verdict = job.verdict(tmp_path)
    call = f"{kind} #7 on `world` (id id-world)"
    assert verdict.reason == f"Rank 0 exited with status 1 after {call} failed{error}."
    [first] = findings(verdict, "went_first")
    assert first.text.endswith(f"; failed: {call}.") and "open" not in first.text
    assert len(findings(verdict, "nccl_error")) == bool(error)


@pytest.mark.parametrize("last", ["invalid usage", "remote error"])
def test_a_set_up_that_fails_on_every_rank(tmp_path, last):
    errors = ["invalid usage", "invalid usage", last]
    job = Ends(*((after_nccl(error), 100) for error in errors))
    for rank in range(3):
        job.call_fails(rank, at=rank, since=-5000, kind="setup")
    verdict = job.verdict(tmp_path)
    same = last == "invalid usage"
    assert ('after 5.00 s with NCCL\'s "invalid usage" while' in verdict.reason) == same
    found = [(e.data["error"], e.ranks) for e in findings(verdict, "nccl_error")]
    assert found == ([(last, [0, 1, 2])] if same else [("invalid usage", [0, 1]), (last, [2])])


def test_a_watchdog_that_ends_a_hang_leaves_it_stalled(tmp_path):
    job = Ends(({"state": "died", "signal": "SIGABRT"}, 0), (TERM, 50), (TERM, 50))
    job.open(1, "scope", "load", age=600)
    job.call([0, 2], age=600)
    for source in job.sources.values():
        source["progress_ns"] = NOW - 600 * SECOND
    verdict = job.verdict(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("stalled", [1])
    assert findings(verdict, "ended")[0].text.startswith("In the end: Rank 0 crashed with SIGABRT")


@pytest.mark.parametrize(("last_done", "expected"), [(-60_000, "stalled"), (-5, "failed")])
def test_ctrl_c_takes_hung_ranks_out_of_their_scopes(tmp_path, last_done, expected):
    interrupted = {"state": "closed", "notes": {"exception": "KeyboardInterrupt"}}
    job = Ends((interrupted, 100), (interrupted, 120))
    for rank in (0, 1):
        job.row("spans", rank, -62_000, -61_500, name="train", step=8, depth=0, status="ok")
        job.row("spans", rank, -61_000, 0, name="save", step=9, depth=0, status="threw")
        job.row("spans", rank, -60_500, last_done, name="shard", step=9, depth=1, status="ok")
    verdict = job.verdict(tmp_path)
    assert (verdict.verdict, verdict.culprits) == (expected, [])


def test_a_spare_rank_that_waited_for_long_makes_no_stall_of_a_crash(tmp_path):
    job = Ends((TERM, 10), (SEGV, 0), (TERM, 10))
    job.call([0], "barrier", age=600, blocked=1)
    verdict = job.verdict(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [1])


def test_a_lost_node_is_named_with_the_age_of_what_is_known(tmp_path):
    job = Ends((TERM, 0), (TERM, 0), (SILENT, -30_000), (SILENT, -30_400))
    job.call([0, 1], age=29.5)
    job.open(2, "scope", "forward", age=31)
    for rank in (2, 3):
        job.sources[rank]["host"] = "node1"
    verdict = job.verdict(tmp_path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [2, 3])
    assert (
        "last heartbeat, 30.0 s before the job's last, it was in scope `forward`" in verdict.reason
    )


@pytest.mark.parametrize(("bound_ms", "culprits"), [(0.1, [1]), (200, [])])
def test_other_hosts_clocks_are_allowed_for(tmp_path, bound_ms, culprits):
    job = Ends((KILL, 0), (KILL, 5020), (KILL, 5040), (KILL, 5041))
    job.sources[0] |= {"host": "node1", "ended_ns": NOW + 41 * MS}
    job.records["clocks"] = [
        {
            "source": source_of(rank),
            "time_ns": NOW,
            "offset_ns": offset,
            "bound_ns": int(bound_ms * MS),
        }
        for rank, offset in ((0, 0), (1, 5 * SECOND))
    ]
    assert ranks(job.verdict(tmp_path).culprits) == culprits


def test_what_run_saw_of_the_job(tmp_path):
    silent = Ends((SILENT, 0), (SILENT, 300))
    verdict = silent.verdict(tmp_path / "failed", [(ENDED_BADLY, "status 137", 900)])
    assert (verdict.verdict, verdict.culprits) == ("failed", [])
    assert "who went first cannot be told" in verdict.reason

    job = Ends((ERROR, 20), (TERM, 2000))
    verdict = job.verdict(tmp_path / "cancelled", [(INTERRUPTED, "SIGINT", 0)])
    assert verdict.reason == "The job was ended by SIGINT, so no rank is to blame."
    verdict = job.verdict(tmp_path / "ended_by_its_script", [(INTERRUPTED, "SIGTERM", 30)])
    assert ranks(verdict.culprits) == [0]


@pytest.mark.parametrize(
    ("how", "expected"), [(SILENT, "inconclusive"), (SILENT, "failed"), (TERM, "failed")]
)
@pytest.mark.parametrize("age", [8, 0.5])
def test_a_hang_that_is_ended_just_under_the_limit(tmp_path, how, expected, age):
    job = Ends(*[(how, 0)] * 3)
    job.open(1, "scope", "load", age=age)
    job.call([0, 2], age=age)
    for source in job.sources.values():
        source["progress_ns"] = NOW - int(age * SECOND)
    verdict = job.verdict(tmp_path, [(ENDED_BADLY, "status 143", 900)] * (expected == "failed"))
    assert (verdict.verdict, verdict.culprits) == (expected, [])
    assert [found.ranks for found in findings(verdict, "last_wait")] == [[1]] * (age > 2)
    assert ("Rank 1 has been in scope `load` for 8" in verdict.reason) == (age > 2)


def test_a_slow_job_that_is_cancelled_stays_slow(tmp_path):
    sources = list(Ends(*[(TERM, 0)] * 4).sources.values())
    verdict = judge(write_run(tmp_path, sources=sources, **lockstep(late=rank_two_by(50))))
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow", [2])
    assert findings(verdict, "ended")


def test_a_failure_is_a_hang_only_while_ranks_wait(tmp_path):
    for age, hangs in ((1, False), (30, True)):
        job = Ends((SILENT, 0), (SEGV, -1000 * age))
        job.call([0], "recv", peer=1, tag=0, seq=1, blocked=1, thread=101, age=age)
        with open_run(job.write(tmp_path / str(age))) as run:
            assert bool(find_stall(run)) == hangs
