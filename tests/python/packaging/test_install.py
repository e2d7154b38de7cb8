"""Every way to get rankscope, each used from outside the checkout."""

import json
import os
import re
import shutil
import sys
import sysconfig
import tarfile
import zipfile

import pytest

import rankscope
from support.toolchain import ROOT, cached, call

pytestmark = [pytest.mark.untimed, pytest.mark.timeout(1200)]
JOBS = str(os.cpu_count())


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    shutil.copytree(ROOT / "tests/fixtures/consumer", folder / "consumer")
    return folder


@pytest.fixture(scope="module")
def repository(outside):
    """A git repository of the working tree."""
    copy = outside / "repository"
    listed = call("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost")
    call(*git, "init", "-b", "main")
    call(*git, "add", ".")
    call(*git, "commit", "--no-gpg-sign", "-m", "All")
    return copy


def install_and_move(build, prefix):
    first = prefix.with_name(prefix.name + "-first")
    call("cmake", "--install", build, "--prefix", first)
    return first.rename(prefix)


@pytest.fixture(scope="module")
def shared(outside, build_dir):
    return install_and_move(build_dir, outside / "shared")


@pytest.fixture(scope="module")
def static(outside, repository):
    build = outside / "static-build"
    options = ["-DRANKSCOPE_SHARED=OFF", "-DRANKSCOPE_LLVM=OFF", "-DRANKSCOPE_EXAMPLES=OFF"]
    call("cmake", "-S", repository, "-B", build, "-GNinja", "-DCMAKE_BUILD_TYPE=None", *options)
    call("cmake", "--build", build, "-j", JOBS)
    prefix = install_and_move(build, outside / "static")
    shutil.rmtree(build)
    return prefix


def configure_consumer(outside, build, **settings):
    options = [f"-D{name}={value}" for name, value in settings.items()]
    call("cmake", "-S", outside / "consumer", "-B", build, "-GNinja", *options)
    return (build / "targets.txt").read_text().split(";")


def built_targets(build_dir):
    parts = [part for part in ("cuda", "nccl") if any(build_dir.glob(f"lib/librankscope_{part}.*"))]
    return ["rankscope", *parts]


def assert_runs_the_main_job(consumer, folder, command=(sys.executable, "-m", "rankscope"), **how):
    call(*command, "run", "--out", folder / "run", "--", consumer, cwd=folder, **how)
    run = rankscope.open_run(folder / "run")
    assert run.table("spans")["name"].to_pylist() == ["consumer"]
    assert run.table("passes")["name"].to_pylist() == ["lower", "double", "emit"]
    assert run.table("collectives")["kind"].to_pylist() == ["barrier"]


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_find_package_in_a_moved_prefix(request, outside, build_dir, tmp_path, kind):
    prefix = request.getfixturevalue(kind)
    assert bool(list(prefix.glob("lib*/librankscope.a"))) == (kind == "static")
    targets = configure_consumer(
        outside, tmp_path, WAY="find_package", CMAKE_PREFIX_PATH=prefix, WANTED_VERSION="0.1"
    )
    assert targets == built_targets(build_dir)
    call("cmake", "--build", tmp_path, "-j", JOBS)
    assert_runs_the_main_job(tmp_path / "consumer", tmp_path)
    if "nccl" in targets:
        call(tmp_path / "gpu_consumer")
    assert rankscope.__version__ in call(prefix / "bin/rankscope-monitor", "--version")


