"""What `rankscope-monitor` and the scrapers cost.

The monitor reads this machine's real sysfs and delivers to a live collector. Its cost is the CPU
time of all its threads in steady state, as a share of one core. The case with eight GPUs is
simulated: the NVML double answers, so it shows the monitor's own work and the double's, but not a
driver's. A tick's lateness is its distance from a grid of whole intervals. The scraper's figure is
the CPU time to turn one generated dcgm-exporter reply into rows, beside the time that
prometheus_client takes only to parse it.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from rankscope import open_run
from rankscope.collect.collector import Collector
from rankscope.collect.scrape.endpoint import Endpoint
from rankscope.collect.scrape.fields import Fields
from rankscope.collect.scrape.target import parse_targets

sys.path.append(str(harness.ROOT / "tests/python"))
from support.exporters import dcgm
from support.node import Node


def cpu_ns(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in tasks)


def monitor(folder, arguments, env, seconds):
    """Its share of a core in each third of the time, the rows delivered, and one NIC's times."""
    with Collector(folder) as collector:
        command = [harness.program("rankscope-monitor"), "--interfaces", ".*", *arguments]
        env = env | {"RANKSCOPE_ENDPOINT": collector.endpoint}
        with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
            time.sleep(0.5)
            shares = []
            for _ in range(3):
                used, began = cpu_ns(process.pid), time.monotonic_ns()
                time.sleep(seconds / 3)
                shares.append(100 * (cpu_ns(process.pid) - used) / (time.monotonic_ns() - began))
            process.send_signal(signal.SIGINT)
    with open_run(folder) as run:
        (source,) = run.table("sources").to_pylist()
        times = run.sql("SELECT time_ns FROM nic WHERE interface = 'lo' ORDER BY 1")["time_ns"]
    return harness.Samples(shares), f"{source['stored']} of {source['recorded']}", times.to_numpy()


def bench_monitor(root, seconds):
    nics = len(os.listdir("/sys/class/net"))
    with contextlib.closing(Node(root / "node", harness.BUILD)) as node:
        node.nvidia(*[{}] * 8)
    for name, env in (("this machine", dict(os.environ)), ("8 simulated GPUs", node.env)):
        share, delivered, _ = monitor(root / name, [], env, seconds)
        what = f"Monitor at 1 s, {nics} interfaces, {name}: % of a core"
        harness.row(what, f"{share:.2f}", "under 0.5", share.median < 0.5, delivered)

    share, delivered, times = monitor(
        root / "fast", ["--interval", "10ms"], dict(os.environ), seconds / 2
    )
    harness.row(
        f"Monitor at 10 ms, {nics} interfaces: % of a core", f"{share:.2f}", delivered=delivered
    )
    phase_us = (times[1:-1] - times[0] + 5_000_000) % 10_000_000 / 1e3
    p50, p99 = np.percentile(phase_us - phase_us.min(), [50, 99])
    ticks = round((times[-2] - times[0]) / 1e7) + 1
    figure = f"p50 {p50:.0f}, p99 {p99:.0f}; {len(times) - 1} of {ticks} ticks taken"
    harness.row("Monitor at 10 ms: a tick's lateness, us", figure)


def bench_scrape(rounds):
    used = [
        "GPU_UTIL",
        "MEM_COPY_UTIL",
        "FB_USED",
        "FB_FREE",
        "POWER_USAGE",
        "GPU_TEMP",
        "SM_CLOCK",
    ]
    values = {f"DEV_{name}": 50 for name in used + [f"OTHER_{n}" for n in range(13)]}
    text = "".join(dcgm(gpu, **values) for gpu in range(8))
    endpoint = Endpoint(parse_targets(["node:9400"])[0], Fields([]))

    def ours():
        reply = endpoint.new_reply()
        reply.feed(text.encode())
        reply.finish()
        assert endpoint.answered(reply, 0).rows["gpu"].num_rows == 8

    def milliseconds(work):
        began = time.thread_time()
        for _ in range(20):
            work()
        return (time.thread_time() - began) / 20 * 1e3

    ours()
    results = harness.interleave(
        rounds,
        ours=lambda: milliseconds(ours),
        peer=lambda: milliseconds(lambda: list(text_string_to_metric_families(text))),
    )
    harness.row("One scrape of 8 GPUs and 160 series, to rows: ms", f"{results['ours']:.2f}")
    harness.row(
        "The same, over prometheus_client's parsing", f"{results['ours'].over(results['peer']):.2f}"
    )


def main():
    quick = harness.arguments(__doc__).quick
    with tempfile.TemporaryDirectory() as root:
        bench_monitor(Path(root), seconds=1.5 if quick else 18)
    bench_scrape(rounds=3 if quick else 10)


if __name__ == "__main__":
    main()
