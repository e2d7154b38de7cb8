"""Each pattern of lost time, held against a twin of the job that lacks the fault."""

import json
import random

import numpy as np
import pytest

from rankscope.analysis.why.loss.step_times import StepTimes
from rankscope.model.steps import find_repeats, numbered_steps
from support.runs import source_of, write_run
from support.simulated_job import Job, simulate
from why.training import FAULTS, Training, in_turn
from why.why_scenes import MS, SECOND, START, Mpi, findings, judge, ranks


@pytest.fixture
def why(tmp_path):
    def run(tables, **options):
        return judge(write_run(tmp_path / str(len(list(tmp_path.iterdir()))), **tables), **options)

    return run


@pytest.mark.parametrize("numbered", [True, False], ids=["step", "repeats"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_with_its_ranks_span_and_cost(why, name, numbered):
    span, fault, who, culprits = FAULTS[name]
    job = Training(numbered=numbered, **{span: fault})
    verdict = why(job.tables())
    [loss] = verdict.losses
    pattern = name.replace(",", "").split()[0]
    assert (verdict.verdict, loss.pattern, loss.ranks) == ("slow", pattern, who)
    assert (loss.span, ranks(verdict.culprits)) == (None if span == "transfer" else span, culprits)
    assert verdict.lost.share == pytest.approx(job.true_share(), abs=0.02)
    assert verdict.reason.startswith(f"The job lost {verdict.lost.share:.0%} (")


@pytest.mark.parametrize(
    ("steps", "late", "ms", "pattern"),
    [
        (16, range(6, 10), 400, "episode"),
        (16, range(6, 9), 20, "episode"),
        (24, (5, 9, 17), 20, "pauses"),
    ],
)
@pytest.mark.parametrize("who", [[1], [2, 5]])
def test_ranks_that_are_always_the_late_ones_do_not_rotate(why, steps, late, ms, pattern, who):
    job = Training(8, steps=steps, load=lambda rank, step: ms * (rank in who and step in late))
    loss = why(job.tables()).losses[0]
    assert (loss.pattern, loss.ranks, loss.span) == (pattern, who, "load")
    assert loss.share == pytest.approx(job.true_share(8), abs=0.03)


OFTEN = set(random.Random(5).sample(range(10, 120), 40))


@pytest.mark.parametrize(
    ("steps", "long", "span", "pattern"),
    [
        (120, OFTEN, "load", "pauses"),
        (120, OFTEN, "transfer", "slow_transfer"),
        (16, (4, 5, 9, 13), "load", "pauses"),
        (16, (4, 5, 9, 13), "transfer", "slow_transfer"),
        (12, range(5, 9), "load", "drift"),
        (12, range(5, 9), "transfer", "slow_transfer"),
    ],
)
def test_steps_that_are_long_for_all_ranks(why, steps, long, span, pattern):
    job = Training(steps=steps, **{span: lambda rank, step: 100 * (step in long)})
    verdict = why(job.tables())
    [loss] = verdict.losses
    assert (verdict.verdict, loss.pattern, verdict.culprits) == ("slow", pattern, [])
    assert loss.share == pytest.approx(job.true_share(), abs=0.03)


@pytest.mark.parametrize(
    ("numbered", "long"),
    [(True, range(3, 120, 4)), (False, OFTEN), (True, set(range(10, 120)) - OFTEN)],
    ids=["a rhythm", "no step", "most steps"],
)
def test_long_steps_that_may_be_other_work_are_said_and_not_counted(why, numbered, long):
    job = Training(numbered=numbered, load=lambda rank, step: 100 * (step in long))
    verdict = why(job.tables())
    [said] = findings(verdict, "long_steps")
    assert said.data["share"] + verdict.lost.share == pytest.approx(job.true_share(), abs=0.03)
    assert said.data["share"] > verdict.lost.share


@pytest.mark.parametrize("seed", range(3))
def test_batches_whose_size_varies_for_all_ranks_alike_are_no_loss(why, seed):
    sizes = random.Random(seed).choices(range(60), k=120)
    verdict = why(Training(compute=lambda rank, step: sizes[step]).tables())
    assert (verdict.verdict, findings(verdict, "long_steps")) == ("healthy", [])


def test_two_ranks_that_take_turns(why):
    job = Training(2, gc=lambda rank, step: 40 * (rank == step % 2))
    [loss] = why(job.tables()).losses
    assert (loss.pattern, loss.span) == ("rotating", "gc")
    assert loss.share == pytest.approx(job.true_share(2), abs=0.02)


@pytest.mark.parametrize(("every", "ms"), [(1, 40), (15, 200)])
def test_ranks_that_chance_hits_more_often_are_not_blamed(why, every, ms):
    turn = in_turn(3, size=48)
    job = Training(48, gc=lambda rank, step: ms * bool(turn(rank, step) and step % every == 0))
    verdict = why(job.tables())
    assert ([(x.pattern, x.span) for x in verdict.losses], verdict.culprits) == (
        [("rotating", "gc")],
        [],
    )
    assert verdict.lost.share == pytest.approx(job.true_share(48), abs=0.03)


def test_uneven_batches_cost_what_equal_ones_would_win(why):
    noise = random.Random(4)
    job = Training(8, compute=lambda *_: noise.uniform(0, 80))
    [loss] = why(job.tables()).losses
    share = 1 - Training(8, compute=lambda *_: 40).wall_ns / job.wall_ns
    assert (loss.pattern, loss.share) == ("rotating", pytest.approx(share, abs=0.04))


def test_a_rhythm_that_was_always_there_is_no_drift(why):
    job = Mpi(4)
    for step in range(600):
        job.now = [now + 2 + 8 * (step % 10 == 9) for now in job.now]
        job.meet("all_reduce")
        for row in job.rows[-4:]:
            row["step"] = step
    assert why(job.tables()).losses == []


@pytest.mark.parametrize("growth", [0, 0.6])
@pytest.mark.parametrize("period", [3, 5, 8])
def test_a_drift_shows_where_a_rare_call_draws_the_next_steps_work_forward(why, period, growth):
    def job(growth):
        def work_ms(rank, step):
            return {0: 400, 1: 0}.get(step % period, 200) * (1 + growth * step / 120)

        made = Training(solve=work_ms)
        for call in made.calls:
            call["bytes"] <<= 2 * (call["step"] % period == 0)
        return made

    drifting = job(growth)
    verdict = why(drifting.tables())
    assert [loss.pattern for loss in verdict.losses] == (["drift"] if growth else [])
    assert verdict.lost.share == pytest.approx(1 - job(0).wall_ns / drifting.wall_ns, abs=0.03)


def test_a_checkpoint_between_a_gather_and_a_barrier(why):
    """The span of the gather ends where the next call begins, which is not in the middle of one."""
    job, spans = Mpi(4), []
    for step in range(60):
        job.now = [now + 40 for now in job.now]
        job.meet("all_reduce")
        if step % 20 == 15:
            job.meet("all_gather", transfer=100)
            gathers = job.rows[-4:]
            job.now[0] += 600
            job.meet("barrier")
            for row in gathers + job.rows[-4:]:
                times = {key: row[key] for key in ("rank", "start_ns", "duration_ns")}
                spans.append(times | {"name": "save", "depth": 0})
    [loss] = why(job.tables() | {"spans": spans}).losses
    assert (loss.pattern, loss.ranks) == ("pauses", [0])


def test_an_expected_span_may_hold_nothing_but_a_call(why):
    tables = Training(transfer=lambda _, step: 900 * (step % 30 == 20)).tables()
    tables["spans"] += [
        {key: call[key] for key in ("rank", "start_ns", "duration_ns")} | {"name": "gather"}
        for call in tables["collectives"]
        if call["step"] % 30 == 20
    ]
    verdict = why(tables, expect=["gather"])
    assert (verdict.verdict, [loss.expected for loss in verdict.losses]) == ("healthy", [True])


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        (
            {"load": lambda r, s: 30 * (r == 1), "compute": lambda r, s: 25 * (r == 3)},
            "more than their peers in `load` or `compute` each step",
        ),
        ({"save": lambda r, s: 150 * (r == 0 and s % 3 == 2)}, "in `save` a step, on average"),
        ({"compute": lambda r, s: 45 * (40 <= s < 80)}, "for 40 steps every rank was slower"),
        ({"load": lambda r, s: 6000 * (s == 1)}, "first steps took 6.05 s, and count as warm-up"),
        ({"load": lambda r, s: 20_000 * (r == 1)}, "The job lost over 99% ("),
    ],
)
def test_the_headline_says_no_more_than_happened(why, faults, words):
    assert words in why(Training(**faults).tables()).reason


