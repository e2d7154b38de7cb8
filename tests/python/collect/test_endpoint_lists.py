"""A list of collectors in RANKSCOPE_ENDPOINT, and `run --collectors`."""

import json
import socket
import sys
from collections import Counter
from contextlib import closing

import pytest

from rankscope import open_run
from rankscope.collect.collector import Collector
from rankscope.collect.endpoint_list import collector_of_host, split_endpoints
from rankscope.doctor.endpoint import check_endpoint
from support import wire
from support.collecting import (
    RANKSCOPE,
    Processes,
    free_endpoint,
    status_of,
)
from support.http_client import get
from support.runs import write_run


@pytest.mark.untimed
def test_hosts_choose_as_in_the_library():
    """The values of tests/cpp/core/config_test.cc."""
    hosts = ["node001", "node002", "node999", "login", "", "7", "10.0.0.5", "x1000c0s1b0n1"]
    hosts += ["gpu-12-ib.site3.org", "n12345678901234567890123"]
    assert "".join(str(collector_of_host(host, 7)) for host in hosts) == "3452133434"
    assert split_endpoints("file://a,b ") == ["file://a,b "]
    entries = ["ipc://a,b", "ipc://c", "tcp://d:1", "e:2"]
    assert split_endpoints("ipc://a,b, ipc://c,tcp://d:1,e:2\n") == entries


def shares(hosts, count):
    chosen = Counter(collector_of_host(host, count) for host in hosts)
    return [chosen[number] for number in range(count)]


@pytest.mark.untimed
@pytest.mark.parametrize("count", [2, 3, 4, 8, 16, 100])
@pytest.mark.parametrize("form", ["node{:03}", "worker-{}.job7.default.svc", "nid{:06}-hsn"])
def test_hosts_in_a_row_spread_evenly(form, count):
    for first, size in ((1, 999), (137, 64), (5, count)):
        found = shares([form.format(n) for n in range(first, first + size)], count)
        assert max(found) - min(found) <= 2


@pytest.mark.untimed
@pytest.mark.parametrize(
    "hosts",
    [
        [f"node{n:04}" for n in range(0, 4096, 4)],
        [f"ip-10-0-{n // 8}-{n % 8 * 16}.ec2.internal" for n in range(1024)],
        [f"x{1000 + n // 64}c{n // 8 % 8}s{n % 8}b0n0" for n in range(1024)],
        [f"10.1.{n // 250}.{n % 250}" for n in range(1024)],
    ],
    ids=["every fourth", "cloud", "cabinets", "addresses"],
)
def test_other_names_spread_as_by_chance(hosts):
    assert all(0.8 * 256 < share < 1.2 * 256 for share in shares(hosts, 4))


def test_a_hosts_processes_keep_to_the_collector_that_doctor_names(tmp_path, processes):
    folders = [tmp_path / name for name in "abc"]
    with Collector(folders[0]) as a, Collector(folders[1]) as b, Collector(folders[2]) as c:
        endpoints = [a.endpoint, b.endpoint, c.endpoint]
        listed = ", ".join(endpoints)
        workers = [processes.worker("steps", 5, endpoint=listed, rank=rank) for rank in range(3)]
        assert [worker.totals()["recorded"] for worker in workers] == [5] * 3
        ours = collector_of_host(socket.gethostname(), 3)
        check = check_endpoint(listed, None, 30)
        assert check.detail == f"all 3 collectors answer; this host uses {endpoints[ours]}"
        check = check_endpoint(f"{listed},{(absent := free_endpoint())}", None, 30)
        assert check.state == "problem" and check.detail.startswith("3 of 4 collectors answer")
        assert f"nothing listens at {absent}" in check.detail
    assert [status_of(folder).stored for folder in folders] == [15 * (n == ours) for n in range(3)]
    with open_run(folders[ours]) as part, open_run(*folders) as whole:
        assert (part.unread_folders, whole.unread_folders) == (2, 0)


@pytest.mark.untimed
@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ("localhost:1,", 'entry 2 of 2, "", is empty'),
        ("localhost:1,localhost:1", "is listed twice"),
        ("file://a,tcp://localhost:1", "holds only collectors"),
        ("tcp://localhost:1 tcp://localhost:2", "is more than one endpoint"),
    ],
)
def test_doctor_names_what_is_wrong_with_a_list(listed, cause):
    check = check_endpoint(listed, None, 1)
    assert check.state == "problem" and cause in check.detail


@pytest.fixture(scope="module")
def hung(program, tmp_path_factory):
    """A job that hangs under two collectors, is watched twice, and is then cancelled."""
    base = tmp_path_factory.mktemp("several")
    out = base / "run"
    with closing(Processes(base, None)) as processes:
        flags = ["--collectors", 2, "--out", out, "--stalled-after", "1s", "--http", 0]
        # Its ranks are forked, and so are not in the environment: each goes by its pid.
        job = ["sh", "-c", '"$0" hang wait; exit 7', program("failing_job")]
        run = processes.start([*RANKSCOPE, "run", *flags, "--", *job])
        url = run.wait_for(r"serving (\S+)")[1]
        run.wait_for("the job has stalled")
        watching = [*RANKSCOPE, "why", "--watch", "--stalled-after", "1s"]
        watch = processes.start([*watching, "--json", *sorted(out.glob("collector-*"))])
        check = processes.start([*watching, "--check", out])
        events = [json.loads(watch.read_line())]
        check.popen.wait(120)
        served = get(url, "/status").json
        run.finish(7)
        events += map(json.loads, watch.finish().splitlines())
        yield {"out": out, "run": run.stderr, "served": served, "events": events, "check": check}


