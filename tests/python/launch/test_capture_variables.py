"""`--capture` and `env` find the libraries, and set the job's environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rankscope

STARTUP = Path(rankscope.__file__).parent / "record/startup"


@pytest.fixture
def variables(cli):
    def ask(names):
        status, printed, errors = cli("env", "--capture", names, "--json")
        assert (status, errors) == (0, "")
        return json.loads(printed)["variables"]

    return ask


@pytest.mark.parametrize("lib", ["lib", "lib64", f"lib/{os.uname().machine}-linux-gnu"])
def test_the_libraries_are_in_the_monitors_prefix(install, variables, lib):
    folder = install(lib=lib)
    assert variables("all") == {
        "LD_PRELOAD": f"{folder}/librankscope_mpi.so",
        "RANKSCOPE_LIBRARY": f"{folder}/librankscope.so.0",
        "PYTHONPATH": str(STARTUP),
    }


def test_the_wheel_comes_before_the_path(install, variables, monkeypatch):
    install()
    folder = install("site/rankscope_native")
    (folder.parent / "__init__.py").touch()
    monkeypatch.delitem(sys.modules, "rankscope_native")
    monkeypatch.syspath_prepend(folder.parents[1])
    assert variables("mpi") == {"LD_PRELOAD": f"{folder}/librankscope_mpi.so"}


def test_the_users_values_are_kept_and_nesting_adds_nothing(install, variables, monkeypatch):
    folder = install()
    monkeypatch.setenv("LD_PRELOAD", "libasan.so.8 /a.so:/old/librankscope_mpi.so b.so")
    monkeypatch.setenv("PYTHONPATH", ":/my code:/old/rankscope/record/startup")
    monkeypatch.setenv("RANKSCOPE_LIBRARY", __file__)
    outer = variables("torch,mpi")
    assert outer == {
        "LD_PRELOAD": f"libasan.so.8:{folder}/librankscope_mpi.so:/a.so:b.so",
        "RANKSCOPE_LIBRARY": __file__,
        "PYTHONPATH": f"{STARTUP}::/my code",
    }
    for name, value in outer.items():
        monkeypatch.setenv(name, value)
    assert variables("all") == outer


@pytest.mark.parametrize(
    "files", [[], ["librankscope_mpi.so"], ["librankscope_mpi_for_libmpi.so.40"]]
)
def test_all_leaves_out_what_a_name_insists_on(install, variables, cli, files):
    install(files=files)
    assert set(variables("all")) == {"PYTHONPATH", "RANKSCOPE_LIBRARY"}
    status, printed, errors = cli("env", "--capture", "all,mpi")
    assert (status, printed) == (2, "")
    assert "built without MPI" in errors


@pytest.mark.parametrize(
    ("prefix", "names", "message"),
    [
        ("prefix", "nccl", "lack libnccl-profiler-rankscope.so"),
        ("prefix", "mpi,tensorflow", "'tensorflow' is not one of"),
        ("prefix", "", "'' is not one of"),
        ("my prefix", "mpi", "because of its ' '"),
        ("a:b", "all", "because of its ':'"),
        ("$LIB", "mpi", "because of its '$LIB'"),
    ],
)
def test_what_cannot_be_captured_starts_nothing(install, cli, out, prefix, names, message):
    install(prefix)
    status, _, errors = cli("run", "--out", out, "--capture", names, "--", "mkdir", out)
    assert status == 2 and message in errors
    assert not out.exists()


def test_the_libraries_of_an_earlier_release_cannot_capture_pytorch(install, cli):
    (install() / "librankscope_torch.so").unlink()
    status, _, errors = cli("env", "--capture", "torch")
    assert status == 2 and "lack librankscope_torch.so" in errors


def test_with_no_library_the_error_says_where_to_get_one(install, cli):
    shutil.rmtree(install())
    status, _, errors = cli("env", "--capture", "all")
    assert status == 2 and "rankscope-native" in errors


def test_a_shell_reads_back_any_text(install, cli, monkeypatch):
    folder = install("it's $(a) `b`")
    monkeypatch.setenv("PYTHONPATH", 'one\n"two" \\')
    script = cli("env", "--capture", "torch")[1] + "printenv RANKSCOPE_LIBRARY PYTHONPATH"
    printed = subprocess.check_output(["sh", "-c", script], text=True)
    assert printed == f'{folder}/librankscope.so.0\n{STARTUP}:one\n"two" \\\n'


def test_an_env_file_has_no_quotes_and_none_of_this_hosts_values(install, cli, monkeypatch):
    folder = install("my prefix")
    monkeypatch.setenv("PYTHONPATH", "/only/here")
    assert set(cli("env", "--capture", "torch", "--env-file")[1].splitlines()) == {
        f"# Mount at the same path: {folder}",
        f"# Mount at the same path: {STARTUP.parents[1]}",
        f"RANKSCOPE_LIBRARY={folder}/librankscope.so.0",
        f"PYTHONPATH={STARTUP}",
    }


def test_run_gives_the_job_the_variables_and_explains_its_silence(install, cli, out, tmp_path):
    folder, seen = install(), tmp_path / "seen"
    job = ["sh", "-c", 'printenv RANKSCOPE_LIBRARY PYTHONPATH > "$0"', seen]
    status, _, errors = cli("run", "--out", out, "--capture", "torch", "--", *job)
    assert (status, seen.read_text()) == (0, f"{folder}/librankscope.so.0\n{STARTUP}\n")
    assert "though it had --capture torch" in errors and "imports torch" in errors


def test_a_run_with_no_source_of_its_own_suggests_capture(cli, out, program, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(program('rankscope-monitor')).parent}:/usr/bin:/bin")
    errors = cli("run", "--out", out, "--", program("delivery_worker"), "steps", "1")[2]
    assert "--capture" not in errors
    errors = cli("run", "--out", out, "--monitor", "--", "true")[2]
    assert "no process of the job recorded anything" in errors and "`--capture mpi`" in errors


PLUGIN = "libnccl-profiler-rankscope.so"


def test_nccls_plugin_is_named_by_its_path_also_in_a_list(install, variables, monkeypatch):
    plugin = install(files=[PLUGIN]) / PLUGIN
    assert variables("nccl") == {"NCCL_PROFILER_PLUGIN": str(plugin)}
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", "inspector,rankscope")
    assert variables("nccl") == {"NCCL_PROFILER_PLUGIN": f"inspector,{plugin}"}


@pytest.mark.parametrize("other", ["named", "libnccl-profiler.so", "libnccl-net.so"])
def test_another_nccl_profiler_is_not_displaced(install, cli, monkeypatch, tmp_path, other):
    install(files=[PLUGIN])
    (tmp_path / other).write_bytes(b"\0ncclProfiler_v4\0")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    if other == "named":
        monkeypatch.setenv("NCCL_PROFILER_PLUGIN", other)
    for names, wanted in ("nccl", 2), ("all", 0):
        status, printed, errors = cli("env", "--capture", names)
        assert status == wanted and "NCCL" not in printed
        assert "room for one profiler" in errors and other in errors
