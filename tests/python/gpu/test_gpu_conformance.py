"""The conformance program on the doubles. CTest runs it on hardware, where there is any."""

import re
import subprocess

import pytest

from support.collecting import environment
from support.node import H100, put


@pytest.fixture
def conformance(program, doubles, tmp_path):
    if not (doubles / "libnccl.so.2").exists():
        pytest.skip("built without NCCL")
    nvml = tmp_path / "nvml"
    put(nvml, {"init": "ok", "count": 4})
    for index in range(4):  # NVML's order is not CUDA's.
        put(
            nvml / str(index),
            H100 | {"uuid": f"GPU-d0d1d2d3-d4d5-d6d7-d8d9-dadbdcddde0{3 - index}"},
        )

    def run(*arguments, **settings):
        env = environment(**settings) | {
            "LD_LIBRARY_PATH": f"{doubles}:{doubles / 'nvml'}",
            "NVML_DOUBLE": str(nvml),
        }
        command = [program("gpu_conformance"), *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
        found = re.findall(r"^(PASS|FAIL|SKIP) (\S+)$", done.stdout, re.MULTILINE)
        return done, {name: verdict for verdict, name in found}

    run.nvml = nvml
    return run


def test_every_check_passes_but_those_for_special_set_ups(conformance):
    done, verdicts = conformance()
    assert done.returncode == 0, done.stdout
    assert {name for name in verdicts if verdicts[name] != "PASS"} == {"mig", "mps"}
    assert len(verdicts) == len(conformance("--list")[0].stdout.splitlines())
    assert done.stdout.startswith("SIMULATED")
    assert re.search(r"host cost of a timed scope: \d+ ns", done.stdout)
    assert "ddde00 is at NVML's index 3" in done.stdout


def test_one_gpu_skips_what_needs_two(conformance):
    done, verdicts = conformance("two-gpus", "contexts", double_devices=1)
    assert (done.returncode, verdicts) == (0, {"two-gpus": "SKIP", "contexts": "PASS"})


def test_no_gpu_is_a_skip_and_not_a_pass(conformance):
    done, verdicts = conformance(double_devices=0)
    assert (done.returncode, set(verdicts.values())) == (77, {"SKIP"})
    assert done.stdout.startswith("no GPU: cuInit returned 100")


def test_check_that_hangs_is_killed_and_fails(conformance):
    put(conformance.nvml, {"count": "block"})
    done, verdicts = conformance("--limit", "2", "nvml", "mps")
    assert (done.returncode, verdicts) == (1, {"nvml": "FAIL", "mps": "SKIP"})
    assert "killed after 2 s" in done.stdout


def test_unknown_check_is_refused(conformance):
    done, _ = conformance("acuracy")
    assert done.returncode == 2
    assert 'bad argument "acuracy"' in done.stderr
