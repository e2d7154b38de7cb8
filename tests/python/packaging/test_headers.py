"""Each public header stands alone, under the compilers and flags that users have."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.toolchain import ROOT, WARNINGS, call, vendor_flags

pytestmark = [pytest.mark.untimed, pytest.mark.timeout(1200)]
INCLUDE = ROOT / "include"
HEADERS = sorted(path.name for path in (INCLUDE / "rankscope").glob("*.h"))
RECORDS = """
#include <rankscope/cuda.h>
#include <rankscope/rankscope.h>
int Step(const rankscope::Communicator& comm) {
  RANKSCOPE_SCOPE("step");
  const rankscope::cuda::ScopedTimer kernel("kernel", nullptr);
  const rankscope::CollectiveTimer call(comm, rankscope::CollectiveKind::kBarrier, 0);
  const auto wait = rankscope::WaitCounter("wait").Measure();
  rankscope::Operation("operation", rankscope::OpId(1)).SetAttribute("layers", 12);
  rankscope::PassManager<int> passes;
  passes.Add("pass", [](int& ir) { ++ir; });
  const auto same = [](int value) { return value; };
  return rankscope::Planner<int, int, int>(same, passes, same).Compile(1).plan;
}
"""


def check(compiler, source, *flags):
    call(compiler, *flags, *WARNINGS, f"-I{INCLUDE}", "-fsyntax-only", "-xc++", "-", input=source)


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_alone(build_dir, header):
    source = f"#include <rankscope/{header}>\n"
    flags = vendor_flags(build_dir, source)
    if flags is None:
        pytest.skip(f"the vendor's headers for {header} are not installed")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for job in [
            pool.submit(check, compiler, source, standard, *flags)
            for compiler in ("g++", "clang++")
            for standard in ("-std=c++17", "-std=c++20")
        ]:
            job.result()


def test_rankscope_h_gathers_all_but_the_vendors():
    gathered = (INCLUDE / "rankscope/rankscope.h").read_text()
    left_out = {header for header in HEADERS if f'"rankscope/{header}"' not in gathered}
    assert left_out == {"c.h", "cuda.h", "export.h", "llvm.h", "mlir.h", "nccl.h", "rankscope.h"}


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_recording_needs_neither_exceptions_nor_rtti(compiler):
    check(compiler, RECORDS, "-std=c++17", "-fno-exceptions", "-fno-rtti")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
def test_recording_compiles_under_nvcc(tmp_path, build_dir):
    nccl = "#include <rankscope/nccl.h>\n"
    flags = vendor_flags(build_dir, nccl)
    source = tmp_path / "kernel.cu"
    source.write_text((nccl if flags else "") + RECORDS + "__global__ void Kernel() {}\n")
    options = ["-std=c++17", "-Werror=all-warnings", f"-I{INCLUDE}", *(flags or [])]
    call("nvcc", *options, "-c", source, "-o", tmp_path / "kernel.o")
    assert "BeginScope" in call("nm", "-C", tmp_path / "kernel.o")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_compiled_out_it_leaves_no_symbol(tmp_path, level):
    def symbols(*flags):
        source = '#include <rankscope/rankscope.h>\nvoid Step() { RANKSCOPE_SCOPE("step"); }\n'
        options = ["-std=c++17", level, f"-I{INCLUDE}", "-c", "-o", tmp_path / "step.o"]
        call("g++", *options, *flags, "-xc++", "-", input=source)
        return call("nm", "-C", tmp_path / "step.o")

    assert "rankscope" in symbols()
    assert "rankscope" not in symbols("-DRANKSCOPE_DISABLE")


@pytest.mark.parametrize(
    "misuse",
    [
        'new rankscope::ScopedTimer("heap");',
        'rankscope::ScopedTimer a("a"); auto b = a;',
        'const char* name = "not a literal"; RANKSCOPE_SCOPE(name);',
    ],
)
def test_misuse_does_not_compile(misuse):
    with pytest.raises(AssertionError, match=r"deleted|expected"):
        check("g++", f"#include <rankscope/scope.h>\nvoid F() {{ {misuse} }}\n", "-std=c++17")
