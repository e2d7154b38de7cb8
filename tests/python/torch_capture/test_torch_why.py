"""What `why` says of real PyTorch jobs, whose rank 1 has a fault."""

import json
import re

import pytest
from torch_jobs import JOBS, PYTHON, captured_environment, job_environment, needs_torch, torchrun

from support.collecting import rankscope, status_of, wait_until
from support.toolchain import ROOT
from why.why_scenes import findings, judge, ranks

pytestmark = needs_torch
FAULTS = ["none", "loader", "gc", "recompile"]


def why(folder, *flags):
    return json.loads(rankscope("why", folder, "--json", *flags).stdout or "{}")


def culprits(verdict):
    return [culprit["rank"] for culprit in verdict["culprits"]]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory, build_dir):
    folder = tmp_path_factory.mktemp("faults")
    command = [PYTHON, JOBS / "faults.py", folder, *FAULTS]
    flags = ["--capture", "torch", "--out", folder / "run"]
    done = rankscope("run", *flags, "--", *command, env=job_environment(build_dir))
    assert done.returncode == 0, done.stderr
    assert [source.state for source in status_of(folder / "run").sources] == ["closed"] * 8
    return {fault: why(folder / "run", "--attempt", n) for n, fault in enumerate(FAULTS)}


def test_a_healthy_job_accuses_no_one(verdicts):
    assert culprits(verdicts["none"]) == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("loader", "more than its peers in `dataloader`"),
        ("gc", "more than its peers in `gc`"),
        ("recompile", "recompiling `scale` (len(options) == 4)"),
    ],
)
def test_a_late_rank_is_blamed_with_its_reason(verdicts, fault, words):
    verdict = verdicts[fault]
    assert (verdict["verdict"], culprits(verdict)) == ("slow", [1]), verdict
    assert words in verdict["reason"]


def test_a_hung_rank_is_named_while_it_hangs(processes, build_dir, tmp_path, out):
    collector = processes.collector(out)
    environment = captured_environment(build_dir, endpoint=collector.endpoint)
    job = processes.start([PYTHON, JOBS / "faults.py", tmp_path, "hang"], environment)

    def stalled_in(function):
        verdict = why(out, "--stalled-after", "1s")
        reason = verdict.get("reason", "")
        return f"`{function}` (" in reason and "; rank 0 is in" in reason and verdict

    try:
        reading = wait_until(lambda: stalled_in("__getitem__"), seconds=180)
        print(end="x", file=job.popen.stdin, flush=True)
        verdict = wait_until(lambda: stalled_in("hold_the_gil"))
    finally:
        job.finish()
    for found, function in ((reading, "__getitem__"), (verdict, "hold_the_gil")):
        assert found["verdict"] == "stalled" and "dataloader" in found["reason"]
        assert re.sub(r":\d+", "", found["reason"]).endswith(
            f" Rank 1 is in `{function}` (faults.py), reading a pipe;"
            " rank 0 is in `backward` from `train` (faults.py)."
        )
    assert culprits(verdict) == [1]
    assert [(call["comm"], call["kind"]) for call in verdict["blocking"]] == [
        ("default_pg", "all_reduce")
    ]


def test_the_rank_that_failed_is_named_and_not_the_peers_that_noticed(build_dir, tmp_path, out):
    expected = {
        "kill": "in scope `augment` of step 5",
        "raise": "Rank 1 raised ValueError in scope `augment` of step 5",
        "mismatch": "rank 1 called all_reduce of 16 bytes as int32",
    }
    command = [PYTHON, JOBS / "failures.py", tmp_path, *expected]
    flags = ["--capture", "torch", "--out", out]
    done = rankscope("run", *flags, "--", *command, env=job_environment(build_dir))
    assert done.returncode == 0, done.stderr
    for attempt, words in enumerate(expected.values()):
        verdict = judge(out, attempt=attempt)
        assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [1]), verdict
        assert words in verdict.reason
    [first] = findings(judge(out, attempt=1), "went_first")
    assert re.search(r"its ValueError: a bad sample \(failures\.py:\d+\)", first.text)


def test_the_example(build_dir, out):
    command = torchrun(ROOT / "examples/train.py")
    flags = ["--capture", "torch", "--out", out]
    done = rankscope("run", *flags, "--", *command, env=job_environment(build_dir))
    assert done.returncode == 0, done.stderr
    verdict = why(out)
    assert (culprits(verdict), "`dataloader`" in verdict["reason"]) == ([1], True), verdict
