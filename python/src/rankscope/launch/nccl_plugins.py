"""Finds the profiler plugin that NCCL would load if none were named."""

from __future__ import annotations

import mmap
import os
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_SYSTEM_FOLDERS = ("/usr/local/lib", "/usr/lib64", "/usr/lib")


def default_profiler(environment: Mapping[str, str]) -> Path | None:
    """NCCL tries libnccl-profiler.so, and then the network plugin, which may be a profiler too."""
    names = ["libnccl-profiler.so"]
    for network in environment.get("NCCL_NET_PLUGIN", "libnccl-net.so").split(","):
        names += [network, f"libnccl-net-{network}.so"]
    folders = _library_path(environment)
    paths = (Path(folder, name) for name in names for folder in folders)
    return next(filter(_is_profiler, paths), None)


def _library_path(environment: Mapping[str, str]) -> list[str]:
    folders = environment.get("LD_LIBRARY_PATH", "").split(":")
    for listing in sorted(Path("/etc/ld.so.conf.d").glob("*.conf")):
        with suppress(OSError):
            folders += listing.read_text(errors="replace").splitlines()
    folders += [*_SYSTEM_FOLDERS, f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or ''}"]
    return [folder for folder in folders if os.path.isdir(folder)]


def _is_profiler(path: Path) -> bool:
    """By its bytes, since to load a plugin would run it."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                return data.find(b"ncclProfiler_v") >= 0
    return False
