import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import wire
from support.collecting import (
    RANKSCOPE,
    assert_each_step_once,
    environment,
    query,
    rankscope,
    status_of,
    wait_until,
)

# Prints the sender of each signal, and ends on SIGUSR1.
SIGNAL_LISTENER = """
import signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGUSR1:
    print(signal.Signals(got.si_signo).name, "sent" if got.si_pid else "typed", flush=True)
"""


def collector_pid(out):
    return json.loads((out / "run.json").read_text())["writer_pid"]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def test_ten_scopes_and_an_immediate_exit_give_ten_rows(tmp_path, program):
    (tmp_path / "zmq.py").write_text("raise ImportError('a file of the job')")
    entry = "import sys; sys.path.pop(0); from rankscope.cli.main import run; run()"
    command = [sys.executable, "-c", entry, "run", "--", program("delivery_worker"), "steps", "10"]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True
    )
    [folder] = tmp_path.glob("rankscope-runs/20*")
    assert_each_step_once(folder, [json.loads(result.stdout)])
    assert "10 rows recorded = 10 stored" in result.stderr
    assert folder.name in result.stderr
    assert not (folder / "spool").exists()


def test_the_job_keeps_its_input_output_descriptors_signals_limits_and_status(out):
    script = "cat; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; ls /proc/self/fd; exit 7"
    job, prefix = ["sh", "-c", script], ["prlimit", "--nofile=1024:"]
    with open(__file__) as extra:
        options = {"input": "hello\n", "pass_fds": [extra.fileno()]}
        direct = subprocess.run([*prefix, *job], capture_output=True, text=True, **options)
        wrapped = rankscope("run", "--out", out, *job, prefix=prefix, **options)
    assert direct.stdout.startswith("hello\nSigBlk")
    assert (wrapped.returncode, wrapped.stdout) == (7, direct.stdout)


def test_closed_standard_streams_stay_closed_for_the_job_and_change_nothing(out):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    script = "for n in 0 1 2; do test -e /proc/$$/fd/$n && exit 9; done; exit 7"
    assert rankscope("run", "--out", out, "sh", "-c", script, prefix=closing).returncode == 7
    assert json.loads((out / "run.json").read_text())["finished"]


def test_a_job_ended_by_a_signal_gives_the_shells_status(out):
    assert rankscope("run", "--out", out, "--", "sh", "-c", "kill -TERM $$").returncode == 143


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), (__file__, 126)])
def test_a_command_that_cannot_run_creates_nothing(out, command, status):
    result = rankscope("run", "--out", out, "--", command)
    assert (result.returncode, len(result.stderr.splitlines())) == (status, 1)
    assert command in result.stderr
    assert not out.exists()


def test_signals_are_passed_on(out, processes):
    run = processes.start([*RANKSCOPE, "run", "--out", out, sys.executable, "-c", SIGNAL_LISTENER])
    assert run.read_line() == "ready"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        os.kill(collector_pid(out), number)  # As a scheduler does, to every process.
        run.send_signal(number)
        assert run.read_line() == f"{number.name} sent"
    run.stop(signal.SIGUSR1)
    assert "starting another" not in run.stderr


def test_being_stopped_and_continued_sends_the_job_nothing(out, processes):
    run = processes.start([*RANKSCOPE, "run", "--out", out, sys.executable, "-c", SIGNAL_LISTENER])
    assert run.read_line() == "ready"
    for number in (signal.SIGTERM, signal.SIGHUP):
        run.send_signal(signal.SIGSTOP)
        time.sleep(1.1)  # Longer than it waits at a time.
        run.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        run.send_signal(number)
        assert run.read_line() == f"{number.name} sent"
    run.stop(signal.SIGUSR1)
    assert "the CSV files are in" in run.stderr


def test_on_a_terminal_the_job_reads_the_keyboard_and_gets_ctrl_c_once(out):
    ours, theirs = pty.openpty()
    job = [sys.executable, "-c", "print(input().upper())\n" + SIGNAL_LISTENER]
    command = ["setsid", "--ctty", *RANKSCOPE, "run", "--out", out, "--", *job]
    with subprocess.Popen(
        command, env=environment(), stdin=theirs, stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            os.write(ours, b"typed\n")
            assert [run.stdout.readline() for _ in range(2)] == ["TYPED\n", "ready\n"]
            # While `run` is stopped, a copy that it sent later could not merge with the first.
            run.send_signal(signal.SIGSTOP)
            os.write(ours, b"\x03")
            assert run.stdout.readline() == "SIGINT typed\n"
            run.send_signal(signal.SIGCONT)
            run.send_signal(signal.SIGUSR1)
            assert (run.stdout.read(), run.wait()) == ("", 0)
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)


