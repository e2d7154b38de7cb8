import random

import pytest

from rankscope.collect.clock import SECOND_NS, OffsetEstimate


def simulate(offset_at, seconds):
    """Yields each second's true offset and estimate, over a simulated link of 50 us to 2 ms."""
    delays, estimate, beacons = random.Random(3), OffsetEstimate(), []
    for second in range(seconds):
        now_ns = (10**9 + second) * SECOND_NS
        recent = beacons[max(0, second // 10 * 10 - 10) :]
        arrived_ns = now_ns + delays.randint(50_000, 2_000_000)
        estimate.observe(now_ns + offset_at(second), arrived_ns, min(recent, default=None))
        beacons.append(offset_at(second + 0.5) + delays.randint(50_000, 2_000_000))
        yield offset_at(second), estimate.offset_and_bound()


@pytest.mark.parametrize("offset_s", [-2, 0, 2])
@pytest.mark.parametrize("drift_ppm", [-50, 0, 50])
def test_the_truth_stays_inside_a_tight_bound(offset_s, drift_ppm):
    first, *later = simulate(lambda t: int(offset_s * SECOND_NS + t * drift_ppm * 1000), 600)
    assert first[1] is None
    for truth_ns, (offset_ns, bound_ns) in later:
        assert abs(offset_ns - truth_ns) <= bound_ns < 3_000_000


@pytest.mark.parametrize("jump_s", [-5, 5])
def test_the_bound_recovers_from_a_clock_that_jumps(jump_s):
    *_, (truth_ns, (offset_ns, bound_ns)) = simulate(lambda t: (t > 30) * jump_s * SECOND_NS, 60)
    assert abs(offset_ns - truth_ns) <= bound_ns < 3_000_000
