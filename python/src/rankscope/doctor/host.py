"""The clock, the network interfaces, and the monitor's program."""

from __future__ import annotations

from pathlib import Path

from rankscope.doctor.check import Check
from rankscope.launch.native import find_monitor

_SLOW_CLOCKS = ("hpet", "acpi_pm", "jiffies", "refined-jiffies")
_NAMES_SHOWN = 8
_MOUNT = "Mount sysfs, read-only if you like, or name it with --sysfs."


def check_clock(sysfs: Path) -> Check:
    source = _read(sysfs / "devices/system/clocksource/clocksource0/current_clocksource")
    if source == "tsc":
        return Check("clock", "ok", "the kernel uses the TSC, which makes scopes cheapest")
    if source is None:
        detail = "the clock source cannot be read, so scopes use the dearer monotonic clock"
        return Check("clock", "warning", detail, _MOUNT)
    if source in _SLOW_CLOCKS:
        advice = "See `dmesg | grep -i clocksource` for why the kernel does not use the TSC."
        return Check("clock", "warning", f"{source} is slow or coarse, and so is a scope", advice)
    return Check("clock", "ok", f"the kernel uses {source}, so scopes use the monotonic clock")


def check_nics(sysfs: Path) -> Check:
    counters = {path.name: path / "statistics/rx_bytes" for path in _folders(sysfs, "class/net/*")}
    if not counters:
        return Check("nics", "warning", f"{sysfs}/class/net lists no interface", _MOUNT)
    return _check_counters("nics", counters)


def check_rdma(sysfs: Path) -> Check:
    counters = {
        f"{port.parent.parent.name}/{port.name}": port / "counters/port_rcv_data"
        for port in _folders(sysfs, "class/infiniband/*/ports/*")
    }
    if not counters:
        return Check("rdma", "absent", "no InfiniBand or RoCE port")
    return _check_counters("rdma", counters)


def check_monitor() -> Check:
    if found := find_monitor():
        return Check("monitor", "ok", found)
    advice = "Install the rankscope-native wheel, or add a build's bin folder to PATH."
    return Check("monitor", "absent", "rankscope-monitor is not on PATH", advice)


def _check_counters(subject: str, counters: dict[str, Path]) -> Check:
    unreadable = [name for name, path in counters.items() if not (_read(path) or "").isdigit()]
    if unreadable:
        advice = f"Their traffic will be missing from nic.csv; see {counters[unreadable[0]]}."
        return Check(subject, "warning", f"no byte counts for {_some(unreadable)}", advice)
    return Check(subject, "ok", f"byte counts for {_some(list(counters))}")


def _folders(root: Path, pattern: str) -> list[Path]:
    return sorted(path for path in root.glob(pattern) if path.is_dir())


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None
