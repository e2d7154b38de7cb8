import json
import subprocess
import sys
from pathlib import Path

import pytest

from rankscope.collect.collector import Collector
from support.collecting import environment, query
from support.toolchain import WARNINGS, call

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def collected(program, out):
    def run(name, env=None):
        with Collector(out) as collector:
            env = environment(endpoint=collector.endpoint, exit_ms=60_000) | (env or {})
            return subprocess.check_output([program(name)], env=env, text=True, timeout=120)

    return run


@pytest.mark.parametrize("name", ["scopes.cc", "calls.c", "planner.cc", "nccl.cc", "subscriber.py"])
def test_each_fits_on_a_screen(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 60


def test_calls_from_c(collected, out):
    assert collected("example_calls") == "received 30 bytes\n"
    assert query(
        out,
        """SELECT step, comm, kind, peer, tag, seq, bytes, blocked_ns < duration_ns - 1e6
           FROM collectives ORDER BY step""",
    ) == [(step, "pipe", "recv", 1, 7, step + 1, 6, True) for step in range(5)]
    assert query(out, "SELECT name, count(*) FROM spans GROUP BY 1") == [("compute", 5)]


def test_c_h_is_c99():
    source = "#include <rankscope/c.h>\nrankscope_context context = RANKSCOPE_CONTEXT_INIT;\n"
    for compiler in ("gcc", "clang"):
        flags = ["-std=c99", *WARNINGS, f"-I{EXAMPLES.parent}/include", "-fsyntax-only"]
        call(compiler, *flags, "-xc", "-", input=source)


def test_scopes(collected, out):
    assert "loaded 40960 bytes in 10 waits" in collected("example_scopes")
    assert query(
        out, "SELECT name, op, count(DISTINCT step) FROM spans GROUP BY ALL ORDER BY 1"
    ) == [
        ("load_batch", "42", 10),
        ("step", "42", 10),
    ]
    assert query(out, "SELECT name, attributes FROM operations") == [
        ("epoch", '{"dataset":"example"}')
    ]


def test_planner(collected, out):
    output = collected("example_planner")
    assert output.startswith("1 + 2 + 3\n")
    assert "drop_zeros" in output
    assert query(
        out, "SELECT name, ir_after FROM passes WHERE kind = 'pass' ORDER BY position"
    ) == [
        ("drop_zeros", 3),
        ("sort", 3),
    ]


def test_nccl_on_the_doubles(collected, out, on_doubles):
    collected("example_nccl", on_doubles)
    assert query(
        out, "SELECT rank, kind, timer, bytes, count(*) FROM collectives GROUP BY ALL ORDER BY 1"
    ) == [(rank, "all_reduce", "cuda_event", 1 << 20, 10) for rank in range(4)]


def test_subscriber(processes, program):
    subscriber = processes.start([sys.executable, EXAMPLES / "subscriber.py", "tcp://127.0.0.1:*"])
    endpoint = subscriber.wait_for(r"listening on (\S+)\n")[1]
    env = environment(endpoint=endpoint, exit_ms=60_000)
    processes.start([program("example_scopes")], env).finish()
    steps = []
    while len(steps) < 10:
        row = json.loads(subscriber.read_line())
        if row["table"] == "spans" and row["name"] == "step":
            steps.append(row)
    assert [(row["op"], row["step"], row.get("rank")) for row in steps] == [
        ("42", step, None) for step in range(10)
    ]
    assert all(row["duration_ns"] >= 2_000_000 for row in steps)
    assert "missed" not in subscriber.stderr
