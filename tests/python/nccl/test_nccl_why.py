"""`why` on plain NCCL programs, which run on the double with the plugin."""

import json

import pytest

from support.collecting import query, wait_until


def why(cli, run, *flags):
    return json.loads(cli("why", run, "--json", *flags)[1])


def ranks_of(parties):
    return [party["rank"] for party in parties]


def stall(cli, run):
    """Once every rank has stood still for longer than a heartbeat."""
    still = "SELECT count(*) FROM sources WHERE heartbeat_ns - progress_ns > 1.5e9"
    wait_until(lambda: query(run, still) == [(3,)])
    return why(cli, run, "--stalled-after", "1s")


@pytest.mark.parametrize(
    ("case", "settings", "finding"),
    [
        ("never", {}, "never_enqueued"),
        ("never", {"nccl": "light"}, "never_enqueued"),
        ("queued", {}, "not_started"),
        ("inside", {"double_stuck": "1,3"}, "behind"),
    ],
)
def test_a_hang_is_blamed_on_its_rank(case, settings, finding, start, processes, out, cli):
    start(case, processes.collector(out).endpoint, **settings)
    verdict = stall(cli, out)
    assert (verdict["verdict"], ranks_of(verdict["culprits"])) == ("stalled", [1]), verdict
    assert ranks_of(verdict["waiting"]) == [0, 2]
    assert verdict["evidence"][0]["finding"] == finding
    assert (3, "all_reduce") in [(call["seq"], call["kind"]) for call in verdict["blocking"]]


def test_the_light_mode_sees_a_hang_on_the_network(start, processes, out, cli):
    start("queued", processes.collector(out).endpoint, nccl="light", double_network=1000)
    verdict = stall(cli, out)
    assert (verdict["verdict"], verdict["culprits"]) == ("stalled", []), verdict
    assert "enqueues_only" in [evidence["finding"] for evidence in verdict["evidence"]]


@pytest.mark.parametrize("stamps", [0, 1])
def test_an_abort_is_no_success(stamps, start, processes, out, cli):
    ranks = start("abort", processes.collector(out).endpoint, double_abort_stamps=stamps)
    ranks[0].finish(), ranks[2].finish()
    status = None if stamps else "aborted"
    last = "SELECT rank, status FROM collectives WHERE seq = 3 ORDER BY rank"
    assert query(out, last) == [(0, status), (2, status)]
    verdict = wait_until(
        lambda: (found := why(cli, out, "--stalled-after", "1s"))["culprits"] and found
    )
    assert ranks_of(verdict["culprits"]) == [1]


@pytest.mark.parametrize("mode", ["full", "light"])
def test_a_late_rank_is_named(mode, finished, cli):
    verdict = why(cli, finished("late", nccl=mode))
    assert (verdict["verdict"], ranks_of(verdict["culprits"])) == ("slow", [1]), verdict


def test_a_slow_link_is_named(finished, cli):
    run = finished("steps", nccl_links=1, double_network=40, double_slow_link="1,25")
    sums = "SELECT rank, peer, sum(steps)::INT, sum(bytes)::INT FROM links GROUP BY ALL ORDER BY 1"
    assert query(run, sums) == [(rank, (rank + 1) % 3, 80, 40 * 65536) for rank in range(3)]
    first = json.loads(cli("report", run, "--json")[1])["links"][0]
    assert (first["from_rank"], first["to_rank"], first["slow"]) == (1, 2, True)
    assert "rank 1 to 2" in cli("report", run)[1]
    verdict = why(cli, run)
    assert [e["ranks"] for e in verdict["evidence"] if e["finding"] == "slow_link"] == [[1, 2]]
    assert cli("why", run)[1].count("link from rank 1 to rank 2") == 1
