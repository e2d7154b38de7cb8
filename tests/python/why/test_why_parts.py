"""A run that is judged in parts gets the verdict that it would get whole."""

import random

import pytest

from rankscope import open_run
from rankscope.analysis.why import diagnose
from rankscope.analysis.why.loss.step_times import StepTimes
from support.runs import write_run
from why.training import FAULTS, Training
from why.why_scenes import Mpi, findings, judge, ranks


@pytest.fixture
def why(tmp_path, monkeypatch):
    def run(tables, part_rows, **options):
        monkeypatch.setenv("RANKSCOPE_PART_ROWS", str(part_rows))
        verdict = judge(write_run(tmp_path / "run", **tables), **options)
        assert len(list((tmp_path / "run").glob("digests/**/*why*"))) > 1
        return verdict

    return run


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_with_its_ranks_span_and_cost(why, name):
    span, fault, who, culprits = FAULTS[name]
    job = Training(**{span: fault})
    verdict = why(job.tables(), 1100)
    loss, pattern = verdict.losses[0], name.replace(",", "").split()[0]
    assert (verdict.verdict, loss.pattern, loss.ranks) == ("slow", pattern, who)
    assert (loss.span, ranks(verdict.culprits)) == (None if span == "transfer" else span, culprits)
    assert verdict.lost.share == pytest.approx(job.true_share(), abs=0.03)
    assert verdict.lost.ns == sum(loss.ns for loss in verdict.losses)
    assert verdict.reason.startswith(f"The job lost {verdict.lost.share:.0%} (")


def test_a_healthy_job_loses_nothing_and_its_steps_are_all_shown(why, tmp_path):
    job = Training(steps=400, numbered=False)
    verdict = why(job.tables(), 1600)
    assert (verdict.verdict, verdict.losses) == ("healthy", [])
    steps = StepTimes.in_verdict(verdict)
    assert 0.95 * job.wall_ns < steps.wall_ns < job.wall_ns
    assert (steps.end_ns, len(steps.end_ns)) == (sorted(steps.end_ns), 120)
    assert judge(tmp_path / "run") == verdict  # From the digests that were kept.


@pytest.mark.parametrize(("span", "pattern"), [("compute", "drift"), ("transfer", "slow_transfer")])
def test_a_slowing_that_is_too_gentle_for_any_one_part(why, span, pattern):
    job = Training(steps=800, **{span: lambda _, step: 20 * step / 800})
    verdict = why(job.tables(), 1600)
    [loss] = verdict.losses
    assert (loss.pattern, loss.span) == (pattern, span if pattern == "drift" else None)
    assert (loss.share, verdict.culprits) == (pytest.approx(job.true_share(), abs=0.04), [])


def test_steps_that_come_to_move_more_are_no_drift(why):
    tables = Training(steps=400, compute=lambda _, step: 40 * (step >= 200)).tables()
    for call in tables["collectives"]:
        call["bytes"] <<= call["step"] >= 200
    assert why(tables, 1600).verdict == "healthy"


@pytest.mark.parametrize("step", [100, 397])
def test_a_hang_that_ended_is_counted_once_though_cuts_go_through_it(why, step):
    job = Training(steps=400, load=lambda r, s: 60_000 * (r == 3 and s == step))
    verdict = why(job.tables(), 1600)
    [loss] = verdict.losses
    assert (loss.pattern, loss.ns) == ("pauses", pytest.approx(60e9, rel=0.01))
    assert "rank 3 stopped once" in verdict.reason
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([3], [0, 1, 2])


def test_rare_stops_that_come_to_another_rank_in_each_part_blame_no_one(why):
    order = random.Random(2).sample(range(8), 8)
    job = Training(8, steps=400, gc=lambda r, s: 900 * (s % 50 == 30 and r == order[s // 50]))
    verdict = why(job.tables(), 2000)
    assert [(loss.pattern, loss.span) for loss in verdict.losses] == [("rotating", "gc")]
    assert (verdict.culprits, verdict.lost.share) == (
        [],
        pytest.approx(job.true_share(8), abs=0.03),
    )


def test_a_late_rank_that_another_joins_for_a_while_is_one_cause(why):
    job = Training(steps=400, load=lambda r, s: 25 * (r == 2 or (r == 3 and 150 < s < 250)))
    loss = why(job.tables(), 1600).losses[0]
    assert (loss.pattern, loss.ranks) == ("steady_rank", [2])


def test_an_expected_span_is_meant_in_every_part(why):
    job = Training(steps=400, save=lambda r, s: 900 * (r == 0 and s % 150 == 70))
    verdict = why(job.tables(), 1600, expect=["save"])
    assert (verdict.verdict, [loss.expected for loss in verdict.losses]) == ("healthy", [True])
    assert not findings(verdict, "unknown_span")


def test_parts_with_too_few_steps_are_judged_together(why):
    job = Training(load=lambda rank, _: 25 * (rank == 2))
    verdict = why(job.tables(), 100)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow", [2])
    assert verdict.lost.share == pytest.approx(job.true_share(), abs=0.02)


def test_calls_that_differ_in_an_early_part(why):
    tables = Training(steps=400).tables()
    tables["collectives"][4 * 30 + 1]["bytes"] = 8
    verdict = why(tables, 1600)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [1])
    assert verdict.blocking[0].seq == 31


def test_a_run_with_much_that_cannot_be_judged_is_not_called_healthy(why):
    tables = Training(steps=400).tables()
    tables["collectives"] = [c for c in tables["collectives"] if c["rank"] or c["step"] < 150]
    verdict = why(tables, 1600)
    assert verdict.verdict == "inconclusive"
    assert "could not be judged" in verdict.reason


@pytest.mark.parametrize("behind", [0, 1])
def test_ranks_that_a_cut_leaves_at_different_exchanges_of_a_step(tmp_path, behind):
    job, noise = Mpi(2), random.Random(1)
    for exchange in range(400):
        job.now = [now + (10 * noise.gauss(1, 0.02) if exchange % 4 == 0 else 0) for now in job.now]
        arrivals = [job.send(rank, 1 - rank, 1) for rank in (0, 1)]
        for rank in (0, 1):
            job.recv(rank, 1 - rank, 1, arrivals[1 - rank])
    del job.rows[-2 + behind], job.rows[-3 + behind]
    with open_run(write_run(tmp_path, **job.tables()), until_ns=1 << 62) as run:
        assert diagnose(run).losses == []


def test_drops_are_judged_as_they_are_now_and_not_as_the_digests_saw_them(why, tmp_path):
    tables = Training().tables() | {"sources": [{"ranks": [1], "dropped": {"ring_full": 3}}]}
    [found] = findings(why(tables, 800), "dropped_rows")
    assert found.text == "3 rows dropped, few enough to allow for."
    path = write_run(tmp_path / "run", sources=[{"ranks": [1], "dropped": {"ring_full": 900}}])
    verdict = judge(path)
    assert (verdict.verdict, findings(verdict, "dropped_rows")[0].ranks) == ("inconclusive", [1])
