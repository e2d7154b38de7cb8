"""The monitor's command line, outputs, signals and command."""

import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
import termios
import time

import pytest

from rankscope import open_run
from rankscope.collect.collector import Collector
from rankscope.store.schema import TABLES
from support.collecting import wait_until
from support.node import HOST, put


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--interval", "9ms"], '--interval "9ms": use 10ms to 1h'),
        (["--interval=fast"], "not a time"),
        (["--interval", "-1s"], "not a time"),
        (["--interval", "9" * 400], "not a time"),
        (["--interval"], "--interval needs a value"),
        (["--out", "--", "sh"], "--out needs a value"),
        (["--interfaces", "eth("], "not a regular expression"),
        (["--sysfs", "missing"], '--sysfs "missing": no such folder'),
        (["--ready-fd", "99"], "not an open file descriptor"),
        (["--frob\x1b"], 'unknown option "--frob\\x1b"'),
        (["sleep"], "put -- before a command"),
        (["--"], "no command after --"),
    ],
)
def test_bad_usage_exits_2_and_creates_nothing(node, arguments, cause):
    result = node.run(*arguments, cwd=node.root)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not node.out.exists()


def test_help_has_an_example(node):
    result = node.run("--help")
    assert result.returncode == 0
    assert "Examples:\n  rankscope-monitor" in result.stdout


def test_filter_takes_whole_names_and_says_when_none_matches(node):
    node.interface("veth0")
    assert node.run("--interfaces", "eth.*", "--", "sh", "-c", ":").returncode == 0
    assert {row["interface"] for row in node.rows("nic")} == {"eth0"}
    monitor = node.start("--interfaces", "ib.*")
    wait_until(lambda: '--interfaces "ib.*" matches no interface' in monitor.errors())
    node.interface("ib0")
    node.latest("nic", interface="ib0")
    assert node.stop(monitor).count("matches no interface") == 1


def test_prints_when_it_has_nowhere_to_send_and_ends_with_its_reader(node):
    node.nvidia({"name": "H100\x1b[2J"})
    monitor = node.start(out=False, stdout=subprocess.PIPE)
    lines = {}
    while len(lines) < 2:
        line = monitor.stdout.readline()
        lines[line.split()[1]] = " ".join(line.split()[1:])
    assert lines["eth0"] == "eth0 rx - MB/s tx - MB/s"
    assert lines["nvidia"] == (
        "nvidia 0 util 97 % memory 20.0 of 80.0 GiB 632.0 W 59 C"
        " throttle sw_power_cap|sw_thermal_slowdown H100\\x1b[2J"
    )
    monitor.stdout.close()
    assert monitor.wait(30) == 0


def test_out_has_the_run_folders_columns_and_guards_text(node):
    node.nvidia({"name": '=HYPERLINK("a,b")'})
    node.start()
    assert node.latest("gpu")["model"] == '\'=HYPERLINK("a,b")'
    for table in ("gpu", "nic"):
        row = node.latest(table)
        assert list(row) == TABLES[table].column_names
        assert row["host"] == HOST
        assert abs(int(row["time_ns"]) - time.time_ns()) < 300e9


def test_summary_agrees_with_the_csv_also_after_a_second_monitor(node):
    for watts in (300, 100):
        node.nvidia({"power_mw": watts * 1000})
        monitor = node.start()
        node.latest("gpu", count=2, power_w=str(watts))
        node.stop(monitor)
        with (node.out / f"{HOST}.nic.csv").open("a") as file:
            file.write(",torn,12")
    powers = [float(row["power_w"]) for row in node.rows("gpu")]
    summary = node.summary()
    (gpu,) = summary["gpus"]
    assert (summary["host"], gpu["uuid"], gpu["samples"]) == (HOST, "GPU-0", len(powers))
    mean = pytest.approx(sum(powers) / len(powers))
    assert gpu["power_w"] == {"samples": len(powers), "mean": mean, "peak": 300}
    assert {row["host"] for row in node.rows("nic")} == {HOST}


def test_unusable_out_is_an_error_but_never_stops_a_command(node):
    put(node.out, {f"{HOST}.gpu.csv": "my,own,data"})
    result = node.run()
    assert result.returncode == 1
    assert "has other columns" in result.stderr
    result = node.run("--", "sh", "-c", "exit 5")
    assert result.returncode == 5
    assert "runs without --out" in result.stderr
    assert (node.out / f"{HOST}.gpu.csv").read_text() == "my,own,data\n"


