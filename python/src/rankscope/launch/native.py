"""Finds the compiled parts of rankscope on this host."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from pathlib import Path

MONITOR = "rankscope-monitor"
LIBRARY = "librankscope.so.0"


def find_monitor() -> str | None:
    """On the PATH, else beside this Python, else in the wheel."""
    places = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    if wheel := _wheel_prefix():
        places.append(str(wheel / "bin"))
    return shutil.which(MONITOR, path=os.pathsep.join(places))


def find_library_folder() -> Path | None:
    """The folder that holds `LIBRARY`: the wheel's, else that of the monitor's prefix."""
    prefixes = [wheel] if (wheel := _wheel_prefix()) else []
    if monitor := find_monitor():
        prefixes.append(Path(monitor).resolve().parent.parent)
    for prefix in prefixes:
        for folder in library_folders(prefix):
            if os.path.isfile(folder / LIBRARY):
                return folder
    return None


def library_folders(prefix: Path) -> list[Path]:
    """Where a prefix may keep its libraries."""
    multiarch = sorted(prefix.glob(f"lib/{os.uname().machine}-linux-*"))
    return [prefix / "lib", prefix / "lib64", *multiarch]


def _wheel_prefix() -> Path | None:
    spec = importlib.util.find_spec("rankscope_native")
    return Path(spec.origin).absolute().parent if spec and spec.origin else None
