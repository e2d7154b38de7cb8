"""A seeded part of the simulation whose figures are in docs/performance.md."""

import pytest

from why.why_accuracy import FIRST_SEED, run_case


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 40))
def test_names_exactly_the_ranks_at_fault(seed):
    job, faulty, verdict, right = run_case(seed)
    assert right, (job, faulty, verdict.reason)
