import contextlib
import os
import pty
import re
import signal
import subprocess
import time

import pytest

from rankscope.collect.endpoint import advertised, check_access, parse_endpoint
from rankscope.errors import RankscopeError
from support.collecting import RANKSCOPE, environment, rankscope, status_of, wait_until
from support.wire import Publisher, heartbeat, steps

# Both commands must refuse before they change anything, and `run` before it starts its job.
both_commands = pytest.mark.parametrize("command", ["collect", "run"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(folder, command, flags, message, **options):
    before = contents(folder)
    job = ["--", "touch", folder / "job-ran"] * (command == "run")
    result = rankscope(command, "--listen", "127.0.0.1:0", *flags, *job, cwd=folder, **options)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert message in line
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tpc://127.0.0.1:5555", 'unknown scheme "tpc"'),
        ("file://folder", 'unknown scheme "file"'),
        ("127.0.0.1", "expected HOST:PORT"),
        ("", "expected HOST:PORT"),
        ("127.0.0.1:70000", "65535"),
        ("a..b:1", "cannot be resolved"),
        ("ipc://", "1 to 107 bytes"),
        ("ipc://" + "x" * 108, "1 to 107 bytes"),
    ],
)
def test_a_bad_endpoint_is_explained(text, message):
    with pytest.raises(RankscopeError, match=message):
        parse_endpoint(text)


@pytest.mark.parametrize("text", ["*:1", "0.0.0.0:1", "[::]:1", "tcp://192.0.2.1:1"])
def test_only_loopback_and_ipc_need_no_key(text):
    with pytest.raises(RankscopeError, match=r"RANKSCOPE_KEY.*--insecure"):
        check_access(parse_endpoint(text), None, insecure=False)
    check_access(parse_endpoint(text), None, insecure=True)
    check_access(parse_endpoint(text), "ab" * 32, insecure=False)
    for local in ("localhost:1", "[::1]:1", "ipc://x"):
        check_access(parse_endpoint(local), None, insecure=False)


def test_the_advertised_address():
    assert advertised(parse_endpoint("*:7"), "head") == "tcp://head:7"
    assert advertised(parse_endpoint("[::]:7"), "fd00::1") == "tcp://[fd00::1]:7"
    assert advertised(parse_endpoint("*:7")) == f"tcp://{os.uname().nodename}:7"
    for bad in ("head:7", "10.0.0.1:7", "tcp://head", ""):
        with pytest.raises(RankscopeError, match="--advertise"):
            advertised(parse_endpoint("*:7"), bad)


@both_commands
def test_a_bad_endpoint_or_key_creates_nothing(tmp_path, command):
    assert_refused(tmp_path, command, ["--out", "new", "--listen", "tpc://x:1"], "unknown scheme")
    for key in ("short", "#" * 40):
        assert_refused(
            tmp_path, command, ["--out", "new"], "RANKSCOPE_KEY", env=environment(key=key)
        )


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_an_endpoint_in_use_is_left_to_its_owner(tmp_path, tmp_path_factory, processes, transport):
    first = tmp_path_factory.mktemp("first")
    listen = {"tcp": "127.0.0.1:0", "ipc": f"ipc://{first}/socket"}[transport]
    owner = processes.collector(first / "run", listen=listen)
    assert_refused(tmp_path, "collect", ["--out", "new", "--listen", owner.endpoint], "in use")
    assert_refused(tmp_path, "run", ["--listen", owner.endpoint], "in use")
    with Publisher(owner.endpoint) as publisher:
        publisher.send(heartbeat(), steps(1))
        publisher.wait_for_ack(1)
    owner.kill()
    processes.collector(first / "run", listen=owner.endpoint).stop()


def test_a_file_at_the_ipc_path_is_not_deleted(tmp_path):
    (tmp_path / "thesis").write_text("years of work")
    assert_refused(
        tmp_path, "collect", ["--out", "new", "--listen", "ipc://thesis"], "not a socket"
    )


@both_commands
def test_a_foreign_or_unwritable_folder_is_refused(tmp_path, command):
    (tmp_path / "spans.csv").write_text("somebody else's")
    assert_refused(tmp_path, command, ["--out", tmp_path], "not a run folder")
    assert_refused(tmp_path, command, ["--out", "spans.csv/run"], "cannot write")


def test_two_collectors_cannot_share_a_folder(out, processes):
    first = processes.collector(out)
    second = rankscope("collect", "--listen", "127.0.0.1:0", "--out", out)
    assert second.returncode == 2
    assert f"another rankscope (pid {first.popen.pid}" in second.stderr
    first.stop()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly(out, processes, number):
    collector = processes.collector(out)
    with Publisher(collector.endpoint) as publisher:
        publisher.send(heartbeat(), steps(1))
        publisher.wait_for_ack(1)
        collector.stop(number)
    assert "stored 10 rows" in collector.stderr
    assert "rows/s" not in collector.stderr
    assert (status_of(out).live, status_of(out).stored) == (False, 10)


def test_a_terminal_shows_a_live_line(out):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    command = [*RANKSCOPE, "collect", "--listen", "127.0.0.1:0", "--out", out]
    screen = bytearray()

    def shows(pattern):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(ours, 4096))
        return re.search(pattern, screen.decode())

    with subprocess.Popen(command, stderr=theirs, env=environment() | {"TERM": "xterm"}) as child:
        try:
            with Publisher(wait_until(lambda: shows(r"ENDPOINT=(\S+)\s"))[1]) as publisher:
                publisher.send(heartbeat(), steps(1, dropped={"ring_full": 3}))
                wait_until(lambda: shows(r"\r1 source, \d+ rows/s, 10 stored, 3 dropped"))
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_it_raises_its_open_file_limit_and_says_when_that_is_too_little(out, processes):
    collector = processes.collector(out, prefix=["prlimit", "--nofile=100:1000"])
    with open(f"/proc/{collector.popen.pid}/limits") as limits:
        assert re.search(r"open files +1000 +1000", limits.read())
    assert "open files is 1,000 and cannot be raised" in collector.stderr


def test_why_is_printed_once_for_each_stall(out, processes):
    collector = processes.collector(out, "--stalled-after", "2s")
    long_ago = time.time_ns() - 60 * 10**9
    fields = "what:s16,name:s16,op:s16,start_ns:i64,progress_ns:i64"
    hung = [("pending", fields, [("operation", "reshard", "42", long_ago, long_ago)])]

    def beat_until(condition, **changes):
        wait_until(lambda: publisher.send(heartbeat(**changes)) or condition())

    with Publisher(collector.endpoint) as publisher:
        beat_until(lambda: "reshard" in collector.stderr, state=hung, progress_ns=long_ago)
        two_looks_later = time.monotonic() + 4.5
        beat_until(lambda: time.monotonic() > two_looks_later, state=hung, progress_ns=long_ago)
        beat_until(lambda: "no longer stalled" in collector.stderr, progress_ns=time.time_ns())
    collector.stop()
    assert collector.stderr.count("the job has stalled") == 1
