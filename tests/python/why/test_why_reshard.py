"""`why` on examples/reshard: real processes, a real collector and real faults."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from rankscope import open_run
from why.why_scenes import STALLED_AFTER_NS, findings, hanging, judge, ranks

JOBS = Path(__file__).resolve().parents[3] / "examples" / "reshard" / "jobs"


@pytest.fixture
def command(program, tmp_path):
    def build(*flags, job="tiny.json"):
        run = [sys.executable, "-m", "rankscope", "run", "--out", tmp_path / "run", "--"]
        return [*run, program("reshard"), JOBS / job, "--transport", "shm", *flags]

    return build


@contextmanager
def busy_cores():
    """Keeps the job to two cores, and a spinning process on each."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def test_a_slow_rank_is_blamed_alone(command, tmp_path):
    subprocess.run(command("--slow-rank", "2:20"), check=True, capture_output=True)
    verdict = judge(tmp_path / "run")
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow", [2]), verdict
    assert ranks(verdict.waiting) == [0, 1, 3]
    assert "`bookkeeping`" in verdict.reason
    assert findings(verdict, "awaited")[0].data["op"]


@pytest.mark.parametrize("job", ["tiny.json", "gpt2-small.json"])
def test_a_clean_run_on_busy_cores_blames_no_one(command, tmp_path, job):
    with busy_cores():
        subprocess.run(command(job=job), check=True, capture_output=True)
    verdict = judge(tmp_path / "run")
    assert verdict.culprits == [], verdict
    assert findings(verdict, "split")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_hung_rank_is_named_while_it_hangs_and_after_the_kill(command, tmp_path, ending):
    with hanging(command("--hang-rank", "1"), tmp_path / "run") as (live, process):
        assert (ranks(live.culprits), ranks(live.waiting)) == ([1], [0, 2, 3]), live
        assert live.reason.startswith("Rank 1 has been in scope `bookkeeping` for")
        if ending == signal.SIGKILL:
            with open_run(tmp_path / "run") as run:
                pids = [source.pid for source in run.status().sources]
            for pid in [process.pid, *pids]:
                with suppress(ProcessLookupError):
                    os.kill(pid, ending)
    dead = judge(tmp_path / "run", stalled_after_ns=STALLED_AFTER_NS)
    assert (dead.culprits, dead.waiting, dead.blocking) == (
        live.culprits,
        live.waiting,
        live.blocking,
    )
    assert "`bookkeeping`" in dead.reason


def test_a_hung_pass_names_the_coordinator(command, tmp_path):
    with hanging(command("--hang-pass", "pack"), tmp_path / "run") as (verdict, _):
        assert [(party.rank, party.role) for party in verdict.culprits] == [(None, "coordinator")]
        assert ranks(verdict.waiting) == [0, 1, 2, 3], verdict
        assert "has been in pass `pack` for" in verdict.reason
