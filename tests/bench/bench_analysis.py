"""`rankscope report` and `why` over 10 million rows, against one DuckDB group-by of the same files.

The run is simulated: 64 ranks, one of them late, so that every stage of `why` runs. Half of its
rows are spans and half are calls. Calls are the costly rows, of which the group-by parses 2 columns
and the analyses 17, so the run is measured again without its spans: 5 million calls, or 10 million
with `--long`. The group-by gives p50 and p99 of each span name and collective kind, and is told the
columns' types. Each contender is a new process, timed from start to exit; `report` includes the
verdict. Memory is the peak resident size.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))
from support.synthetic_job import ROWS_A_STEP, write_job

RANKS, STEPS, LATE_RANK = 64, 100, 11

# Through a run's views, which give DuckDB the columns' types: it spends no time guessing them.
GROUP_BY = """
import sys, rankscope
rankscope.open_run(sys.argv[1]).sql(
    "SELECT name, quantile_disc(duration_ns, [0.5, 0.99]) FROM (SELECT name, duration_ns FROM spans"
    " UNION ALL SELECT kind, duration_ns FROM collectives) GROUP BY name")
"""


def timed(command):
    """Seconds, peak bytes and output."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command[:4]} failed"
    return time.perf_counter() - began, usage.ru_maxrss * 1024, output


def remove_spans(folder):
    path = folder / "run.json"
    manifest = json.loads(path.read_text())
    for entry in [entry for entry in manifest["files"] if entry["name"].startswith("spans.")]:
        manifest["files"].remove(entry)
        (folder / entry["name"]).unlink()
    path.write_text(json.dumps(manifest))


def measure(folder, label, rows, rounds, judged):
    peaks = {"report": 0, "why": 0}

    def analyse(command):
        seconds, peak, output = timed([*harness.RANKSCOPE, command, folder, "--json"])
        peaks[command] = max(peaks[command], peak)
        found = json.loads(output)
        if command == "report":
            assert sum(r["time"]["count"] for r in found["spans"] + found["collectives"]) == rows
            found = found["why"]
        assert [party["rank"] for party in found["culprits"]] == [LATE_RANK]
        return seconds

    times = harness.interleave(
        rounds,
        group_by=lambda: timed([sys.executable, "-c", GROUP_BY, folder])[0],
        report=lambda: analyse("report"),
        why=lambda: analyse("why"),
    )
    harness.row(f"One DuckDB group-by with p50 and p99, {rows:,} {label}", f"{times['group_by']} s")
    for command, peak in peaks.items():
        ratio = times[command].over(times["group_by"])
        harness.row(
            f"`{command}` over the same files",
            f"{times[command]} s, {ratio} times the group-by, {peak / 1e9:.2f} GB",
            "at most 3 times, under 2 GB",
            ratio.median <= 3 and peak < 2e9 if judged else None,
        )


def write(folder, rows):
    """Returns the rows written: whole operations, so a few more than were asked for."""
    ops = -(-rows // (RANKS * STEPS * ROWS_A_STEP))
    with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts at its parent's.
        job = {"ranks": RANKS, "ops": ops, "steps": STEPS, "slow_rank": LATE_RANK}
        pool.submit(write_job, folder, **job).result()
    return ops * RANKS * STEPS * ROWS_A_STEP


def main():
    options = harness.arguments(__doc__)
    judged, rounds = not options.quick, 3 if options.long else 1
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        rows = write(folder, 100_000 if options.quick else 10_000_000)
        measure(folder, "spans and calls", rows, rounds, judged)
        if options.long:
            shutil.rmtree(folder)
            rows = write(folder, 2 * rows)
        remove_spans(folder)
        measure(folder, "calls alone", rows // 2, rounds, judged)


if __name__ == "__main__":
    main()