def test_spans_with_no_name_and_steps_with_no_time(why):
    tables = Training(load=FAULTS["steady_rank"][1]).tables()
    tables["spans"] = [span | {"name": None} for span in tables["spans"]]
    assert why(tables).reason.endswith("longer than its peers each step.")
    calls = [call | {"start_ns": START, "duration_ns": 0} for call in tables["collectives"]]
    assert why({"collectives": calls}).verdict == "inconclusive"


def test_an_episode_has_its_times(why):
    job = Training(compute=FAULTS["episode"][1])
    [loss] = why(job.tables()).losses
    ends = [call["start_ns"] + call["duration_ns"] for call in job.calls[::4]]
    assert (loss.from_ns, loss.to_ns) == (ends[39], ends[79])


def test_several_losses_add_up_with_the_largest_first(why):
    job = Training(load=FAULTS["steady_rank"][1], save=lambda r, s: 600 * (r == 0 and s % 40 == 30))
    verdict = why(job.tables())
    assert [(x.pattern, x.ranks, x.span) for x in verdict.losses] == [
        ("steady_rank", [2], "load"),
        ("pauses", [0], "save"),
    ]
    assert sum(loss.ns for loss in verdict.losses) == pytest.approx(verdict.lost.ns)
    assert verdict.lost.share == pytest.approx(job.true_share(), abs=0.02)
    assert "`load`" in verdict.reason and "`save`" in verdict.reason
    steps = StepTimes.in_verdict(verdict)
    assert steps.wall_ns - sum(steps.mended_ns) == pytest.approx(verdict.lost.ns, rel=1e-3)


