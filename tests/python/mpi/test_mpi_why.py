"""`why` on real MPI programs that know nothing of rankscope. The faulty rank is 2."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import mpi
from support.toolchain import call
from why.why_scenes import findings, hanging, judge, ranks

PROGRAMS = Path(__file__).parent / "programs"
JOBS = {
    "halo": ("halo", 8, 0),
    "halo_of_large_messages_and_a_sum": ("halo", 20_000, 1),
    "polled_halo": ("halo", 8, 0, "poll"),
    "static_queue": ("work_queue", 0),
    "dynamic_queue": ("work_queue", 1),
}


@pytest.fixture(scope="module")
def programs(build_dir, tmp_path_factory):
    mpi.hooks(build_dir)
    folder = tmp_path_factory.mktemp("programs")
    for name in ("failing", "halo", "work_queue"):
        mpi.compile_c(PROGRAMS / f"{name}.c", folder / name)
    mpi.compile_c(PROGRAMS / "dawdle.c", folder / "dawdle.so", "-shared", "-fPIC")
    return folder


@pytest.fixture
def captured(build_dir, out, monkeypatch):
    monkeypatch.setenv("PATH", mpi.path_with(build_dir))
    run = [sys.executable, "-m", "rankscope", "run", "--capture", "mpi", "--out", out, "--"]
    return lambda *command: [*run, *mpi.mpirun(4, *command)]


@pytest.mark.parametrize(("fault", "blamed"), [("none", []), ("slow", [2])])
@pytest.mark.parametrize("job", JOBS)
def test_a_slow_rank_is_blamed_alone(programs, captured, out, job, fault, blamed):
    name, *arguments = JOBS[job]
    call(*captured(programs / name, fault, *arguments))
    verdict = judge(out)
    assert ranks(verdict.culprits) == blamed, verdict
    assert verdict.verdict != "inconclusive", verdict


@pytest.mark.parametrize("job", ["halo", "polled_halo", "static_queue", "dynamic_queue"])
def test_a_hung_rank_is_blamed_alone(programs, captured, out, job):
    name, *arguments = JOBS[job]
    with hanging(captured(programs / name, "hung", *arguments), out) as (verdict, _):
        assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([2], [0, 1, 3]), verdict
        assert not findings(verdict, "cycle") + findings(verdict, "all_entered")


@pytest.mark.parametrize(
    ("fault", "words"),
    [("segv", "after all_reduce #20"), ("exit", "before MPI_Finalize"), ("abort", "MPI_Abort")],
)
def test_the_rank_that_ended_the_job_is_named(programs, captured, out, fault, words):
    done = subprocess.run(captured(programs / "failing", fault), capture_output=True, timeout=120)
    verdict = judge(out)
    assert done.returncode != 0
    assert (verdict.verdict, ranks(verdict.culprits)) == ("failed", [2]), verdict
    assert words in verdict.reason


def test_a_slowed_rank_of_lammps_is_blamed_alone(programs, captured, out, tmp_path):
    if not shutil.which("lmp"):
        pytest.skip("LAMMPS is not installed")
    (tmp_path / "in").write_text(mpi.lammps_input(cells=6, steps=60))
    slowed = ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', programs / "dawdle.so"]
    call(*captured(*slowed, "lmp", "-in", tmp_path / "in", "-log", "none"), cwd=tmp_path)
    verdict = judge(out)
    assert ranks(verdict.culprits) == [2], verdict
