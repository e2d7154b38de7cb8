"""Jobs of four ranks that are killed at a random moment, and whom `why` blames.

Each job is an attempt of one `rankscope run`. bench_crashes.py checks the rows that kills leave.
"""

import random
import subprocess
import sys
import tempfile

from harness import RANKSCOPE, arguments, program, row

from rankscope import open_run
from rankscope.analysis.why import diagnose

RANKS = 4
BATCH = 25
SCRIPT = 'n=0; for job; do RANKSCOPE_ATTEMPT=$n "$0" $job; n=$((n + 1)); done'


def blamed(jobs):
    """For each job, the ranks that went first; None if it did not count as failed."""
    for first in range(0, len(jobs), BATCH):
        batch = jobs[first : first + BATCH]
        with tempfile.TemporaryDirectory() as folder:
            command = ["sh", "-c", SCRIPT, program("failing_job"), *batch]
            subprocess.run(
                [*RANKSCOPE, "run", "--out", folder, "--", *command], capture_output=True
            )
            with open_run(folder) as run:
                for attempt in range(len(batch)):
                    verdict = diagnose(run, attempt=attempt)
                    ended = [found for found in verdict.evidence if found.finding == "ended"]
                    first_ranks = [
                        e.ranks[0] for e in verdict.evidence if e.finding == "went_first"
                    ]
                    yield (first_ranks if verdict.verdict == "failed" or ended else None), verdict


def score(what, count, faults, thens, least):
    draw = random.Random(0)
    cases = [
        (draw.choice(faults), draw.choice(thens), draw.randrange(RANKS), draw.randrange(100_000))
        for _ in range(count)
    ]
    right = wrong = 0
    jobs = [" ".join(map(str, case)) for case in cases]
    for (fault, _, victim, _), job, (ranks, verdict) in zip(cases, jobs, blamed(jobs), strict=True):
        if ranks == [victim] * (fault == "killed"):
            right += 1
        else:
            wrong += bool(ranks)
            print(f"{job}: {verdict.verdict}: {verdict.reason}", file=sys.stderr)
    figure = f"{right} of {count}; a rank blamed wrongly in {wrong}"
    row(what, figure, f"{least}%", 100 * right >= least * count)


options = arguments(__doc__)
kills = 3 if options.quick else 1000 if options.long else 100
score("One rank is killed, and is named", kills, ["killed"], ["10", "100", "fail"], 99)
score("All are ended together, and none is named", kills, ["cancelled", "all_killed"], ["fail"], 99)
