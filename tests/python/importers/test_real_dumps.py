"""Dumps that the installed PyTorch writes for jobs over Gloo."""

import json
import pickle
import subprocess
from pathlib import Path

import pytest

from torch_capture.torch_jobs import PYTHON, job_environment, needs_torch

pytestmark = needs_torch

VERDICTS = {
    "hang": ("stalled", [2]),
    "timeout": ("stalled", [1]),
    "subgroup": ("stalled", [3]),
    "other_kind": ("stalled", [3]),
    "other_type": ("failed", [1]),
    "other_size": ("failed", [3]),
}


@pytest.fixture(scope="module")
def dumps(tmp_path_factory, build_dir):
    folder = tmp_path_factory.mktemp("dumps")
    command = [PYTHON, Path(__file__).parent / "jobs/dumped.py", folder]
    subprocess.run(command, env=job_environment(build_dir), check=True, timeout=240)
    return folder


@pytest.fixture
def why(cli, out):
    def run(folder, *options):
        assert cli("import", folder, "--out", out)[::2] == (0, "")
        answer = json.loads(cli("why", out, "--json", *options)[1])
        return (answer["verdict"], [party["rank"] for party in answer["culprits"]]), answer

    return run


@pytest.mark.parametrize("fate", VERDICTS)
def test_the_culprit_is_named(dumps, why, fate):
    assert why(dumps / fate)[0] == VERDICTS[fate]


def test_a_healthy_job_with_every_kind_of_call_has_no_fault(dumps, why):
    """On a busy machine some rank is truly a little late, which must not count."""
    assert why(dumps / "healthy", "--min-lateness", "10s")[0] == ("healthy", [])


def test_the_blocking_call_is_shown_with_its_stack(dumps, why):
    (stack,) = (e for e in why(dumps / "hang")[1]["evidence"] if e["finding"] == "call_stack")
    assert stack["ranks"] == [0, 1, 3]
    assert "#4 on `default_pg` (id 0) in reduce_gradients (" in stack["text"]
    assert "called from hang (" in stack["text"]
    assert stack["data"]["frames"][0].startswith("all_reduce (")


@pytest.mark.parametrize("fate", ["hang", "timeout", "subgroup"])
def test_the_same_as_older_releases_wrote_it(dumps, why, tmp_path, fate):
    """They listed no group by name, and retired every call that ended, well or not."""
    (tmp_path / "old").mkdir()
    for path in (dumps / fate).glob("rank_*"):
        dump = pickle.loads(path.read_bytes())
        dump["pg_config"] = {"": {"name": "", "desc": "", "ranks": "[]"}}
        for entry in dump["entries"]:
            entry["retired"] |= fate == "timeout"
            entry |= {"state": "scheduled", "time_discovered_completed_ns": None}
        (tmp_path / "old" / path.name).write_bytes(pickle.dumps(dump))
    assert why(tmp_path / "old")[0] == VERDICTS[fate]
