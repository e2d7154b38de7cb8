"""A thread's wait for several calls counts once."""

from rankscope import open_run
from rankscope.analysis.diff import diff_runs
from rankscope.analysis.operation import operation_report
from report.report_rows import MS, T0, call, report_of
from support.runs import write_run
from why.why_scenes import halo


def posted(from_ms, to_ms, kind="recv", rank=0):
    blocked_ns = (to_ms - from_ms) * MS
    return call(to_ms * MS, rank, kind, start_ns=T0, blocked_ns=blocked_ns, op="1", step=0)


# Rank 0 waits for four calls in 10 ms, for two in 6 ms of which one ends early, and for a last
# alone. Rank 1 waits at the same time. 10 + 6 + 2 ms, and 10 ms.
CALLS = [posted(1, 11, kind) for kind in ("recv", "recv", "recv", "send")]
CALLS += [posted(20, 22), posted(20, 26), posted(26, 28), posted(1, 11, rank=1), posted(30, 30)]


def test_in_a_report(tmp_path):
    found = {c.kind: c.time for c in report_of(tmp_path, collectives=CALLS).collectives}
    assert (found["send"].total_ns, found["recv"].total_ns) == (2.5 * MS, 25.5 * MS)
    assert (found["send"].max_ns, found["recv"].count) == (10 * MS, 8)


def test_in_an_operation_and_a_diff(out):
    with open_run(write_run(out, collectives=CALLS)) as run:
        workers = operation_report(run, "1").workers
        assert [worker.collective_ns for worker in workers] == [18 * MS, 10 * MS]
    rows = [
        row | {"op": str(op), "start_ns": T0 + op * 50 * MS} for op in range(3) for row in CALLS
    ]
    with open_run(write_run(out.parent / "three", collectives=rows)) as run:
        times = [c for c in diff_runs(run, run).collectives if c.metric == "time_ns"]
    assert sum(change.before.value for change in times) == 28 * MS


def test_a_halo_exchange_is_not_blocked_for_longer_than_it_runs(tmp_path):
    job = halo(lambda rank, step: 9 if rank == 2 else 1, steps=10, rendezvous=True)
    total_ns = sum(c.time.total_ns for c in report_of(tmp_path, **job.tables()).collectives)
    assert abs(total_ns - (sum(job.now) - 10 * (9 + 3)) * MS) < 1000
