"""What `--capture torch` costs a PyTorch job, beside torch.profiler.

Three processes of one rank each run the same job over Gloo: plain, captured with a live collector,
and under the profiler. They take turns, so that drift cancels. An all-reduce is measured in CPU
time of all threads, and a step in wall time. The profiler's figures leave out stopping it.

A step's work is matrix products for a fixed time, so that a step varies only by what its calls and
hooks cost. That hides what the profiler adds to each product.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext
from importlib.util import find_spec

from harness import BUILD, Samples, arguments, interleave, row, skip

CALLS_A_STEP, WORK_S = 20, 0.1


def job(mode):
    """Answers each line of its input, such as `step 5`, with the seconds that one of them took."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    tensor, matrix = torch.zeros(256), torch.ones(128, 128)
    weight = torch.ones(8, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    batches = iter(torch.utils.data.DataLoader(range(10**6)))

    def step():
        next(batches)
        for _ in range(CALLS_A_STEP):
            end = time.perf_counter() + WORK_S / CALLS_A_STEP
            while time.perf_counter() < end:
                matrix @ matrix
            dist.all_reduce(tensor)
        weight.sum().backward()
        optimizer.step()

    tasks = {"step": (step, time.perf_counter)}
    tasks["call"] = (lambda: dist.all_reduce(tensor), time.process_time)
    for line in sys.stdin:
        (task, clock), count = tasks[line.split()[0]], int(line.split()[1])
        with torch.profiler.profile() if mode == "profiled" else nullcontext():
            task()
            start = clock()
            for _ in range(count):
                task()
            seconds = (clock() - start) / count
        print(seconds, flush=True)
    dist.destroy_process_group()


def measure(quick):
    from rankscope import MetricsServer, open_run
    from rankscope.launch.capture import capture_for, variables_of

    with tempfile.TemporaryDirectory() as folder:
        with MetricsServer(folder, http=None) as server, ExitStack() as stack:
            plain = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            plain |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(BUILD / "pycache")}
            captured = plain | {"RANKSCOPE_LIBRARY": str(BUILD / "lib/librankscope.so.0")}
            captured |= variables_of(capture_for(["torch"], captured))
            captured["RANKSCOPE_ENDPOINT"] = server.endpoint
            jobs = {
                mode: stack.enter_context(
                    subprocess.Popen(
                        [sys.executable, __file__, "job", mode],
                        env=env | {"KINETO_LOG_LEVEL": "6"},
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                    )
                )
                for mode, env in {"plain": plain, "captured": captured, "profiled": plain}.items()
            }

            def rounds(count, request):
                def ask(process):
                    print(request, file=process.stdin, flush=True)
                    return float(process.stdout.readline())

                return interleave(count, **{m: lambda p=p: ask(p) for m, p in jobs.items()})

            rounds(1, "step 1")
            calls = rounds(2 if quick else 15, "call 2000")
            steps = rounds(2 if quick else 60, "step 1")
        with open_run(folder) as run:
            status = run.status()
    return calls, steps, f"{status.stored:,} of {status.recorded:,}"


def main(quick):
    if find_spec("torch") is None:
        return skip("PyTorch", "it is not installed")
    calls, steps, delivered = measure(quick)
    own = Samples([seconds * 1e6 for seconds in calls["plain"].values])
    row("PyTorch: a one-rank all-reduce", f"{own:.0f} us of CPU")
    added, longer = (
        {mode: Samples([r - 1 for r in t[mode].over(t["plain"]).values]) for mode in t}
        for t in (calls, steps)
    )
    met = added["captured"].median <= 1
    row("Added by capture, against that", f"{added['captured']:.2f}", "at most 1", met, delivered)
    row("Added by `torch.profiler`, against that", f"{added['profiled']:.2f}")
    what = f"A step with {CALLS_A_STEP} calls and {WORK_S * 1e3:.0f} ms of work"
    met = longer["captured"].median < 0.01
    row(f"{what}, captured", f"{longer['captured']:+.2%}", "under 1%", met, delivered)
    row(f"{what}, under `torch.profiler`", f"{longer['profiled']:+.2%}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        job(sys.argv[2])
    else:
        main(arguments(__doc__).quick)
