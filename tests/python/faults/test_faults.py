"""A small part of the fault suite: one pair for each API. accuracy.py runs all of it."""

from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import pytest

from faults.cases import APIS, FAULTS, draw
from faults.record import Launcher
from faults.score import Score, misses, score, table
from rankscope.analysis.why.verdict import Loss, Lost, Verdict
from support import mpi


@pytest.mark.parametrize(
    ("seed", "api", "fault"),
    [(3, "cpp", "gc"), (16, "mpi", "hang_that_ended"), (14, "torch", "slow_span")],
)
def test_a_fault_is_found_and_its_twin_is_cleared(
    build_dir, tmp_path, monkeypatch, seed, api, fault
):
    case = draw(seed)
    assert (case.api, case.fault) == (api, fault)
    if api == "mpi":
        mpi.hooks(build_dir)
    if api == "torch" and find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    monkeypatch.setenv("PATH", mpi.path_with(build_dir))
    with closing(Launcher(build_dir, tmp_path, {api})) as launcher:
        launcher.record(case, tmp_path, takes=1)
    pair = score(tmp_path)

    # A busy machine adds losses of its own to both twins, and falsifies the share that their wall
    # times give. The time that the fault put in stays the same.
    def found_ns(verdict):
        truth = case.pattern, case.who, *case.right_spans
        return sum(x.ns for x in verdict.losses if (x.pattern, x.ranks, x.span) == truth)

    assert found_ns(pair.faulty) == pytest.approx(case.loss_ns, rel=0.5), pair.faulty
    assert found_ns(pair.healthy) < case.loss_ns / 4, pair.healthy
    assert pair.faulty.verdict == "slow"


def test_the_seeds_cover_each_pattern_in_each_api():
    cases = [draw(seed) for seed in range(1000, 1084)]
    assert len({(case.pattern, case.api) for case in cases[:21]}) == len(FAULTS) * len(APIS)
    assert {case.fault for case in cases} == {name for names in FAULTS.values() for name in names}


def test_each_wrong_part_of_an_answer_is_a_miss():
    case = draw(14)
    loss = Loss("steady_rank", 0.4, 1, case.who, case.spans[0], 0, 1, "")

    def scored(share=0.44, outcome="slow", **changes):
        verdict = Verdict(outcome, lost=Lost(share, 1), losses=[replace(loss, **changes), loss])
        return Score(case, 0.4, False, verdict, verdict)

    assert scored().wrong == [] and scored().false_alarm
    assert scored(share=0.34).wrong == ["share"]
    assert scored(outcome="healthy").wrong == ["slow"]
    assert scored(pattern="episode", ranks=[0, 1], span=None).wrong == ["pattern", "ranks", "span"]
    assert next(misses([scored(share=0.46)])).startswith("seed 14 misses share")
    *_, total = table([scored(), scored(share=0.3, outcome="healthy")])
    assert total.split() == ["all", "2", "1", "1", "2", "2", "2", "1", "-10.0", "1"]
