"""Runs compilers and build tools as a user would."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]


def call(*command, env=None, **options):
    """Gives the command's stdout, and fails the test with all its output if it fails."""
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def cached(build_dir, name):
    """A variable of the build's CMake cache, or None if it is unset or was not found."""
    found = re.search(rf"^{name}:\w+=(.+)$", (build_dir / "CMakeCache.txt").read_text(), re.M)
    return None if found is None or found[1].endswith("NOTFOUND") else found[1]


def vendor_flags(build_dir, source):
    """The flags for the vendors' headers that `source` includes, or None if one is not here."""
    flags = []
    if re.search(r"#include <(rankscope/nccl|nccl|cuda_runtime\w*)\.h>", source):
        nvcc = cached(build_dir, "CUDAToolkit_NVCC_EXECUTABLE")
        nccl = cached(build_dir, "RANKSCOPE_NCCL_INCLUDE_DIR")
        if nvcc is None or nccl is None:
            return None
        flags += ["-isystem", Path(nvcc).resolve().parents[1] / "include", "-isystem", nccl]
    for vendor in set(re.findall(r"#include <(?:rankscope/)?(llvm|mlir)[./]", source)):
        config = cached(build_dir, "RANKSCOPE_LLVM_CONFIG")
        folder = config and Path(call(config, "--includedir").strip())
        if not folder or not (folder / vendor).exists():
            return None
        flags += ["-isystem", folder]
    return flags


def exported(library):
    """The mangled names that a shared object defines for others."""
    return {line.split()[-1] for line in call("nm", "-D", "--defined-only", library).splitlines()}
