"""The upkeep beside real collectors and workers."""

import json
import os
import signal
from pathlib import Path

import pytest

from rankscope import MetricsServer, open_run
from rankscope.analysis.report import build_report
from rankscope.analysis.report.digest import Summary
from rankscope.engine import digesting
from rankscope.upkeep.process import Upkeep
from support.collecting import (
    assert_each_step_once,
    environment,
    free_endpoint,
    rankscope,
    status_of,
    wait_until,
)
from support.synthetic_job import write_job


@pytest.fixture(autouse=True)
def usual_priority(monkeypatch):
    """On a busy machine the child might get no time at all."""
    monkeypatch.setattr("rankscope.upkeep.process._NICE", 1)
    monkeypatch.setattr("rankscope.upkeep.process._NICE_UNDER_KEEP", 1)


def children_of(pid):
    """Those that do the upkeep."""
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in listing.read_text().split():
                if b"upkeep.child" in Path(f"/proc/{child}/cmdline").read_bytes():
                    found.append(int(child))
        except OSError:
            continue
    return found


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def spans_in_report(folder):
    with open_run(folder) as run:
        report = build_report(run)
    return sum(row.time.count for row in report.spans), report.coverage


def test_a_live_run_is_compacted_and_digested_though_the_child_is_killed(out, processes, caplog):
    with MetricsServer(out, http=None, keep_bytes=200_000, compact=True) as server:
        worker = processes.worker("paced", 4, endpoint=server.endpoint)
        wait_until(lambda: list(out.glob("spans*.parquet")))
        [child] = children_of(os.getpid())
        assert os.getpriority(os.PRIO_PROCESS, child) == min(os.nice(0) + 1, 19)
        os.kill(child, signal.SIGKILL)
        wait_until(lambda: status_of(out).expired, seconds=200)  # Its successor let them go.
        recorded = worker.totals()["recorded"]
    assert children_of(os.getpid()) == []
    assert "the process that digests the run was ended by signal 9" in caplog.text
    assert not list(out.glob("spans*.csv"))
    count, coverage = spans_in_report(out)
    assert count + coverage.left_out_rows == recorded
    assert coverage.summarised_rows + coverage.left_out_rows == status_of(out).expired
    assert coverage.summarised_rows > 0


def test_a_killed_collector_takes_its_child_along_and_the_next_goes_on(out, processes):
    endpoint, flags = free_endpoint(), ("--compact", "--keep", "8MB")
    collector = processes.collector(out, *flags, listen=endpoint)
    worker = processes.worker("stuck", 30_000, endpoint=endpoint)
    [child] = wait_until(lambda: children_of(collector.popen.pid))
    collector.kill()
    wait_until(lambda: is_gone(child), seconds=200)

    collector = processes.collector(out, *flags, listen=endpoint)
    recorded = worker.totals()["recorded"]
    collector.stop()
    assert status_of(out).stored == recorded
    assert (list(out.glob("spans*.csv")), (out / ".compacting").exists()) == ([], False)


def test_run_compacts_at_the_end_and_only_if_asked(tmp_path, program):
    for name, flags, kind in (("a", [], "CSV"), ("b", ["--compact"], "Parquet")):
        job = [program("delivery_worker"), "steps", 500]
        result = rankscope("run", "--out", tmp_path / name, *flags, "--", *job)
        assert f"the {kind} files are in" in result.stderr
        assert [path.name for path in (tmp_path / name).glob("spans*")] == [f"spans.{kind.lower()}"]
        assert_each_step_once(tmp_path / name, [json.loads(result.stdout)])


def test_a_job_that_outruns_its_upkeep_is_still_covered_whole(out, program):
    job = f"for n in 1 2; do {program('delivery_worker')} steps 10000; done"
    flags = ["--out", out, "--keep", "200kB", "--collectors", 2]
    result = rankscope("run", *flags, "--", "sh", "-c", job, env=environment(exit_ms=60_000))
    count, coverage = spans_in_report(out)
    assert (count, coverage.left_out_rows) == (20_000, 0)
    assert f"Summarised: {status_of(out).expired:,} rows" in result.stderr


def test_an_answer_after_the_upkeep_reads_only_the_last_part(out, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "1000")
    write_job(out, ops=6)
    with open_run(out) as run:
        *settled, last = digesting.plan(run)
    with Upkeep([out], keep_bytes=None, compact=False, warn=pytest.fail):
        wait_until(lambda: len(list(out.glob("digests/why.*.part.*"))) == len(settled), 200)

    read, digest = [], Summary.digest

    def noting(kind, tables):
        read.append(tables.part)
        return digest(kind, tables)

    monkeypatch.setattr(Summary, "digest", noting)
    assert spans_in_report(out) == (960, None)
    assert read == [last]