def test_rows_that_cannot_be_written_are_counted_and_leave_no_torn_line(node):
    monitor = node.start()
    node.latest("nic")
    path = node.out / f"{HOST}.nic.csv"
    limit = max(1000, path.stat().st_size + 500)
    resource.prlimit(monitor.pid, resource.RLIMIT_FSIZE, (limit, limit))
    wait_until(lambda: "rows are lost" in monitor.errors())
    assert node.stop(monitor).count("rows are lost") == 1
    assert path.read_text().endswith("\n")
    assert node.summary()["unwritten_rows"] > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_it_with_a_last_reading_delivered(node, tmp_path, number):
    node.nvidia({"power_mw": None})
    with Collector(tmp_path / "run") as collector:
        node.env |= {"RANKSCOPE_ENDPOINT": collector.endpoint, "RANK": "3"}
        node.env["RANKSCOPE_EXIT_MS"] = "20000"
        ready, theirs = os.pipe()
        monitor = node.start(
            *("--interval", "1h", "--ready-fd", theirs),
            out=False,
            pass_fds=[theirs],
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(number, signal.SIG_IGN),  # As in `monitor &`.
        )
        os.close(theirs)
        with os.fdopen(ready) as pipe:
            assert pipe.read() == "ready\n"
        node.interface("eth0", rx=777)
        node.stop(monitor, number)
        assert monitor.communicate()[0] == ""
    with open_run(tmp_path / "run") as run:
        assert run.table("nic")["rx_bytes"].to_pylist() == [0, 777]
        assert run.table("gpu")["power_w"].to_pylist() == [None, None]
        (source,) = run.table("sources").to_pylist()
    assert (source["role"], source["state"], source["ranks"]) == ("monitor", "closed", "[]")
    assert source["recorded"] == source["stored"] == 4
    assert json.loads(source["notes"])["nvidia 0 fields"] == "no power_w: not supported"


def test_supervised_monitor_ends_with_its_parent(node):
    script = (
        "import os, subprocess, sys; ready, theirs = os.pipe();"
        "subprocess.Popen([*sys.argv[1:], '--ready-fd', str(theirs)], pass_fds=[theirs]);"
        "os.read(ready, 6)"
    )
    subprocess.run([sys.executable, "-c", script, *node.command()], env=node.env, check=True)
    wait_until((node.out / f"{HOST}.summary.json").exists)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 0"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM),
        (["sh", "-c", "kill -KILL $$"], -signal.SIGKILL),
        (["no-such-program"], 127),
        (["./nvml/init"], 126),
    ],
)
def test_exits_as_the_command_did(node, command, status):
    assert node.run("--", *command, cwd=node.root).returncode == status
    assert len(node.rows("nic")) >= 2
    assert node.summary()["gpus"] == []


def test_command_keeps_its_arguments_input_and_output(node):
    script = 'read -r line; echo "$line|$1"'
    result = node.run("--", "sh", "-c", script, "sh", "--out $x", out=False, input="in\n")
    assert result.stdout == "in|--out $x\n"
    assert "eth0" in result.stderr


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_are_passed_on_to_the_command(node, name):
    script = f"trap 'exit 7' {name}; echo; while :; do sleep 0.05; done"
    number = signal.Signals[f"SIG{name}"]
    monitor = node.start(
        *("--", "sh", "-c", script),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    with monitor.stdout:
        monitor.stdout.readline()
    monitor.send_signal(number)
    assert monitor.wait(30) == 7


def test_ctrl_c_reaches_the_command_once(node):
    script = (
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, {2, 10}); print(flush=True);"
        "signal.sigwait({2}); print(flush=True); signal.sigwait({10});"
        "raise SystemExit(len(signal.sigpending()))"
    )
    keyboard, terminal = os.openpty()
    monitor = node.start(
        *("--", sys.executable, "-c", script),
        stdin=terminal,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    with monitor.stdout, os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal):
        monitor.stdout.readline()
        monitor.send_signal(signal.SIGSTOP)  # So that a second SIGINT cannot merge with the first.
        keys.write(b"\x03")
        monitor.stdout.readline()
        monitor.send_signal(signal.SIGCONT)
        monitor.send_signal(signal.SIGUSR1)
        assert monitor.wait(30) == 0


def test_command_is_not_started_after_a_signal(node):
    def interrupt():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        signal.raise_signal(signal.SIGTERM)

    result = node.run("--", "sh", "-c", "echo started", preexec_fn=interrupt)
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "")


def test_one_rank_of_a_node_samples_and_another_takes_over(node, tmp_path):
    def start_rank(*options):
        command = ("--", "sh", "-c", "echo; read -r line; exit 3")
        rank = node.start(*options, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        rank.stdout.readline()
        return rank

    def sources():
        return [row["source"] for row in node.rows("nic")]

    node.env["RANKSCOPE_ENDPOINT"] = f"file://{tmp_path}/messages"
    first, *others = [start_rank() for _ in range(3)]
    node.latest("nic", count=10)
    assert len(set(sources())) == 1

    another_run = start_rank("--out", tmp_path / "elsewhere")
    wait_until((tmp_path / "elsewhere" / f"{HOST}.nic.csv").exists)

    first.communicate("\n")
    wait_until(lambda: sources()[-10] != sources()[0])
    assert len(set(sources())) == 2
    for rank in (*others, another_run):
        rank.communicate("\n")
        assert rank.returncode == 3
