"""What this machine has, and the environments in which the kit's programs load on it."""

from __future__ import annotations

import glob
import os
import platform
import re
import shutil
import socket
import sys
from pathlib import Path

from kit.part import FailError, Part, SkipError

KIT = Path(__file__).resolve().parents[2]
JOB = Path(__file__).with_name("job.py")

# The ranks meet on loopback, through NCCL's own sockets.
ON_THIS_HOST = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}
# What a launcher or a site sets for real jobs, and would send these elsewhere.
_INHERITED = re.compile(
    r"RANKSCOPE_(?!DOUBLE_)|NCCL_(COMM_ID|HOSTID|PROFILER_PLUGIN|DEBUG_FILE)$"
    r"|(RANK|WORLD_SIZE|SLURM_PROCID|OMPI_COMM_WORLD_RANK|PMIX?_RANK)$"
)
_TOOLKITS = ("/usr/local/cuda*/lib*", "/usr/local/cuda*/targets/*/lib", "/opt/cuda/lib64")
_MISSING = re.compile(r"^\s*(\S+) => not found|([^\s/]+): version `[^']+' not found", re.MULTILINE)

_SURVEY = """
import ctypes
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    raise SystemExit(print("no GPU:", error))
if code := cuda.cuInit(0):
    raise SystemExit(print("no GPU: cuInit returned", code))
name, version = ctypes.create_string_buffer(256), ctypes.c_int()
cuda.cuDeviceGetName(name, 256, 0)
cuda.cuDriverGetVersion(ctypes.byref(version))
fake = hasattr(cuda, "rankscopeDriverIsDouble")
kind = "SIMULATED, so no figure here is a GPU's" if fake else "hardware"
print(f"{kind}: {name.value.decode()}, driver API {version.value}")
"""
_TORCH = """
import torch, torch._dynamo
print("PyTorch", torch.__version__, "for CUDA", torch.version.cuda, "in", torch.__path__[0])
print("NCCL", torch.cuda.nccl.version(), "and", torch.cuda.device_count(), "GPU(s)")
"""


class Machine:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.description = "unknown: the driver crashed or hung when it was asked for its GPUs"
        self.nccl_settings: dict[str, str] = {}  # What two ranks on one card turned out to need.
        self._spare, self._cuda = scratch / "spare", scratch / "cuda"
        self._spare.mkdir()
        self._cuda.mkdir()
        self._theirs = [os.path.abspath(folder) for folder in _folders("LD_LIBRARY_PATH")]

    @property
    def simulated(self) -> bool:
        return self.description.startswith("SIMULATED")

    def need_gpu(self) -> None:
        if self.description.startswith("no GPU"):
            raise SkipError(self.description)

    def native(self) -> dict[str, str]:
        """For the kit's C++ programs."""
        return self._environment([self._cuda, *self._theirs])

    def python(self) -> dict[str, str]:
        """PyTorch finds its own CUDA and NCCL, and cannot use the doubles."""
        real = [
            f for f in self._theirs if not (self.simulated and Path(f, "libcuda.so.1").exists())
        ]
        # Many installations have no bytecode, and cannot be written to. Each job would compile it.
        cache = os.environ.get("PYTHONPYCACHEPREFIX") or str(self.scratch / "bytecode")
        settings = {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        return self._environment(real) | settings | {"PYTHONUNBUFFERED": "1"}

    def _environment(self, folders: list) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if not _INHERITED.match(name)}
        path = ":".join(map(str, [KIT / "lib", self._spare, *folders]))
        return kept | ON_THIS_HOST | self.nccl_settings | {"LD_LIBRARY_PATH": path}

    def survey(self, part: Part) -> None:
        """Each step is tried whatever became of the one before."""
        libc = " ".join(platform.libc_ver())
        part.observe(f"kit of commit {(KIT / 'commit').read_text().strip()}")
        part.observe(f"{platform.platform()}, {libc}, {os.cpu_count()} CPUs")
        part.observe(f"Python {platform.python_version()} at {sys.executable}")
        for name in sorted(os.environ):
            if name.startswith(("NCCL_", "CUDA_", "TORCH_NCCL_", "LD_")):
                part.observe(f"{name}={os.environ[name]}")
        steps = (self._link_libraries, self._ask_driver, self._ask_nvidia_smi, self._ask_torch)
        for step in (_try_loopback, *steps):
            try:
                step(part)
            except (FailError, OSError) as error:
                part.expect(False, str(error))

    def _ask_driver(self, part: Part) -> None:
        output = part.run("driver", [sys.executable, "-c", _SURVEY], self.native(), 30)
        self.description = output.splitlines()[-1]
        part.observe(self.description)

    def _ask_torch(self, part: Part) -> None:
        if self.description.startswith("hardware"):
            # The first import from a cold disk can take a minute, which no job should pay for.
            part.observe(part.run("torch", [sys.executable, "-c", _TORCH], self.python()))

    def _ask_nvidia_smi(self, part: Part) -> None:
        if self.description.startswith("hardware") and shutil.which("nvidia-smi"):
            part.run("nvidia-smi", ["nvidia-smi", "-q"], self.python(), 15)

    def _link_libraries(self, part: Part) -> None:
        """Asks the loader what it lacks, and supplies that, until it lacks nothing."""
        program = KIT / "bin/gpu_conformance"  # It needs all that the others do.
        trace = self.native() | {"LD_TRACE_LOADED_OBJECTS": "1"}
        needed = re.findall(r"\b(lib(?:cudart|nccl)\.so\.\d+) =>", _trace(part, program, trace))
        for name in needed:
            if found := self._find_cuda(name):
                (self._cuda / name).symlink_to(found)
                part.observe(f"{name} is {found}")
        while True:
            listing = _trace(part, program, trace)
            lacking = {absent or old for absent, old in _MISSING.findall(listing)}
            spares = lacking & set(os.listdir(KIT / "spare")) - set(os.listdir(self._spare))
            if not spares:
                break
            for name in sorted(spares):
                (self._spare / name).symlink_to(KIT / "spare" / name)
                part.observe(f"{name} is the kit's own")
        if lacking:
            raise FailError(
                f"this machine lacks {', '.join(sorted(lacking))}, or has too old a one: see"
                " machine/loader.log. Put its folder on LD_LIBRARY_PATH, or build the kit on a"
                " system with this machine's C library and major version of CUDA"
            )

    def _find_cuda(self, name: str) -> str | None:
        """PyTorch's wheels come before a toolkit, so that all parts meet one NCCL."""
        wheels = [glob.escape(f) + sub for f in sys.path for sub in ("/nvidia/*/lib", "/torch/lib")]
        homes = [glob.escape(home) + "/lib*" for home in [*_folders("CUDA_HOME"), sys.prefix]]
        for pattern in [*map(glob.escape, self._theirs), *wheels, *homes, *_TOOLKITS]:
            if found := sorted(glob.glob(f"{pattern}/{name}")):
                return found[-1]
        return None


def _folders(variable: str) -> list[str]:
    return [folder for folder in os.environ.get(variable, "").split(":") if folder]


def _trace(part: Part, program: Path, env: dict[str, str]) -> str:
    with part.start("loader", [program], env) as loader:
        part.wait(lambda: loader.status is not None, 10)
        return loader.output()


def _try_loopback(part: Part) -> None:
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname(), timeout=2).close()
    except OSError as error:
        raise FailError(f"loopback does not work ({error}): try `ip link set lo up`") from None
