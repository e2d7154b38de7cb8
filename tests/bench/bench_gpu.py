"""What a CUDA-timed scope costs the host, against the driver's double. No GPU is involved.

Bursts of 1,000 empty scopes take turns with bursts of the same driver calls made directly, and the
difference is our own part. The poller catches up between bursts. What a real driver's calls cost
is printed by `gpu_conformance host-cost`.
"""

from pathlib import Path

from bench_recording import field, run, to_subscriber
from harness import arguments, interleave, program, row, skip


def main():
    quick = arguments(__doc__).quick
    if not Path(program("bench_gpu_scope")).exists():
        skip("A CUDA-timed scope", "built without the CUDA Toolkit")
        return

    def measure():
        return to_subscriber(lambda to: run("bench_gpu_scope", 3 if quick else 101, endpoint=to))

    results = interleave(1 if quick else 9, scope=measure)["scope"]
    stored, recorded = (sum(field(results, name).values) for name in ("delivered", "recorded"))
    delivered = f"{stored:,.0f} of {recorded:,.0f}"
    records, calls = field(results, "records").median, field(results, "calls").median
    created = sum(field(results, "created").values)
    row(
        "A CUDA-timed scope's driver calls (simulated driver)",
        f"{records:g} event records, {calls - records:g} queries, {created:g} events created",
        "two records, no creation",
        records == 2 and created == 0,
        delivered,
    )
    own = field(results, "own_ns")
    ratio = own.over(field(results, "floor_ns"))
    row(
        "A CUDA-timed scope, our own part (simulated driver)",
        f"{ratio} times two `rdtsc` reads; {own.median:.0f} ns",
        "at most 8",
        ratio.median <= 8,
        delivered,
    )


if __name__ == "__main__":
    main()
