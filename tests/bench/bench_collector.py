"""The collector: its ceiling on one core, 1,024 sources at once, and 4,096 on four collectors.

Ceiling: `rankscope collect`, held to one core with its ZeroMQ thread, takes spans from 4 sources as
fast as it can commit them, with fsync. The time runs from the first row to the last
acknowledgement. The baseline, on the same core, takes the same 13 columns as one JSON message a row
and gives them to `csv.writer`, with no fsync and no acknowledgement.

Many sources: `collector_load` opens one TCP socket for each, on loopback, and sends 500 made-up
rows a second through the library's encoder. A row's delay is that of the oldest row of its batch,
from its time stamp until its commit is acknowledged, so it includes the 250 ms that a batch stays
open. The generator shares the machine with the collector.

Several collectors: the same load, where each 8 ranks are a host that chooses its collector from the
list. The last rank is late to every all-reduce, and `why` must name it.

--long adds 10 minutes of 1,024 sources with `--keep 2GB`. It needs 3 GB in the temporary folder.
"""

import csv
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import RANKSCOPE, arguments, interleave, program, row

CORES = sorted(os.sched_getaffinity(0))


def on_cores(cores):
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


def child(role, *args):
    return [sys.executable, __file__, role, *map(str, args)]


def json_baseline(path):
    import zmq

    socket = zmq.Context().socket(zmq.PULL)
    socket.rcvtimeo = 60_000
    print(f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}", flush=True)
    with open(path, "w", newline="") as file:
        write, rows = csv.writer(file).writerow, 0
        message, began = socket.recv(), time.perf_counter()
        while message:
            write(json.loads(message).values())
            rows += 1
            message = socket.recv()
    print(rows, time.perf_counter() - began)


def observed_collector(*argv):
    """`rankscope collect`, which at the end prints each commit's time, cost and resident memory."""
    from rankscope.cli.main import main
    from rankscope.collect.collector import Collector

    commit, commits = Collector._commit, []

    def timed(self, now_ns):
        began = time.monotonic()
        commit(self, now_ns)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        commits.append([began, time.monotonic() - began, pages * os.sysconf("SC_PAGE_SIZE")])

    Collector._commit = timed
    status = main(["collect", *argv])
    print(json.dumps(commits))
    return status


