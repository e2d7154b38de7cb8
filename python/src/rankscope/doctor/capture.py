"""What `--capture` can record on this host."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rankscope.doctor.check import Check
from rankscope.launch.capture import (
    CAPTURES,
    NCCL_PLUGIN,
    CaptureError,
    NotInstalledError,
    supported_mpis,
)
from rankscope.launch.job import describe_exit
from rankscope.launch.native import LIBRARY, find_library_folder, library_folders

# What a launcher's --version says, and the sonames that programs built for it may have.
_MPI_FAMILIES = (
    (r"\((?:Open MPI|OpenRTE)\) (?P<version>2\.\S+)", "Open MPI", ["libmpi.so.20"]),
    (r"\((?:Open MPI|OpenRTE)\) (?P<version>\S+)", "Open MPI", ["libmpi.so.40"]),
    (r"Intel\(R\) MPI.*?Version (?P<version>\S+)", "Intel MPI", ["libmpi.so.12"]),
    (r"(?s)HYDRA.*?Version:\s*(?P<version>\S+)", "MPICH", ["libmpich.so.12", "libmpi.so.12"]),
)
_LOAD = """
import ctypes, sys
try: ctypes.CDLL(sys.argv[1])
except OSError as error: sys.exit(str(error))
"""
# Importing torch would take seconds, and may touch a GPU.
_FIND_TORCH = """
import sys
if sys.version_info < (3, 10): print("old")
else:
    from importlib import metadata
    print(*[each.version for each in metadata.distributions(name="torch")][:1])
"""


class _ProbeError(Exception):
    """A child process gave no answer."""


def check_capture(timeout_s: float) -> list[Check]:
    """The library, and then each name that `--capture` takes."""
    library = _check_library(timeout_s)
    checks = [library]
    for name, prepare in CAPTURES.items():
        try:
            folder = prepare(os.environ).folders[0]
        except CaptureError as error:
            absent = isinstance(error, NotInstalledError)
            checks.append(Check(name, "absent" if absent else "warning", error.cause, error.advice))
            continue
        if library.state == "problem":
            checks.append(Check(name, "absent", "it needs the library, which does not load"))
        else:
            checks.append(_HOST_CHECKS[name](folder, timeout_s))
    return checks


def _check_library(timeout_s: float) -> Check:
    folder = find_library_folder()
    path = os.environ.get("RANKSCOPE_LIBRARY") or (folder and str(folder / LIBRARY))
    if not path:
        return Check("library", "absent", f"no {LIBRARY}, so nothing can be captured")
    try:
        _output([sys.executable, "-I", "-c", _LOAD, os.path.abspath(path)], timeout_s)
    except _ProbeError as error:
        advice = "Install what it lacks (on Debian, libzmq5), or build rankscope on this system."
        return Check("library", "problem", f"{path} cannot be loaded: {error}", advice)
    return Check("library", "ok", path)


def _check_mpi(folder: Path, timeout_s: float) -> Check:
    supported = supported_mpis(folder)
    built = f"rankscope is built for {', '.join(supported)}"
    compare = "Programs are captured if `ldd` lists that library for them."
    launcher = shutil.which("mpirun") or shutil.which("mpiexec")
    if launcher is None:
        return Check("mpi", "absent", f"no mpirun on PATH; {built}", compare)
    try:
        printed = _output([launcher, "--version"], timeout_s)
    except _ProbeError as error:
        return Check("mpi", "warning", f"{launcher} --version: {error}; {built}", compare)
    for pattern, family, sonames in _MPI_FAMILIES:
        if found := re.search(pattern, printed):
            places = library_folders(Path(launcher).resolve().parent.parent)
            theirs = [name for name in sonames if any((at / name).exists() for at in places)]
            mpi = f"{family} {found['version']}"
            if shared := [name for name in theirs or sonames if name in supported]:
                return Check("mpi", "ok", f"{launcher} is {mpi}, whose {shared[0]} is captured")
            detail = f"{launcher} is {mpi} ({(theirs or sonames)[0]}), but {built}"
            advice = "Its programs run unrecorded. Build rankscope again with its mpicxx on PATH."
            return Check("mpi", "warning", detail, advice)
    return Check("mpi", "warning", f"cannot tell which MPI {launcher} is; {built}", compare)


def _check_torch(folder: Path, timeout_s: float) -> Check:
    torchrun = shutil.which("torchrun")
    beside = torchrun and shutil.which("python3", path=os.path.dirname(torchrun))
    python = beside or shutil.which("python3") or shutil.which("python") or sys.executable
    try:
        version = _output([python, "-B", "-c", _FIND_TORCH], timeout_s).strip()
    except _ProbeError as error:
        return Check("torch", "warning", f"{python}: {error}", "Put the job's Python on PATH.")
    if version == "old":
        advice = "Its jobs run unrecorded. Put a newer Python on PATH."
        return Check("torch", "warning", f"{python} is older than Python 3.10", advice)
    if not version:
        advice = "A job whose own Python has it is captured all the same."
        return Check("torch", "absent", f"{python} has no PyTorch", advice)
    return Check("torch", "ok", f"{python} has PyTorch {version}")


def _check_nccl(folder: Path, timeout_s: float) -> Check:
    plugin = folder / NCCL_PLUGIN
    try:
        _output([sys.executable, "-I", "-c", _LOAD, str(plugin)], timeout_s)
    except _ProbeError as error:
        advice = "NCCL would run without it. Install or build all the libraries again."
        return Check("nccl", "warning", f"{plugin} cannot be loaded: {error}", advice)
    return Check("nccl", "ok", f"{plugin} loads; it needs NCCL 2.27 or later in the job")


_HOST_CHECKS: dict[str, Callable[[Path, float], Check]] = {
    "mpi": _check_mpi,
    "torch": _check_torch,
    "nccl": _check_nccl,
}


def _output(command: list[str], timeout_s: float) -> str:
    try:
        done = subprocess.run(
            [os.path.abspath(command[0]), *command[1:]],
            cwd="/",  # Files in the user's folder must not stand in for Python's modules.
            env={name: value for name, value in os.environ.items() if name != "RANKSCOPE_ENDPOINT"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise _ProbeError(f"no answer within {timeout_s:g} s") from None
    except OSError as error:
        raise _ProbeError(error.strerror) from None
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise _ProbeError(last_line or f"it {describe_exit(done.returncode)}")
    return done.stdout
