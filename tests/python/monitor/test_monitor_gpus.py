"""The monitor against the NVML double, a scripted nvidia-smi and an amdgpu tree."""

import contextlib
import ctypes.util
import json
import os
import string
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest

from rankscope.store.csv_text import to_csv
from support.collecting import RANKSCOPE, rankscope, wait_until
from support.exporters import Exporter, dme
from support.node import HOST, put

SMI_TABLE = r"printf 'index, uuid, power.draw [W], name\n0, GPU-0, 71.50 W, L4\n'"


def cells(row, expected):
    return {name: row[name] for name in expected}


def test_nvml_values_and_units(node):
    node.nvidia({})
    monitor = node.start()
    row = node.latest("gpu")
    assert node.stop(monitor) == ""
    expected = {
        "vendor": "nvidia",
        "via": "nvml",
        "index": "0",
        "uuid": "GPU-0",
        "partition": "",
        "model": "NVIDIA H100",
        "util_pct": "97",
        "memory_util_pct": "12",
        "memory_used_bytes": str(20 << 30),
        "memory_total_bytes": str(80 << 30),
        "power_w": "631.95",
        "energy_j": "5000.5",
        "temperature_c": "59",
        "memory_temperature_c": "54",
        "sm_clock_mhz": "1980",
        "memory_clock_mhz": "2619",
        "throttle": "sw_power_cap|sw_thermal_slowdown",
        "throttled_ns": "7500",
        "ecc_errors": "3",
        "xid": "",
    }
    assert cells(row, expected) == expected


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("535.104.05", "7001"),
        ("570.86.15", "7001"),
        ("575.51.03", "7060"),
        ("580.65.06", "7060"),
        ("580.82.07", "7600"),
        ("580.105.08", "7600"),
        ("590.44", "7600"),
        ("!3", ""),
    ],
)
def test_throttled_time_is_read_from_the_fields_of_this_driver(node, version, expected):
    counts = {75: 1, 251: 10, 252: 20, 253: 30, 269: 100, 270: 200, 271: 300}
    node.nvidia({f"field{number}": count for number, count in counts.items()})
    put(node.nvml, {"version": version})
    node.start()
    assert node.latest("gpu")["throttled_ns"] == expected


def test_the_monitor_writes_text_as_the_collector_does(node):
    marks = " " + string.punctuation.replace("!", "")  # To the double, "!" begins an error code.
    names = [form.format(mark) for mark in marks for form in ("{}a", "a{}a", "a{}", " {}a")]
    node.nvidia(*({"name": name} for name in names))
    monitor = node.start()
    node.latest("gpu", count=len(names))
    node.stop(monitor)
    lines = (node.out / f"{HOST}.gpu.csv").read_text().splitlines()[1:]
    expected = to_csv(pa.table({"model": names})).decode().splitlines()[1:]
    for index, cell in enumerate(expected):
        assert f",GPU-{index},,{cell},97," in lines[index]


def test_old_driver_is_read_through_its_older_functions(node):
    node.use_driver("nvml_old")
    node.nvidia({"reasons": 1})
    node.start()
    expected = {
        "memory_used_bytes": str(20 << 30),
        "temperature_c": "59",
        "throttle": "none",
        "energy_j": "",
        "ecc_errors": "",
    }
    assert cells(node.latest("gpu"), expected) == expected


def test_unsupported_fields_are_empty_with_a_reason(node):
    node.nvidia({"power_mw": None, "energy_mj": "!4", "field82": 0, "field269": "!999"})
    monitor = node.start()
    row = node.latest("gpu")
    node.stop(monitor)
    for column in ("power_w", "energy_j", "memory_temperature_c", "throttled_ns"):
        assert row[column] == ""
    assert row["util_pct"] == "97"
    summary = node.summary()
    assert summary["gpus"][0]["power_w"] is None
    reasons = summary["notes"]["nvidia 0 fields"]
    assert "no power_w: not supported; no energy_j: no permission" in reasons


def test_cards_are_told_by_uuid_whatever_the_job_sees(node):
    node.nvidia({"uuid": "GPU-c", "util": 3}, {"handle": "!4"}, {"uuid": "GPU-a", "util": 1})
    node.env["CUDA_VISIBLE_DEVICES"] = "2,0"
    monitor = node.start()
    node.latest("gpu", count=4)
    assert node.stop(monitor) == "rankscope: nvidia 1: no permission\n"
    assert {(r["index"], r["uuid"], r["util_pct"]) for r in node.rows("gpu")} == {
        ("0", "GPU-c", "3"),
        ("2", "GPU-a", "1"),
    }


