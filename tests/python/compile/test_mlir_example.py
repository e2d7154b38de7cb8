"""examples/mlir, on the real MLIR."""

import subprocess
import sys

import pytest

from rankscope import open_run
from support import llvm

MODULE = llvm.ROOT / "examples/mlir/mlp.mlir"


@pytest.fixture(scope="module")
def lower(build_dir, program):
    if not llvm.builds(build_dir, "mlir_lower"):
        pytest.skip("the build found no MLIR 19: install libmlir-19-dev")
    return program("mlir_lower")


@pytest.mark.parametrize("flags", [[], ["--mlir-disable-threading"]])
def test_the_tree_is_that_of_mlirs_own_report(lower, tmp_path, flags):
    (tmp_path / "layers.mlir").write_text(llvm.many_layers(10))
    ours, theirs = llvm.lower_with_both_timers(lower, tmp_path / "layers.mlir", *flags)
    assert [(p["depth"], p["name"]) for p in ours] == [row[:2] for row in theirs]
    assert [p["runs"] for p in ours if p["name"] == "Canonicalizer"] == [40, 40]
    assert all(0 <= p["self_ns"] <= p["duration_ns"] <= p["summed_ns"] for p in ours)


def test_it_lowers_to_llvm_and_its_rows_reach_the_run_folder(lower, build_dir, tmp_path):
    lowered = tmp_path / "lowered.mlir"
    run = [sys.executable, "-m", "rankscope", "run", "--out", tmp_path / "run", "--"]
    table = subprocess.check_output([*run, lower, MODULE, "-o", lowered], text=True)

    assert "llvm.fmul" in lowered.read_text()
    assert "linalg." not in lowered.read_text()
    with open_run(tmp_path / "run") as rows:
        (compile_,) = rows.table("compiles").to_pylist()
        names = rows.sql("SELECT name FROM passes ORDER BY position")["name"].to_pylist()
    assert (compile_["name"], compile_["status"]) == (str(MODULE), "ok")
    assert "ConvertLinalgToLoopsPass" in names
    assert all(name in line for name, line in zip(names, table.splitlines()[2:-2], strict=True))

    translate = llvm.llvm_tool(build_dir, "mlir-translate")
    if translate is None:
        pytest.skip("no mlir-translate to check the result with: install mlir-19-tools")
    ir = subprocess.check_output([translate, "--mlir-to-llvmir", lowered], text=True)
    assert "define void @mlp(" in ir


@pytest.mark.parametrize("text", [None, "func.func @broken("])
def test_bad_input_is_named(lower, tmp_path, text):
    if text is not None:
        (tmp_path / "bad.mlir").write_text(text)
    done = subprocess.run([lower, tmp_path / "bad.mlir"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "bad.mlir" in done.stderr
