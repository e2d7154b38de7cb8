"""The CUDA driver, NVML, and AMD's GPUs."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from rankscope.doctor.check import Check
from rankscope.launch.job import describe_exit

_CUDA_STUB = 34
_SICK = "Look for Xid errors in `dmesg`; the node may need a restart."
_INSTALL = "If this host has NVIDIA GPUs, install their driver, or give the container the GPUs."
_REINSTALL = "Install the driver's libraries again, or mend the container's copy of them."
_NVML_ERRORS = {
    4: ("permission denied", "Give this user or container access to /dev/nvidia*."),
    9: ("the kernel driver is not loaded", _INSTALL),
    15: ("the GPU has fallen off the bus", _SICK),
    18: ("the library and the kernel driver differ in version", "Restart after a driver upgrade."),
}


def check_driver(timeout_s: float) -> Check:
    answer = _ask("driver", timeout_s)
    if "missing" in answer:
        return Check("driver", "absent", "no libcuda.so.1, so only the host is timed", _INSTALL)
    if "unloadable" in answer:
        return Check("driver", "problem", f"cannot be loaded: {answer['unloadable']}", _REINSTALL)
    if "failure" in answer:
        return Check("driver", "problem", f"libcuda.so.1 {answer['failure']}", _SICK)
    if answer["code"] == _CUDA_STUB:
        advice = "Take the toolkit's stubs folder off LD_LIBRARY_PATH."
        return Check("driver", "problem", "libcuda.so.1 is the toolkit's stub", advice)
    if answer["code"]:
        return Check("driver", "problem", f"libcuda.so.1 gave error {answer['code']}", _SICK)
    major, rest = divmod(answer["version"], 1000)
    return Check("driver", "ok", f"libcuda.so.1 supports CUDA {major}.{rest // 10}")


def check_nvml(timeout_s: float) -> Check:
    answer = _ask("nvml", timeout_s)
    if "missing" in answer:
        if shutil.which("nvidia-smi"):
            detail = "no libnvidia-ml.so.1; the monitor falls back to nvidia-smi, which costs more"
            return Check("nvml", "warning", detail, "Put the driver's libraries on the path.")
        return Check("nvml", "absent", "no libnvidia-ml.so.1, so no NVIDIA readings", _INSTALL)
    if "unloadable" in answer:
        return Check("nvml", "problem", f"cannot be loaded: {answer['unloadable']}", _REINSTALL)
    if "failure" in answer:
        return Check("nvml", "problem", f"NVML {answer['failure']}", _SICK)
    codes = answer.get("device_codes", [])
    failed = [(f"GPU {index}", code) for index, code in enumerate(codes) if code]
    if answer["code"] or failed:
        what, code = failed[0] if failed else ("NVML", answer["code"])
        cause, advice = _NVML_ERRORS.get(code, (f"error {code}", _SICK))
        others = f"; {len(codes) - len(failed)} of {len(codes)} GPUs answer" if failed else ""
        # A job is often allowed only some of a node's GPUs.
        expected = code == 4 and len(failed) < len(codes)
        return Check(
            "nvml", "warning" if expected else "problem", f"{what}: {cause}{others}", advice
        )
    if not codes:
        return Check("nvml", "absent", "NVML works, and sees no GPU", _INSTALL)
    return Check("nvml", "ok", f"GPUs that answer: {len(codes)}")


def check_amd(sysfs: Path) -> Check:
    found = sysfs.glob("class/drm/card*/device/gpu_busy_percent")
    cards = {path.resolve() for path in found}
    if not cards:
        return Check("amdgpu", "absent", "no AMD GPU in sysfs")
    return Check("amdgpu", "ok", f"GPUs in sysfs: {len(cards)}")


def _ask(library: str, timeout_s: float) -> dict[str, Any]:
    script = Path(__file__).with_name("gpu_probe.py")
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", str(script), library],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        lines = child.communicate(timeout=timeout_s)[0].splitlines()
    except subprocess.TimeoutExpired:
        return {"failure": f"did not answer within {timeout_s:g} s"}
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A driver can hold it even now.
            child.wait(1)
    with contextlib.suppress(ValueError, IndexError, TypeError):
        return dict(json.loads(lines[-1]))
    return {"failure": f"was asked by a process that {describe_exit(child.returncode)}"}
