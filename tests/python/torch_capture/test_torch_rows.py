"""jobs/everything.py under torchrun, once with capture and once without."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from torch_jobs import JOBS, job_environment, needs_torch, torchrun

from support.collecting import RANKSCOPE, environment, query, rankscope, status_of

pytestmark = needs_torch


def run_everything(folder, build_dir, *prefix):
    command = [*prefix, *torchrun(JOBS / "everything.py", folder)]
    command = ["timeout", "280", *command]  # It passes SIGTERM on, so no hung rank is left.
    done = subprocess.run(command, env=job_environment(build_dir), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]
    return SimpleNamespace(run=folder / "run", seen=seen, stderr=done.stderr)


@pytest.fixture(scope="module")
def job(tmp_path_factory, build_dir):
    folder = tmp_path_factory.mktemp("captured")
    prefix = [*RANKSCOPE, "run", "--capture", "torch", "--out", folder / "run", "--"]
    return run_everything(folder, build_dir, *prefix)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, build_dir):
    return run_everything(tmp_path_factory.mktemp("plain"), build_dir)


def calls(job, comm, columns, rank=0):
    where = f"comm = '{comm}' AND rank = {rank}"
    return query(job.run, f"SELECT {columns} FROM collectives WHERE {where} ORDER BY start_ns")


def test_only_the_ranks_report_and_nothing_is_lost_or_off(job):
    status = status_of(job.run)
    assert status.recorded == status.stored
    assert query(job.run, "SELECT ranks, state, notes FROM sources ORDER BY ranks") == [
        ("[0]", "closed", "{}"),
        ("[1]", "closed", "{}"),
    ]
    assert query(job.run, "SELECT DISTINCT status FROM collectives") == [("ok",)]


@pytest.mark.parametrize(
    "comm", ["ddp", "hooked", "fsdp", "compiled_ddp", "dtensor", "paired", "overlapped", "compiled"]
)
def test_the_rows_equal_pytorchs_own_count(job, comm):
    for rank, seen in enumerate(job.seen):
        assert len(calls(job, comm, "seq", rank)) == seen["counts"][comm] > 0


def test_each_kind_has_its_size_type_and_root(job):
    expected = [
        ("all_reduce", 12, "float32", None),
        ("all_gather", 24, "float32", None),
        ("all_gather", 24, "float32", None),
        ("reduce_scatter", 24, "float32", None),
        ("reduce_scatter", 24, "float32", None),
        ("all_to_all", 24, "float32", None),
        ("broadcast", 24, "int64", 1),
        ("reduce", 12, "float32", 1),
        ("gather", 24, "float32", 1),
        ("scatter", 24, "float32", 1),
        ("barrier", 0, None, None),
        ("barrier", 0, None, None),
        ("all_reduce", None, "float32", None),
        ("all_reduce", 20, "float32", None),
    ]
    for rank in (0, 1):
        found = calls(job, "direct", "seq, kind, bytes, nullif(dtype, ''), peer", rank)
        assert found == [(seq, *call) for seq, call in enumerate(expected, 1)]


def test_a_repeated_call_has_its_own_size_type_and_root_each_time(job):
    expected = [
        call
        for n in (1, 2, 3)
        for call in [
            ("broadcast", 4 * n, "float32", n % 2),
            ("broadcast", 4 * n, "float32", 1),
            ("gather", 8 * n, "float32", 1),
            ("scatter", 8 * n, "float32", 1),
            ("all_gather", 8 * n, "float32", None),
            ("all_reduce", None, "float32", None),
            ("all_reduce", 16, "float32", None),
            ("all_reduce", 16, "float64", None),
            ("all_gather", 32, "float32", None),
            ("all_reduce", 16, "float32", None),
        ]
    ]
    for rank, seen in enumerate(job.seen):
        found = calls(job, "repeated", "kind, bytes, dtype, peer", rank)
        assert found == [*expected, ("all_reduce", 36, "float32", None)]
        assert seen["repeat_read_in_python"] != seen["has_hooks"]
    assert calls(job, "profiled", "kind, blocked_ns = duration_ns") == [("all_reduce", True)]


def test_sends_and_receives_have_their_peer_and_tag(job):
    for rank, kind in enumerate(["send", "recv"]):
        peer = 1 - rank
        assert calls(job, "paired", "kind, peer, tag, bytes", rank) == [
            (kind, peer, 7, 12),
            (kind, peer, 0, 16),
            ("send", peer, 0, 20),
            ("recv", peer, 0, 20),
        ]


def test_members_agree_on_their_communicators(job):
    found = query(
        job.run,
        "SELECT any_value(comm), list(rank ORDER BY rank), list(DISTINCT members)"
        " FROM communicators GROUP BY comm_id",
    )
    labels = [*job.seen[0]["counts"], "default_pg"]
    expected = [(label, [0, 1], ["[0,1]"]) for label in labels] + [("group 13", [1], ["[1]"])]
    assert sorted((c, r, [m.replace(" ", "") for m in ms]) for c, r, ms in found) == sorted(
        expected
    )


def test_a_posted_call_ends_when_it_completes_and_only_a_wait_is_blocked(job):
    first, _, second = calls(job, "overlapped", "start_ns + duration_ns, blocked_ns")
    assert first[0] < job.seen[0]["first_waited_ns"]
    assert first[1] == 0
    assert second[1] > 0


def test_waits_in_cpp_are_unknown_but_ddps_are_seen(job):
    assert (None,) in calls(job, "dtensor", "blocked_ns")
    for comm in ("ddp", "hooked"):
        blocked = query(
            job.run,
            "SELECT count(*) - count(blocked_ns), max(blocked_ns), max(blocked_ns - duration_ns)"
            f" FROM collectives WHERE comm = '{comm}' AND kind = 'all_reduce'",
        )
        ((unknown, longest_ns, beyond_ns),) = blocked
        assert (unknown, longest_ns > 0, beyond_ns <= 0) == (0, True, True)


def test_a_rank_that_holds_the_gil_delays_no_peer_and_no_end(job):
    assert job.seen[0]["peer_finished_meanwhile"]
    ends = calls(job, "with_the_gil_held", "start_ns + duration_ns")
    assert len(ends) == 8
    assert max(ends)[0] < job.seen[0]["gil_released_ns"]


def steps_of(job, span):
    sql = f"SELECT step FROM spans WHERE name = '{span}' AND rank = 0 ORDER BY start_ns"
    return [step for (step,) in query(job.run, sql)]


def test_every_row_has_its_step_also_with_a_compiled_optimizer(job):
    for table in ("spans", "collectives"):
        assert query(job.run, f"SELECT count(*) FROM {table} WHERE step IS NULL") == [(0,)]
    assert steps_of(job, "backward") == list(range(14))
    assert steps_of(job, "optimizer") == list(range(13))
    assert set(steps_of(job, "dataloader")) == set(range(14))
    assert {step for (step,) in calls(job, "fsdp", "step")} == {6, 7, 8}
    assert query(job.run, "SELECT DISTINCT status FROM spans") == [("ok",)]


def test_results_graph_breaks_and_recompiles_are_as_without_capture(job, plain):
    for ours, theirs in zip(job.seen, plain.seen, strict=True):
        for what in ("losses", "dtensor", "compiled", "profiled", "counts", "dynamo"):
            assert ours[what] == theirs[what], what
    assert job.stderr.count("Warning") == plain.stderr.count("Warning")


def test_each_compile_is_a_row_with_its_phases(job):
    ((count,),) = query(job.run, "SELECT count(*) FROM compiles WHERE rank = 0")
    assert count == job.seen[0]["dynamo"]["compiles"]
    paths = query(
        job.run,
        "SELECT path FROM passes JOIN compiles c USING (source, compile) WHERE c.name = 'scale'",
    )
    assert ("dynamo/entire_frame_compile/compile_attempt_0/backend_compile",) in paths


def test_a_recompile_has_the_reason_of_every_cached_version(job):
    sql = "SELECT reason FROM compiles WHERE name = 'scale' AND rank = 0 ORDER BY start_ns"
    first, second, third = (reason for (reason,) in query(job.run, sql))
    assert not first
    assert second == "tensor 'x' dtype mismatch. expected Float, actual Double"
    assert "tensor 'x' size mismatch at index 0. expected 4, actual 8" in third


def test_report_and_diff_show_the_compiles(job):
    report = rankscope("report", job.run, env=environment() | {"COLUMNS": "200"})
    assert "entire_frame_compile" in report.stdout, report.stderr
    assert "dtype mismatch" in report.stdout
    diff = rankscope("diff", job.run, job.run, "--json")
    assert "entire_frame_compile" in diff.stdout, diff.stderr
