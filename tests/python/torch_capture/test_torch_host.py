"""A job ends as it would without capture, and no fault of ours reaches it."""

import json

import pytest
from torch_jobs import JOBS, PYTHON, captured_environment, job_environment, needs_torch

from support.collecting import query, rankscope

pytestmark = needs_torch


@pytest.fixture
def ranks(processes, build_dir, tmp_path, out):
    """Starts exits.py, with only rank 0 captured."""

    def start(ending):
        collector = processes.collector(out)
        captured = captured_environment(build_dir, endpoint=collector.endpoint)
        return collector, *(
            processes.start([PYTHON, JOBS / "exits.py", rank, tmp_path / "store", ending], env)
            for rank, env in enumerate([captured, job_environment(build_dir)])
        )

    return start


def test_a_timeout_exits_with_1_and_its_call_has_failed(ranks, out):
    collector, first, second = ranks("timeout")
    assert first.popen.wait(timeout=120) == 1, first.stderr
    assert "Timed out" in first.stderr
    assert first.read_line() == "hooked at first: True, at exit: False"
    second.finish()
    collector.stop()
    sql = "SELECT status FROM collectives WHERE kind = 'all_reduce' AND comm = 'default_pg'"
    assert query(out, sql) == [("failed",)]


def test_calls_may_complete_while_python_is_finalising(ranks, out):
    collector, first, second = ranks("open_calls")
    assert first.read_line() == "finalising", first.stderr
    second.finish()
    first.finish(status=3)
    collector.stop()
    assert query(out, "SELECT ranks, state FROM sources") == [("[0]", "closed")]
    assert query(out, "SELECT status FROM collectives WHERE kind = 'all_reduce'") == (
        [("unfinished",)] * 4
    )


def test_a_call_whose_future_was_awaited_just_before_the_exit_has_ended(ranks, out):
    collector, first, second = ranks("future")
    assert first.read_line() == "issued", first.stderr
    second.finish()
    first.finish()
    collector.stop()
    assert query(out, "SELECT status FROM collectives WHERE kind = 'all_reduce'") == [("ok",)]


def test_a_forked_rank_that_imports_pytorch_itself_says_goodbye(build_dir, out):
    command = ["--capture", "torch", "--out", out, "--", PYTHON, JOBS / "late_import.py"]
    done = rankscope("run", *command, env=job_environment(build_dir))
    assert done.returncode == 0, done.stderr
    assert query(out, "SELECT ranks, state FROM sources") == [("[0]", "closed")]
    assert query(out, "SELECT kind FROM collectives") == [("all_reduce",)]


@pytest.fixture(scope="module")
def alone(tmp_path_factory, build_dir):
    folder = tmp_path_factory.mktemp("alone")
    flags = ["--capture", "torch", "--out", folder / "run"]
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    environment = job_environment(build_dir) | caches
    done = rankscope("run", *flags, "--", PYTHON, JOBS / "alone.py", env=environment)
    assert done.returncode == 0, done.stderr
    return folder / "run"


def notes_of(run):
    ((notes,),) = query(run, "SELECT notes FROM sources")
    return json.loads(notes)


def test_inductors_passes_have_pytorchs_names(alone):
    compiles = query(alone, "SELECT name, status, reason FROM compiles ORDER BY start_ns")
    grown = "tensor 'x' size mismatch at index 0. expected 4, actual 5"
    assert [(name, status, reason or None) for name, status, reason in compiles] == [
        ("product", "ok", None),
        ("product (backward)", "ok", None),
        ("product", "ok", grown),
        ("product (backward)", "ok", grown),
        ("broken", "failed", None),
    ]
    passes = query(alone, "SELECT path FROM passes WHERE kind = 'pass'")
    assert any("/inductor_compile/" in path and "/pass.post_grad" in path for (path,) in passes)


def test_how_steps_are_counted(alone):
    found = query(
        alone,
        "SELECT name, step, status FROM spans WHERE name NOT IN ('gc', 'dataloader')"
        " ORDER BY start_ns",
    )
    closure = ("optimizer", "backward")
    assert found == [
        *[("backward", step, "ok") for step in (0, 1)],  # With no optimizer.
        *[("backward", 2, "ok")] * 2,  # Accumulated, for two optimizers.
        *[("optimizer", 2, "ok")] * 2,
        ("optimizer", 3, "threw"),  # The same one again.
        *[(name, step, "ok") for step in (4, 5) for name in closure],
        ("backward", 6, "ok"),
        *[(name, step, "ok") for step in (6, 6, 7, 7) for name in closure],  # Two take turns.
        ("backward", 8, "ok"),
        ("backward", 100, "ok"),  # The job counts.
        ("optimizer", 100, "ok"),
        ("mine", 100, "ok"),
    ]


def test_a_hook_that_raises_switches_its_part_off_with_a_note(alone):
    assert "ZeroDivisionError" in notes_of(alone)["unseen torch calls"]
    assert query(alone, "SELECT count(*) FROM collectives") == [(2,)]


def test_a_group_that_is_made_again_has_another_id(alone):
    found = query(alone, "SELECT count(DISTINCT comm_id), list(seq) FROM collectives")
    assert found == [(2, [1, 1])]


def test_a_backend_that_is_not_recorded_has_a_note(alone):
    assert notes_of(alone)["unseen fake calls"] == "not recorded: only Gloo's calls are"
