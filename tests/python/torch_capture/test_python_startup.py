"""How capture enters a job's Python, and `scope` and `step`. These need no PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from torch_jobs import captured_environment, job_environment

import rankscope
from support import collecting
from support.collecting import query

USER_CODE = """
import asyncio, os, threading, rankscope

@rankscope.scope("decorated")
def work(fails):
    assert not fails

@rankscope.scope("coroutine")
async def later():
    with rankscope.scope("awaited"):
        await asyncio.sleep(0)

with rankscope.scope("=outer, é"):
    rankscope.step(4)
    work(False)
try:
    work(True)
except AssertionError:
    pass
thread = threading.Thread(target=work, args=[False])
thread.start()
thread.join()
asyncio.run(later())
with rankscope.scope("forks"):
    child = os.fork()
if child == 0:
    work(False)
    raise SystemExit
os.wait()
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """One with nothing installed."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


@pytest.fixture
def run_code(bare_python, build_dir, tmp_path, out):
    """Runs code captured, with these files on the job's own PYTHONPATH."""

    def run(code, files=()):
        for name, text in dict(files).items():
            (tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "own" / name).write_text(text)
        with rankscope.MetricsServer(out, http=None) as server:
            env = captured_environment(build_dir, endpoint=server.endpoint)
            env["PYTHONPATH"] = f"{env['PYTHONPATH']}:{tmp_path / 'own'}"
            command = [bare_python, "-c", code]
            done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done

    return run


def test_scopes_and_steps_with_nothing_installed(run_code, out):
    run_code(USER_CODE)
    assert query(out, "SELECT name, step, depth, status FROM spans ORDER BY start_ns") == [
        ("=outer, é", None, 0, "ok"),
        ("decorated", 4, 1, "ok"),
        ("decorated", 4, 0, "threw"),
        ("decorated", 4, 0, "ok"),
        ("coroutine", 4, 0, "ok"),
        ("awaited", 4, 1, "ok"),
        ("forks", 4, 0, "ok"),
    ]
    assert query(out, "SELECT state FROM sources") == [("closed",)]


@pytest.mark.parametrize("settings", [{}, {"library": "/no/such/library"}])
def test_they_are_inert_with_no_library(settings, tmp_path):
    env = collecting.environment(endpoint=f"file://{tmp_path}", **settings)
    done = subprocess.run([sys.executable, "-c", USER_CODE], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"RANKSCOPE_LIBRARY: /no/such/library") == len(settings)


def test_misuse_is_an_error_also_when_nothing_records():
    with pytest.raises(TypeError, match="needs a name"):
        rankscope.scope(print)
    with pytest.raises(ValueError, match="not -1"):
        rankscope.step(-1)
    with pytest.raises(TypeError):
        rankscope.step(1.5)


def test_the_jobs_own_sitecustomize_still_runs(run_code):
    code = "import sitecustomize, sys; print(sitecustomize.MARK, sys.runs)"
    own = "import sys; MARK = 'own'; sys.runs = getattr(sys, 'runs', 0) + 1"
    assert run_code(code, {"sitecustomize.py": own}).stdout.startswith("own 1\n")


def test_the_jobs_path_is_unchanged_and_nothing_is_imported(bare_python, build_dir):
    code = "import sys; print(sys.path, [m for m in sys.modules if m.startswith(('ra', 'ct'))])"
    plain, captured = (
        subprocess.run([bare_python, "-c", code], env=env, capture_output=True, check=True)
        for env in (job_environment(build_dir), captured_environment(build_dir))
    )
    assert (captured.stdout, captured.stderr) == (plain.stdout, b"")


def test_the_jobs_own_rankscope_stays_and_gets_our_recorder(run_code):
    code = "import rankscope.record as r, rankscope; print(rankscope.OWN, r.__file__)"
    files = {"rankscope/__init__.py": "OWN = 'own'", "rankscope/record/__init__.py": ""}
    ours = Path(rankscope.__file__).with_name("record") / "__init__.py"
    assert run_code(code, files).stdout.startswith(f"own {ours}\n")


def test_an_unknown_pytorch_switches_each_part_off_with_a_note(run_code, out):
    code = "import os; os.environ['RANK'] = '0'; import torch._dynamo"
    files = {"torch/__init__.py": "__version__ = '9.0'", "torch/_dynamo.py": ""}
    run_code(code, files)
    ((notes,),) = query(out, "SELECT notes FROM sources")
    assert {"unseen torch calls", "torch steps", "torch.compile"} <= set(json.loads(notes))
    assert all(note.startswith("off on PyTorch 9.0") for note in json.loads(notes).values())
