"""The GPU timers over a process's life, on the driver's double, through to the run folder."""

import contextlib
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from support.collecting import RANKSCOPE, environment, query, rankscope, status_of, wait_until


@pytest.fixture
def host(program, doubles):
    def command(case):
        if case == "nccl" and not (doubles / "libnccl.so.2").exists():
            pytest.skip("built without NCCL")
        return [program("gpu_host"), case]

    return command


def collect(out, *command, **variables):
    done = rankscope("run", "--out", out, "--", *command, env=environment() | variables)
    assert done.returncode == 0, done.stderr
    return done


def dropped(out):
    status = status_of(out)
    assert status.recorded == status.stored + status.dropped
    return [dict(source.dropped) for source in status.sources if source.dropped]


@pytest.mark.parametrize("driver", [".", "old"])
def test_ten_scopes_and_an_immediate_return_give_ten_rows(program, doubles, out, driver):
    collect(out, "env", f"LD_PRELOAD={doubles / driver}/libcuda.so.1", program("gpu_host"), "ten")
    rows = query(out, "SELECT name, duration_ns, timer, device[:8], status FROM spans")
    assert rows == [("k", 10_000, "cuda_event", "GPU-d0d1", "ok")] * 10
    assert dropped(out) == []


def test_unconfigured_there_is_no_thread_and_no_driver_call(program):
    command = [program("gpu_host"), "everything"]
    assert subprocess.check_output(command, env=environment(), text=True) == "threads 1 calls 0\n"


def test_exit_from_a_thread_makes_no_driver_call_and_keeps_what_hung(program, out):
    collect(out, program("gpu_host"), "exit")  # The double aborts on a call during exit.
    assert query(out, "SELECT name, status FROM spans") == [("done", "ok")]
    assert query(out, "SELECT duration_ns, status FROM collectives") == [(None, "unfinished")]
    assert query(out, "SELECT kind, seq, started FROM pending") == [("all_reduce", 1, 1)]
    assert query(out, "SELECT state, notes LIKE '%paused%' FROM sources") in (
        [("closed", False)],
        [("closed", None)],
    )
    assert dropped(out) == [{"gpu_unavailable": 1}]


def test_a_death_keeps_the_gpus_open_call_with_its_age(processes, program, out):
    command = ["sh", "-c", '"$0" killed; exit 5', program("gpu_host")]
    run = processes.start([*RANKSCOPE, "run", "--out", out, "--", *command])
    wait_until(
        lambda: (out / "pending.csv").exists() and query(out, "FROM pending WHERE started = 1")
    )
    run.finish(5)
    spans = query(out, "SELECT name, status FROM spans ORDER BY name")
    assert spans == [("done", "ok"), ("last", "unfinished")]
    pending = query(out, "SELECT coalesce(kind, name), seq, started FROM pending ORDER BY 1")
    assert pending == [("all_reduce", 1, 1), ("last", None, 1)]
    [source] = status_of(out).sources
    assert source.state == "died" and " ms " in "".join(source.notes.values()), source
    assert dropped(out) == []


def test_double_gives_4_during_exit(program):
    command = [program("gpu_host"), "call-at-exit"]
    assert subprocess.check_output(command, env=environment(), text=True) == "4\n"


def test_process_ends_though_the_driver_never_returns(program, out):
    collect(out, program("gpu_host"), "stuck-driver")
    assert query(out, "SELECT name, status FROM spans") == [("k", "unfinished")]
    assert query(out, "SELECT state FROM sources") == [("closed",)]


def test_child_of_a_fork_leaves_the_gpu_and_the_parents_rows_alone(program, out):
    done = collect(out, program("gpu_host"), "fork")
    assert done.stdout == "3\n"  # The child's status: what the driver told it.
    assert query(out, "SELECT name, status FROM spans") == [("parent", "ok")]
    assert dropped(out) == [{"gpu_unavailable": 1}]


@pytest.mark.parametrize(("case", "rows"), [("allocations", 3000), ("nccl", 6)])
def test_no_allocation_after_warm_up(host, out, case, rows):
    first, *later = map(int, collect(out, *host(case)).stdout.split())
    assert first > 0
    assert later == [0, 0]
    assert query(out, "SELECT count(*) FROM collectives") == [(rows,)]


def test_without_cuda_nothing_is_loaded_and_every_timer_is_counted(program, doubles, out):
    host = program("gpu_host_without_cuda")
    assert "libcud" not in subprocess.check_output(["ldd", host], text=True)
    done = collect(out, host, LD_LIBRARY_PATH=str(doubles))
    assert done.stdout == "not loaded\n"
    assert done.stderr.count("rankscope: a GPU timer was dropped: the program has not loaded") == 1
    assert dropped(out) == [{"gpu_unavailable": 100}]


def test_toolkits_stub_driver_is_named(program, build_dir, out):
    cache = (build_dir / "CMakeCache.txt").read_text()
    stub = Path(re.search(r"CUDA_cuda_driver_LIBRARY:FILEPATH=(.*)", cache)[1])
    if stub.parent.name != "stubs":
        pytest.skip("the Toolkit has no stub of the driver")
    done = collect(out, program("gpu_host_without_cuda"), stub)
    assert "(34)" in done.stderr
    assert dropped(out) == [{"gpu_unavailable": 100}]


@pytest.mark.skipif(shutil.which("nsys") is None, reason="nsys is not on the PATH")
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("everything", ["k"] * 10 + ["all_reduce"]),
        ("nccl", ["all_reduce", "send", "recv", "group"] * 3),
    ],
)
def test_nvtx_ranges_need_no_endpoint(host, tmp_path, case, expected):
    flags = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite", "-o", "p"]
    command = ["nsys", "profile", *flags, *host(case)]
    subprocess.run(command, cwd=tmp_path, env=environment(nvtx=1), check=True, timeout=120)
    with contextlib.closing(sqlite3.connect(tmp_path / "p.sqlite")) as export:
        ranges = export.execute("SELECT text FROM NVTX_EVENTS WHERE end >= start ORDER BY start")
        assert [text for (text,) in ranges] == expected
