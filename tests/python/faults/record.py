"""Runs a case and its healthy twin, each into a run folder of its own."""

import json
import select
import shutil
import subprocess
import sys
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path

from faults.scripts import scripts
from rankscope import MetricsServer
from rankscope.launch.capture import capture_for, variables_of
from support import mpi
from support.collecting import environment
from support.toolchain import ROOT, call

PROGRAMS = Path(__file__).parent / "programs"
TIMEOUT_S = 120
LEAST_SHARE = 0.125  # Clearly more than the 10% at which a job is slow.
MOST_OFF = 0.1  # A fault is sized by a rough estimate, which may be this far out.
# Recursive doubling, so that a slow reduction is paid once a round.
_ALGORITHM = {
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allreduce_algorithm": "3",
}


class Launcher:
    """Builds the programs of `apis` in `folder`. Threads may share it.

    `build` has the libraries, and its `bin` must be on the PATH, for the captures to find them.
    """

    def __init__(self, build, folder, apis):
        self._folder, self._pytorches = folder, {}
        self._environment = environment(exit_ms=60_000) | {
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(build / "pycache"),
        }
        if "cpp" in apis:
            link = f"-L{build / 'lib'}", f"-Wl,-rpath,{build / 'lib'}", "-lrankscope"
            flags = "-std=c++17", "-Wall", "-Werror", f"-I{ROOT / 'include'}"
            call("c++", *flags, PROGRAMS / "job.cc", *link, "-o", folder / "cpp_job")
        if "mpi" in apis:
            mpi.compile_c(PROGRAMS / "job.c", folder / "mpi_job", "-rdynamic")
        if "torch" in apis:
            call("cc", "-shared", "-fPIC", PROGRAMS / "network.c", "-o", folder / "network.so")

    def close(self):
        for process in self._pytorches.values():
            _stop(process)

    def record(self, case, folder, takes=3):
        """Writes `faulty`, `healthy` and, last, `truth.json`.

        A pair whose wall times are far from what the fault should cost was disturbed by the
        machine, and is run again. The last take is kept in any case. `why` has no say in this.
        """
        for take in range(1, takes + 1):
            wall_ns = {twin: self._run(case, twin, folder / twin) for twin in ("healthy", "faulty")}
            share = 1 - wall_ns["healthy"] / wall_ns["faulty"]
            disturbed = share < LEAST_SHARE or abs(share - case.share) > MOST_OFF
            truth = {"share": share, "wall_ns": wall_ns, "takes": take, "disturbed": disturbed}
            if not disturbed:
                break
        (folder / "truth.json").write_text(json.dumps(truth | {"case": asdict(case)}) + "\n")

    def _run(self, case, twin, out):
        """How long the job stepped after its slow first step, by its own clock."""
        shutil.rmtree(out, ignore_errors=True)
        with tempfile.TemporaryDirectory() as texts, MetricsServer(out, http=None) as server:
            for rank, text in enumerate(scripts(case, twin == "faulty")):
                Path(texts, str(rank)).write_text(text)
            start = {"cpp": self._cpp, "mpi": self._mpi, "torch": self._torch}[case.api]
            times = [int(word) for word in start(case, texts, server.endpoint).split()]
        assert len(times) == 2 * case.ranks, f"not all ranks finished: {case}"
        return max(times[1::2]) - max(times[::2])

    def _cpp(self, case, texts, endpoint):
        numbers = case.ranks, case.replicas, int(case.gives_step), int(case.outer_span)
        command = [self._folder / "cpp_job", texts, *map(str, numbers)]
        return _output(command, self._environment | {"RANKSCOPE_ENDPOINT": endpoint})

    def _mpi(self, case, texts, endpoint):
        command = mpi.mpirun(case.ranks, self._folder / "mpi_job", texts, case.replicas)
        own = {"RANKSCOPE_ENDPOINT": endpoint, "TMPDIR": texts}
        return _output(command, self._captured("mpi") | _ALGORITHM | own)

    def _torch(self, case, texts, endpoint):
        thread = threading.get_ident()
        if thread not in self._pytorches:
            variables = self._captured("torch") | {"LD_PRELOAD": str(self._folder / "network.so")}
            self._pytorches[thread] = _start([sys.executable, PROGRAMS / "job.py"], variables)
        process = self._pytorches[thread]
        job = asdict(case) | {"replicas": case.replicas, "scripts": texts, "endpoint": endpoint}
        process.stdin.write(f"{json.dumps(job)}\n".encode())
        output = b""
        while not output.endswith(b"\n\n"):
            ready, _, _ = select.select([process.stdout], [], [], TIMEOUT_S)
            more = process.stdout.read(4096) if ready else b""
            assert more, f"PyTorch's job failed or hangs: {case}"
            output += more
        return output

    def _captured(self, name):
        """The environment that `--capture NAME` gives a job."""
        return self._environment | variables_of(capture_for([name], self._environment))


def _start(command, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    return subprocess.Popen(command, env=variables, **pipes)


def _stop(process):
    """Its ranks end with it."""
    with process:
        process.terminate()


def _output(command, variables):
    process = _start(command, variables)
    try:
        output, _ = process.communicate(timeout=TIMEOUT_S)
    except BaseException:
        _stop(process)
        raise
    assert process.returncode == 0, command
    return output
