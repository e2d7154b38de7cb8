"""Every row exactly once, or counted: real workers, a real collector, and real faults."""

import csv
import json
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.collecting import (
    assert_each_step_once,
    environment,
    free_endpoint,
    query,
    rankscope,
    status_of,
    wait_until,
)


def wait_for_rows(folder, more_than=0):
    return wait_until(lambda: (stored := status_of(folder).stored) > more_than and stored)


def assert_one_header_and_whole_lines(path, rows):
    assert path.read_bytes().endswith(b"\n")
    with open(path, newline="") as file:
        header, *lines = csv.reader(file, strict=True)
    assert header[:2] == ["source", "rank"]
    assert len(lines) == rows
    assert all(len(line) == len(header) and line[-1] == "ok" for line in lines)


def test_a_collector_that_starts_late_is_killed_20_times_and_freezes(out, processes):
    endpoint, chance = free_endpoint(), random.Random(20)
    workers = [processes.worker("paced", 2, endpoint=endpoint, rank=rank) for rank in range(4)]
    assert [worker.read_line() for worker in workers] == ["recording"] * 4
    for _ in range(20):
        collector = processes.collector(out, listen=endpoint)
        time.sleep(chance.uniform(0, 0.4))
        collector.kill()
    collector = processes.collector(out, listen=endpoint)
    for seconds in (0.1, 1.5):
        wait_for_rows(out, more_than=status_of(out).stored)
        collector.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        collector.send_signal(signal.SIGCONT)
    totals = [worker.totals() for worker in workers]
    collector.stop()
    assert all(each["delivered"] == each["recorded"] > 1000 for each in totals)
    assert_each_step_once(out, totals)
    assert_one_header_and_whole_lines(out / "spans.csv", status_of(out).stored)


def test_with_no_collector_memory_is_capped_and_the_spool_has_what_was_buffered(
    tmp_path, out, processes
):
    spool = tmp_path / "spool"
    settings = {"endpoint": free_endpoint(), "spool": spool, "exit_ms": 2000}
    totals = processes.worker("flood", 10_000_000, **settings).totals()
    assert totals["recorded"] == 10_000_000
    assert totals["unconfirmed"] + sum(totals["dropped"].values()) == 10_000_000
    assert set(totals["dropped"]) <= {"ring_full", "buffer_full"}
    assert totals["grew_kib"] < (16 + 8 + 4) * 1024  # The buffer, one ring, and working space.
    assert totals["stop_s"] < 2
    for _ in range(2):
        assert rankscope("import", spool, "--out", out).returncode == 0
        [source] = status_of(out).sources
        assert (source.state, source.recorded, source.unconfirmed) == ("closed", 10_000_000, 0)
        assert source.dropped == totals["dropped"]
        assert query(out, "SELECT count(*) FROM spans") == [(totals["unconfirmed"],)] != [(0,)]


def test_file_sink_folders_are_imported_once(tmp_path, out, processes):
    endpoint = f"file://{tmp_path}/files"
    totals = [processes.worker("steps", 5000, endpoint=endpoint).totals() for _ in range(2)]
    for _ in range(2):
        assert rankscope("import", tmp_path / "files", "--out", out).returncode == 0
        assert_each_step_once(out, totals)


def test_a_killed_worker_leaves_its_rows_and_goes_silent(out, processes):
    collector = processes.collector(out)
    worker = processes.worker("stuck", 100, endpoint=collector.endpoint)
    assert worker.read_line() == "delivered"
    wait_until(lambda: query(out, "SELECT name FROM pending") == [("stuck",)])
    assert [source.state for source in status_of(out).sources] == ["running"]
    [(offset_ns, bound_ns), *_] = wait_until(
        lambda: query(out, "SELECT offset_ns, bound_ns FROM clocks")
    )
    assert abs(offset_ns) <= bound_ns + 10**8  # One machine, but each end reads its own anchor.
    worker.kill()
    wait_until(lambda: status_of(out).sources[0].state == "silent")
    assert status_of(out).sources[0].tail_unknown
    assert query(out, "SELECT step FROM spans ORDER BY step") == [(step,) for step in range(100)]
    assert "unknown" in rankscope("status", out).stdout


