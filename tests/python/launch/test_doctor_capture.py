"""`doctor` says what can be captured on this host, and why not."""

import shutil
import venv

import pytest

from rankscope.doctor.capture import check_capture

HYDRA = "HYDRA build details:\n    Version:      4.0.2\n"


@pytest.fixture
def working(install, build_dir):
    """A prefix whose library loads."""

    def lay_out(**how):
        folder = install(**how)
        shutil.copy(build_dir / "lib/librankscope.so.0", folder)
        return folder

    return lay_out


def findings():
    return {check.subject: check for check in check_capture(60)}


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_with_no_library_nothing_can_be_captured(install):
    shutil.rmtree(install())
    checks = findings()
    assert {name: check.state for name, check in checks.items()} == dict.fromkeys(
        ("library", "mpi", "torch", "nccl"), "absent"
    )
    assert "rankscope-native" in checks["torch"].advice


def test_a_library_that_does_not_load_is_a_problem(install):
    install()
    checks = findings()
    assert checks["library"].state == "problem" and "too short" in checks["library"].detail
    assert (checks["mpi"].state, checks["torch"].state) == ("absent", "absent")


@pytest.mark.parametrize(("soname", "state"), [("libmpi.so.40", "ok"), ("libmpi.so.12", "warning")])
def test_the_real_open_mpi(working, soname, state):
    working(files=["librankscope_mpi.so", f"librankscope_mpi_for_{soname}"])
    if not shutil.which("ompi_info"):
        pytest.skip("Open MPI is not installed")
    check = findings()["mpi"]
    assert check.state == state
    assert "is Open MPI" in check.detail and soname in check.detail


@pytest.mark.parametrize(
    ("launcher", "state", "detail"),
    [
        (f"echo '{HYDRA}'", "warning", "MPICH 4.0.2 (libmpich.so.12), but rankscope is built for"),
        ("echo something else", "warning", "cannot tell which MPI"),
        ("echo no licence >&2; exit 1", "warning", "no licence"),
        (None, "absent", "no mpirun on PATH"),
    ],
)
def test_other_launchers(working, tmp_path, monkeypatch, launcher, state, detail):
    working(files=["librankscope_mpi.so", "librankscope_mpi_for_libmpi.so.12"])
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libmpich.so.12").touch()
    if launcher:
        script(tmp_path / "bin/mpirun", launcher)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    check = findings()["mpi"]
    assert check.state == state and detail in check.detail and check.advice


def test_the_nccl_plugin_is_loaded(working, build_dir, monkeypatch):
    name = "libnccl-profiler-rankscope.so"
    folder = working(files=[name])
    check = findings()["nccl"]
    assert check.state == "warning" and "too short" in check.detail
    shutil.copy(build_dir / "lib" / name, folder)
    assert findings()["nccl"].state == "ok"
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", "inspector")
    check = findings()["nccl"]
    assert check.state == "warning" and "inspector has taken it" in check.detail


def test_pytorch_is_looked_for_in_the_python_on_the_path(working, tmp_path, monkeypatch):
    working()
    venv.create(tmp_path / "venv", symlinks=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin", prepend=":")
    assert findings()["torch"].detail == f"{tmp_path}/venv/bin/python3 has no PyTorch"
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    record = site / "torch-2.11.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: torch\nVersion: 2.11.0\n")
    check = findings()["torch"]
    assert check.state == "ok" and check.detail.endswith("has PyTorch 2.11.0")