def test_mig_instances_have_memory_and_only_the_card_has_power(node):
    instances = {
        f"mig{slot}/{name}": value
        for slot in (0, 3)
        for name, value in {"uuid": f"MIG-{slot}", "used": slot + 1, "total": 10}.items()
    }
    node.nvidia({"mig": 1, "util": None, "total": "!4", **instances})
    node.start()
    node.latest("gpu", count=3)
    columns = ("uuid", "partition", "power_w", "util_pct", "memory_used_bytes")
    assert [tuple(cells(row, columns).values()) for row in node.rows("gpu")[:3]] == [
        ("GPU-0", "", "631.95", "", ""),
        ("GPU-0", "MIG-0", "", "", "1"),
        ("GPU-0", "MIG-3", "", "", "4"),
    ]


def test_lost_gpu_shows_its_xid_costs_only_itself_and_comes_back(node):
    node.nvidia({}, {})
    monitor = node.start()
    node.latest("gpu", index="1")
    put(node.nvml / "1", {"all": "!15", "xid": 79})
    node.latest("gpu", index="1", xid="79", power_w="")
    node.latest("gpu", count=len(node.rows("gpu", index="0")) + 3, index="0", xid="")
    put(node.nvml / "1", {"energy_mj": 1000})
    (node.nvml / "1/all").unlink()
    node.latest("gpu", index="1", energy_j="1")
    assert node.stop(monitor) == "rankscope: nvidia 1: the GPU is lost\n"


def test_nvml_is_initialised_again_after_every_card_failed(node):
    node.nvidia({})
    monitor = node.start()
    node.latest("gpu")
    put(node.nvml / "0", {"all": "!9"})
    wait_until(lambda: "nvidia-smi" in monitor.errors())
    (node.nvml / "0/all").unlink()
    node.nvidia({}, {})
    node.latest("gpu", index="1")


def test_nvidia_smi_serves_until_nvml_works(node):
    node.nvidia_smi(SMI_TABLE)
    monitor = node.start()
    row = node.latest("gpu", count=3, via="nvidia-smi")
    assert (row["power_w"], row["model"], row["util_pct"]) == ("71.5", "L4", "")
    node.nvidia({})
    node.latest("gpu", via="nvml")
    assert node.stop(monitor) == (
        "rankscope: nvidia: NVML: the driver is not loaded; using nvidia-smi\n"
    )


def test_failing_nvidia_smi_says_so_once_and_is_retried(node):
    calls = node.root / "calls"
    node.nvidia_smi(
        f"test -e {calls}2 && {SMI_TABLE} && exit; test -e {calls}1 && : > {calls}2; : > {calls}1\n"
        "echo NVIDIA-SMI has failed; exit 9"
    )
    monitor = node.start()
    node.latest("gpu", via="nvidia-smi")
    assert node.stop(monitor).count("NVIDIA-SMI has failed") == 1


def test_blocked_nvidia_smi_leaves_one_child_and_none_at_exit(node):
    calls = node.root / "calls"
    node.nvidia_smi(f"echo $$ >> {calls}; exec sleep 600")
    monitor = node.start()
    wait_until(lambda: calls.exists() and calls.read_text())
    node.latest("nic", count=len(node.rows("nic")) + 30)
    assert "nvidia: " in node.stop(monitor)
    (pid,) = calls.read_text().split()
    status = Path(f"/proc/{pid}/status")
    wait_until(lambda: not status.exists() or "zombie" in status.read_text())


def test_blocked_nvml_says_so_once_and_does_not_hold_up_the_exit(node):
    node.nvidia({"power_mw": "block"})
    monitor = node.start()
    wait_until(lambda: "nvidia: blocked" in monitor.errors())
    node.latest("nic", count=len(node.rows("nic")) + 5)
    put(node.nvml / "0", {"power_mw": 1000})
    node.latest("gpu", count=2, power_w="1")
    put(node.nvml / "0", {"power_mw": "block"})
    node.latest("nic", count=len(node.rows("nic")) + 15)
    assert node.stop(monitor).count("\n") == 1
    assert node.summary()["gpus"][0]["power_w"]["peak"] == 1


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml"), reason="this machine has NVML")
def test_node_without_gpus_says_so_once(node):
    del node.env["LD_LIBRARY_PATH"]
    monitor = node.start()
    node.latest("nic", count=40)
    (line,) = node.stop(monitor).splitlines()
    for part in ("no GPU to read", "libnvidia-ml.so.1", "nvidia-smi: not on the PATH", "no AMD"):
        assert part in line
    assert node.rows("gpu") == []


