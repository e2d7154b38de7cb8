"""What `--capture mpi` costs, with a live collector.

A call: one rank makes bursts of 1,000 captured calls, of bare ones, and of the floor (two rdtsc
reads). The figure is (captured - bare) / floor for each call of MPI.

LAMMPS: two jobs of 4 ranks run at the same time, each on a core of its own, so that the machine's
drift falls on both. The cores swap each round. The figure is the CPU time of all of a job's
processes and threads, start and exit included. A pair that are both bare shows the noise.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, ROOT, Samples, arguments, program, row, skip

from rankscope import open_run
from rankscope.collect.collector import Collector

sys.path.append(str(ROOT / "tests/python"))
from support import mpi

CASES = {
    "all_reduce": "`MPI_Allreduce`",
    "blocking": "`MPI_Send` or `MPI_Recv`",
    "posted": "each of `MPI_Irecv`, `MPI_Isend` and their `MPI_Waitall`",
}


def capturing(collector):
    preload = str(BUILD / "lib/librankscope_mpi.so")
    return {**os.environ, "LD_PRELOAD": preload, "RANKSCOPE_ENDPOINT": collector.endpoint}


def delivered(folder):
    with open_run(folder) as run:
        status = run.status()
    return f"{status.stored:,} of {status.recorded:,}"


def calls(scratch, rounds, bursts):
    results = {name: [] for name in CASES}
    with Collector(scratch / "calls") as collector:
        for _ in range(rounds):
            job = mpi.mpirun(1, program("bench_mpi_calls"), bursts)
            output = subprocess.check_output(job, env=capturing(collector), text=True)
            for name, *numbers in map(str.split, output.splitlines()):
                results[name].append([float(number) for number in numbers])
    for name, what in CASES.items():
        added = Samples([on - off for on, off, _ in results[name]])
        ratio = added.over(Samples([floor for *_, floor in results[name]]))
        figure = f"{ratio:.1f} times the floor; {added.median:.0f} ns"
        row(
            f"Added to {what}", figure, "at most 6", ratio.median <= 6, delivered(scratch / "calls")
        )


def cpu_ratio(scratch, environments, swap):
    cores = sorted(os.sched_getaffinity(0))
    lammps = mpi.mpirun(4, "lmp", "-in", scratch / "in", "-screen", "none", "-log", "none")
    jobs = [
        subprocess.Popen(["taskset", "-c", str(cores[-(index ^ swap)]), *lammps], env=environment)
        for index, environment in enumerate(environments)
    ]
    seconds = []
    for job in jobs:
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0, "LAMMPS failed"
        seconds.append(usage.ru_utime + usage.ru_stime)
    return seconds[0] / seconds[1]


def lammps(scratch, rounds, steps):
    what = f"LAMMPS's CPU time, 32,000 atoms for {steps:,} steps, captured against bare"
    if not shutil.which("lmp"):
        return skip(what, "LAMMPS is not installed")
    (scratch / "in").write_text(mpi.lammps_input(cells=20, steps=steps))
    with Collector(scratch / "lammps") as collector:
        on = Samples(
            [cpu_ratio(scratch, [capturing(collector), None], n % 2) for n in range(rounds)]
        )
    noise = Samples([cpu_ratio(scratch, [None, None], n % 2) for n in range(rounds // 2 or 1)])
    figure = f"{on:.3f}; bare against bare {noise:.3f}"
    row(what, figure, "under 1.01", on.median < 1.01, delivered(scratch / "lammps"))


def main():
    quick = arguments(__doc__).quick
    if not (Path(program("bench_mpi_calls")).exists() and shutil.which("mpirun.openmpi")):
        return skip("Captured MPI", "Open MPI is not installed")
    with tempfile.TemporaryDirectory() as folder:
        calls(Path(folder), *((1, 10) if quick else (7, 50)))
        lammps(Path(folder), *((1, 20) if quick else (4, 1000)))


if __name__ == "__main__":
    main()
