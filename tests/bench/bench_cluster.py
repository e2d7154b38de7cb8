"""`--cluster` with two Dask workers against one, and how much of a run reaches the command.

The run is simulated: 64 ranks, one of them late. The schedulers and workers are real, on loopback,
and each worker has one thread. Each contender is a new process, timed from start to exit, and finds
no digests. The bytes are all that the command reads from its sockets, against the run's files. They
are counted again for a smaller run, of which each worker has half on a disk of its own.

The default takes about 3 minutes and 6 GB of TMPDIR. `--long` has 3 rounds of `report` too, and
takes about 12 minutes.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import harness

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))
from support.cluster import Cluster, split
from support.synthetic_job import ROWS_A_STEP, write_job

RANKS, STEPS, LATE_RANK = 64, 100, 11
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # As Dask's nanny sets them.

COUNTING_COMMAND = """
import socket, sys
from rankscope.cli.main import main
received, recv_into = [], socket.socket.recv_into
def counted(*arguments):
    received.append(count := recv_into(*arguments))
    return count
socket.socket.recv_into = counted
status = main(sys.argv[1:])
print(sum(received), file=sys.stderr)
sys.exit(status)
"""


class Asking:
    """One command, on the same folders each time."""

    def __init__(self, command, folders, names):
        self._command, self._folders, self._names = command, folders, names
        self._answer, self._received = None, 0

    def seconds_on(self, cluster):
        for folder in self._folders:
            shutil.rmtree(folder / "digests", ignore_errors=True)
        words = [self._command, *self._names, "--json", "--cluster", cluster.address]
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", COUNTING_COMMAND, *words], capture_output=True)
        seconds = time.perf_counter() - began
        assert done.returncode == 0, done.stderr
        self._answer = self._answer or done.stdout
        assert done.stdout == self._answer, "the clusters gave different answers"
        found = json.loads(done.stdout)
        assert [party["rank"] for party in found.get("why", found)["culprits"]] == [LATE_RANK]
        self._received = max(self._received, int(done.stderr.split()[-1]))
        return seconds

    def show_bytes(self, what, judged):
        data = sum(file.stat().st_size for folder in self._folders for file in folder.glob("*.csv"))
        assert self._received > 0, "Dask no longer reads its sockets with recv_into"
        harness.row(
            f"Bytes that reach `{self._command} --cluster`, {what}",
            f"{self._received / 1e6:.2f} MB of {data / 1e6:,.0f} MB: {self._received / data:.3%}",
            "under 2%",
            self._received < 0.02 * data if judged else None,
        )


def write(folder, rows):
    ops = -(-rows // (RANKS * STEPS * ROWS_A_STEP))
    write_job(folder, ranks=RANKS, ops=ops, steps=STEPS, slow_rank=LATE_RANK)
    return f"{ops * RANKS * STEPS * ROWS_A_STEP:,} simulated rows"


def start(stack, home, disks):
    home.mkdir()
    cluster = stack.enter_context(closing(Cluster(home, ONE_THREAD)))
    cluster.wait_for(*[cluster.worker(home / disk) for disk in disks])
    return cluster


def on_own_disks(scratch, two, rows, judged):
    what = write(scratch / "whole", rows)
    folders = split(scratch / "whole", two.home / "x" / "a", two.home / "y" / "b")
    shutil.rmtree(scratch / "whole")
    asking = Asking("report", folders, ["a", "b"])
    seconds = asking.seconds_on(two)
    harness.row(f"`report` on two workers' own disks, {what}", f"{seconds:.3g} s")
    asking.show_bytes("from the workers' own disks", judged)
    for folder in folders:
        shutil.rmtree(folder)


def shared(scratch, one, two, rows, commands, rounds):
    what = write(scratch / "run", rows)
    for command in commands:
        asking = Asking(command, [scratch / "run"], [scratch / "run"])
        on = asking.seconds_on
        times = harness.interleave(rounds, one=partial(on, one), two=partial(on, two))
        ratio = times["one"].over(times["two"])
        harness.row(
            f"`{command}` on two Dask workers against one, {what}",
            f"{times['two']} s against {times['one']} s: {ratio} times as fast",
            "at least 1.6 times",
            ratio.median >= 1.6,
        )
        asking.show_bytes("from a shared folder", True)


def main():
    options = harness.arguments(__doc__)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        scratch = Path(name)
        two = start(stack, scratch / "two", "xy")
        if options.quick:
            os.environ["RANKSCOPE_PART_ROWS"] = "30000"
            on_own_disks(scratch, two, 25_000, judged=False)
            harness.skip("Two Dask workers against one", "not with --quick")
            return
        on_own_disks(scratch, two, 6_000_000, judged=True)
        one = start(stack, scratch / "one", "x")
        commands, rounds = (["why", "report"], 3) if options.long else (["why"], 1)
        shared(scratch, one, two, 30_000_000, commands, rounds)


if __name__ == "__main__":
    main()
