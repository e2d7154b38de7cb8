"""Each kind of MPI call gives the right row. programs/every_call.c checks the calls' results."""

import json
import sys
from pathlib import Path

import pytest

from rankscope import open_run
from support import mpi
from support.toolchain import call

LATE_NS = 200_000_000


@pytest.fixture(scope="module")
def run(build_dir, tmp_path_factory):
    mpi.hooks(build_dir)
    folder = tmp_path_factory.mktemp("every_call")
    program = mpi.compile_c(Path(__file__).parent / "programs/every_call.c", folder / "program")
    launch = [sys.executable, "-m", "rankscope", "run", "--capture", "mpi", "--out", folder / "run"]
    # RANK is often something else, such as the node's number.
    call(*launch, "--", *mpi.mpirun(4, program), env={"PATH": mpi.path_with(build_dir), "RANK": 7})
    with open_run(folder / "run") as opened:
        yield opened


def rows(run, query, *parameters):
    return [tuple(row.values()) for row in run.sql(query, list(parameters)).to_pylist()]


def test_each_rank_is_one_closed_source_with_nothing_lost(run):
    assert rows(run, "SELECT ranks, state, dropped + unconfirmed FROM sources ORDER BY ranks") == [
        (f"[{rank}]", "closed", 0) for rank in range(4)
    ]
    assert run.row_count("pending") == 0


def test_collectives_have_their_kind_root_and_size(run):
    made = [
        ("barrier", None, 0),
        ("broadcast", 2, 4),
        ("reduce", 1, 8),
        ("all_reduce", None, 12),
        *[("scan", None, 4)] * 2,
        ("reduce_scatter", None, 16),
        ("reduce_scatter", None, 32),
        ("gather", 0, 16),
        ("gather", 0, 4),  # Away from the root, an uneven call knows only its own share.
        ("scatter", 0, 16),
        ("scatter", 0, 4),
        ("all_gather", None, 32),
        ("all_gather", None, 16),
        *[("all_to_all", None, 16)] * 3,
    ]
    assert rows(
        run,
        """SELECT kind, peer, bytes FROM collectives WHERE rank = 3
           AND comm_id = (SELECT any_value(comm_id) FROM collectives WHERE kind = 'scan')
           ORDER BY seq""",
    ) == [one for one in made for _ in ("blocking", "posted")]
    neighbors = "SELECT bytes, count(*) FROM collectives WHERE kind = 'neighbor' GROUP BY 1"
    assert rows(run, neighbors) == [(8, 40)]


def test_every_collective_is_matched_on_all_members(run):
    assert rows(
        run,
        """SELECT DISTINCT count(DISTINCT comm_rank) = max(comm_size) AND count(*) = max(comm_size)
                           AND count(DISTINCT kind) = 1
           FROM collectives WHERE kind NOT IN ('send', 'recv') GROUP BY comm_id, seq""",
    ) == [(True,)]


def test_every_send_meets_one_receive(run):
    side = "SELECT comm_id, {}, tag, seq, bytes FROM collectives WHERE kind = ? AND status = 'ok'"
    sends = sorted(rows(run, side.format("comm_rank, peer"), "send"))
    assert sends == sorted(rows(run, side.format("peer, comm_rank"), "recv"))
    assert len(set(sends)) == len(sends)
    expected = {
        **dict.fromkeys([*range(1, 13), 20, 21, 24, 53], 4),
        **{23: 12, 25: 200, 26: 200, 29: 15, 50: 400, 51: 400, 52: 400},
        **dict.fromkeys(range(30, 45), 1),
    }
    tags = [send[3] for send in sends]
    assert {tag: tags.count(tag) for tag in set(tags)} == expected


def test_calls_that_failed_or_were_cancelled_say_so(run):
    assert rows(
        run,
        """SELECT tag, status, count(*) FROM collectives WHERE status <> 'ok'
           GROUP BY ALL ORDER BY tag""",
    ) == [(24, "cancelled", 4), (60, "failed", 8)]


WAYS = "Wait Waitany Waitsome Test Testany Testall Testsome Request_get_status sleeping computing"
WAYS += " elsewhere Probe Iprobe Mprobe Improbe"


@pytest.mark.parametrize(("tag", "way"), list(enumerate(WAYS.split(), 30)))
def test_waiting_is_told_from_work(run, tag, way):
    query = "SELECT duration_ns, blocked_ns FROM collectives WHERE kind = 'recv' AND tag = ?"
    ((duration_ns, blocked_ns),) = rows(run, query, tag)
    assert duration_ns > LATE_NS / 4
    assert (blocked_ns > duration_ns / 3) == (way not in ("computing", "elsewhere"))


def test_members_agree_on_each_communicator(run):
    found = rows(
        run,
        """SELECT any_value(comm), list(DISTINCT members), list(rank ORDER BY comm_rank)
           FROM communicators WHERE comm_size > 1 GROUP BY comm_id""",
    )
    assert all([json.loads(text) for text in lists] == [ranks] for _, lists, ranks in found)
    everyone = "world dup dup dup cart cart split_type graph dist_graph dist_graph"
    assert sorted((label, ranks) for label, _, ranks in found) == sorted(
        [
            *[(label, [0, 1, 2, 3]) for label in everyone.split()],
            *[("split", ranks) for ranks in ([0, 1], [2, 0], [3, 1])],
            *[("cart_sub", ranks) for ranks in ([0, 1], [2, 3])],
            ("create", [3, 1]),
            ("create_group", [3, 1]),
            ("merge", [2, 0, 3, 1]),
        ]
    )


def test_status_says_that_the_intercommunicator_is_unseen(run):
    for (notes,) in rows(run, "SELECT notes FROM sources"):
        assert list(json.loads(notes)) == ["unseen MPI communicators"]