def test_a_healthy_job_shows_what_it_lost(why):
    assert why(Training().tables()).lost.share == 0
    verdict = why(Training(load=lambda rank, _: 4 * (rank == 2)).tables())
    assert (verdict.verdict, verdict.culprits, verdict.losses[0].ranks) == ("healthy", [], [2])
    assert verdict.lost.share == pytest.approx(0.07, abs=0.01)


@pytest.mark.parametrize("name", ["pauses", "pauses of all", "steady_rank", "rotating"])
def test_an_expected_span_is_listed_and_no_fault(why, name):
    span, fault, *_ = FAULTS[name]
    job = Training(**{span: fault})
    verdict = why(job.tables(), expect=[span])
    assert (verdict.verdict, verdict.culprits, verdict.lost.ns) == ("healthy", [], 0)
    [loss] = verdict.losses
    assert (loss.pattern, loss.span, loss.expected) == (name.split()[0], span, True)
    assert loss.share == pytest.approx(job.true_share(), abs=0.02)


def test_an_expected_span_hides_no_fault_and_a_wrong_name_is_said(tmp_path, cli):
    job = Training(load=FAULTS["steady_rank"][1], save=FAULTS["pauses"][1])
    run = write_run(tmp_path, **job.tables())
    flags = "--json", "--expect", "save", "--expect", "it's"
    answer = json.loads(cli("why", run, *flags)[1])
    assert [party["rank"] for party in answer["culprits"]] == [2]
    assert [(x["span"], x["expected"]) for x in answer["losses"]] == [
        ("load", False),
        ("save", True),
    ]
    assert "--expect has no effect for `it's`" in answer["evidence"][-1]["text"]
    assert json.loads(cli("report", run, *flags)[1])["why"]["losses"] == answer["losses"]
    assert cli("why", run)[1].startswith("slow: the job lost ")