def test_run_tells_a_stall_once_and_reports_on_all_its_collectors(hung):
    assert hung["run"].count("the job has stalled") == 1
    assert len(hung["served"]["sources"]) == 4
    assert f"the CSV files are in {hung['out']}\n" in hung["run"]
    names = sorted(path.name for path in hung["out"].iterdir())
    assert names == ["collector-0-of-2", "collector-1-of-2"]
    status = status_of(hung["out"])
    assert len(status.sources) == 4 and status.recorded == status.stored
    assert not any("collector" in subject for s in status.sources for subject in s.notes)


def test_watch_tells_the_stall_once_and_ends_with_the_run(hung):
    first, *between, last = hung["events"]
    assert (first["event"], first["verdict"]) == ("stalled", "stalled")
    assert [(party["rank"], party["host"]) for party in first["culprits"]] == [
        (2, socket.gethostname())
    ]
    assert {event["event"] for event in between} <= {"exited", "resumed"}
    assert (last["event"], last["verdict"]) == ("ended", "stalled")


def test_watch_with_check_exits_at_the_stall(hung):
    output = hung["check"].finish(1)
    assert "the job has stalled" in output and "Rank 2" in output and "has ended" not in output


def test_every_reading_command_takes_the_run_as_one(hung, cli, tmp_path):
    out = hung["out"]
    for command in ("status", "why", "report"):
        assert cli(command, "--json", out) == cli(command, "--json", *sorted(out.iterdir()))
    assert cli("diff", out, out)[0] == 0
    assert cli("export", out, "--parquet", tmp_path / "copy")[0] == 0
    assert cli("compact", out)[1].count("compacted") == 2
    assert status_of(tmp_path / "copy").stored == status_of(out).stored
    assert cli("why", "--json", tmp_path / "copy") == cli("why", "--json", out)


def test_ranks_spread_and_each_spool_file_finds_its_folder(out, processes, program):
    """Rank 1 outlives its stopped collector's answers, and so leaves a spool."""
    script = f"""
import json, os, signal, subprocess, sys, time
from pathlib import Path
def start(rank, *args):
    env = os.environ | {{"RANK": str(rank), "RANKSCOPE_EXIT_MS": "100" if rank == 1 else "60000"}}
    return subprocess.Popen([{program("delivery_worker")!r}, *args], env=env, stdin=subprocess.PIPE)
def manifest():
    return json.loads(Path({str(out)!r}, "collector-1-of-3/run.json").read_text())
for worker in [start(rank, "steps", "10") for rank in (0, 2, 3)]:
    worker.wait()
worker = start(1, "paced", "1")
while not any(source["stored"] for source in manifest()["sources"]):
    time.sleep(0.05)
os.kill(manifest()["writer_pid"], signal.SIGSTOP)
worker.communicate()
os.kill(manifest()["writer_pid"], signal.SIGCONT)
"""
    command = [*RANKSCOPE, "run", "--collectors", 3, "--out", out, "--", sys.executable, "-c"]
    processes.start([*command, script]).finish()
    ranks = [[s.ranks for s in status_of(folder).sources] for folder in sorted(out.iterdir())]
    assert ranks == [[[0], [3]], [[1]], [[2]]]
    with open_run(out) as run:
        status = run.status()
        once = run.sql("SELECT count(DISTINCT (source, step)) FROM spans")[0][0].as_py()
    assert status.recorded == status.stored == once
    assert {source.state for source in status.sources} == {"closed"}


@pytest.mark.untimed
def test_import_adds_to_each_folder_only_what_it_lacks(cli, tmp_path, out):
    spool = tmp_path / "spool"
    spool.mkdir()
    for number, source in enumerate(("a" * 16, "b" * 16)):
        file = spool / f"{source}_1.rankscope"
        sent = [wire.heartbeat(source=source), wire.steps(1, source)]
        file.write_bytes(wire.message_file(sent))
        assert cli("import", file, "--out", out / f"collector-{number}")[0] == 0
        file.write_bytes(wire.message_file([*sent, wire.steps(2, source), wire.goodbye(3, source)]))
    for added in (10, 0):
        lines = [f"1 message file: {added} rows added to {out}/collector-{n}" for n in range(2)]
        assert cli("import", spool, "--out", out)[1].splitlines() == lines
    assert [status_of(folder).stored for folder in sorted(out.iterdir())] == [20, 20]


def test_a_collector_that_cannot_start_leaves_nothing(tmp_path, out, processes):
    (tmp_path / "s.1").write_text("mine")
    flags = ["--collectors", 2, "--out", out, "--listen", f"ipc://{tmp_path}/s"]
    run = processes.start([*RANKSCOPE, "run", *flags, "--", "touch", tmp_path / "ran"])
    run.finish(2)
    assert "s.1: the path exists" in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["s.1"]


@pytest.mark.untimed
def test_bad_folders_and_flags_are_refused(cli, tmp_path):
    plain, several = write_run(tmp_path / "plain"), tmp_path / "several"
    write_run(several / "collector-1-of-3")
    for cause, *arguments in (
        ("the run of one collector", "run", "--collectors", 2, "--out", plain, "--", "true"),
        ("holds other files", "run", "--collectors", 2, "--out", tmp_path, "--", "true"),
        ("65535 is the last", "run", "--collectors", 3, "--listen", "127.0.0.1:65534", "true"),
        ("--collectors", "run", "--collectors", 0, "--", "true"),
        ("lacks collector-0-of-3 and 1 more", "why", several),
        ("several collectors", "collect", "--out", several, "--listen", "127.0.0.1:0"),
        ("do not apply", "why", plain, "--watch", "--since", "+1s"),
        ("no such folder", "why", tmp_path / "absent", "--watch"),
    ):
        status, _, err = cli(*arguments)
        assert status == 2 and cause in err, arguments
