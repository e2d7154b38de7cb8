"""CPU totals, from a heartbeat to the reason why a rank is late."""

import os
import subprocess

import pytest

from rankscope import open_run
from rankscope.analysis.why.causes import starved
from rankscope.analysis.why.causes.inquiry import Inquiry
from rankscope.model.job import load_job
from rankscope.store.writer import RunWriter
from support import wire
from support.collecting import query, status_of
from support.runs import fill, source_of, write_run
from support.toolchain import call
from why.why_scenes import SECOND, START, findings, judge, ranks

WHOLE, MIDDLE = (0, 30), (10, 20)
USUAL = (0.5, 0.01, 0)  # Shares of a core and of waiting for one, and major faults a second.


def totals(rank, rates, during=WHOLE, otherwise=USUAL, offset_s=0):
    cpu = wait = faults = 0
    for second in range(31):
        yield {
            "source": source_of(rank),
            "time_ns": START + (second + offset_s) * SECOND,
            "cpu_ns": int(cpu * SECOND),
            "cpu_wait_ns": int(wait * SECOND),
            "major_faults": faults,
        }
        now = rates if during[0] <= second < during[1] else otherwise
        cpu, wait, faults = cpu + now[0], wait + now[1], faults + now[2]


def readings(out, late, peer, stretch=WHOLE, **tables):
    """Rank 0 is late for half of the stretch. Gives each finding with its clause."""
    write_run(out, cpu=[*late, *peer], sources=[{"ranks": [0]}, {"ranks": [1]}], **tables)
    with open_run(out) as run:
        job = load_job(run)
        parties = [job.party(source_of(rank), rank) for rank in (0, 1)]
        since, until = (START + second * SECOND for second in stretch)
        inquiry = Inquiry(
            run, job, "episode", parties[:1], parties[1:], [(since, until)], (until - since) / 2, {}
        )
        return [(found.evidence.finding, found.clause) for found in starved.find(inquiry)]


STARVED = [("cpu_starved", "it is starved of CPU")]


@pytest.mark.parametrize(
    ("late", "peer", "expected"),
    [
        ((0.5, 0.5, 0), USUAL, STARVED),
        ((0.5, 0.5, 0), (1, 0, 0), STARVED),  # The peer spins while it waits.
        ((0.03, 0.97, 0), (0.25, 0.75, 0), STARVED),  # The same, on a crowded host.
        ((0.5, 0.01, 3000), USUAL, [("paging", "it is paging")]),
        ((1, 0.01, 0), USUAL, [("more_work", None)]),
        ((0.3, 0.7, 0), (0.15, 0.35, 0), [("more_work", None)]),  # Both are on a crowded host.
        ((1, 0, 0), (1, 0, 0), []),
        ((0.5, 0.5, 0), (0.5, 0.5, 0), []),
        ((0.5, 0.1, 20), USUAL, []),  # Too little to explain it.
    ],
)
def test_a_shortage_is_told_from_more_work(out, late, peer, expected):
    assert readings(out, totals(0, late), totals(1, peer)) == expected


@pytest.mark.parametrize(("during", "expected"), [(MIDDLE, STARVED), ((0, 10), [])])
def test_only_the_stretch_counts_and_on_the_collectors_clock(out, during, expected):
    clock = {"source": source_of(0), "time_ns": START, "offset_ns": 10 * SECOND, "bound_ns": 1}
    late = totals(0, (0.5, 0.5, 0), during, offset_s=10)
    assert readings(out, late, totals(1, USUAL), MIDDLE, clocks=[clock]) == expected


def test_with_no_peer_a_rank_is_compared_with_its_other_times(out, tmp_path):
    assert readings(out, totals(0, (0.5, 0.5, 0), MIDDLE), [], MIDDLE) == STARVED
    assert readings(tmp_path / "always", totals(0, (0.5, 0.5, 0)), []) == []


def test_an_unknown_wait_is_not_taken_for_none(out):
    late = [row | {"cpu_wait_ns": None} for row in totals(0, (1, 0, 0))]
    assert readings(out, late, totals(1, USUAL)) == []


def test_a_long_run_keeps_few_rows_and_the_edges_of_a_shortage(tmp_path, out, cli):
    def beat(second):
        waited = min(max(second - 503, 0), 4) * SECOND // 2
        cpu = {"cpu_ns": second, "cpu_wait_ns": waited, "major_faults": 0}
        process = {"ranks": [0], "started_ns": START}
        return {"time_ns": START + second * SECOND, "cpu": cpu, "process": process}

    messages = [wire.heartbeat(**beat(second)) for second in range(1000)]
    spool = tmp_path / "a.rankscope"
    spool.write_bytes(wire.message_file([*messages, wire.goodbye(1, **beat(1000))]))
    for _ in range(2):  # The second adds nothing.
        assert cli("import", spool, "--out", out)[0] == 0
    kept = [second for (second,) in query(out, "SELECT cpu_ns FROM cpu ORDER BY time_ns")]
    assert kept == [*range(300), *range(309, 500, 10), 503, 504, 507, *range(508, 1000, 10), 1000]
    assert (status_of(out).recorded, status_of(out).stored) == (0, 0)


def test_old_totals_expire_and_count_as_no_rows(out):
    with RunWriter(out, keep_bytes=8000, sync=False) as writer:
        for _ in range(20):
            fill(writer, cpu=list(totals(0, USUAL)))
    status = status_of(out)
    assert (status.stored, status.expired, status.recorded) == (0, 0, 0)
    assert 0 < query(out, "SELECT count(*) FROM cpu")[0][0] < 31 * 10


def test_a_rank_that_shares_its_core_with_a_hog_is_starved(captured_ranks, out):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("it takes two cores")
    command = captured_ranks("work", 3)
    command[command.index("mpi_yield_when_idle") + 1] = "0"  # Who yields, waits for a CPU too.
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, {cores[1]})
            call(*command)
        finally:
            hog.kill()
    verdict = judge(out)
    assert ranks(verdict.culprits) == [1], verdict
    found = findings(verdict, "cpu_starved")[0]  # That of the largest loss.
    assert found.ranks == [1] and 0.5 < found.data["wait_share"] <= 1.01
    assert "starved of CPU" in verdict.reason
