"""What the NCCL plugin's callbacks cost NCCL's threads. No NCCL and no GPU are involved.

Bursts of 1,000 calls, each with all 16 callbacks of an all-reduce on two channels, take turns with
bursts of two `rdtsc` reads. What NCCL itself spends on being profiled is not in the figure.
"""

from pathlib import Path

from bench_recording import field, run, to_subscriber
from harness import arguments, interleave, program, row, skip


def main():
    quick = arguments(__doc__).quick
    what = "The NCCL plugin's callbacks for one two-channel call"
    if not Path(program("bench_nccl_callbacks")).exists():
        skip(what, "built without shared libraries")
        return

    def measure():
        bursts = 3 if quick else 101
        return to_subscriber(lambda to: run("bench_nccl_callbacks", bursts, endpoint=to))

    results = interleave(1 if quick else 9, calls=measure)["calls"]
    stored, recorded = (sum(field(results, name).values) for name in ("delivered", "recorded"))
    cost = field(results, "call_ns")
    ratio = cost.over(field(results, "floor_ns"))
    row(
        what,
        f"{ratio} times two `rdtsc` reads; {cost.median:.0f} ns",
        "at most 12",
        ratio.median <= 12,
        f"{stored:,.0f} of {recorded:,.0f}",
    )
    row("The same call on rankscope's own threads", f"{field(results, 'background_ns'):.0f} ns")


if __name__ == "__main__":
    main()
