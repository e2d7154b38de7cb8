"""`rankscope report` and `why` over large runs, against one DuckDB group-by of the same files.

The runs are simulated: 64 ranks, one of them late, so that every stage of `why` runs. Half of the
rows are spans and half are calls. Calls are the costly rows, of which the group-by parses 2 columns
and the analyses 23, so the run of 10 million rows is measured again without its spans. The group-by
gives p50 and p99 of each span name and collective kind, is told the columns' types, and has all the
memory that it wants. Each contender is a new process, timed from start to exit; `report` includes
the verdict. A first answer finds no digests, and a second those of the first. Memory is the peak
resident size.

`--long` adds 20 and 200 million rows. That takes about 25 minutes on two cores, and 40 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import harness

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))
from support.synthetic_job import ROWS_A_STEP, write_job

RANKS, STEPS, LATE_RANK = 64, 100, 11
COMMANDS = ("report", "why")
DISK_BYTES_A_ROW = 200  # With the index, the digests and the copies of parts of files.
MOST_BYTES = 1.5e9

# Through a run's views, which give DuckDB the columns' types: it spends no time guessing them.
GROUP_BY = """
import sys, rankscope
rankscope.open_run(sys.argv[1], memory_bytes=1 << 40).sql(
    "SELECT name, quantile_disc(duration_ns, [0.5, 0.99]) FROM (SELECT name, duration_ns FROM spans"
    " UNION ALL SELECT kind, duration_ns FROM collectives) GROUP BY name")
"""


@dataclass
class Measured:
    """Seconds and peak bytes, by `group_by`, a command, or a command and ` again`."""

    label: str
    times: dict
    peaks: dict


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


def measure(folder, rows, what, rounds):
    peaks, answers = {}, {}

    def group_by():
        seconds, peaks["group_by"], _ = timed([sys.executable, "-c", GROUP_BY, folder])
        return seconds

    def analyse(name):
        command, _, again = name.partition(" ")
        if not again:
            shutil.rmtree(folder / "digests", ignore_errors=True)
        seconds, peak, output = timed([*harness.RANKSCOPE, command, folder, "--json"])
        peaks[name] = max(peaks.get(name, 0), peak)
        assert output == answers.setdefault(command, output), f"{name} gave another answer"
        found = json.loads(output)
        if command == "report":
            assert sum(r["time"]["count"] for r in found["spans"] + found["collectives"]) == rows
            found = found["why"]
        assert [party["rank"] for party in found["culprits"]] == [LATE_RANK]
        return seconds

    names = [command + again for command in COMMANDS for again in ("", " again")]
    times = harness.interleave(rounds, group_by=group_by, **{n: partial(analyse, n) for n in names})
    label = f"{rows:,} simulated {what}"
    harness.row(
        f"One DuckDB group-by with p50 and p99, {label}",
        f"{times['group_by']} s, {peaks['group_by'] / 1e9:.2f} GB",
    )
    return Measured(label, times, peaks)


def show(found, *, judge_first=False, judge_again=False):
    for command in COMMANDS:
        first, again = found.times[command], found.times[f"{command} again"]
        slower, faster = first.over(found.times["group_by"]), found.times["group_by"].over(again)
        harness.row(
            f"`{command}` over the same files",
            f"{first} s, {slower} times the group-by, {found.peaks[command] / 1e9:.2f} GB",
            *(("at most 2 times", slower.median <= 2) if judge_first else ()),
        )
        harness.row(
            f"`{command}` again, with digests",
            f"{again} s, {faster} times as fast as the group-by",
            *(("at least 10 times", faster.median >= 10) if judge_again else ()),
        )


def show_memory(small, large):
    for command in COMMANDS:
        peak = large.peaks[command]
        ratio = peak / small.peaks[command]
        harness.row(
            f"Memory of `{command}`, {large.label}",
            f"{peak / 1e9:.2f} GB, {ratio:.2f} times that of {small.label}",
            "under 1.5 GB, at most 1.5 times",
            peak < MOST_BYTES and ratio <= 1.5,
        )


def write(folder, rows):
    """Returns the rows written: whole operations, so a few more than were asked for."""
    ops = -(-rows // (RANKS * STEPS * ROWS_A_STEP))
    with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts at its parent's.
        job = {"ranks": RANKS, "ops": ops, "steps": STEPS, "slow_rank": LATE_RANK}
        pool.submit(write_job, folder, **job).result()
    return ops * RANKS * STEPS * ROWS_A_STEP


def first_answers(rows, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        rows = write(folder, rows)
        show(measure(folder, rows, "spans and calls", rounds), judge_first=True)
        remove_spans(folder)
        show(measure(folder, rows // 2, "calls alone", rounds))


def growth(sizes):
    needed, free = sizes[-1] * DISK_BYTES_A_ROW, shutil.disk_usage(tempfile.gettempdir()).free
    if free < needed:
        reason = f"it needs {needed / 1e9:.0f} GB in TMPDIR, which has {free / 1e9:.0f} GB free"
        harness.skip(f"`report` and `why`, {sizes[-1]:,} rows", reason)
        return
    found = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            found.append(measure(folder, write(folder, size), "spans and calls", 1))
        show(found[-1], judge_again=size == sizes[-1])
    show_memory(*found)


def main():
    options = harness.arguments(__doc__)
    if options.quick:
        os.environ["RANKSCOPE_PART_ROWS"] = "100000"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            show(measure(folder, write(folder, 100_000), "spans and calls", 1))
        return
    first_answers(10_000_000, 3 if options.long else 1)
    if options.long:
        growth([20_000_000, 200_000_000])
    else:
        harness.skip("`report` and `why`, 200,000,000 rows", "only with --long")


if __name__ == "__main__":
    main()
