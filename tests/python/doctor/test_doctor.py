import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import zmq

from rankscope.collect.collector import Collector
from rankscope.doctor import gpu, host
from rankscope.doctor.endpoint import check_endpoint
from support.collecting import environment, rankscope, status_of
from support.node import put

KEY, OTHER_KEY = "ab" * 32, "cd" * 32
CLOCK = "devices/system/clocksource/clocksource0/current_clocksource"
PATIENT_S = 60


def write(root, files):
    put(root, files)
    return root


@pytest.fixture
def deaf():
    """A port of the test's own on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder, f"tcp://127.0.0.1:{holder.getsockname()[1]}"


def test_with_nothing_configured_it_checks_the_host_and_no_endpoint(tmp_path):
    checks = json.loads(rankscope("doctor", "--json", cwd=tmp_path).stdout)["checks"]
    states = {check["subject"]: check["state"] for check in checks}
    assert {"driver", "nvml", "nics", "clock"} < set(states)
    assert states["endpoint"] == "absent"
    assert all(check["advice"] for check in checks if check["state"] in ("warning", "problem"))
    assert os.listdir(tmp_path) == []


def test_a_problem_gives_advice_and_status_1(deaf, tmp_path):
    sysfs = write(tmp_path, {"class/net/eth\x1b[2J/statistics/rx_bytes": 1})
    result = rankscope("doctor", "--sysfs", sysfs, env=environment(endpoint=deaf[1]))
    assert (result.returncode, result.stderr) == (1, "")
    assert f"nothing listens at {deaf[1]}" in result.stdout
    assert "Start `rankscope collect`" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize("key", [None, KEY], ids=["open", "keyed"])
@pytest.mark.parametrize("listen", ["tcp://127.0.0.1:0", "ipc://{}/socket"])
def test_a_collector_is_found_and_left_as_it_was(out, tmp_path, listen, key):
    warnings = []
    with Collector(out, listen=listen.format(tmp_path), key=key, warn=warnings.append) as collector:
        assert check_endpoint(collector.endpoint, key, PATIENT_S).state == "ok"
    status = status_of(out)
    assert (status.sources, status.rejected_messages, status.notes, warnings) == ([], 0, {}, [])


@pytest.mark.parametrize(("theirs", "ours"), [(KEY, OTHER_KEY), (KEY, None), (None, KEY)])
def test_a_key_that_differs(out, theirs, ours):
    with Collector(out, key=theirs) as collector:
        check = check_endpoint(collector.endpoint, ours, PATIENT_S)
    assert check.state == "problem"
    assert "RANKSCOPE_KEY" in check.advice
    assert KEY not in repr(check)


@pytest.mark.parametrize(("topic", "state"), [(b"rankscope/1/", "warning"), (b"news", "problem")])
def test_a_subscriber_is_told_from_a_collector_and_is_sent_nothing(topic, state):
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.subscribe(topic)
        port = subscriber.bind_to_random_port("tcp://127.0.0.1")
        with ThreadPoolExecutor() as pool:
            check = pool.submit(check_endpoint, f"127.0.0.1:{port}", None, PATIENT_S)
            while not check.done():  # A bound socket subscribes only while it is being polled.
                assert not subscriber.poll(10)
    assert check.result().state == state


def test_a_listener_that_says_nothing(deaf):
    deaf[0].listen()
    assert "asks for no rows" in check_endpoint(deaf[1], None, 1).detail


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        ("tpc://127.0.0.1:1", None, 'unknown scheme "tpc"'),
        ("127.0.0.1", None, "expected HOST:PORT"),
        ("127.0.0.1:0", None, "an address to listen on"),
        ("file://", None, "names no folder"),
        ("ipc://{}/absent", None, "nothing listens"),
        ("ipc://{}/absent", "short", "neither 64 hex digits"),
    ],
)
def test_bad_settings(tmp_path, text, key, cause):
    check = check_endpoint(text.format(tmp_path), key, PATIENT_S)
    assert check.state == "problem"
    assert cause in check.detail


def test_a_folder_is_checked_without_being_made(tmp_path):
    assert check_endpoint(f"file://{tmp_path}/new/deep", None, 1).state == "ok"
    assert os.listdir(tmp_path) == []
    write(tmp_path, {"file": ""})
    assert check_endpoint(f"file://{tmp_path}/file/deep", None, 1).state == "problem"


@pytest.mark.parametrize(
    ("files", "state"),
    [
        ({CLOCK: "tsc"}, "ok"),
        ({CLOCK: "kvm-clock"}, "ok"),
        ({CLOCK: "hpet"}, "warning"),
        ({}, "warning"),
    ],
)
def test_the_clock(tmp_path, files, state):
    assert host.check_clock(write(tmp_path, files)).state == state


def test_interfaces_ports_and_amd_gpus(tmp_path):
    checks = (host.check_nics, host.check_rdma, gpu.check_amd)
    assert [check(tmp_path).state for check in checks] == ["warning", "absent", "absent"]
    files = {
        "class/net/eth0/statistics/rx_bytes": 5,
        "class/net/bonding_masters": "",
        "class/infiniband/mlx5_0/ports/1/counters/port_rcv_data": 5,
        "class/infiniband/mlx5_1/ports/1/counters/port_rcv_data": "N/A (no PMA)",
        "class/drm/card0/device/gpu_busy_percent": 0,
    }
    write(tmp_path, files)
    assert [(check(tmp_path).state, check(tmp_path).detail) for check in checks] == [
        ("ok", "byte counts for eth0"),
        ("warning", "no byte counts for mlx5_1/1"),
        ("ok", "GPUs in sysfs: 1"),
    ]


@pytest.mark.parametrize(
    ("changes", "state", "detail"),
    [
        ({}, "ok", "GPUs that answer: 2"),
        ({"count": 0}, "absent", "sees no GPU"),
        ({"init": "!18"}, "problem", "differ in version"),
        ({"1/all": "!15"}, "problem", "GPU 1: the GPU has fallen off the bus; 1 of 2 GPUs answer"),
        ({"1/all": "!4"}, "warning", "GPU 1: permission denied"),
        ({"init": "block"}, "problem", "did not answer within 0.5 s"),
    ],
)
def test_nvml_on_its_double(monkeypatch, build_dir, tmp_path, changes, state, detail):
    cards = {"0/uuid": "GPU-0", "1/uuid": "GPU-1"}
    write(tmp_path, {"init": 0, "count": 2} | cards | changes)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_dir / "lib/doubles/nvml"))
    monkeypatch.setenv("NVML_DOUBLE", str(tmp_path))
    check = gpu.check_nvml(0.5 if "block" in changes.values() else PATIENT_S)
    assert check.state == state
    assert detail in check.detail


def test_the_driver_on_its_double(monkeypatch, build_dir):
    if not (build_dir / "lib/doubles/libcuda.so.1").exists():
        pytest.skip("built without CUDA")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_dir / "lib/doubles"))
    check = gpu.check_driver(PATIENT_S)
    assert check.state == "ok"
    assert "supports CUDA 1" in check.detail


def test_a_library_that_cannot_be_loaded_is_not_called_absent(monkeypatch, tmp_path):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (tmp_path / name).touch()  # As a container image can leave them.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    for check in (gpu.check_driver(60), gpu.check_nvml(60)):
        assert check.state == "problem" and str(tmp_path) in check.detail
