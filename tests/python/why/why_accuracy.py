"""How often `why` is right on simulated jobs. Every case goes through a real run folder.

    cd tests/python && python -m why.why_accuracy

Even seeds have a fault and odd seeds have none.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from rankscope import open_run
from rankscope.analysis.why import diagnose
from support.runs import write_run
from support.simulated_job import Job, simulate

# The method was tuned on lower seeds.
FIRST_SEED = 700_000


def draw_job(seed):
    random = np.random.default_rng([seed, 1])
    ranks = 2 ** int(random.integers(3, 11))
    tensor = pipeline = ranks
    while tensor * pipeline > ranks:
        tensor, pipeline = (2 ** int(power) for power in random.integers(0, 4, 2))
    compute_ns = 10 ** random.uniform(6.7, 8)
    job = Job(
        tensor=tensor,
        pipeline=pipeline,
        data=ranks // (tensor * pipeline),
        steps=int(random.integers(10, 31)),
        microbatches=int(random.integers(1, 4)),
        compute_ns=compute_ns,
        stage_work=tuple(random.uniform(0.95, 1.05, pipeline).round(2).tolist()),
        warm_up=3,
        world_all_reduce=random.random() < 0.3,
        ranks_a_process=int(random.choice([1, 1, 2, 8])),
        bound_ns=10 ** random.uniform(4.3, 5.5),
        late_once_a_step=random.random() < 0.5,
        runs_ahead=random.random() < 0.5,
        seed=seed,
    )
    if seed % 2 == 0:
        faulty = random.choice(ranks, int(random.integers(1, 3)), replace=False).tolist()
        if random.random() < 0.5:
            job.hung = tuple(faulty)
        else:
            job.late = {rank: random.uniform(0.25, 2) for rank in faulty}
    return job


def run_case(seed):
    """The job, the ranks at fault, the verdict, and whether that is right."""
    job = draw_job(seed)
    tables, faulty = simulate(job)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_run(write_run(Path(folder), **tables), threads=1) as run,
    ):
        verdict = diagnose(run)
    expected = ("stalled",) if job.hung else ("slow",) if job.late else ("healthy", "inconclusive")
    right = verdict.verdict in expected and {party.rank for party in verdict.culprits} == faulty
    return job, faulty, verdict, right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--cases", type=int, default=1000)
    options = parser.parse_args()
    tally = Counter()
    for seed in range(options.first, options.first + options.cases):
        job, faulty, verdict, right = run_case(seed)
        fault = "hung" if job.hung else "late" if job.late else "no fault"
        tally[fault, len(faulty), verdict.verdict, "right" if right else "WRONG"] += 1
        if not right or verdict.verdict == "inconclusive":
            print(f"seed {seed}: {job}\n  {verdict.verdict}: {verdict.reason}", flush=True)
    for (fault, ranks, verdict, outcome), cases in sorted(tally.items()):
        print(f"{fault}, {ranks} at fault: {verdict}, {outcome}: {cases}")


if __name__ == "__main__":
    main()