def test_amdgpu(node):
    drm = node.sysfs / "class/drm"
    full = {
        "vendor": "0x1002",
        "unique_id": "d2f1a3",
        "product_name": "AMD Instinct MI300X",
        "gpu_busy_percent": 0,
        "mem_info_vram_used": 1 << 33,
        "mem_info_vram_total": 1 << 37,
    }
    sensors = {
        "power1_input": 412_500_000,
        "temp1_label": "edge",
        "temp1_input": 40_000,
        "temp2_label": "junction",
        "temp2_input": 61_500,
        "temp3_label": "mem",
        "temp3_input": 48_000,
        "freq1_input": 2_100_000_000,
        "freq2_input": 1_300_000_000,
    }
    put(drm / "card2/device", full)
    put(drm / "card2/device/hwmon/hwmon7", sensors)
    put(drm / "card2-DP-1/device", full)
    put(drm / "card0/device", full | {"vendor": "0x1a03"})
    bare = node.sysfs / "devices/0000:c1:00.0"
    put(bare, {"vendor": "0x1002", "unique_id": "", "gpu_busy_percent": "N/A"})
    put(bare / "hwmon/hwmon0", {"power1_average": 0, "temp1_label": "edge", "temp1_input": 35_000})
    (drm / "card10").mkdir()
    os.symlink(bare, drm / "card10/device")

    monitor = node.start()
    node.latest("gpu", count=4)
    node.stop(monitor)
    first, second, third = node.rows("gpu")[:3]
    expected = {
        "vendor": "amd",
        "via": "amdgpu",
        "uuid": "d2f1a3",
        "model": "AMD Instinct MI300X",
        "util_pct": "0",
        "memory_used_bytes": str(1 << 33),
        "memory_total_bytes": str(1 << 37),
        "power_w": "412.5",
        "temperature_c": "61.5",
        "memory_temperature_c": "48",
        "sm_clock_mhz": "2100",
        "memory_clock_mhz": "1300",
    }
    assert cells(first, expected) == cells(third, expected) == expected
    expected = {"uuid": "0000:c1:00.0", "temperature_c": "35", "power_w": "", "util_pct": ""}
    assert cells(second, expected) == expected
    assert 'no power_w: power1_average: holds "0"' in node.summary()["notes"]["amdgpu 1 fields"]


def test_amd_card_that_the_monitor_and_the_exporter_read_counts_once(node, tmp_path):
    serials, reply = ["6924", "two dies", "two dies", ""], ""
    for n, serial in enumerate(serials):
        card = {"vendor": "0x1002", "serial_number": serial, "unique_id": f"0a0b00000000000{n}"}
        card["hwmon/hwmon0/power1_input"] = 100_000_000
        put(node.sysfs / f"class/drm/card{n}/device", card)
        labels = {"serial_number": serial, "gpu_uuid": f"0aff74a1-0000-1000-800b-00000000000{n}"}
        reply += dme(3 - n, labels | {"hostname": "a-container"}, gpu_package_power=100)
    out = tmp_path / "run"
    with contextlib.closing(Exporter(reply)) as exporter:
        command = [*RANKSCOPE, "run", "--out", out, "--scrape", exporter.address, "--"]
        command += node.command("--", "sh", "-c", "read line")
        with subprocess.Popen(command, env=node.env, stdin=subprocess.PIPE):
            wait_until(lambda: node.rows("gpu") and len(exporter.requests) > 1)
    report = json.loads(rankscope("report", out, "--json").stdout)
    assert [gpu["via"] for gpu in report["gpus"]] == [["amd_dme", "amdgpu"]] * 4
    assert {gpu["uuid"] for gpu in report["gpus"]} == {
        "6924",
        *(f"0a0b00000000000{n}" for n in (1, 2, 3)),
    }
    assert report["gpu_total"]["mean_power_w"] == 400
