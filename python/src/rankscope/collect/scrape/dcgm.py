"""NVIDIA's dcgm-exporter: its names and units up to 4.8, those since 4.9, and the 1.x set."""

from __future__ import annotations

from collections.abc import Sequence

from rankscope.collect.scrape.exporter import (
    MIB,
    Device,
    Exporter,
    Rule,
    host_label,
    label,
    rule,
    small_number,
)
from rankscope.collect.scrape.exposition import Series

# From bit 1 up, as in src/monitor/sources/throttle.h. Bit 0 is "idle", which is not throttling.
_THROTTLE_REASONS = (
    "applications_clocks_setting",
    "sw_power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
    "display_clock_setting",
    "board_limit",
    "reliability",
)


def _throttle(value: float) -> str:
    mask = int(value) >> 1
    names = [name for bit, name in enumerate(_THROTTLE_REASONS) if mask >> bit & 1]
    if mask >> len(_THROTTLE_REASONS):
        names.append("other")
    return "|".join(names) or "none"


def _ratio(column: str, metric: str) -> Rule:
    """Profiling ratios are known to overshoot 1 a little."""
    return Rule(column, (metric,), 100, convert=lambda percent: min(percent, 100.0))


_RULES = (
    rule("util_pct", "DEV_GPU_UTIL"),
    _ratio("util_pct", "DEV_GPU_UTIL_RATIO"),
    _ratio("util_pct", "PROF_GR_ENGINE_ACTIVE"),
    _ratio("util_pct", "PROF_GR_ENGINE_UTIL_RATIO"),
    rule("memory_util_pct", "DEV_MEM_COPY_UTIL"),
    _ratio("memory_util_pct", "DEV_MEMORY_UTIL_RATIO"),
    _ratio("memory_util_pct", "PROF_DRAM_ACTIVE"),
    _ratio("memory_util_pct", "PROF_DRAM_UTIL_RATIO"),
    rule("memory_used_bytes", "DEV_FB_USED", MIB),
    rule("memory_used_bytes", "DEV_FB_USED_BYTES"),
    rule("memory_total_bytes", "DEV_FB_TOTAL", MIB),
    rule("memory_total_bytes", "DEV_FB_CAPACITY_BYTES"),
    Rule("memory_total_bytes", ("DEV_FB_USED", "DEV_FB_FREE", "DEV_FB_RESERVED"), MIB),
    Rule("memory_total_bytes", ("DEV_FB_USED_BYTES", "DEV_FB_FREE_BYTES", "DEV_FB_RESERVED_BYTES")),
    Rule("memory_total_bytes", ("DEV_FB_USED", "DEV_FB_FREE"), MIB),
    Rule("memory_total_bytes", ("DEV_FB_USED_BYTES", "DEV_FB_FREE_BYTES")),
    rule("power_w", "DEV_POWER_USAGE"),
    rule("power_w", "DEV_BOARD_POWER_WATTS"),
    rule("energy_j", "DEV_TOTAL_ENERGY_CONSUMPTION", 1e-3),
    rule("energy_j", "DEV_GPU_ENERGY_JOULES_TOTAL"),
    rule("temperature_c", "DEV_GPU_TEMP"),
    rule("temperature_c", "DEV_GPU_TEMP_CELSIUS"),
    rule("memory_temperature_c", "DEV_MEMORY_TEMP"),
    rule("memory_temperature_c", "DEV_MEMORY_TEMP_CELSIUS"),
    rule("sm_clock_mhz", "DEV_SM_CLOCK"),
    rule("sm_clock_mhz", "DEV_SM_CLOCK_HERTZ", 1e-6),
    rule("memory_clock_mhz", "DEV_MEM_CLOCK"),
    rule("memory_clock_mhz", "DEV_MEMORY_CLOCK_HERTZ", 1e-6),
    Rule("throttle", ("DEV_CLOCKS_EVENT_REASONS",), convert=_throttle),
    Rule("throttle", ("DEV_CLOCK_THROTTLE_REASONS",), convert=_throttle),
    Rule("throttled_ns", ("DEV_POWER_VIOLATION", "DEV_THERMAL_VIOLATION"), any_of=True),
    Rule(
        "throttled_ns",
        ("DEV_GPU_POWER_THROTTLE_SECONDS_TOTAL", "DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL"),
        1e9,
        any_of=True,
    ),
    Rule("ecc_errors", ("DEV_ECC_SBE_VOL_TOTAL", "DEV_ECC_DBE_VOL_TOTAL"), any_of=True),
    Rule("ecc_errors", ("DEV_ECC_SBE_AGG_TOTAL", "DEV_ECC_DBE_AGG_TOTAL"), any_of=True),
    rule("xid", "DEV_XID_ERRORS"),
    rule("xid", "DEV_XID_ERROR"),
)

