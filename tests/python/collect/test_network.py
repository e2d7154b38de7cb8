"""Keys, and two machines: network namespaces of the test's own, joined by a virtual cable."""

import subprocess
from types import SimpleNamespace

import pytest
import zmq

from rankscope.collect.collector import Collector
from support.collecting import (
    RANKSCOPE,
    assert_each_step_once,
    rankscope,
    status_of,
    wait_until,
)
from support.wire import Publisher

HEAD = "10.99.0.1"
KEY, OTHER_KEY = "a1" * 32, "b2" * 32


def enter(pid, *kinds):
    return ["nsenter", "--target", str(pid), "--user", "--preserve-credentials", *kinds]


def ip(machine, arguments):
    subprocess.run([*machine, "ip", *arguments.split()], check=True)


@pytest.fixture
def machines(namespace):
    """Each of `head` and `node` is the prefix of a command that runs there."""
    head_pid = namespace("--net")
    node_pid = namespace("--net", prefix=[*enter(head_pid), "unshare"])
    head, node = enter(head_pid, "--net"), enter(node_pid, "--net")
    try:
        ip(head, f"link add cable type veth peer name cable netns {node_pid}")
    except subprocess.CalledProcessError:
        pytest.skip("virtual Ethernet devices cannot be made here")
    for machine, address in ((head, HEAD), (node, "10.99.0.2")):
        ip(machine, f"address add {address}/24 dev cable")
        ip(machine, "link set cable up")
        ip(machine, "link set lo up")
    return SimpleNamespace(head=head, node=node)


def test_listening_beyond_loopback_needs_a_key_or_insecure(out, machines, processes):
    refused = rankscope("collect", "--listen", f"{HEAD}:5555", "--out", out, prefix=machines.head)
    assert refused.returncode == 2
    assert "RANKSCOPE_KEY" in refused.stderr and "--insecure" in refused.stderr
    assert not out.exists()

    collector = processes.collector(out, "--insecure", listen=f"{HEAD}:5555", prefix=machines.head)
    worker = processes.worker("steps", 10, endpoint=collector.endpoint, prefix=machines.node)
    assert_each_step_once(out, [worker.totals()])


def test_run_makes_a_key_and_a_partition_heals(out, machines, processes, program):
    on_node = ["nsenter", "--net", "--target", machines.node[2]]
    script = f'echo "$RANKSCOPE_ENDPOINT $RANKSCOPE_KEY"; exec {program("delivery_worker")} paced 2'
    flags = ["--out", out, "--advertise", HEAD]
    run = processes.start([*machines.head, *RANKSCOPE, "run", *flags, *on_node, "sh", "-c", script])
    endpoint, key = run.read_line().split()
    assert endpoint.startswith(f"tcp://{HEAD}:") and len(bytes.fromhex(key)) == 32
    wait_until(lambda: status_of(out).stored)

    stranger = processes.worker("paced", 1, endpoint=endpoint, exit_ms=100, prefix=machines.node)
    run.wait_for("connection.*RANKSCOPE_KEY")
    stranger.wait_for("RANKSCOPE_KEY")
    assert stranger.totals()["delivered"] == 0

    ip(machines.node, "link set cable down")
    wait_until(lambda: status_of(out).sources[0].state == "silent")
    before = status_of(out).stored
    ip(machines.node, "link set cable up")
    wait_until(lambda: status_of(out).stored > before)
    assert status_of(out).sources[0].state == "running"
    assert_each_step_once(out, [run.totals()])
    assert key not in run.stderr
    assert not any(key in path.read_text() for path in out.iterdir() if path.is_file())


@pytest.mark.parametrize(
    ("ours", "theirs"), [(KEY, OTHER_KEY), (KEY, ""), ("", KEY)], ids=["wrong", "none", "unwanted"]
)
def test_a_wrong_key_is_refused_and_reported_on_both_sides(out, processes, ours, theirs):
    collector = processes.collector(out, key=ours)
    stranger = processes.worker("paced", 1, endpoint=collector.endpoint, key=theirs, exit_ms=100)
    message = "key does not match" if ours and theirs else "RANKSCOPE_KEY"
    collector.wait_for(message)
    stranger.wait_for("RANKSCOPE_KEY")
    assert stranger.totals()["delivered"] == 0

    member = processes.worker("steps", 10, endpoint=collector.endpoint, key=ours).totals()
    collector.stop()
    assert_each_step_once(out, [member])
    assert collector.stderr.count("key does not match") <= 1
    assert message in rankscope("status", out).stdout


def test_a_z85_key_works_and_its_public_half_is_not_enough(out, processes):
    public, secret = zmq.curve_keypair()
    own_public, own_secret = zmq.curve_keypair()
    keys = {"curve_serverkey": public, "curve_publickey": own_public, "curve_secretkey": own_secret}
    warnings = []
    with Collector(out, key=secret.decode(), warn=warnings.append) as collector:
        with Publisher(collector.endpoint, **keys) as publisher:
            wait_until(lambda: any("key does not match" in warning for warning in warnings))
            assert not publisher.socket.poll(0)
        member = processes.worker("steps", 10, endpoint=collector.endpoint, key=secret.decode())
        assert_each_step_once(out, [member.totals()])
