"""`rankscope why` over 10 million rows, against one DuckDB group-by with p50 and p99.

The rows are a simulated job's: 1,024 ranks in tensor, pipeline and data groups, one of them late,
so that every stage of the analysis runs. Each contender is a process of its own. Calls are the
costly rows: the group-by parses 2 of their columns, and `why` parses 17 and keeps them.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import pyarrow as pa
import pyarrow.compute as pc

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))

from support.runs import write_run
from support.simulated_job import Job, simulate

LATE_RANK = 333
GROUP_BY = """
import sys, duckdb
for table, key in (("collectives", "kind"), ("spans", "name")):
    files = [name for name in sys.argv[1:] if table in name.rpartition("/")[2]]
    if files:
        query = f"SELECT {key}, quantile_cont(duration_ns, [0.5, 0.99]) FROM read_csv(?) GROUP BY 1"
        duckdb.execute(query, [files]).fetchall()
"""


def write(folder, rows, with_spans):
    """With spans, each call follows one, for the compute before it."""
    job = Job(tensor=8, pipeline=4, data=32, microbatches=4, late={LATE_RANK: 0.5})
    calls_a_step = job.ranks * (2 * job.microbatches * 2.5 + 1) * (1 - job.dropped)
    job.steps = max(6, round(rows / calls_a_step / (1 + with_spans)))
    tables, _ = simulate(job)
    calls = tables["collectives"]
    if with_spans:
        spans = calls.select(["source", "rank", "step", "status"])
        length = pa.repeat(int(job.compute_ns / 4), calls.num_rows)
        tables["spans"] = (
            spans.append_column("name", pc.binary_join_element_wise("before", calls["comm"], "_"))
            .append_column("start_ns", pc.subtract(calls["start_ns"], length))
            .append_column("duration_ns", length)
        )
    write_run(folder, **tables)
    print(calls.num_rows * (1 + with_spans))


def timed(command, peaks):
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command[:4]} failed"
    peaks.append(usage.ru_maxrss * 1024)
    return time.perf_counter() - began, output


def measure(label, rows, with_spans, rounds):
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts at its parent's.
        writing = [sys.executable, __file__, "write", folder, str(rows), str(int(with_spans))]
        rows = int(subprocess.check_output(writing))
        files = [str(path) for path in Path(folder).glob("*.csv")]
        peaks = []

        def why():
            seconds, output = timed([*harness.RANKSCOPE, "why", "--json", folder], peaks)
            assert [party["rank"] for party in json.loads(output)["culprits"]] == [LATE_RANK]
            return seconds

        times = harness.interleave(
            rounds, why=why, floor=lambda: timed([sys.executable, "-c", GROUP_BY, *files], [])[0]
        )
    ratio = times["why"].over(times["floor"])
    figure = f"{ratio} times the group-by's {times['floor'].median:.1f} s"
    harness.row(f"`why`, {label}", figure, "3 times", ratio.median <= 3, f"{rows:,} rows")
    harness.row(f"`why`, {label}: memory", f"{max(peaks) / 1e9:.2f} GB", "2 GB", max(peaks) < 2e9)


def main():
    options = harness.arguments(__doc__)
    rows = 200_000 if options.quick else 10_000_000
    rounds = 3 if options.long else 1
    measure("half calls and half spans", rows, True, rounds)
    if not options.quick:
        measure("calls only", rows, False, rounds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(sys.argv[2], int(sys.argv[3]), bool(int(sys.argv[4])))
    else:
        main()
