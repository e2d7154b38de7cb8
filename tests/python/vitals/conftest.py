import sys
from pathlib import Path

import pytest

from support import mpi


@pytest.fixture(scope="session")
def two_ranks(build_dir, tmp_path_factory):
    mpi.hooks(build_dir)
    source = Path(__file__).parent / "programs/two_ranks.c"
    return mpi.compile_c(source, tmp_path_factory.mktemp("programs") / "two_ranks")


@pytest.fixture
def captured_ranks(two_ranks, build_dir, out, monkeypatch):
    """Gives the command that runs two_ranks.c under capture, with these arguments."""
    monkeypatch.setenv("PATH", mpi.path_with(build_dir))
    run = [sys.executable, "-m", "rankscope", "run", "--capture", "mpi", "--out", out, "--"]
    return lambda *arguments: [*run, *mpi.mpirun(2, two_ranks, *arguments)]
