"""What recording costs the host, beside the floor (two rdtsc reads) and beside the peers.

Each round runs every contender once, in a process of its own. A burst is 1,000 calls and then a
3 ms pause, and a process takes bursts of the floor in turns with its own.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import ROOT, Samples, arguments, interleave, program, row, skip
from lttng_session import TOOLS, lttng_session

import rankscope


def parse(output):
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def run(name, *args, endpoint="", ring_kb=""):
    command = [program(name), *map(str, args)]
    environment = {**os.environ, "RANKSCOPE_ENDPOINT": endpoint, "RANKSCOPE_EXIT_MS": "30000"}
    environment["RANKSCOPE_RING_KB"] = ring_kb
    return parse(subprocess.check_output(command, env=environment, text=True))


def to_subscriber(publish):
    """Gives what `publish(endpoint)` measured, with the rows that a C++ subscriber counted."""
    with subprocess.Popen([program("bench_subscriber")], stdout=subprocess.PIPE, text=True) as sub:
        result = publish(sub.stdout.readline().strip())
        return {**result, "delivered": int(sub.stdout.readline())}


def field(samples, name):
    return Samples([result[name] for result in samples.values])


def over_floor(samples):
    return field(samples, "ns").over(field(samples, "floor_ns"))


def rows(samples):
    delivered, recorded = (sum(field(samples, name).values) for name in ("delivered", "recorded"))
    lossy = sum(result["delivered"] != result["recorded"] for result in samples.values)
    runs = f", with drops in {lossy} of {len(samples.values)} runs" if lossy else ""
    return f"{delivered:,.0f} of {recorded:,.0f}{runs}"


def lossless(samples):
    return field(samples, "delivered") == field(samples, "recorded")


def floor_row(what, samples, limit):
    ratio = over_floor(samples)
    figure = f"{ratio:.2f} times the floor; {field(samples, 'ns').median:.1f} ns"
    met = ratio.median <= limit and lossless(samples)
    row(what, figure, f"at most {limit:.2f}", met, rows(samples))


def built(name):
    return Path(program(name)).exists()


def bursts_and_peers(ours, rounds, bursts):
    contenders = {
        mode: lambda mode=mode: ours(mode, bursts)
        for mode in ("scope", "warm", "two-threads", "collective", "tail", "cold-tail")
    }
    contenders["json"] = lambda: to_subscriber(lambda to: run("peer_json", bursts, to))
    if built("peer_opentelemetry"):
        contenders["otel"] = lambda: run("peer_opentelemetry", bursts)
    with contextlib.ExitStack() as stack:
        if built("peer_lttng") and all(map(shutil.which, TOOLS)):
            trace = stack.enter_context(lttng_session(program("peer_lttng")))

            def lttng():
                output, events = trace(bursts)
                return {**parse(output), "delivered": events // 2}

            contenders["lttng"] = lttng
        results = interleave(rounds, **contenders)

    row("The floor: two `rdtsc` reads and a store", f"{field(results['scope'], 'floor_ns'):.1f} ns")
    floor_row("Enabled scope, bursts, live collector", results["scope"], 1.08)
    floor_row("The same, less the first 50 after each pause", results["warm"], 1.08)
    floor_row("The same, from two threads", results["two-threads"], 1.10)
    floor_row("`CollectiveTimer`", results["collective"], 4)
    for key, what in (
        ("tail", "p99.9 of an enabled scope, on a thread that computes between bursts"),
        ("cold-tail", "The same, on a thread that sleeps between bursts"),
    ):
        tail = field(results[key], "tail")
        figure = (
            f"{tail:.1f} times the median; the floor's own {field(results[key], 'floor_tail'):.1f};"
            f" a burst's first scope {field(results[key], 'tail_first').median:.0f}"
        )
        row(what, figure, "at most 10", tail.median <= 10, rows(results[key]))
    for key, peer, target in (
        ("lttng", "LTTng-UST", 8),
        ("otel", "opentelemetry-cpp", 25),
        ("json", "one JSON message a scope", 150),
    ):
        if key not in results:
            skip(f"Against {peer}", "it is not installed")
            continue
        ns = field(results[key], "ns")
        ratio = ns.over(field(results["scope"], "ns"))
        figure = f"{ratio:.1f} times cheaper; the peer takes {ns.median:,.0f} ns"
        met = ratio.median >= target
        row(f"Against {peer}", figure, f"at least {target}", met, rows(results[key]))


def off_and_counter(ours, rounds, millions):
    contenders = {"off": lambda: ours("off", millions), "add": lambda: ours("counter", millions)}
    if built("peer_prometheus"):
        contenders["peer"] = lambda: run("peer_prometheus", millions)
    results = interleave(rounds, **contenders)
    extra = Samples([result["ns"] - result["floor_ns"] for result in results["off"].values])
    row("Switched off", f"{extra:.2f} ns over an empty loop", "at most 1", extra.median <= 1)
    what = "`Counter::Add` from two threads, against prometheus-cpp from one"
    if "peer" not in results:
        return skip(what, "prometheus-cpp is not installed")
    ns = field(results["add"], "ns")
    ratio = ns.over(field(results["peer"], "ns"))
    row(what, f"{ratio:.2f} times; {ns.median:.1f} ns", "at most 1", ratio.median <= 1)


def idle(ours, rounds, seconds):
    results = interleave(rounds, idle=lambda: ours("idle", seconds))["idle"]
    share = Samples([100 * value for value in field(results, "core_share").values])
    megabytes = field(results, "resident_bytes").median / 1e6
    figure = f"{share:.2f}% of a core; the whole process {megabytes:.1f} MB resident"
    met = share.median < 0.2 and megabytes < 8
    row("An idle recorder", figure, "under 0.2%, 8 MB", met, rows(results))
    crowd = ours("crowd", 6 * seconds)  # Long enough for every thread to be read again.
    share = 100 * crowd["core_share"]
    row("The same among 500 threads", f"{share:.2f}% of a core", "under 0.2%", share < 0.2)


def sustained(rounds, seconds):
    def measure(mode, ring_kb=""):
        return lambda: to_subscriber(
            lambda to: run("bench_scopes", mode, seconds, endpoint=to, ring_kb=ring_kb)
        )

    results = interleave(
        rounds, paced=measure("paced"), roomy=measure("paced", "4096"), unpaced=measure("unpaced")
    )
    for key, ring in (("paced", "the default ring"), ("roomy", "a 4 MiB ring")):
        rate = field(results[key], "recorded").over(field(results[key], "seconds")).median / 1e6
        what = f"{rate:.2f} million scopes a second for {seconds} s, C++ subscriber, {ring}"
        floor_row(what, results[key], 1.5)
    whole = Samples([1e9 * r["cpu_seconds"] / r["recorded"] for r in results["paced"].values])
    row("The whole process's CPU time at that rate, shipping included", f"{whole:.0f} ns a scope")
    unpaced = results["unpaced"]
    rate = Samples([result["delivered"] / result["seconds"] / 1e6 for result in unpaced.values])
    counted = all(r["delivered"] + r["dropped"] == r["recorded"] for r in unpaced.values)
    delivered = rows(unpaced) + (", the rest counted" if counted else ", some UNCOUNTED")
    figure = f"{rate:.1f} million rows a second delivered"
    row("The same, unpaced", figure, "at least 10", rate.median >= 10 and counted, delivered)


def include_time(rounds):
    def compile_seconds(source):
        command = ["c++", "-std=c++17", "-O2", f"-I{ROOT}/include", "-fsyntax-only", "-xc++", "-"]
        start = time.perf_counter()
        subprocess.run(command, input=source, text=True, check=True)
        return time.perf_counter() - start

    results = interleave(
        rounds,
        empty=lambda: compile_seconds(""),
        scope=lambda: compile_seconds("#include <rankscope/scope.h>"),
        whole=lambda: compile_seconds("#include <rankscope/rankscope.h>"),
    )
    row(
        "Compiling `#include <rankscope/rankscope.h>`",
        f"{results['whole']:.2f} s; `scope.h` alone {results['scope'].median:.2f} s;"
        f" an empty file {results['empty'].median:.2f} s",
    )


def main():
    quick = arguments(__doc__).quick
    rounds = 1 if quick else 7
    with (
        tempfile.TemporaryDirectory() as folder,
        rankscope.MetricsServer(Path(folder, "run")) as server,
    ):

        def ours(mode, amount):
            return run("bench_scopes", mode, amount, endpoint=server.endpoint)

        bursts_and_peers(ours, rounds, 10 if quick else 200)
        off_and_counter(ours, rounds, 1 if quick else 50)
        idle(ours, min(rounds, 3), 1 if quick else 5)
    sustained(min(rounds, 5), 1 if quick else 10)
    include_time(rounds)


if __name__ == "__main__":
    main()
