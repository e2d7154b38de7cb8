"""Both wheels in a new virtual environment, outside the checkout, with no compiler on the PATH.

The native wheel packs the tests' own build, so that nothing is compiled again.
"""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import rankscope
from support import mpi
from support.toolchain import ROOT, call

PIP = (sys.executable, "-m", "pip", "--quiet")
CONSUMER = ROOT / "tests/fixtures/consumer"

MPI_JOB = """
#include <mpi.h>
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  for (int i = 0; i < 3; ++i) MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
"""
TORCH_JOB = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(3):
    dist.all_reduce(torch.ones(4))
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, build_dir):
    folder = tmp_path_factory.mktemp("wheel")
    how = ["--no-build-isolation", f"--config-settings=cmake.define.RANKSCOPE_PREBUILT={build_dir}"]
    call(*PIP, "wheel", *how, "--wheel-dir", folder / "plain", ROOT / "python/native")
    call(sys.executable, ROOT / "python/native/bundle.py", *folder.glob("plain/*.whl"), folder)
    (bundled,) = folder.glob(f"rankscope_native-{rankscope.__version__}-py3-none-manylinux*.whl")
    return bundled


@pytest.fixture(scope="module")
def venv(tmp_path_factory, wheel):
    venv = tmp_path_factory.mktemp("venv")
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(*PIP, "--python", venv / "bin/python", "install", "--no-deps", wheel, ROOT / "python")
    (site,) = venv.glob("lib/*/site-packages")
    ours = [folder for folder in sys.path if folder.endswith("site-packages")]
    (site / "dependencies.pth").write_text("\n".join(ours))
    return venv


@pytest.fixture(scope="module")
def prefix(venv):
    return Path(call(venv / "bin/python", "-m", "rankscope_native").strip())


@pytest.fixture
def installed(venv, tmp_path):
    """Runs the installed `rankscope`, with nothing else on the PATH."""
    return lambda *words, **env: call(
        venv / "bin/rankscope", *words, cwd=tmp_path, env={"PATH": venv / "bin", **env}
    )


def calls_by_rank(folder, kind):
    with rankscope.open_run(folder) as run:
        query = f"SELECT rank, count(*) AS n FROM collectives WHERE kind = '{kind}' GROUP BY 1"
        return {row["rank"]: row["n"] for row in run.sql(query).to_pylist()}


def test_it_has_each_library_once_and_bundles_only_libzmq(wheel, build_dir):
    files = [Path(name) for name in zipfile.ZipFile(wheel).namelist() if ".so" in name]
    assert {file.parent for file in files} == {Path("rankscope_native/lib")}
    ours = {file.name for file in files if "rankscope" in file.name}
    built = {path.name for path in build_dir.glob("lib/*rankscope*.so*")}
    assert ours == {name for name in built if not name.endswith(rankscope.__version__)}
    bundled = {re.match(r"\w+", file.name)[0] for file in files if file.name not in ours}
    (zmq,) = re.findall(r"libzmq\S* => (\S+)", call("ldd", build_dir / "lib/librankscope.so.0"))
    assert {"libzmq"} <= bundled <= {"libzmq", *re.findall(r"(lib\w+)\S* =>", call("ldd", zmq))}


def test_a_wheel_that_compiles_would_have_the_same_parts(wheel, tmp_path):
    call("cmake", "-S", ROOT / "python/native", "-B", tmp_path, "-GNinja")
    scripts = "".join(path.read_text() for path in tmp_path.rglob("cmake_install.cmake"))
    packed = [Path(name).name for name in zipfile.ZipFile(wheel).namelist()]
    parts = [
        name
        for name in packed
        if re.match(r"(lib)?(nccl-profiler-)?rankscope.*(\.so|-monitor$)", name)
    ]
    assert "libnccl-profiler-rankscope.so" in parts
    assert "librankscope_mpi.so" in parts
    assert [name for name in parts if f'/{name}"' not in scripts] == []


def test_the_patched_library_loads_at_any_address(prefix):
    """patchelf moves parts of the file. A stray read would crash only some of these."""
    for _ in range(30):
        call("true", env={"LD_PRELOAD": prefix / "lib/librankscope.so.0"})


def test_doctor_and_the_monitor_use_the_wheel(installed, prefix, tmp_path):
    assert f"=> {prefix}/lib/libzmq-" in call("ldd", prefix / "lib/librankscope.so.0")
    checks = {each["subject"]: each for each in json.loads(installed("doctor", "--json"))["checks"]}
    assert checks["library"]["detail"] == f"{prefix}/lib/librankscope.so.0"
    installed("run", "--out", "run", "--monitor", "--", "python", "-c", "")
    sources = rankscope.open_run(tmp_path / "run").status().sources
    assert [(each.role, each.state) for each in sources] == [("monitor", "closed")]


def test_cmake_and_pkg_config_link_against_it(installed, prefix, tmp_path):
    found = ["-DWAY=find_package", f"-DCMAKE_PREFIX_PATH={prefix}"]
    call("cmake", "-S", CONSUMER, "-B", tmp_path, "-GNinja", *found)
    call("cmake", "--build", tmp_path, "--target", "consumer")
    flags = call("pkg-config", "--libs", prefix / "lib/pkgconfig/rankscope.pc").split()
    compiled = tmp_path / "CMakeFiles/consumer.dir/main.cc.o"
    call("g++", compiled, *flags, f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / "by_flags")
    for program in "consumer", "by_flags":
        installed("run", "--out", f"{program}-run", "--", tmp_path / program)
        spans = rankscope.open_run(tmp_path / f"{program}-run").table("spans")
        assert spans["name"].to_pylist() == ["consumer"]


def test_it_captures_mpi(installed, build_dir, tmp_path):
    mpi.hooks(build_dir)
    (tmp_path / "job.c").write_text(MPI_JOB)
    mpirun, *rest = mpi.mpirun(2, mpi.compile_c(tmp_path / "job.c", tmp_path / "job"))
    job = [shutil.which(mpirun), "--mca", "plm", "isolated", *rest]  # It finds no ssh either.
    installed("run", "--out", "run", "--capture", "mpi", "--", *job)
    assert calls_by_rank(tmp_path / "run", "barrier") == {0: 3, 1: 3}


def test_it_captures_pytorch(installed, tmp_path):
    (tmp_path / "train.py").write_text(TORCH_JOB)
    torchrun = ["python", "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    job = ["--capture", "torch", "--", *torchrun, "train.py"]
    installed("run", "--out", "run", *job, GLOO_SOCKET_IFNAME="lo")
    assert calls_by_rank(tmp_path / "run", "all_reduce") == {0: 3, 1: 3}
