"""What a process leaves when it dies is delivered by its keeper, exactly once."""

import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from rankscope import open_run
from support.collecting import (
    RANKSCOPE,
    environment,
    free_endpoint,
    query,
    rankscope,
    status_of,
    wait_until,
)
from support.kills import kill_at_random

ENDINGS = {
    "kill": ("died", None, "SIGKILL"),
    "fault": ("died", None, "SIGSEGV"),
    "abort": ("died", None, "SIGABRT"),
    "_exit": ("died", 4, None),
    "exit": ("closed", 3, None),
    "exec": ("closed", None, None),
    "small-files": ("closed", 3, None),
}
OTHERS = ("in-turn", "after-stop", "fork", "burst")
# Older kernels tell a status only until the parent has taken it.
STATUS_IS_KEPT = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15)


@pytest.fixture(scope="module")
def job(tmp_path_factory, program):
    """One run, in which each case is a grandchild with its name for a role."""
    folder = tmp_path_factory.mktemp("crashes")
    script = """
        stat -c %a "$RANKSCOPE_BLACK_BOX"; echo "$RANKSCOPE_BLACK_BOX"
        for each; do RANKSCOPE_ROLE=$each "$0" $each & done; wait"""
    began_ns = time.time_ns()
    command = ("sh", "-c", script, program("host_crashes"), *ENDINGS, *OTHERS)
    done = rankscope("run", "--out", folder / "run", "--", *command)
    assert done.returncode == 0 and "black box:" not in done.stderr, done.stderr
    with open_run(folder / "run") as run:
        run.printed, run.began_ns = done.stdout.split(), began_ns
        yield run


def rows(run, role, table, columns):
    found = run.sql(
        f"SELECT {columns} FROM {table}"
        " WHERE source IN (SELECT source FROM sources WHERE role = ?) GROUP BY ALL",
        [role],
    )
    return {tuple(row.values()) for row in found.to_pylist()}


def assert_ended(run, role, state, exit_code, signal_name):
    possible = [{(state, exit_code, signal_name)}] + [{(state, None, None)}] * (not STATUS_IS_KEPT)
    assert rows(run, role, "sources", "state, exit_code, signal") in possible


def assert_young_is_whole(run, role):
    assert rows(run, role, "spans", "name, status, count(*)") == {
        ("done", "ok", 1000),
        ("outer", "unfinished", 1),
    }
    assert rows(run, role, "operations", "name, attributes, status, count(*)") == {
        ("loaded", '{"file":"a.bin"}', "ok", 1),
        ("train", None, "unfinished", 1),
    }
    assert rows(run, role, "collectives", "comm, kind, seq, status, count(*)") == {
        ("world", "barrier", 1, "ok", 1),
        ("world", "all_reduce", 2, "unfinished", 1),
        ("world", "recv", 1, "unfinished", 1),
    }
    assert rows(run, role, "pending", "what, name, comm_id, tag, count(*)") == {
        ("operation", "train", None, None, 1),
        ("scope", "outer", None, None, 1),
        ("call", "recv", "7", 3, 1),
        ("call", "all_reduce", "7", None, 1),
    }
    columns = "members, enqueued_seq, finished_seq, state"
    assert rows(run, role, "communicators", columns) == {("[0,1]", 2, 1, "open")}
    assert rows(run, role, "counters", "name, max(value)") == {("bytes", 5), ("depth", 2.5)}


@pytest.mark.parametrize("case", ENDINGS)
def test_a_process_that_ends_at_once_keeps_all(job, case):
    assert_young_is_whole(job, case)
    assert_ended(job, case, *ENDINGS[case])
    [(started_ns, ended_ns)] = rows(job, case, "sources", "started_ns, ended_ns")
    [(last_ns,)] = rows(job, case, "collectives", "max(start_ns)")
    assert job.began_ns - 10**9 < started_ns <= last_ns
    assert ended_ns is None if case == "exec" else last_ns - 10**6 < ended_ns < time.time_ns()


def test_every_row_is_accounted_for(job):
    status = job.status()
    assert status.recorded == status.stored and not status.rejected_messages
    notes = {source.role: source.notes for source in status.sources if source.notes}
    assert notes.keys() == {"exec", "small-files"}
    assert "File too large" in notes["small-files"]["black box"]


def test_a_burst_after_a_quiet_spell_loses_nothing(job):
    assert rows(job, "burst", "spans", "name, count(*)") == {("burst", 200_000)}


def test_only_the_last_of_several_recorders_died(job):
    found = job.sql(
        "SELECT name, state, count(*) AS spans, any_value(calls) AS calls"
        " FROM spans JOIN sources USING (source)"
        " LEFT JOIN (SELECT source, count(*) AS calls FROM collectives GROUP BY 1) USING (source)"
        " WHERE role = 'in-turn' GROUP BY ALL ORDER BY name"
    )
    assert [tuple(row.values()) for row in found.to_pylist()] == [
        ("first", "closed", 10, 1),
        ("second", "closed", 10, 1),
        ("third", "died", 5000, None),
    ]


