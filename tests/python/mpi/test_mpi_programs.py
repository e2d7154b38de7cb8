"""Debian's LAMMPS and HPC Challenge, unmodified, against a second profiler's count."""

import re
import shutil
from pathlib import Path

import pytest

from rankscope import open_run
from support import mpi


@pytest.fixture
def counted(build_dir, tmp_path, monkeypatch, cli):
    """Runs a program on 4 ranks, and checks that each call that the counter saw is one row."""

    def run(*command):
        mpi.hooks(build_dir)
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        source = Path(__file__).parent / "programs/counter.c"
        counter = mpi.compile_c(source, tmp_path / "counter.so", "-shared", "-fPIC")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PATH", mpi.path_with(build_dir))
        monkeypatch.setenv("COUNTS", str(tmp_path))
        behind_ours = f'LD_PRELOAD="$LD_PRELOAD:{counter}" exec "$@"'
        job = mpi.mpirun(4, "sh", "-c", behind_ours, "sh", *command)
        status, _, errors = cli("run", "--capture", "mpi", "--out", "run", "--", *job)
        assert status == 0, errors
        theirs = {
            (rank, kind): int(count)
            for rank in range(4)
            for kind, count in map(str.split, (tmp_path / str(rank)).read_text().splitlines())
            if count != "0"
        }
        with open_run("run") as opened:
            assert opened.status().dropped == 0
            ours = opened.sql("SELECT rank, kind, count(*) AS n FROM collectives GROUP BY ALL")
        assert {(row["rank"], row["kind"]): row["n"] for row in ours.to_pylist()} == theirs
        return theirs

    return run


def test_lammps(counted, tmp_path):
    (tmp_path / "in").write_text(mpi.lammps_input(cells=8, steps=100))
    assert counted("lmp", "-in", "in", "-screen", "none")[0, "send"] > 500
    assert "Loop time" in (tmp_path / "log.lammps").read_text()


def test_hpcc(counted, tmp_path):
    (tmp_path / "hpccinf.txt").write_text(mpi.hpcc_input(order=200))
    assert counted("hpcc")[0, "send"] > 500
    assert re.search(r"^Success=1", (tmp_path / "hpccoutf.txt").read_text(), re.M)
