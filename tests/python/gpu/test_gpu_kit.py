"""The GPU kit on the doubles, from the bundle to the verdicts. PyTorch's parts run over Gloo."""

import csv
import json
import os
import re
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.collecting import environment
from support.node import H100, put

BUNDLE = Path(__file__).resolve().parents[2] / "gpu/bundle"
UUID = "GPU-d0d1d2d3-d4d5-d6d7-d8d9-dadbdcddde00"


@pytest.fixture(scope="module")
def kit(build_dir, tmp_path_factory):
    if not (build_dir / "lib/doubles/libnccl.so.2").exists():
        pytest.skip("built without CUDA or NCCL")
    folder = tmp_path_factory.mktemp("kit") / "a kit [1]"
    subprocess.run([BUNDLE, build_dir, folder], check=True)
    return folder


def start(kit, build_dir, folder, *arguments, nvml=None, watts=631.95, **variables):
    put(folder / "nvml", {"init": "ok", "count": 1} | (nvml or {}))
    put(folder / "nvml/0", H100 | {"uuid": UUID})
    readings = f"{UUID}, 97, 20480, 81920, {watts}, 59, 1980, [N/A]"
    put(folder, {"bin/nvidia-smi": f"#!/bin/sh\necho '{readings}'"})
    (folder / "bin/nvidia-smi").chmod(0o755)
    env = environment(double_devices=1) | {
        "LD_LIBRARY_PATH": f"{build_dir}/lib/doubles:{build_dir}/lib/doubles/nvml",
        "NVML_DOUBLE": str(folder / "nvml"),
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "PYTHON": sys.executable,
        "PYTHONPYCACHEPREFIX": str(build_dir / "pycache"),  # Shared with PyTorch's other tests.
    }
    command = [kit / "run", *arguments]
    done = subprocess.run(command, cwd=folder, env=env | variables, capture_output=True, text=True)
    for archive in folder.glob("gpu-kit-*"):
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
    found = re.findall(r"^(PASS|FAIL|SKIP) (\S+)$", done.stdout, re.MULTILINE)
    return SimpleNamespace(
        status=done.returncode,
        text=done.stdout + done.stderr,
        verdicts={name: verdict for verdict, name in found},
        archives=list(folder.glob("gpu-kit-*.tar.*")),
        results=folder / "gpu-kit-results",
    )


@pytest.fixture(scope="module")
def whole(kit, build_dir, tmp_path_factory):
    if find_spec("torch") is None:
        pytest.skip("PyTorch is not installed: pip install -e 'python[torch]'")
    return start(kit, build_dir, tmp_path_factory.mktemp("whole"))


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_it_is_small_has_no_cuda_and_overwrites_nothing(kit, build_dir):
    files = [path for path in kit.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 50 << 20
    assert not [path for path in files if re.match(r"libcuda|libnccl\.", path.name)]
    assert subprocess.run([BUNDLE, build_dir, kit], capture_output=True).returncode == 1


def test_it_carries_every_other_library_but_the_c_library(kit, build_dir):
    env = {"LD_LIBRARY_PATH": f"{kit}/lib:{kit}/spare:{build_dir}/lib/doubles"}
    files = [*kit.glob("bin/*"), *kit.glob("lib/*")]
    listing = subprocess.check_output(["/usr/bin/ldd", *files], env=env, text=True)
    outside = [line for line in listing.splitlines() if "=>" in line and str(kit) not in line]
    allowed = r"\tlib(c|m|dl|rt|pthread|resolv|cuda|cudart|nccl)\."
    assert [line for line in outside if not re.match(allowed, line)] == []


def test_it_runs_to_the_end_and_says_what_is_simulated_or_skipped(whole):
    assert whole.status == 0, whole.text
    assert {name for name, verdict in whole.verdicts.items() if verdict != "PASS"} == {
        *("mig", "mps", "two-gpus", "nccl-two-gpus", "nccl-one-thread"),
        *("torch-graph", "event-times"),
    }
    summary = (whole.results / "summary.txt").read_text()
    assert "skipped; SIMULATED" in summary.splitlines()[-1]
    assert "over Gloo on the CPU, not over NCCL" in summary
    assert "host cost of a timed scope" in summary
    (archive,) = whole.archives
    assert archive.stat().st_size < 4 << 20


def test_it_sets_our_figures_beside_the_others(whole):
    durations = table(whole.results / "call-times/durations-rank-1.csv")
    assert len(durations) == 20
    assert all(int(row["ours_ns"]) > 0 and int(row["profiler_ns"]) > 0 for row in durations)
    steps = table(whole.results / "step-time/step-time.csv")
    assert [row["mode"] for row in steps] == ["none", "all"]
    assert all(float(row["median_step_ns"]) > 20e6 for row in steps)  # Each sleeps that long.
    readings = {row["field"]: row for row in table(whole.results / "monitor/readings.csv")}
    assert (readings["memory.used"]["ours"], readings["memory.used"]["nvidia_smi"]) == (
        "20480.0",
    ) * 2
    assert readings["clocks.mem"]["nvidia_smi"] == ""


@pytest.mark.parametrize(
    ("part", "options", "verdict", "culprits"),
    [
        # A busy machine may really delay a rank, but not by as much as the late one is.
        ("torch-healthy", ["--min-lateness=40ms"], "healthy", []),
        ("torch-late", [], "slow", [1]),
        ("torch-hung", ["--stalled-after=2s"], "stalled", [1]),
        ("reshard", ["--min-lateness=40ms"], "healthy", []),
        ("reshard-late", [], "slow", [1]),
    ],
)
def test_its_message_files_give_the_verdict(whole, cli, out, part, options, verdict, culprits):
    assert cli("import", whole.results / part / "messages", "--out", out)[0] == 0
    found = json.loads(cli("why", out, "--json", *options)[1])
    assert (found["verdict"], [each["rank"] for each in found["culprits"]]) == (verdict, culprits)


def test_it_goes_on_after_a_hang_and_a_failure(kit, build_dir, tmp_path):
    parts = ("nvml", "torch-healthy", "fault")
    put(tmp_path, {"broken/torch.py": "raise ImportError('libtorch.so is damaged')"})
    run = start(
        *(kit, build_dir, tmp_path, "--limit=8", *parts),
        nvml={"count": "block"},
        PYTHONPATH=str(tmp_path / "broken"),
    )
    assert (run.status, [run.verdicts[part] for part in parts]) == (1, ["FAIL", "FAIL", "PASS"])
    summary = (run.results / "summary.txt").read_text()
    assert "killed after" in summary
    assert "| ImportError: libtorch.so is damaged" in summary


def test_a_reading_that_differs_fails(kit, build_dir, tmp_path):
    run = start(kit, build_dir, tmp_path, "monitor", watts=100)
    assert run.verdicts["monitor"] == "FAIL"
    assert "power.draw: ours is 631.95, and nvidia-smi's 100.0" in run.text


def test_no_gpu_is_a_skip_and_not_a_pass(kit, build_dir, tmp_path):
    run = start(kit, build_dir, tmp_path, RANKSCOPE_DOUBLE_DEVICES="0")
    assert (run.status, run.verdicts.pop("machine")) == (77, "PASS")
    assert set(run.verdicts.values()) == {"SKIP"}


def test_an_unknown_part_is_refused(kit, build_dir, tmp_path):
    run = start(kit, build_dir, tmp_path, "acuracy")
    assert (run.status, run.archives) == (2, [])
    assert "no part is named 'acuracy'" in run.text
