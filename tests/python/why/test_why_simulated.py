"""A seeded part of the simulation whose figures are in docs/diagnosis.md."""

import pytest

from why.why_accuracy import run_case


@pytest.mark.parametrize("seed", range(100_000, 100_040))
def test_names_exactly_the_ranks_at_fault(seed):
    job, faulty, verdict, right = run_case(seed)
    assert right, (job, faulty, verdict.reason)