_CURRENT = {f"DCGM_FI_{metric}": metric for each in _RULES for metric in each.metrics}
_METRICS = (
    _CURRENT
    | {"dcgm_" + metric[4:].lower(): metric for metric in _CURRENT.values() if metric[:4] == "DEV_"}
    | {
        "dcgm_gpu_utilization": "DEV_GPU_UTIL",
        "dcgm_mem_copy_utilization": "DEV_MEM_COPY_UTIL",
        "dcgm_memory_clock": "DEV_MEM_CLOCK",
    }
)

# DCGM 4.6 has the new names as mere aliases of these, which are in percent.
_PERCENT_ALIASES = {
    "DEV_GPU_UTIL_RATIO": "DEV_GPU_UTIL",
    "DEV_MEMORY_UTIL_RATIO": "DEV_MEM_COPY_UTIL",
}
_WHOLE_CARD_ONLY = {*_PERCENT_ALIASES, *_PERCENT_ALIASES.values()}  # Under MIG they read 0.

# Blank, not found, not supported, no permission. A real counter can pass through the two lower
# sets, so they match exactly. As doubles, all four of the 64-bit set are one number.
_SENTINELS = {base + offset for base in (0x7FFFFFF0, 1 << 47) for offset in range(4)}
_INT64_SENTINEL = 0x7FFFFFFFFFFFFFF0


class Dcgm(Exporter):
    name = "dcgm"
    vendor = "nvidia"
    port = 9400
    rules = _RULES
    partition_columns = frozenset(
        {"util_pct", "memory_util_pct", "memory_used_bytes", "memory_total_bytes"}
    )
    device_labels = frozenset(
        {"gpu", "UUID", "uuid", "gpu_uuid", "pci_bus_id", "device", "modelName", "model_name"}
        | {"Hostname", "hostname", "GPU_I_PROFILE", "err_code", "err_msg"}
        | {"DCGM_FI_DRIVER_VERSION", "DCGM_FI_SYSTEM_DRIVER_VERSION"}
    )

    def __init__(self) -> None:
        self._in_percent: set[str] = set()

    def wants(self, name: str) -> bool:
        return name in _METRICS

    def owns(self, series: Series) -> bool:
        return series.name.startswith(("DCGM_", "dcgm_"))

    def devices(self, series: Sequence[Series], host: str) -> list[Device | None]:
        for one in series:
            metric = _METRICS.get(one.name, "")
            if metric in _PERCENT_ALIASES and one.value is not None and 2 <= one.value <= 100:
                self._in_percent.add(metric)
        return [self._device(one, host) for one in series]

    def _device(self, series: Series, host: str) -> Device | None:
        labels = series.labels
        host = host_label(labels, "Hostname", "hostname") or host
        index = small_number(label(labels, "gpu"))
        uuid = label(labels, "UUID", "uuid", "gpu_uuid")
        if uuid is None and index is None:
            return None  # A switch, or a CPU.
        model = label(labels, "modelName", "model_name")
        return Device(host, index, uuid or f"{host}:{index}", label(labels, "GPU_I_ID"), model)

    def metric(self, series: Series, device: Device) -> str | None:
        metric = _METRICS.get(series.name)
        if "nvlink" in series.labels or (device.partition and metric in _WHOLE_CARD_ONLY):
            return None
        return _PERCENT_ALIASES[metric] if metric in self._in_percent else metric

    def is_blank(self, value: float) -> bool:
        return value in _SENTINELS or value >= _INT64_SENTINEL
