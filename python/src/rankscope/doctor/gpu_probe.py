"""A script that asks the NVIDIA library named in its argument, and prints the answer as JSON.

It runs in a process of its own, since a sick driver can block or crash its caller.
It does not initialise CUDA, so it makes no context and takes no GPU memory.
"""

from __future__ import annotations

import ctypes
import json
import re
import sys

_TEXT_BYTES = 96


def _driver() -> dict[str, object]:
    version = ctypes.c_int()
    code = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return {"code": code, "version": version.value}


def _nvml() -> dict[str, object]:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    if code := nvml.nvmlInit_v2():
        return {"code": code}
    count = ctypes.c_uint()
    code = nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    device_codes = []
    for index in range(count.value):
        device, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(_TEXT_BYTES)
        device_codes.append(
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
            or nvml.nvmlDeviceGetUUID(device, uuid, _TEXT_BYTES)
        )
    nvml.nvmlShutdown()
    return {"code": code, "device_codes": device_codes}


if __name__ == "__main__":
    try:
        answer = {"driver": _driver, "nvml": _nvml}[sys.argv[1]]()
    except OSError as error:
        # The loader names the file at fault, which may be one that the library needs.
        absent = re.search(r"lib(cuda|nvidia-ml)\.so\.1: .*No such file", str(error))
        answer = {"missing" if absent else "unloadable": str(error)}
    except AttributeError as error:
        answer = {"failure": f"lacks a function ({error})"}
    print(json.dumps(answer))
