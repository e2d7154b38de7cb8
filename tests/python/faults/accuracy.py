"""How often `why` is right about real processes that lose time, each beside a healthy twin.

    cd tests/python
    python -m faults.accuracy record FOLDER --seed 1000 --runs 100
    python -m faults.accuracy score FOLDER

`record` keeps each pair in FOLDER/SEED-API-FAULT, skips those that are there, and then scores.
The true share is 1 - the twin's wall time / the faulty run's, as the programs measured them
after the first step. That is slow on purpose in both, and no fault.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from faults.cases import draw
from faults.record import Launcher
from faults.score import misses, score, table
from support.mpi import path_with
from support.toolchain import ROOT


def record(options):
    build = Path(os.environ.get("RANKSCOPE_BUILD_DIR", ROOT / "build")).absolute()
    os.environ["PATH"] = path_with(build)
    cases = [draw(seed) for seed in range(options.seed, options.seed + options.runs)]
    cases = [case for case in cases if options.only in f"{_name(case)} {case.pattern}"]

    def record_one(case):
        folder = options.folder / _name(case)
        if not (folder / "truth.json").exists():
            launcher.record(case, folder)
            print(f"recorded {folder.name}", flush=True)

    with (
        tempfile.TemporaryDirectory() as programs,
        closing(Launcher(build, Path(programs), {case.api for case in cases})) as launcher,
        ThreadPoolExecutor(options.jobs) as threads,
    ):
        list(threads.map(record_one, cases))


def _name(case):
    return f"{case.seed}-{case.api}-{case.fault}"


def _chosen(options):
    for truth in sorted(options.folder.glob("*/truth.json")):
        seed = int(truth.parent.name.partition("-")[0])
        if options.only in f"{truth.parent.name} {draw(seed).pattern}":
            yield truth.parent


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["record", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1000, help="the first seed to record")
    parser.add_argument("--runs", type=int, default=100, help="how many pairs to record")
    parser.add_argument("--jobs", type=int, default=1, help="how many pairs at a time")
    parser.add_argument("--only", default="", help="a part of a pair's name, or a pattern")
    options = parser.parse_args()
    if options.action == "record":
        record(options)
    pairs = list(_chosen(options))
    if not pairs:
        parser.error(f"{options.folder} holds no such pair")
    with ProcessPoolExecutor(options.jobs) as processes:
        scores = list(processes.map(score, pairs))
    print(*misses(scores), "", *table(scores), sep="\n")


if __name__ == "__main__":
    main()
