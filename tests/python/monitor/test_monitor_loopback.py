"""Real traffic on a real interface, from the kernel's counters to nic.csv."""

import itertools
import os
import subprocess
import sys

import pytest

from rankscope import open_run

PAYLOAD_BYTES = 256 << 20

SEND = f"""
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    sender = socket.create_connection(server.getsockname())
    receiver, _ = server.accept()
    chunk = bytes(32768)
    for _ in range({PAYLOAD_BYTES} // len(chunk)):  # In step, so that nothing is ever sent twice.
        sender.sendall(chunk)
        receiver.recv(len(chunk), socket.MSG_WAITALL)
"""

# A loopback that nothing else uses, and a sysfs that shows it.
ALONE = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c"]
ALONE += ['ip link set lo up && mount -t sysfs sysfs /sys && exec "$@"', "sh"]


def test_bytes_sent_over_loopback_match_nic_csv(program, tmp_path):
    env = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    if subprocess.run([*ALONE, "true"], env=env, capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    run = [sys.executable, "-m", "rankscope", "run", "--out", tmp_path / "run", "--"]
    monitor = [program("rankscope-monitor"), "--interval", "10ms", "--interfaces", "lo", "--"]
    subprocess.run([*ALONE, *run, *monitor, sys.executable, "-c", SEND], env=env, check=True)

    with open_run(tmp_path / "run") as folder:
        rows = folder.sql("SELECT * FROM nic ORDER BY time_ns").to_pylist()
    assert {(row["interface"], row["kind"]) for row in rows} == {("lo", "loopback")}
    for way in ("rx", "tx"):
        counted = rows[-1][f"{way}_bytes"] - rows[0][f"{way}_bytes"]
        assert counted == pytest.approx(PAYLOAD_BYTES, rel=0.02)
        integrated = sum(
            row[f"{way}_bytes_per_s"] * (row["time_ns"] - before["time_ns"]) / 1e9
            for before, row in itertools.pairwise(rows)
        )
        assert integrated == pytest.approx(counted)
