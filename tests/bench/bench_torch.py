"""What `--capture torch` costs a PyTorch job, beside torch.profiler.

Processes of one rank each run the same job over Gloo: plain, captured with a live collector, and
under the profiler. They take short turns, and each is compared with the plain one of its round, so
that drift cancels. A second plain process shows what this machine can resolve. CPU time is that
of all threads, the recorder's among them, and a busy machine disturbs it far less than wall time.
The profiler's figures leave out starting and stopping it.

A step's work is matrix products for a fixed time, so that a step varies only by what its calls and
hooks cost. That hides what the profiler adds to each product.
"""

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext
from importlib.util import find_spec

from harness import BUILD, Samples, arguments, row, skip

CALLS_A_STEP, WORK_S = 20, 0.1
CALLS_A_ROUND = 300
TARGET = 0.01
WALL, CPU = 0, 1


def job(mode):
    """Answers each line of its input, `step` or `call`, with the wall and CPU seconds of one."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    tensor, matrix = torch.zeros(256), torch.ones(128, 128)
    weight = torch.ones(8, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    batches = iter(torch.utils.data.DataLoader(range(10**6)))

    def step():
        """Its wall and CPU time, with the work counted as exactly WORK_S."""
        wall, cpu = -time.perf_counter(), -time.process_time()
        next(batches)
        for _ in range(CALLS_A_STEP):
            start, start_cpu = time.perf_counter(), time.thread_time()
            while time.perf_counter() < start + WORK_S / CALLS_A_STEP:
                matrix @ matrix
            cpu -= time.thread_time() - start_cpu
            wall -= time.perf_counter() - start
            dist.all_reduce(tensor)
        weight.sum().backward()
        optimizer.step()
        return wall + time.perf_counter() + WORK_S, cpu + time.process_time() + WORK_S

    def call():
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(CALLS_A_ROUND):
            dist.all_reduce(tensor)
        spent = time.perf_counter() - wall, time.process_time() - cpu
        return [seconds / CALLS_A_ROUND for seconds in spent]

    for line in sys.stdin:
        with torch.profiler.profile() if mode == "profiled" else nullcontext():
            dist.all_reduce(tensor)  # It wakes Gloo's threads.
            times = {"step": step, "call": call}[line.strip()]()
        print(*times, flush=True)
    dist.destroy_process_group()


def measure(quick, long):
    from rankscope import MetricsServer, open_run
    from rankscope.launch.capture import capture_for, variables_of

    with tempfile.TemporaryDirectory() as folder:
        with MetricsServer(folder, http=None) as server, ExitStack() as stack:
            plain = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            plain |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(BUILD / "pycache")}
            captured = plain | {"RANKSCOPE_LIBRARY": str(BUILD / "lib/librankscope.so.0")}
            captured |= variables_of(capture_for(["torch"], captured))
            captured["RANKSCOPE_ENDPOINT"] = server.endpoint
            variables = {"plain": plain, "twin": plain, "captured": captured, "profiled": plain}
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
                for mode, env in variables.items()
            }

            def rounds(count, request, modes):
                """In a new order each time, so that none always follows the same one."""
                results = {mode: [] for mode in modes}
                for _ in range(count):
                    for mode in random.sample(modes, len(modes)):
                        print(request, file=jobs[mode].stdin, flush=True)
                        results[mode].append([*map(float, jobs[mode].stdout.readline().split())])
                return results

            rounds(2, "step", list(jobs))
            calls = rounds(2 if quick else 30, "call", ["plain", "captured", "profiled"])
            steps = rounds(
                2 if quick else 300 if long else 100, "step", ["plain", "twin", "captured"]
            )
            profiled = rounds(2 if quick else 20, "step", ["plain", "profiled"])
        with open_run(folder) as run:
            status = run.status()
    return calls, steps, profiled, f"{status.stored:,} of {status.recorded:,}"


def added(times, mode, clock):
    """In each round, as a share of the plain job's time."""
    pairs = zip(times[mode], times["plain"], strict=True)
    return Samples([ours[clock] / plain[clock] - 1 for ours, plain in pairs])


def interval(samples):
    """Holds the true median with 95% confidence, whatever the distribution."""
    values = sorted(samples.values)
    outside = max(0, math.floor(len(values) / 2 - 0.98 * math.sqrt(len(values))) - 1)
    return values[outside], values[-1 - outside]


def verdict(cost, noise):
    """None if the target lies within what these rounds can resolve."""
    low, high = interval(cost)
    bias = abs(noise.median)  # Two processes can differ by this much in every round.
    if len(cost.values) < 10 or max(map(abs, interval(noise))) >= TARGET:
        return None
    return True if high + bias < TARGET else False if low - bias >= TARGET else None


def figure(samples):
    low, high = interval(samples)
    return f"{samples.median:+.2%} (95%: {low:+.2%} to {high:+.2%}, {len(samples.values)} rounds)"


def main(options):
    if find_spec("torch") is None:
        return skip("PyTorch", "it is not installed")
    calls, steps, profiled, delivered = measure(options.quick, options.long)
    own = Samples([times[CPU] * 1e6 for times in calls["plain"]])
    row("PyTorch: a one-rank all-reduce", f"{own:.0f} us of CPU")
    cost = added(calls, "captured", CPU)
    row("Added by capture, against that", f"{cost:.2f}", "at most 1", cost.median <= 1, delivered)
    row("Added by `torch.profiler`, against that", f"{added(calls, 'profiled', CPU):.2f}")
    what = f"A step with {CALLS_A_STEP} calls and {WORK_S * 1e3:.0f} ms of work"
    for clock, name in ((WALL, "wall time"), (CPU, "CPU time")):
        cost, noise = added(steps, "captured", clock), added(steps, "twin", clock)
        met = verdict(cost, noise)
        target = f"under {TARGET:.0%}" + ("; too noisy to tell" if met is None else "")
        row(f"{what}: {name}, captured", figure(cost), target, met, delivered)
        row("The same in a second plain process", figure(noise))
        row("The same under `torch.profiler`", figure(added(profiled, "profiled", clock)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        job(sys.argv[2])
    else:
        main(arguments(__doc__))
