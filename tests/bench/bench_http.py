"""What polling every HTTP route once a second costs ingestion.

`rankscope collect` takes spans from 4 sources as fast as it can commit them: without `--http`, and
with it and a client for each route. A client waits for its answer, so a costly route is asked less
often than once a second. The folder also holds a run of `reshard`, so that each route has something
to say. No process is held to a core; the load generator and the clients share the machine.
"""

import os
import shutil
import subprocess
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from bench_collector import ask, collector, load
from harness import RANKSCOPE, arguments, interleave, program, row

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with DIRECT.open(url, timeout=600) as reply:
        reply.read()
        return int(reply.headers.get("Age", 0))


def poll(url, done):
    """Returns the ages of the answers."""
    ages = []
    while not done.is_set():
        began = time.monotonic()
        ages.append(fetch(url))
        done.wait(began + 1 - time.monotonic())
    return ages


class Trials:
    def __init__(self, out, seconds):
        self.out, self.seconds = out, seconds
        self.stored = self.recorded = 0
        self.ages = []

    def million_rows_per_s(self, polled):
        flags = ["--http", "0"] if polled else []
        with collector([*RANKSCOPE, "collect"], self.out, *flags) as it, ExitStack() as clients:
            env = os.environ | {"RANKSCOPE_ENDPOINT": it.endpoint}
            op = subprocess.check_output([program("reshard"), "--transport=shm"], env=env).split()[
                1
            ]
            routes = [
                "",
                "reports",
                f"reports/{op.decode()}",
                "status",
                "why",
                "metrics",
                "healthz",
            ]
            urls = [f"{it.url}/{route}" for route in routes if polled]
            for url in urls:  # The server's start is not part of polling.
                fetch(url)
            done = threading.Event()
            pool = clients.enter_context(ThreadPoolExecutor(len(routes)))
            clients.callback(done.set)
            polls = [pool.submit(poll, url, done) for url in urls]
            result = load("flood", 4, self.seconds, it.endpoint)
        self.ages += [age for each in polls for age in each.result()]
        status = ask("status", self.out)
        shutil.rmtree(self.out)
        self.stored += status["stored"]
        self.recorded += status["recorded"]
        return result["recorded"] / result["seconds"] / 1e6


def main():
    rounds, seconds = (1, 0.3) if arguments(__doc__).quick else (9, 4)
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as scratch:
        trials = Trials(Path(scratch) / "run", seconds)
        rates = interleave(
            rounds,
            alone=lambda: trials.million_rows_per_s(polled=False),
            polled=lambda: trials.million_rows_per_s(polled=True),
        )
    kept = rates["polled"].over(rates["alone"])
    row("Ingestion without HTTP", f"{rates['alone']} million rows/s")
    row(
        "Ingestion with every route polled once a second, against that",
        f"{kept:.2f}",
        "over 0.85",
        kept.median > 0.85,
        f"{trials.stored:,} of {trials.recorded:,}",
    )
    row("The same: answers", f"{len(trials.ages)}, the oldest {max(trials.ages)} s old")


if __name__ == "__main__":
    main()