@pytest.mark.parametrize("untimed", [[0], [0, 1, 3]], ids=["one", "all"])
def test_an_untimed_wait_is_not_work(why, untimed):
    job = Training(untimed=untimed, load=FAULTS["steady_rank"][1])
    verdict = why(job.tables())
    assert (ranks(verdict.culprits), findings(verdict, "untimed_wait")[0].ranks) == ([2], untimed)
    assert verdict.lost.share == pytest.approx(job.true_share(), abs=0.02)


@pytest.mark.parametrize("timed", [[0], [0, 1, 3]])
def test_a_rank_with_no_spans_can_still_be_late(why, timed):
    tables = Training(load=FAULTS["steady_rank"][1]).tables()
    tables["spans"] = [span for span in tables["spans"] if span["rank"] in timed]
    verdict = why(tables)
    assert (ranks(verdict.culprits), verdict.losses[0].span) == ([2], None)


def test_work_beside_a_waiting_call_is_work(why):
    """As on a GPU: the call starts half-way through `compute`, and the step ends with both."""
    calls, spans, now = [], [], START
    for step in range(40):
        work = [60 * MS if rank == 2 else 40 * MS for rank in range(4)]
        end = now + 62 * MS
        for rank, ns in enumerate(work):
            gpu = {"rank": rank, "timer": "cuda_event"}
            spans.append(gpu | {"name": "compute", "start_ns": now, "duration_ns": ns})
            seat = {"comm_id": "1", "comm_rank": rank, "comm_size": 4, "kind": "all_reduce"}
            first_end = now + 31 * MS
            for seq, start, stop in (
                (2 * step + 1, now + ns // 2, first_end),
                (2 * step + 2, max(first_end, now + ns * 3 // 4), end),
            ):
                times = {"start_ns": start, "duration_ns": stop - start}
                calls.append(gpu | seat | times | {"seq": seq, "step": step})
        now = end
    verdict = why({"collectives": calls, "spans": spans})
    assert ranks(verdict.culprits) == [2]
    assert verdict.lost.share == pytest.approx(20 / 62, abs=0.02)


@pytest.mark.parametrize("late_ms", [(0, 1), (1, 1), (15, 1), (15, 0)], ids=str)
def test_a_span_that_waits_is_no_work_though_its_call_is_stamped_late(why, late_ms):
    """As in DDP over Gloo on a busy host: `backward` has ended when Gloo's thread ends the call."""
    calls, spans = [], []
    for step in range(30):
        end = START + step * 130 * MS
        for rank, waited_ms in enumerate([102, 2]):
            posted = end - (waited_ms + 1) * MS
            times = {"start_ns": posted - 3 * MS, "duration_ns": end - posted + 3 * MS}
            spans.append({"rank": rank, "name": "backward", "depth": 0} | times)
            seat = {"rank": rank, "comm_id": "1", "comm_rank": rank, "comm_size": 2}
            times = {"start_ns": posted, "duration_ns": end - posted + late_ms[rank] * MS}
            call = {"kind": "all_reduce", "seq": step + 1, "blocked_ns": waited_ms * MS}
            calls.append(seat | times | call | {"step": step})
    verdict = why({"collectives": calls, "spans": spans})
    assert ranks(verdict.culprits) == [1]
    assert verdict.lost.share == pytest.approx(100 / 130, abs=0.02)


@pytest.mark.parametrize(("data", "heavy"), [(2, [6, 7]), (1, [3])])
def test_a_heavy_stage_costs_what_spreading_it_would_win(why, data, heavy):
    def pipeline(*work):
        layout = {"tensor": 1, "pipeline": 4, "data": data, "jitter": 0.01, "dropped": 0}
        return simulate(Job(**layout, microbatches=8, stage_work=work, offset_ns=0))[0]

    def wall_ns(tables):
        return np.ptp(tables["collectives"]["start_ns"].to_numpy())

    uneven = pipeline(1, 1, 1, 2)
    verdict = why(uneven)
    first = verdict.losses[0]
    assert (first.pattern, first.ranks, verdict.culprits) == ("uneven_stages", heavy, [])
    assert first.share == pytest.approx(
        1 - wall_ns(pipeline(*[1.25] * 4)) / wall_ns(uneven), abs=0.05
    )


def test_a_fast_start_is_no_drift(why):
    assert why(Training(compute=lambda _, step: 30 * (step > 8)).tables()).losses == []


@pytest.mark.parametrize(("wait_share", "verdict"), [(0, "slow"), (0.5, "healthy")])
def test_a_crowded_host_explains_small_differences(why, wait_share, verdict):
    noise = random.Random(2)
    job = Training(compute=lambda *_: noise.uniform(0, 50))
    cpu = [
        {"source": source_of(rank), "time_ns": START + second * SECOND, "major_faults": 0}
        | {"cpu_ns": second * SECOND // 2, "cpu_wait_ns": round(second * SECOND * wait_share)}
        for rank in range(4)
        for second in range(10)
    ]
    found = why(job.tables() | {"cpu": cpu})
    assert (found.verdict, found.culprits) == (verdict, [])
    assert ("waited for a CPU 50% of the time" in found.reason) == bool(wait_share)


def test_ranks_that_take_turns_within_a_step(why):
    """Over a step their work is equal, as where tokens go to other experts in each layer."""
    job = Mpi(4)
    for step in range(30):
        for layer in range(4):
            job.now = [now + (20 if rank == layer else 10) for rank, now in enumerate(job.now)]
            job.meet("all_to_all")
        for row in job.rows[-16:]:
            row["step"] = step
    [loss] = why(job.tables()).losses
    assert (loss.pattern, loss.share) == ("rotating", pytest.approx(30 / 80, abs=0.01))


@pytest.mark.parametrize("calls", [3, 30])
def test_like_calls_after_one_long_stretch_of_work_are_one_step(why, calls):
    job = Mpi(4)
    for _ in range(20):
        job.now = [now + (80 if rank == 1 else 50) for rank, now in enumerate(job.now)]
        for _ in range(calls):
            job.now = [now + 0.05 for now in job.now]
            job.meet("all_reduce")
    verdict = why(job.tables())
    assert [(loss.pattern, loss.ranks) for loss in verdict.losses] == [("steady_rank", [1])]
    assert StepTimes.in_verdict(verdict).steps in (18, 19)


def test_a_long_step_that_makes_other_calls_is_other_work(why):
    job = Mpi(4)
    for step in range(200):
        job.now = [now + (60 if step % 20 == 19 else 10) for now in job.now]
        job.meet("all_to_all" if step % 20 == 19 else "all_reduce")
    assert why(job.tables()).verdict == "healthy"


def test_without_repeats_a_stop_is_not_told_from_a_serial_phase(why):
    job, noise = Mpi(4), random.Random(3)
    for call in range(300):
        job.now = [now + 10 + 2000 * (rank == 1 and call == 99) for rank, now in enumerate(job.now)]
        job.meet(noise.choice(["all_reduce", "all_gather", "all_to_all", "reduce_scatter"]))
    verdict = why(job.tables())
    assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])
    assert verdict.reason.startswith("Rank 1 now and then worked while the others waited")


def test_steps_are_numbered_through_a_count_that_starts_again():
    keys, ends = numbered_steps(np.array([0, 0, 1, 2, 1, 2, 0, 1]), np.arange(8))
    assert (np.all(np.diff(keys) > 0), ends.tolist()) == (True, [1, 2, 5, 6, 7])


def test_repeats_survive_a_call_that_is_added_now_and_then():
    symbols = np.array([call for n in range(40) for call in [1, 2, 2, 3] + [9] * (n % 10 == 5)])
    repeats = find_repeats([symbols], np.arange(symbols.size), symbols == 3)
    assert (repeats.period, repeats.last_calls.tolist()) == (
        4,
        np.flatnonzero(symbols == 3).tolist(),
    )


def test_an_expected_span_in_the_background_hides_no_fault(why):
    job = Training(load=FAULTS["steady_rank"][1])
    upload = {"rank": 2, "name": "upload", "thread": 9, "start_ns": START}
    job.spans.append(upload | {"duration_ns": job.wall_ns})
    assert ranks(why(job.tables(), expect=["upload"]).culprits) == [2]