def test_a_killed_collector_is_replaced_and_the_job_goes_on(out, processes, program):
    job = [program("delivery_worker"), "paced", "5"]
    run = processes.start([*RANKSCOPE, "run", "--out", out, "--", *job])
    assert run.read_line() == "recording"
    before = wait_until(lambda: status_of(out).stored)
    first = collector_pid(out)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: collector_pid(out) != first and status_of(out).stored > before)
    assert_each_step_once(out, [run.totals()])
    assert "The job goes on" in run.stderr


def test_what_a_frozen_collector_missed_is_imported_from_the_spool(out, program):
    script = (
        f"pid=$(grep -o 'writer_pid\": [0-9]*' {out}/run.json | cut -d' ' -f2); kill -STOP $pid;"
        f" {program('delivery_worker')} steps 1000; ls $RANKSCOPE_SPOOL >&2; kill -CONT $pid"
    )
    result = rankscope("run", "--out", out, "sh", "-c", script, env=environment(exit_ms=200))
    totals = json.loads(result.stdout)
    assert (result.returncode, totals["unconfirmed"]) == (0, 1000)
    assert f"{totals['source']}.rankscope" in result.stderr
    assert_each_step_once(out, [totals])
    assert not (out / "spool").exists()


def test_a_spool_file_that_is_still_being_written_is_kept(tmp_path, out):
    name = f"{wire.SOURCE}.rankscope"
    messages = [wire.heartbeat(), wire.steps(1), wire.steps(2), wire.goodbye(3)]
    (tmp_path / name).write_bytes(wire.message_file(messages[:2]))
    script = 'mkdir "$RANKSCOPE_SPOOL"; cp "$0" "$RANKSCOPE_SPOOL"'
    result = rankscope("run", "--out", out, "sh", "-c", script, tmp_path / name)
    assert (result.returncode, status_of(out).stored) == (0, 10)
    assert f"{name} has no goodbye" in result.stderr

    with open(out / "spool" / name, "r+b") as file:
        file.write(wire.message_file(messages))
    assert rankscope("import", out / "spool", "--out", out).returncode == 0
    assert [(each.stored, each.state) for each in status_of(out).sources] == [(20, "closed")]


def test_losing_the_folder_does_not_change_the_jobs_status(out):
    result = rankscope("run", "--out", out, "sh", "-c", f"mv {out} {out}.gone; exit 5")
    assert result.returncode == 5
    assert "cannot write" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_collector_ends_when_run_is_killed(out, processes):
    run = processes.start([*RANKSCOPE, "run", "--out", out, "sh", "-c", "echo ready; exec cat"])
    assert run.read_line() == "ready"
    run.send_signal(signal.SIGKILL)
    wait_until(lambda: has_ended(collector_pid(out)))
    assert not status_of(out).live


def with_monitor_from(folder):
    return environment() | {"PATH": f"{folder}:/usr/bin:/bin"}


def test_the_monitor_samples_while_the_job_runs(out, program):
    folder = Path(program("rankscope-monitor")).parent
    result = rankscope("run", "--out", out, "--monitor", "true", env=with_monitor_from(folder))
    assert result.returncode == 0
    assert [(each.role, each.state) for each in status_of(out).sources] == [("monitor", "closed")]
    assert query(out, "SELECT DISTINCT host FROM nic") == [(os.uname().nodename,)]


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        (None, "is not on the PATH"),
        ("exit 9", "exited with status 9"),
        ('trap "" INT; echo ready > /dev/fd/$2; exec sleep 600', "was killed"),
    ],
)
def test_a_monitor_that_fails_is_only_a_warning(tmp_path, out, script, warning):
    if script:
        (tmp_path / "rankscope-monitor").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "rankscope-monitor").chmod(0o755)
    result = rankscope(
        "run", "--out", out, "--monitor", "echo", "done", env=with_monitor_from(tmp_path)
    )
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert result.stderr.count(warning) == 1


def test_of_a_spool_that_the_user_named_only_new_files_are_imported(tmp_path, out):
    spool, late = tmp_path / "spool", tmp_path / "late.rankscope"
    spool.mkdir()
    for path, source in (spool / "earlier.rankscope", "e" * 16), (late, "f" * 16):
        path.write_bytes(wire.message_file([wire.heartbeat(source=source), wire.steps(1, source)]))
    result = rankscope("run", "--out", out, "cp", late, spool, env=environment(spool=spool))
    assert result.returncode == 0
    assert [(each.source, each.stored) for each in status_of(out).sources] == [("f" * 16, 10)]
    assert len(list(spool.iterdir())) == 2
