"""Real collectors whose hosts are simulated: each has another name, and clocks that are off."""

import sys
import time
from contextlib import closing

import pytest

from rankscope import open_run
from rankscope.store import host_time
from support.collecting import Processes, environment, query, status_of, wait_until

SECOND = 10**9
KEY = "ab" * 32
ELSEWHERE = """
import socket, sys, time
host, seconds = sys.argv[1], int(sys.argv[2])
wall, monotonic = time.time_ns, time.monotonic_ns
time.time_ns = lambda: wall() + seconds * 10**9
time.monotonic_ns = lambda: monotonic() + abs(seconds) * 1234567891
socket.gethostname = lambda: host
from rankscope.cli.main import main
sys.exit(main(sys.argv[3:]))
"""
SKEWS = [20, -40, 9]


@pytest.fixture(scope="module")
def skewed(program, tmp_path_factory):
    """The run, and its status while it was live. The ranks all read this host's clock."""
    base = tmp_path_factory.mktemp("skewed")
    out = base / "run"
    with closing(Processes(base, lambda: program("delivery_worker"))) as processes:
        collectors = []
        for number, seconds in enumerate(SKEWS):
            command = [sys.executable, "-c", ELSEWHERE, f"head{number}", seconds, "collect"]
            command += ["--out", out / f"collector-{number}", "--listen", "127.0.0.1:0"]
            command += ["--stalled-after", "0"]
            collectors.append(processes.start(command, environment(key=KEY)))
        listed = ",".join(each.wait_for(r"ENDPOINT=(\S+)\n")[1] for each in collectors)
        settings = {"endpoint": listed, "key": KEY, "spread": "process"}
        workers = [processes.worker("stuck", 1, rank=rank, **settings) for rank in range(3)]

        def all_measured_and_running():
            status = status_of(out)
            running = [s for s in status.sources if s.state == "running" and not s.notes]
            measured = query(out, "SELECT count(DISTINCT source) FROM clocks") == [(3,)]
            return measured and len(running) == 3 and status

        live = wait_until(all_measured_and_running)
        began_ns = time.time_ns()
        for worker in workers:
            worker.totals()
        times = (began_ns, time.time_ns())
        for collector in collectors:
            collector.stop()
    host_time._behind_ns.clear()
    return out, live, times


def test_a_reader_elsewhere_sees_live_sources_as_running(skewed):
    assert skewed[1].live and len(skewed[1].sources) == 3


@pytest.mark.parametrize("numbers", [(0, 1, 2), (2, 1)], ids=["all", "without the reference"])
def test_all_measurements_are_of_the_first_collectors_clock(skewed, numbers):
    out, _, (began_ns, ended_ns) = skewed
    with open_run(*(out / f"collector-{number}" for number in numbers)) as run:
        rows, sources = run.table("clocks").to_pylist(), run.status().sources
    assert len({row["source"] for row in rows}) == len(numbers)
    for row in rows:  # Each process reads its two clocks a moment apart as it starts.
        assert abs(row["offset_ns"] + SKEWS[0] * SECOND) <= row["bound_ns"] + SECOND // 10
        assert row["bound_ns"] < 5 * SECOND
    for source in sources:
        assert (
            began_ns - 2 * SECOND < source.last_heard_ns - SKEWS[0] * SECOND < ended_ns + 2 * SECOND
        )


def test_one_folder_alone_stays_on_its_own_clock(skewed):
    for offset_ns, bound_ns in query(
        skewed[0] / "collector-1", "SELECT offset_ns, bound_ns FROM clocks"
    ):
        assert abs(offset_ns + SKEWS[1] * SECOND) <= bound_ns + SECOND // 10
    assert status_of(skewed[0]).rejected_messages == 0