def test_an_exit_status_after_the_goodbye_is_told(job):
    assert rows(job, "after-stop", "sources", "state, exit_code, stored") == {("closed", 3, 10)}


def test_a_forked_child_has_a_box_of_its_own(job):
    assert rows(job, "fork", "pending", "name") == {("train",), ("outer",), ("barrier",)}
    assert rows(job, "fork", "spans", "name, status, count(*)") == {
        ("done", "ok", 10),
        ("outer", "unfinished", 1),
    }
    child = "fork's child"
    assert rows(job, child, "pending", "name") == {("child",)}
    assert rows(job, child, "spans", "name, count(*)") == {("done", 20)}
    for role, count in (("fork", 5), (child, 1)):
        assert rows(job, role, "counters", "name, max(value)") == {("bytes", count), ("depth", 2.5)}
    assert_ended(job, child, "died", None, "SIGSEGV")


def test_the_folder_is_private_and_goes_with_the_job(job):
    mode, folder = job.printed
    assert mode == "700" and not os.path.exists(folder)


def test_kills_at_random_moments(tmp_path, program):
    status, faults = kill_at_random(program("host_crashes"), tmp_path, range(8))
    assert faults == {} and status.stored > 0


def test_the_monitor_recovers_each_death_while_the_job_goes_on(processes, out, program):
    collector = processes.collector(out)
    script = 'RANKSCOPE_ROLE=kill "$0" kill; read line; exit 5'
    command = [program("rankscope-monitor"), "--", "sh", "-c", script, program("host_crashes")]
    monitor = processes.start(command, environment(endpoint=collector.endpoint))
    wait_until(lambda: "died" in {source.state for source in status_of(out).sources})
    monitor.finish(5)
    collector.stop()
    with open_run(out) as run:
        assert_young_is_whole(run, "kill")


@pytest.mark.parametrize("sink", ["file", "spool"])
def test_with_no_collector_the_rows_go_to_files(tmp_path, program, cli, out, sink):
    endpoint = "file://rows" if sink == "file" else free_endpoint()
    command = [program("rankscope-monitor"), "--", "env", "RANKSCOPE_ROLE=kill"]
    done = subprocess.run(
        [*command, program("host_crashes"), "kill"],
        env=environment(endpoint=endpoint, spool="rows"),
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == -signal.SIGKILL
    cli("import", tmp_path / "rows", "--out", out)
    with open_run(out) as run:
        assert_young_is_whole(run, "kill")
        assert_ended(run, "kill", *ENDINGS["kill"])


@pytest.mark.parametrize("successor", ["monitor", "run"])
def test_a_killed_keepers_folder_is_removed_by_the_next(processes, program, out, cli, successor):
    script = "echo $RANKSCOPE_BLACK_BOX; read line"
    monitors = [
        processes.start([program("rankscope-monitor"), "--", "sh", "-c", script]) for _ in range(2)
    ]
    abandoned, in_use = (Path(monitor.read_line()) for monitor in monitors)
    pid = monitors[0].popen.pid
    keeper = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
    os.kill(keeper, signal.SIGKILL)
    monitors[0].finish(1)
    if successor == "run":
        assert cli("run", "--out", out, "--", "true")[0] == 0
    else:
        processes.start([program("rankscope-monitor"), "--", "true"]).finish()
    assert not abandoned.exists() and stat.S_ISSOCK((in_use / "keeper").stat().st_mode)
    monitors[1].finish(1)
    assert not in_use.exists()


@pytest.mark.parametrize("owner", ["monitor", "run"])
def test_a_stopped_keeper_does_not_hold_up_the_end(processes, program, out, owner):
    ours = {"monitor": [program("rankscope-monitor")], "run": [*RANKSCOPE, "run", "--out", out]}
    script = 'echo $RANKSCOPE_BLACK_BOX; read line; "$0" kill; exit 5'
    command = [*ours[owner], "--", "sh", "-c", script, program("host_crashes")]
    job = processes.start(command, environment(endpoint=f"file://{out}-rows"))
    folder, pid = Path(job.read_line()), job.popen.pid
    keeper = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
    os.kill(keeper, signal.SIGSTOP)
    job.finish(5)
    assert not folder.exists() and not os.path.exists(f"/proc/{keeper}")
    assert "could not recover" not in job.stderr
    if owner == "run":
        assert query(out, "SELECT count(*) FROM spans WHERE name = 'done'") == [(1000,)]


def test_busy_threads_share_one_pool(program, out):
    done = rankscope("run", "--out", out, "--", program("host_crashes"), "busy-threads")
    assert int(done.stdout) * 1024 < 64e6
    assert query(out, "SELECT recorded, unconfirmed FROM sources") == [(256 * 40_000, 0)]
