"""The plugin and the NVTX ranges, read back from a real nsys's SQLite export. It needs no GPU."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from support.collecting import wait_until
from support.node import put

NSYS = shutil.which("nsys")
needs_nsys = pytest.mark.skipif(NSYS is None, reason="nsys is not on the PATH")
PROFILE = ["profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite"]


@pytest.fixture
def plugin(build_dir):
    folder = build_dir / "lib/nsys-plugins/rankscope"
    if not (folder / "nsys-plugin.yaml").exists():
        pytest.skip("this build's NVTX has no counters")
    return folder


@pytest.fixture
def nsys_with_plugin(plugin, tmp_path):
    """Before 2026.2.1 nsys looks only in its own plugins/, so this mirrors its installation."""
    real = Path(NSYS).resolve()
    if not (real.parent / "plugins").is_dir():
        yield NSYS  # A wrapper script: NSYS_PLUGIN_SEARCH_DIRS has to do.
        return
    mirror = tmp_path / "nsys" / real.parent.name
    shutil.copytree(plugin, mirror / "plugins" / plugin.name)
    shutil.copy(real, mirror)  # It would see through a link.
    for original, copy in ((real.parent, mirror), (real.parent.parent, mirror.parent)):
        for entry in original.iterdir():
            if not (copy / entry.name).exists():
                (copy / entry.name).symlink_to(entry)
    yield mirror / real.name
    shutil.rmtree(mirror.parent)


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as export:
        return export.execute(sql).fetchall()


def test_plugin_alone_exits_2_on_bad_usage_and_0_on_sigterm(plugin, node, tmp_path):
    program = plugin / "rankscope-nsys-plugin"
    assert subprocess.run([program, "--interval", "x"], capture_output=True).returncode == 2
    node.env["RANKSCOPE_ENDPOINT"] = f"file://{tmp_path}/the-jobs"
    command = [program, "--sysfs", node.sysfs, "--interfaces", "none.*"]
    with subprocess.Popen(command, env=node.env, stderr=subprocess.PIPE, text=True) as process:
        said = next(line for line in process.stderr if "interfaces" in line)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert '"none.*" matches no interface' in said
    assert not (tmp_path / "the-jobs").exists()


@needs_nsys
def test_plugin_shows_bandwidth_totals_and_power(nsys_with_plugin, plugin, node, tmp_path):
    port = node.sysfs / "class/infiniband/eth_rdma/ports/1/counters"
    put(port, {"port_rcv_data": 0, "port_xmit_data": 0})
    put(node.sysfs / "class/net/ethbond", {"bonding/slaves": "eth0"})
    node.interface("ethbond")
    node.interface("wlan0")
    # An AMD card, since nsys itself would load the NVML double.
    card = {"vendor": "0x1002", "gpu_busy_percent": 97, "hwmon/hwmon0/power1_input": 412_500_000}
    put(node.sysfs / "class/drm/card0/device", card)
    options = f"--interval,20ms,--interfaces,eth.*,--sysfs,{node.sysfs},--out,{node.out}"
    command = [nsys_with_plugin, *PROFILE, "-o", "profile", f"--enable=rankscope,{options}"]
    command += ["sh", "-c", ": > began; until test -e done; do sleep 0.05; done"]
    env = os.environ | {"NSYS_PLUGIN_SEARCH_DIRS": str(plugin.parent)}

    def await_readings(**cells):
        node.latest("nic", count=len(node.rows("nic", **cells)) + 10, **cells)

    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.DEVNULL) as nsys:
        try:
            wait_until((tmp_path / "began").exists)
            await_readings(interface="eth0")
            node.interface("eth0", rx=1 << 20)
            node.interface("ethbond", rx=1 << 20)
            put(port, {"port_xmit_data": 1 << 20})
            await_readings(interface="eth0")
            await_readings(interface="eth_rdma:1")
            node.latest("gpu", count=len(node.rows("gpu")) + 2)
        finally:
            (tmp_path / "done").touch()
    assert nsys.returncode == 0
    assert node.summary()["gpus"], "the plugin did not end by itself on SIGTERM"

    peaks = dict(
        query(
            tmp_path / "profile.sqlite",
            "SELECT name.value, max(doubleVal) FROM GENERIC_EVENTS"
            " JOIN GENERIC_EVENT_DATA USING (genericEventId)"
            " JOIN GENERIC_EVENT_TYPES USING (typeId) JOIN StringIds name ON name.id = nameId"
            " WHERE name.value NOT LIKE 'nvidia %' GROUP BY 1",
        )
    )

    def csv_peak(interface, way):
        rows = node.rows("nic", interface=interface)[1:]
        return max(float(row[f"{way}_bytes_per_s"]) for row in rows) / (1 << 20)

    assert min(csv_peak("eth0", "rx"), csv_peak("eth_rdma:1", "tx")) > 0
    assert peaks == pytest.approx(
        {
            f"{interface} {way} (MiB/s)": csv_peak(interface, way)
            for interface in ("eth0", "ethbond", "eth_rdma:1")
            for way in ("rx", "tx")
        }
        | {
            "total rx (MiB/s)": csv_peak("eth0", "rx"),  # The bond is not counted again.
            "total tx (MiB/s)": csv_peak("eth_rdma:1", "tx"),
            "amd 0 power (W)": 412.5,
            "amd 0 util (%)": 97,
        }
    )


@needs_nsys
@pytest.mark.parametrize("switch", ["1", "0"])
def test_ranges_appear_only_when_switched_on(program, build_dir, tmp_path, switch):
    if "RANKSCOPE_NVTX_INCLUDE_DIR:PATH=/" not in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("this build has no NVTX")
    env = os.environ | {"RANKSCOPE_NVTX": switch}
    if switch == "0":  # Recording alone must not bring them on.
        env["RANKSCOPE_ENDPOINT"] = f"file://{tmp_path}/messages"
    command = [NSYS, *PROFILE, "-o", "profile", program("nvtx_program")]
    subprocess.run(command, env=env, cwd=tmp_path, check=True, capture_output=True)
    export = tmp_path / "profile.sqlite"
    if switch == "0":
        assert list((tmp_path / "messages").iterdir())
        assert query(export, "SELECT name FROM sqlite_master WHERE name = 'NVTX_EVENTS'") == []
        return
    events = query(export, "SELECT text, start, end FROM NVTX_EVENTS ORDER BY start")
    domain, step, planner, fuse, all_reduce = events
    assert [event[0] for event in events] == ["rankscope", "step", "planner", "fuse", "all_reduce"]
    assert domain[2] is None
    assert step[1] <= planner[1] <= fuse[1] <= fuse[2] <= planner[2]
    assert planner[2] <= all_reduce[1] <= all_reduce[2] <= step[2]
