"""What telemetry costs examples/reshard's workers.

The shipped job runs over shared memory with telemetry off and on, in turn, with a live collector.
The figure is the CPU time of the two agent processes from start to exit, so it includes the
library's start-up, its threads and the last delivery. "Off against off" shows the noise.

The tiny job, run twice, records about as many rows and moves next to nothing. What telemetry adds
to it is therefore the same cost, with far less noise.
"""

import os
import re
import subprocess
import tempfile

from harness import ROOT, Samples, arguments, interleave, program, row

from rankscope import MetricsServer, open_run


def agents_cpu_s(endpoint, args):
    output = subprocess.check_output(
        [program("reshard"), "--transport=shm", *args],
        env=os.environ | {"RANKSCOPE_ENDPOINT": endpoint},
        text=True,
    )
    return float(re.search(r"the agents used (\S+) s", output)[1])


def measure(rounds, *args):
    with tempfile.TemporaryDirectory() as folder:
        with MetricsServer(folder, http=None) as server:
            times = interleave(
                rounds,
                off=lambda: agents_cpu_s("", args),
                on=lambda: agents_cpu_s(server.endpoint, args),
                again=lambda: agents_cpu_s("", args),
            )
        with open_run(folder) as run:
            status = run.status()
    return times, f"{status.stored:,} of {status.recorded:,}"


def compare(rounds, *args):
    what = " ".join(["reshard", *args])
    times, delivered = measure(rounds, *args)
    ratio = times["on"].over(times["off"])
    row(f"`{what}`, telemetry off", f"{times['off']:.3f} s of CPU")
    row(f"`{what}`, on against off", f"{ratio:.3f}", "under 1.01", ratio.median < 1.01, delivered)
    row(f"`{what}`, off against off", f"{times['again'].over(times['off']):.3f}")


def added_cost(rounds):
    times, delivered = measure(rounds, ROOT / "examples/reshard/jobs/tiny.json", "--repeat=2")
    pairs = zip(times["on"].values, times["off"].values, strict=True)
    added_ms = Samples([(on - off) * 1e3 for on, off in pairs])
    row("The tiny job: CPU added to both agents", f"{added_ms:.1f} ms", delivered=delivered)


if __name__ == "__main__":
    quick = arguments(__doc__).quick
    added_cost(2 if quick else 50)
    compare(1 if quick else 25)
    if not quick:
        compare(10, "--repeat=10")
