"""Shared objects of ours that disagree on the layout of a row never run together."""

import re
import shutil
import subprocess

import pytest

from support.collecting import environment
from support.toolchain import ROOT, cached, call, exported

SOURCE = ROOT / "src"
MARK = "needs_librankscope_with_layout_"


def layout_in(build):
    return re.search(rf"{MARK}(\w+)", (build / "src/wire/layout.h").read_text())[1]


@pytest.fixture
def libraries(build_dir):
    if cached(build_dir, "RANKSCOPE_SHARED") != "ON":
        pytest.skip("built with static libraries")
    return build_dir / "lib"


@pytest.mark.parametrize(
    "name", ["bin/rankscope-monitor", "lib/librankscope_cuda.so", "lib/librankscope_nccl.so"]
)
def test_an_object_of_another_layout_fails_to_load(build_dir, libraries, tmp_path, name):
    if not (build_dir / name).exists():
        pytest.skip(f"built without {name}")
    copy = tmp_path / "copy"
    shutil.copy(build_dir / name, copy)
    variables = environment() | {"LD_LIBRARY_PATH": f"{libraries}:{libraries / 'doubles'}"}
    if name.startswith("lib/"):
        # Preloaded, its functions are bound lazily, as they are for a program that links it.
        command, variables = ["true"], variables | {"LD_PRELOAD": str(copy)}
    else:
        command = [copy, "--help"]

    def start():
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)

    matching = start()
    assert (matching.returncode, matching.stderr) == (0, "")
    # The names that it asks for are all that the loader would see of a build with other rows.
    layout = layout_in(build_dir)
    copy.write_bytes(copy.read_bytes().replace(layout.encode(), b"v00000000"))
    mixed = start()
    assert (mixed.returncode, mixed.stdout) == (127, "")
    assert f"{MARK}v00000000" in mixed.stderr


def test_objects_from_before_the_mark_find_nothing_to_hand_a_row_to(libraries):
    frozen = ROOT / "tests/fixtures/release-0.1"
    old = {symbol for path in frozen.glob("*.txt") for symbol in path.read_text().split()}
    crossing = {s for s in old if re.search("Publishing|7Publish|AddExtension|8internal3gpu", s)}
    assert len(crossing) > 20
    today = {symbol for path in libraries.glob("librankscope*.so") for symbol in exported(path)}
    assert crossing & today == set()


def exports_a_type(header):
    """Whether it defines a type that is exported, or that an exported function of its names."""
    text = header.read_text()
    types = re.findall(r"\b(?:struct|class) (?:RANKSCOPE_\w+ )?(\w+)[^;(]*\{", text)
    exports = re.findall(r"RANKSCOPE_(?:API|CROSSES)[^;{]*", text)
    return bool(set(types) & set(re.findall(r"\w+", " ".join(exports))))


def crossing_headers():
    """Of the private headers that our other objects include."""
    includes = re.compile(r'^#include "((?:base|wire|record|gpu)/.*)"', re.M)
    unread = [path for part in ("gpu", "monitor") for path in (SOURCE / part).rglob("*.[hc]*")]
    reached = set()
    while unread:
        found = {SOURCE / name for name in includes.findall(unread.pop().read_text())}
        unread += [path for path in found - reached if path.exists()]
        reached |= found
    return sorted(str(p.relative_to(SOURCE)) for p in reached if p.exists() and exports_a_type(p))


def test_a_change_to_any_type_that_crosses_changes_the_layout(build_dir, tmp_path):
    shutil.copytree(SOURCE, tmp_path / "src")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(layout NONE)\n"
        "add_library(rankscope_objects INTERFACE)\nadd_subdirectory(src/wire)\n"
    )

    def configure():
        call("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja")
        return layout_in(tmp_path / "build")

    layout = configure()
    assert layout == layout_in(build_dir)
    headers = crossing_headers()
    assert {"wire/rows.h", "record/comm_state.h", "gpu/work.h"} <= set(headers)
    for header in headers:
        with open(tmp_path / "src" / header, "a") as file:
            file.write("struct Added {};\n")
        before, layout = layout, configure()
        assert layout != before, f"src/wire/CMakeLists.txt does not hash {header}"
