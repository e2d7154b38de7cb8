"""`rankscope report` over 10 million rows, against one DuckDB group-by over the same files.

The run is simulated: 64 ranks, one of them slow, half spans and half collectives. The group-by
gives p50 and p99 of each span name and collective kind. Each is a new process, timed
from start to exit; the report includes its verdict. Memory is the peak resident size.
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
from bench_why import timed

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))
from support.synthetic_job import ROWS_A_STEP, write_job

RANKS, STEPS, SLOW_RANK = 64, 100, 11

# Through a run's views, which give DuckDB the columns' types: it spends no time guessing them.
GROUP_BY = """
import sys, rankscope
rankscope.open_run(sys.argv[1]).sql(
    "SELECT name, quantile_disc(duration_ns, [0.5, 0.99]) FROM (SELECT name, duration_ns FROM spans"
    " UNION ALL SELECT kind, duration_ns FROM collectives) GROUP BY name")
"""


def main():
    quick = harness.arguments(__doc__).quick
    ops = -(-(100_000 if quick else 10_000_000) // (RANKS * STEPS * ROWS_A_STEP))
    rows = ops * RANKS * STEPS * ROWS_A_STEP
    peaks, counted = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts at its parent's.
            job = {"ranks": RANKS, "ops": ops, "steps": STEPS, "slow_rank": SLOW_RANK}
            pool.submit(write_job, folder, **job).result()

        def report():
            seconds, output = timed([*harness.RANKSCOPE, "report", folder, "--json"], peaks)
            found = json.loads(output)
            counted.append(sum(r["time"]["count"] for r in found["spans"] + found["collectives"]))
            return seconds

        times = harness.interleave(
            1 if quick else 3,
            group_by=lambda: timed([sys.executable, "-c", GROUP_BY, folder], [])[0],
            report=report,
        )
    ratio = times["report"].over(times["group_by"])
    harness.row(f"One DuckDB group-by with p50 and p99, {rows:,} rows", f"{times['group_by']} s")
    harness.row(
        "`report` over the same files",
        f"{times['report']} s, {ratio} times the group-by",
        "at most 3 times",
        None if quick else ratio.median <= 3,
        f"{min(counted):,} of {rows:,}",
    )
    peak = max(peaks) / 1e9
    harness.row(
        "`report`, peak memory", f"{peak:.2f} GB", "under 2 GB", None if quick else peak < 2
    )


if __name__ == "__main__":
    main()