@contextmanager
def collector(command, out, *flags):
    argv = [*command, "--listen", "127.0.0.1:0", "--out", out, *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            if "--http" in flags:
                it.url = next(line for line in it.stderr if "serving" in line).split()[-1]
            found = (re.search("RANKSCOPE_ENDPOINT=(.*)", line) for line in it.stderr)
            it.endpoint = next(filter(None, found))[1]
            yield it
        finally:
            it.send_signal(signal.SIGTERM)
            it.output, errors = it.communicate()
        assert it.returncode == 0, errors


def load(mode, sources, seconds, *endpoints, cores=CORES):
    command = [program("collector_load"), mode, str(sources), str(seconds), *endpoints]
    return json.loads(subprocess.check_output([*on_cores(cores), *command]).splitlines()[-1])


def ask(command, *folders):
    return json.loads(subprocess.check_output([*RANKSCOPE, command, "--json", *folders]))


def usage(pid):
    """Processor seconds so far, and peak resident bytes."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak) * 1024


def ceiling(scratch, rounds, seconds):
    one_core, others = on_cores(CORES[-1:]), CORES[:-1] or CORES
    counts = {"ours": [0, 0], "baseline": [0, 0]}

    def count(name, stored, recorded):
        counts[name] = [counts[name][0] + stored, counts[name][1] + recorded]

    def ours():
        out = scratch / "ceiling"
        with collector([*one_core, *RANKSCOPE, "collect"], out) as it:
            result = load("flood", 4, seconds, it.endpoint, cores=others)
        stored = ask("status", out)["stored"]
        shutil.rmtree(out)
        count("ours", stored, result["recorded"])
        return stored / result["seconds"] / 1e6

    def baseline():
        command = [*one_core, *child("json_baseline", scratch / "baseline.csv")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as it:
            result = load("json", 4, seconds, it.stdout.readline().strip(), cores=others)
            stored, took = map(float, it.stdout.readline().split())
        count("baseline", int(stored), result["recorded"])
        return stored / took / 1e6

    rates = interleave(rounds, ours=ours, baseline=baseline)
    ratio = rates["ours"].over(rates["baseline"])
    for name, what in ("baseline", "One JSON message a row"), ("ours", "Collector, one core"):
        delivered = "{:,} of {:,}".format(*counts[name])
        row(what, f"{rates[name]} million rows/s", delivered=delivered)
    row(
        "Collector over one JSON message a row", f"{ratio} times", "at least 15", ratio.median >= 15
    )


def many_sources(out, sources, seconds, *flags):
    """Returns the commits made under load."""
    with collector(child("observed_collector"), out, *flags) as it:
        began, cpu_before = time.monotonic(), usage(it.pid)[0]
        result = load("paced", sources, seconds, it.endpoint)
        ended, (cpu, peak) = time.monotonic(), usage(it.pid)
    status = ask("status", out)
    shutil.rmtree(out)
    what = " ".join([f"{sources:,} sources, 500 rows/s each, {seconds} s", *flags])
    kept = status["stored"] + status["expired"]
    delivered = f"{kept:,} of {result['recorded']:,}"
    if status["expired"]:
        delivered += f", of which {status['expired']:,} expired"
    lost = result["recorded"] - kept
    row(f"{what}: lost", f"{lost:,} rows", "none", lost == 0, delivered)
    row(f"{what}: peak memory", f"{peak / 1e6:.0f} MB", "under 1 GB", peak < 1e9)
    delay = f"p50 {result['age_p50_s']:.2f} s, p99 {result['age_p99_s']:.2f} s"
    row(f"{what}: delay to the CSV", delay, "p99 under 2 s", result["age_p99_s"] < 2)
    row(f"{what}: processor", f"{(cpu - cpu_before) / (ended - began):.0%} of a core")
    return [commit for commit in json.loads(it.output) if began < commit[0] < ended]


def endurance(out, sources, seconds, keep):
    """Compares the second tenth of the run, which is past warming up, with the last."""
    commits = many_sources(out, sources, seconds, "--keep", keep)
    tenth = max(1, len(commits) // 10)
    for what, column, scale, unit in ("resident memory", 2, 1e-6, "MB"), ("a commit", 1, 1e3, "ms"):
        early, late = (
            statistics.median(commit[column] for commit in part) * scale
            for part in (commits[tenth : 2 * tenth], commits[-tenth:])
        )
        figure = f"{early:.0f} {unit} early, {late:.0f} {unit} at the end"
        row(f"The same: {what}, median", figure, "at most 10% more", late <= 1.1 * early)


def many_collectors(out, count, sources, seconds):
    with ExitStack() as stack:
        each = [
            stack.enter_context(
                collector([*RANKSCOPE, "collect"], out / f"collector-{n}", "--stalled-after", "0")
            )
            for n in range(count)
        ]
        result = load("paced", sources, seconds, *(it.endpoint for it in each))
    status = ask("status", out)
    began = time.monotonic()
    why = ask("why", out)
    took = time.monotonic() - began
    shares = [len(ask("status", folder)["sources"]) for folder in sorted(out.glob("collector-*"))]
    shutil.rmtree(out)
    what = f"{sources:,} sources, {count} collectors, {seconds} s, read as one"
    lost = result["recorded"] - status["stored"]
    delivered = f"{status['stored']:,} of {result['recorded']:,}"
    row(f"{what}: lost", f"{lost:,} rows", "none", lost == 0, delivered)
    row(f"{what}: sources of each collector", ", ".join(map(str, shares)))
    culprits = [party["rank"] for party in why["culprits"]]
    row(
        f"{what}: `why`",
        f"{why['verdict']}, ranks {culprits}, in {took:.1f} s",
        f"slow, ranks [{sources - 1}]",
        (why["verdict"], culprits) == ("slow", [sources - 1]),
    )


def main():
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as name:
        scratch = Path(name)
        if options.quick:
            ceiling(scratch, 1, 0.3)
            endurance(scratch / "long", 32, 2, "2MB")
            many_collectors(scratch / "several", 2, 16, 1)
            return
        ceiling(scratch, 5, 2)
        many_sources(scratch / "many", 1024, 60)
        many_collectors(scratch / "several", 4, 4096, 3)
        if options.long:
            endurance(scratch / "long", 1024, 600, "2GB")


if __name__ == "__main__":
    roles = {role.__name__: role for role in (json_baseline, observed_collector)}
    role = roles.get(sys.argv[1]) if sys.argv[1:] else None
    sys.exit(role(*sys.argv[2:]) if role else main())
