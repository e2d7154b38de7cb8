"""The files in cases/, each modelled on a public bug report or taken from a real job."""

import json
from pathlib import Path

import pytest

from rankscope import open_run

CASES = Path(__file__).parent / "cases"


@pytest.fixture
def imported(cli, out):
    def run(case):
        code, _, err = cli("import", CASES / case, "--out", out)
        assert code == 0, err
        return err

    return run


@pytest.fixture
def why(cli, out, imported):
    def run(case):
        assert imported(case) == ""
        answer = json.loads(cli("why", out, "--json")[1])
        ranks = ([party["rank"] for party in answer[key]] for key in ("culprits", "waiting"))
        return answer["verdict"], *ranks

    return run


def rows(out, query):
    with open_run(out) as run:
        return [tuple(row.values()) for row in run.sql(query).to_pylist()]


@pytest.mark.parametrize(
    "case",
    [
        "fr-coalesced-collective",
        "fr-gloo-unnamed-group",
        "fr-uneven-all-gather/then-hang",
        "archives/gz",
        "archives/dumps.tar.gz",
        "archives/dumps.zip",
    ],
)
def test_the_rank_that_never_came_is_named(why, case):
    assert why(case) == ("stalled", [2], [0, 1, 3])


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_a_call_that_timed_out_is_not_ok(why, out, backend):
    assert why(f"fr-timed-out-retired/{backend}") == ("stalled", [2], [0, 1, 3])
    query = "SELECT seq, status, count(*) FROM collectives GROUP BY ALL ORDER BY ALL"
    assert rows(out, query) == [(1, "ok", 4), (2, "ok", 4), (3, "ok", 4), (4, "unfinished", 3)]


def test_the_rank_whose_gpu_fell_behind_is_named(why):
    assert why("fr-gpu-fault-one-rank-behind") == ("stalled", [1], [0, 2, 3])


def test_an_uneven_all_gather_is_one_finished_call(why, out):
    verdict, culprits, _ = why("fr-uneven-all-gather/finished")
    assert verdict in ("healthy", "inconclusive") and not culprits
    query = (
        "SELECT kind, dtype, bytes, status, count(*) FROM collectives WHERE seq = 2 GROUP BY ALL"
    )
    assert rows(out, query) == [("all_gather", "float32", 80, "ok", 4)]


def test_the_rank_that_enqueues_late_is_named(why):
    assert why("fr-straggler-by-enqueue-time") == ("slow", [2], [0, 1, 3])


def test_logs_that_were_written_at_exit_are_judged_by_durations(why, out):
    assert why("inspector-written-at-exit") == ("slow", [2], [0, 1, 3])
    query = "SELECT count(start_ns), count(enqueue_ns), count(duration_ns) FROM collectives"
    assert rows(out, query) == [(0, 0, 120)]


def test_an_all_to_all_that_was_logged_as_messages_is_said_not_to_be_compared(imported, cli, out):
    imported("inspector-all-to-all")
    answer = json.loads(cli("why", out, "--json")[1])
    assert answer["verdict"] == "inconclusive"
    assert (
        "sends and receives of ranks 0-3, 100% of their time in calls, are not compared"
        in answer["reason"]
    )


@pytest.mark.parametrize(
    ("case", "ranks"),
    [("inspector-v43-proposed", 4), ("archives/logs.tar", 4), ("archives/array.json", 1)],
)
def test_every_call_of_a_log_is_read(imported, out, case, ranks):
    assert "malformed" not in imported(case)
    assert rows(out, "SELECT rank, seq FROM collectives ORDER BY ALL") == [
        (rank, seq) for rank in range(ranks) for seq in range(3)
    ]


def test_enqueue_times_alone_name_the_late_rank_and_the_doubt_about_its_clock(tmp_path, cli, out):
    for path in (CASES / "fr-straggler-by-enqueue-time/dumps").iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("gloo:", "nccl:"))
    cli("import", tmp_path, "--out", out)
    assert rows(out, "SELECT count(start_ns), count(duration_ns) FROM collectives") == [(0, 0)]
    reason = json.loads(cli("why", out, "--json")[1])["reason"]
    assert "rank 2 is later" in reason and "clock" in reason
