"""What telemetry costs examples/reshard's workers.

The shipped job runs over shared memory with telemetry off and on, in turn, with a live collector.
The figure is the CPU time of the two agent processes from start to exit, so it includes the
library's start-up, its threads and the last delivery. "Off against off" shows the noise.
"""

import os
import re
import subprocess
import tempfile

from harness import arguments, interleave, program, row

from rankscope import MetricsServer, open_run


def agents_cpu_s(endpoint, repeat):
    output = subprocess.check_output(
        [program("reshard"), "--transport=shm", f"--repeat={repeat}"],
        env=os.environ | {"RANKSCOPE_ENDPOINT": endpoint},
        text=True,
    )
    return float(re.search(r"the agents used (\S+) s", output)[1])


def compare(what, rounds, repeat):
    with tempfile.TemporaryDirectory() as folder:
        with MetricsServer(folder, http=None) as server:
            times = interleave(
                rounds,
                off=lambda: agents_cpu_s("", repeat),
                on=lambda: agents_cpu_s(server.endpoint, repeat),
                again=lambda: agents_cpu_s("", repeat),
            )
        with open_run(folder) as run:
            status = run.status()
    ratio = times["on"].over(times["off"])
    delivered = f"{status.stored:,} of {status.recorded:,}"
    row(f"{what}, telemetry off", f"{times['off']:.3f} s of CPU")
    row(f"{what}, on against off", f"{ratio:.3f}", "under 1.01", ratio.median < 1.01, delivered)
    row(f"{what}, off against off", f"{times['again'].over(times['off']):.3f}")


if __name__ == "__main__":
    quick = arguments(__doc__).quick
    compare("`reshard`", 1 if quick else 30, repeat=1)
    if not quick:
        compare("`reshard --repeat 10`", 10, repeat=10)
