"""`rankscope why` on a hang among 100,000 ranks in 100 folders, against 16,384 ranks in 16.

The runs are simulated: see support/large_hang.py. One rank stays in a scope, its host's ranks wait
for it, and all others wait for those. Each answer is a new process, timed from start to exit, and
must name exactly that rank. Memory is the peak resident size.
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import harness
from bench_analysis import timed

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))
from support.large_hang import write_hang

MOST_TIMES, MOST_BYTES = 7, 4e9


def main():
    quick = harness.arguments(__doc__).quick
    sizes = {"small": (16_384, 16), "large": (100_000, 100)}
    if quick:
        sizes = {"small": (128, 2), "large": (800, 10)}
    peaks = {}

    def answer(name, folders, culprit):
        seconds, peak, output = timed([*harness.RANKSCOPE, "why", *folders, "--json"])
        peaks[name] = max(peak, peaks.get(name, 0))
        verdict = json.loads(output)
        assert verdict["verdict"] == "stalled", verdict["reason"]
        assert [party["rank"] for party in verdict["culprits"]] == [culprit]
        assert len(verdict["waiting"]) == sizes[name][0] - 1
        return seconds

    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as root:
        contenders = {}
        with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts from its parent's.
            for name, (ranks, count) in sizes.items():
                culprit = ranks * 7 // 9
                folders = pool.submit(write_hang, Path(root, name), ranks, count, [culprit])
                contenders[name] = partial(answer, name, folders.result(), culprit)
        times = harness.interleave(1 if quick else 3, **contenders)

    for name, (ranks, count) in sizes.items():
        what = f"`why` on a hang among {ranks:,} ranks in {count} folders (simulated)"
        figure = f"the exact culprit in {times[name]:.1f} s and {peaks[name] / 1e9:.2f} GB"
        if name == "small" or quick:
            harness.row(what, figure)
        else:
            harness.row(what, figure, "under 4 GB", peaks[name] < MOST_BYTES)
    ratio = times["large"].over(times["small"])
    target = () if quick else (f"at most {MOST_TIMES} times", ratio.median <= MOST_TIMES)
    harness.row("The larger hang against the smaller", f"{ratio:.2f} times", *target)


if __name__ == "__main__":
    main()
