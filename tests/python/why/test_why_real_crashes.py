"""Who went first, with real processes. Each case is an attempt of one run."""

import json
import shlex
import signal

import pytest

from support.collecting import RANKSCOPE, environment, query, rankscope, wait_until
from why.why_scenes import SECOND, findings, judge, ranks

# The arguments of failing_job, and how rank 2 is said to have gone.
CRASHES = {
    "killed 10 2 30000": "was killed by SIGKILL",
    "killed fail 2 30000": "was killed by SIGKILL",
    "segv 10": "crashed with SIGSEGV in scope `risky` of step 6",
    "segv 2500": "crashed with SIGSEGV in scope `risky` of step 6",
    "abort fail": "crashed with SIGABRT in scope `risky` of step 6",
    "exit1 10": "exited with status 1 in scope `risky` of step 6",
    "exit1 fail": "exited with status 1 in scope `risky` of step 6",
    "exit0 100": "exited with status 0 early in scope `risky` of step 6",
}
CASES = [*CRASHES, "cancelled fail 2 30000", "none fail"]


@pytest.fixture(scope="module")
def folder(program, tmp_path_factory):
    folder, job = tmp_path_factory.mktemp("crashes") / "run", shlex.quote(program("failing_job"))
    script = "; ".join(f"RANKSCOPE_ATTEMPT={n} {job} {case}" for n, case in enumerate(CASES))
    done = rankscope("run", "--out", folder, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return folder


def how_is_known(folder):
    """Older kernels tell only a process's parent how it ended."""
    return query(folder, "SELECT count(signal) FROM sources")[0][0] > 0


@pytest.mark.parametrize("case", CRASHES)
def test_the_rank_that_went_first(folder, case):
    verdict = judge(folder, attempt=CASES.index(case), stalled_after_ns=2 * SECOND)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [2]), verdict
    if how_is_known(folder):
        assert verdict.reason.startswith(f"Rank 2 {CRASHES[case]}")
    if case.endswith(("fail", "2500")):
        assert ranks(verdict.waiting) == [0, 1, 3]
        assert verdict.blocking[0].kind == "all_reduce"


def test_ranks_that_are_cancelled_together_are_not_blamed(folder):
    verdict = judge(folder, attempt=CASES.index("cancelled fail 2 30000"))
    assert not findings(verdict, "went_first"), verdict


def test_ranks_that_finish_at_different_times_have_not_failed(folder):
    assert judge(folder).verdict != "failed"


def test_check_fails(folder, cli):
    status, out, _ = cli("why", folder, "--attempt", 2, "--check")
    assert (status, out[:14]) == (1, "failed: Rank 2")


def test_ctrl_c_blames_no_one(processes, program, out):
    command = [*RANKSCOPE, "run", "--out", out, "--", program("failing_job"), "steps", "wait"]
    run = processes.start(["env", "--default-signal=INT", *command])  # A background job ignores it.
    wait_until(lambda: (out / "spans.csv").exists() and query(out, "FROM spans LIMIT 1"))
    run.stop(signal.SIGINT, status=130)
    verdict = judge(out)
    assert not findings(verdict, "went_first")
    assert "The job was ended by SIGINT" in str(verdict)


def test_a_lost_rank_with_no_black_box(processes, program, out, tmp_path):
    """To a plain collector, a rank that is killed looks like one whose node is lost."""
    got = tmp_path / "verdict"
    flags = ["--stalled-after", "2s", "--on-stall", f"cat > {shlex.quote(str(got))}"]
    collector = processes.collector(out, *flags)
    command = [program("failing_job"), "killed", "wait", 2, 1_500_000]
    job = processes.start(command, environment(endpoint=collector.endpoint))
    wait_until(lambda: got.exists() and got.read_text().endswith("\n"))
    assert [party["rank"] for party in json.loads(got.read_text())["culprits"]] == [2]

    def failed():
        verdict = judge(out, stalled_after_ns=2 * SECOND)
        return verdict.verdict == "failed" and verdict

    verdict = wait_until(failed)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([2], [0, 1, 3])
    assert verdict.reason.startswith("Rank 2 is silent, unknown since")
    job.finish(status=1)
    collector.stop()
    assert ranks(judge(out).culprits) == [2]
