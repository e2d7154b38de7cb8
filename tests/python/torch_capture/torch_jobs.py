"""Runs the programs in jobs/ with the real PyTorch."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from rankscope.launch.capture import capture_for, variables_of
from support.collecting import environment, free_endpoint

JOBS = Path(__file__).parent / "jobs"
# To check another PyTorch by hand, name a Python that has it.
PYTHON = os.environ.get("TORCH_PYTHON", sys.executable)

needs_torch = pytest.mark.skipif(
    "TORCH_PYTHON" not in os.environ and find_spec("torch") is None,
    reason="PyTorch is not installed: pip install -e 'python[torch]'",
)


def job_environment(build_dir, **settings):
    path = f"{build_dir / 'bin'}:{os.environ['PATH']}"
    quiet = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PATH": path}
    # With no bytecode cached, PyTorch takes three times as long to import.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(build_dir / "pycache")}
    return environment(exit_ms=60_000, **settings) | quiet | cached


def captured_environment(build_dir, **settings):
    base = job_environment(build_dir, library=build_dir / "lib/librankscope.so.0", **settings)
    return base | variables_of(capture_for(["torch"], base))


def torchrun(script, *arguments):
    port = free_endpoint().rpartition(":")[2]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [PYTHON, "-m", "torch.distributed.run", *flags, script, *arguments]