def test_a_full_disk_stops_acknowledgements_until_there_is_room(tmp_path, processes, namespace):
    disk = tmp_path / "disk"
    disk.mkdir()
    holder = namespace("--mount")
    inside = ["nsenter", "--target", str(holder), "--user", "--mount", "--preserve-credentials"]
    if subprocess.run([*inside, "mount", "-t", "tmpfs", "-o", "size=64m", "x", disk]).returncode:
        pytest.skip("a small file system cannot be mounted here")
    seen = Path(f"/proc/{holder}/root{disk}")

    def stored():
        return json.loads(rankscope("status", "--json", disk / "run", prefix=inside).stdout)[
            "stored"
        ]

    collector = processes.collector(disk / "run", prefix=inside)
    workers = [processes.worker("paced", 2, endpoint=collector.endpoint)]
    wait_until(stored)
    with open(seen / "filler", "wb", buffering=0) as filler:
        wait_until(lambda: fill(filler) and "No space left on device" in collector.stderr)
    acknowledged = stored()
    settings = {"endpoint": collector.endpoint, "spool": tmp_path / "spool", "exit_ms": 1500}
    unheard = processes.worker("steps", 500, **settings).totals()
    assert (unheard["delivered"], unheard["unconfirmed"]) == (0, 500)
    assert stored() == acknowledged

    (seen / "filler").unlink()
    collector.wait_for("collection has resumed")
    totals = [worker.totals() for worker in workers] + [unheard]
    collector.stop()
    assert collector.stderr.count("No space left on device") == 1
    subprocess.run([*inside, "cp", "-a", disk / "run", tmp_path / "run"], check=True)
    assert rankscope("import", tmp_path / "spool", "--out", tmp_path / "run").returncode == 0
    assert_each_step_once(tmp_path / "run", totals)
    assert_one_header_and_whole_lines(
        tmp_path / "run/spans.csv", status_of(tmp_path / "run").stored
    )


def fill(file):
    try:
        while True:
            file.write(bytes(1 << 20))
    except OSError:
        return True


def test_keep_expires_only_whole_old_files_and_status_says_so(out, processes):
    collector = processes.collector(out, "--keep", "1MB")
    worker = processes.worker("paced", 20, endpoint=collector.endpoint)
    wait_until(lambda: status_of(out).expired > 20_000)
    recorded = worker.totals()["recorded"]
    collector.stop()
    status = status_of(out)
    assert status.stored + status.expired == status.recorded == recorded
    assert status.expired_files["spans"].rows == status.expired
    kept = query(out, "SELECT min(step), max(step), count(*) FROM spans")
    assert kept == [(status.expired, recorded - 1, status.stored)]
    assert not (out / "spans.csv").exists()
    assert f"{status.expired:,} expired" in rankscope("status", out).stdout


def test_odd_names_come_back_exactly_and_stay_text_on_the_terminal(out, program):
    names = ["a,b", 'say "x"', "two\nlines", "层归一化", "\x1b[2J\x1b]0;x\x07", "=1+1", "'=2", " "]
    job = [program("delivery_worker"), "named", *names, "bad\udcffbyte"]
    result = rankscope("run", "--out", out, "--", *job, env=environment(role="\x1b[31m"))
    found = query(out, "SELECT name FROM spans ORDER BY start_ns")
    assert found == [(name,) for name in [*names, "bad\ufffdbyte"]]
    assert "\x1b" not in result.stderr
    assert ",'=1+1," in (out / "spans.csv").read_text()


def test_two_collectors_read_as_one_run_give_the_same_verdict(tmp_path, processes, program):
    def verdict(*names):
        collectors = [processes.collector(tmp_path / name) for name in names]
        endpoints = [collector.endpoint for collector in collectors]
        processes.start([program("collector_load"), "paced", 8, 1, *endpoints]).finish()
        for collector in collectors:
            collector.stop()
        folders = [tmp_path / name for name in names]
        assert status_of(*folders).stored == 8 * 500
        why = json.loads(rankscope("why", "--json", *folders).stdout)
        return why["verdict"], *([each["rank"] for each in why[k]] for k in ("culprits", "waiting"))

    whole = verdict("whole")
    assert whole[:2] == ("slow", [7])
    assert verdict("first", "second") == whole