@pytest.mark.parametrize(
    "wanted, message",
    [
        ({"WANTED_VERSION": "99"}, rankscope.__version__),
        ({"WANTED_COMPONENTS": "hip"}, "NOT FOUND"),
    ],
)
def test_find_package_refuses_what_it_does_not_have(outside, shared, tmp_path, wanted, message):
    with pytest.raises(AssertionError, match=re.escape(message).replace(r"\ ", r"\s+")):
        configure_consumer(
            outside, tmp_path, WAY="find_package", CMAKE_PREFIX_PATH=shared, **wanted
        )


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_pkg_config_in_a_moved_prefix(request, outside, tmp_path, kind):
    (folder,) = request.getfixturevalue(kind).glob("lib*/pkgconfig")
    env = {"PKG_CONFIG_LIBDIR": folder, "LD_LIBRARY_PATH": folder.parent}
    assert call("pkg-config", "--modversion", "rankscope", env=env).strip() == rankscope.__version__
    flags = call("pkg-config", "--cflags", "--libs", "rankscope", env=env).split()
    call("g++", "-std=c++17", outside / "consumer/main.cc", *flags, "-o", tmp_path / "consumer")
    assert_runs_the_main_job(tmp_path / "consumer", tmp_path, env=env)


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_a_project_in_c_alone_links(request, tmp_path, kind):
    prefix = request.getfixturevalue(kind)
    (tmp_path / "main.c").write_text(
        "#include <rankscope/c.h>\n"
        "int main(void) { rankscope_session_close(rankscope_session_open()); }"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.22)
        project(in_c LANGUAGES C)
        find_package(rankscope REQUIRED)
        add_executable(by_cmake main.c)
        target_link_libraries(by_cmake PRIVATE rankscope::rankscope)"""
    )
    call("cmake", "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    call("cmake", "--build", tmp_path / "build")
    call(tmp_path / "build/by_cmake")

    (folder,) = prefix.glob("lib*/pkgconfig")
    env = {"PKG_CONFIG_LIBDIR": folder, "LD_LIBRARY_PATH": folder.parent}
    flags = call("pkg-config", "--cflags", "--libs", "rankscope", env=env).split()
    call("gcc", tmp_path / "main.c", *flags, "-o", tmp_path / "by_pkg_config")
    call(tmp_path / "by_pkg_config", env=env)


def test_a_consumer_needs_no_header_of_our_dependencies(outside, shared):
    headers = call("g++", "-std=c++17", "-M", f"-I{shared}/include", outside / "consumer/main.cc")
    assert "rankscope/scope.h" in headers
    assert not re.search(r"/zmq\.h|/fmt/|nlohmann", headers)


def assert_nothing_leaks(build):
    commands = json.loads((build / "compile_commands.json").read_text())
    (own,) = (entry["command"] for entry in commands if entry["file"].endswith("consumer/main.cc"))
    assert not re.search(r" -(W|f|D|O)|/src ", own)
    assert not [entry for entry in commands if re.search("/(tests|examples)/", entry["file"])]
    assert cached(build, "CMAKE_BUILD_TYPE") is None
    assert not (build / "CPackConfig.cmake").exists()


def test_fetch_content_from_a_git_url(outside, repository, build_dir, tmp_path):
    targets = configure_consumer(outside, tmp_path, WAY="fetch", SOURCE=repository.as_uri())
    assert targets == built_targets(build_dir)
    assert_nothing_leaks(tmp_path)
    call("cmake", "--build", tmp_path, "-j", JOBS, "--target", "consumer")
    assert_runs_the_main_job(tmp_path / "consumer", tmp_path)


def test_add_subdirectory_gives_the_same_targets(outside, repository, build_dir, tmp_path):
    targets = configure_consumer(outside, tmp_path, WAY="add_subdirectory", SOURCE=repository)
    assert targets == built_targets(build_dir)
    assert_nothing_leaks(tmp_path)


def test_without_the_cuda_toolkit_all_else_builds(outside, repository, tmp_path):
    targets = configure_consumer(
        outside,
        tmp_path,
        WAY="add_subdirectory",
        SOURCE=repository,
        RANKSCOPE_EXAMPLES="ON",
        CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit="ON",
        RANKSCOPE_NVTX_INCLUDE_DIR="OFF",
    )
    assert targets == ["rankscope"]
    assert "cuda/" not in (tmp_path / "compile_commands.json").read_text().replace(
        str(tmp_path), ""
    )
    call("cmake", "--build", tmp_path, "-j", JOBS)
    assert_runs_the_main_job(tmp_path / "consumer", tmp_path)
    (reshard,) = (path for path in tmp_path.rglob("reshard") if path.is_file())
    assert "shared memory" in call(reshard, repository / "examples/reshard/jobs/tiny.json")


def test_cpack_makes_a_deb_and_a_tarball(build_dir, tmp_path):
    call("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", tmp_path)
    (deb,) = tmp_path.glob("rankscope_*.deb")
    assert call("dpkg-deb", "--field", deb, "Version").strip() == rankscope.__version__
    call("dpkg-deb", "--extract", deb, tmp_path / "root")
    assert (tmp_path / "root/usr/include/rankscope/rankscope.h").exists()
    assert rankscope.__version__ in call(tmp_path / "root/usr/bin/rankscope-monitor", "--version")
    (tarball,) = tmp_path.glob("rankscope-*.tar.gz")
    with tarfile.open(tarball) as archive:
        assert any(name.endswith("/rankscope-config.cmake") for name in archive.getnames())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package_runs_the_main_job(outside, repository, shared, tmp_path, source):
    pip = (sys.executable, "-m", "pip", "--quiet")
    package = f"git+{repository.as_uri()}#subdirectory=python"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository / "python")
        (package,) = tmp_path.glob(f"rankscope-{rankscope.__version__}-py3-none-any.whl")
        files = call("git", "ls-files", cwd=repository / "python/src").split()
        assert "rankscope/py.typed" in files
        assert set(files) <= set(zipfile.ZipFile(package).namelist())
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    if source == "wheel":  # With its dependencies, which shows that it declares them all.
        call(*pip, "--python", python, "install", "--no-compile", package)
    else:
        call(*pip, "--python", python, "install", "--no-deps", package)
        (site,) = venv.glob("lib/*/site-packages")
        (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(venv) in call(python, "-c", "import rankscope; print(rankscope.__file__)")

    configure_consumer(outside, tmp_path / "build", WAY="find_package", CMAKE_PREFIX_PATH=shared)
    call("cmake", "--build", tmp_path / "build", "--target", "consumer")
    command = [venv / "bin/rankscope"]
    assert_runs_the_main_job(tmp_path / "build/consumer", tmp_path, command)
    call(*command, "report", tmp_path / "run", "--html", tmp_path / "page.html")
    assert "double" in (tmp_path / "page.html").read_text()
    call(python, "-c", "from rankscope import MetricsServer")
