"""Which links count as slow."""

import pytest

from rankscope import open_run
from rankscope.analysis.why.causes import find_readings
from rankscope.analysis.why.causes.inquiry import Inquiry
from rankscope.model.job import load_job
from rankscope.model.links import SlowLink, slow_links
from support.runs import source_of, write_run

SECOND, MIB = 10**9, 1 << 20
USUAL_NS = 50_000_000
RANKS = [10, 11, 12, 13]


def ring(path, times, step_bytes=lambda place: MIB, seconds=10):
    """`times(place, second)` is how much longer than usual that member's link is busy."""
    seats = [
        {"rank": rank, "comm_id": "7", "comm_rank": place, "comm_size": 4}
        for place, rank in enumerate(RANKS)
    ]
    links = [
        seat
        | {"peer": (place + 1) % 4, "start_ns": second * SECOND, "duration_ns": SECOND, "one_in": 2}
        | {
            "steps": 100,
            "bytes": 100 * step_bytes(place),
            "busy_ns": USUAL_NS * times(place, second),
        }
        for place, seat in enumerate(seats)
        for second in range(seconds)
    ]
    return open_run(write_run(path, communicators=seats, links=links))


def test_an_episode_is_found_with_its_world_ranks_times_and_cost(out):
    with ring(out, lambda place, second: 4 if place == 3 and 2 <= second < 5 else 1) as run:
        usual = 100 * MIB / 0.05
        rates = pytest.approx(usual / 4), pytest.approx(usual)
        lost_ns = 3 * 2 * 3 * USUAL_NS
        assert slow_links(run) == [SlowLink("7", 13, 10, *rates, lost_ns, 2 * SECOND, 5 * SECOND)]

        job = load_job(run)

        def clauses(rank, stretch, late_ns):
            party = job.party(source_of(rank), rank)
            inquiry = Inquiry(run, job, "slow_transfer", [party], [], [stretch], late_ns, {})
            return [reading.clause for reading in find_readings(inquiry)]

        during = (0, 6 * SECOND)
        assert clauses(10, during, lost_ns) == ["the link from rank 13 to rank 10 is slow"]
        assert clauses(10, during, 5 * lost_ns) == [None]
        assert clauses(11, during, lost_ns) == clauses(10, (6 * SECOND, 9 * SECOND), lost_ns) == []


@pytest.mark.parametrize(
    "times",
    [
        lambda place, second: 1,
        lambda place, second: 3 if (place, second) in ((0, 2), (0, 7)) else 1,  # Two hiccups.
        lambda place, second: 3 if second in (4, 5, 6) else 1,  # The whole network.
    ],
)
def test_no_link_is_blamed(out, times):
    with ring(out, times) as run:
        assert slow_links(run) == []


def test_small_steps_are_not_held_against_large_ones(out):
    with ring(out, lambda place, second: 1, lambda place: MIB if place else 64) as run:
        assert slow_links(run) == []
