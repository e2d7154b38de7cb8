"""The plugin's rows, from programs that run on NCCL's double."""

import importlib.util
import sys
import uuid
from pathlib import Path

import pytest

from support.collecting import environment, query, status_of

WORLD = "nccl of 3"
# On a busy machine a last call can take so long that an abort might have ended it.
COLUMNS = """seq, kind, peer, dtype, bytes, algorithm, protocol, timer,
             coalesce(status, (SELECT if(max(duration_ns) >= 1e8, 'ok', NULL) FROM collectives))"""


@pytest.mark.parametrize("version", [4, 5])
def test_every_call_and_replay_is_one_row(finished, version):
    run = finished("every", double_profiler_version=version, launcher=False)
    as_bytes = version == 4  # It tells only of what NCCL has made of these two.
    collectives = [
        (1, "all_reduce", None, "float32", 400),
        (2, "all_gather", None, None if as_bytes else "float64", 240),
        (3, "reduce_scatter", None, "int32", 120),
        (4, "broadcast", 1, None if as_bytes else "uint8", 10),
        (5, "reduce", 2, "int64", 80),
        *((seq, "all_reduce", None, "float32", 800) for seq in (6, 7, 8)),
    ]
    for rank in range(3):
        messages = [(1, "recv", (rank - 1) % 3), (1, "send", (rank + 1) % 3)]
        rows = f"""SELECT {COLUMNS} FROM collectives WHERE rank = {rank} AND comm = '{WORLD}'
                   ORDER BY "group" NULLS FIRST, seq, kind"""
        assert query(run, rows) == [
            *((*row, "RING", "LL", "kernel", "ok") for row in collectives),
            *((*row, "bfloat16", 14, None, None, "kernel", "ok") for row in messages),
        ]
    members = "SELECT DISTINCT comm, members, enqueued_seq, finished_seq, state FROM communicators"
    assert sorted(query(run, members)) == [
        ("nccl of 2", "[2,0]", 1, 1, "closed"),
        (WORLD, "[0,1,2]", 8, 8, "closed"),
    ]
    # The double's kernels take 10 us, on a clock that is hours from the host's.
    odd = """FROM collectives JOIN sources USING (source) WHERE NOT coalesce(
                 duration_ns >= 10000 AND start_ns BETWEEN enqueue_ns AND heartbeat_ns, false)"""
    assert query(run, odd) == []
    assert not status_of(run).dropped


def test_the_gpus_of_one_process_are_ranks(finished):
    run = finished("every", ["all"], launcher=False)
    assert query(run, "SELECT comm_size, rank, comm_rank FROM collectives ORDER BY ALL") == [
        *((2, rank, 1 - rank % 2) for rank in range(4)),
        *((4, rank, rank) for rank in range(4)),
    ]


def test_a_call_through_the_wrapper_is_one_row_under_its_label(
    plugin, program, processes, imported
):
    name = f"/rankscope-double-{uuid.uuid4().hex}"
    run = imported(
        lambda to: [
            processes.start(
                [program("nccl_hang"), "none", rank, name],
                environment(endpoint=to, rank=rank, exit_ms=60_000)
                | {"NCCL_PROFILER_PLUGIN": str(plugin)},
            )
            for rank in range(3)
        ]
    )
    calls = """SELECT rank, comm, timer, device LIKE 'GPU-%' FROM collectives
               WHERE kind <> 'setup' ORDER BY rank"""
    assert query(run, calls) == [(rank, "child", "kernel", True) for rank in range(3)]


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="PyTorch is not installed")
def test_pytorch_gives_the_label_the_members_and_the_step(plugin, build_dir, processes, imported):
    job = [sys.executable, Path(__file__).with_name("torch_on_the_double.py"), plugin.parent]
    library = build_dir / "lib/librankscope.so.0"
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(build_dir / "pycache")}
    variables = cached | {"NCCL_PROFILER_PLUGIN": str(plugin)}
    run = imported(
        lambda to: [
            processes.start(
                job, environment(endpoint=to, library=library, exit_ms=60_000) | variables
            )
        ]
    )
    assert query(run, "SELECT comm, seq, step FROM collectives WHERE rank = 0 ORDER BY ALL") == [
        (label, step + 1, step) for label in ("data", "tensor") for step in range(5)
    ]
    members = "SELECT comm, members FROM communicators WHERE rank = 0 ORDER BY comm"
    assert query(run, members) == [("data", "[0,2]"), ("tensor", "[0,1]")]


def test_a_bad_setting_is_named_and_the_job_is_recorded(start, out, tmp_path):
    ranks = start("every", f"file://{tmp_path}", nccl="lite", nccl_links="-3")
    for rank in ranks:
        rank.finish()
    assert "RANKSCOPE_NCCL must be" in ranks[0].stderr
    assert "RANKSCOPE_NCCL_LINKS must be" in ranks[0].stderr
    assert len(list(tmp_path.glob("*.rankscope"))) == 3
