import json
import os
import pickle

import pytest

from rankscope import open_run

T0 = 1_750_000_000_000_000_000


def entry(order, seq, name="all_reduce", group="0", state="completed", **fields):
    return {
        "record_id": order,
        "pg_id": 0 if group == "0" else 3,
        "process_group": (group, "default_pg" if group == "0" else "PIPELINE"),
        "collective_seq_id": seq,
        "p2p_seq_id": 0,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": T0 + order * 1000,
        "input_sizes": [[4, 8]],
        "input_dtypes": ["BFloat16"],
        "output_sizes": [[4, 8]],
        "output_dtypes": ["BFloat16"],
        "state": state,
        "retired": state == "completed",
        **fields,
    }


def dump(entries, world=(5, 5), pipeline=(9, 9)):
    """Four ranks, in the default group and in a pipeline that runs backwards."""
    return {
        "version": "2.9",
        "pg_config": {
            "17": {"name": "17", "desc": "PIPELINE", "ranks": "[3, 2, 1, 0]"},
            "0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"},
        },
        "pg_status": {
            key: {"last_enqueued_collective": str(a), "last_completed_collective": str(b)}
            for key, (a, b) in {"0": world, "3": pipeline}.items()
        },
        "entries": entries,
    }


@pytest.fixture
def dumps(tmp_path):
    """Rank 2 never enqueued all-reduce 6."""
    folder = tmp_path / "dumps"
    folder.mkdir()
    for rank in range(4):
        waiting = dump([entry(10, 5), entry(11, 6, state="scheduled")], world=(6, 5))
        document = dump([]) if rank == 2 else waiting
        if rank % 2:
            (folder / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(document, protocol=2))
        else:
            (folder / f"job7_rank{rank}.v2.json").write_text(json.dumps(document, indent=1))
    return folder


@pytest.fixture
def imported(tmp_path, cli):
    def run(document):
        (tmp_path / "rank_0").write_text(json.dumps(document))
        assert cli("import", tmp_path / "rank_0", "--out", tmp_path / "run")[0] == 0
        return open_run(tmp_path / "run")

    return run


def rows(run, query):
    return [tuple(row.values()) for row in run.sql(query).to_pylist()]


def test_json_and_pickle_dumps_become_one_run(dumps, tmp_path, cli):
    code, out, err = cli("import", dumps, "--out", tmp_path / "run")
    assert (code, err) == (0, "") and out.startswith("4 Flight Recorder dumps: 6 rows added")
    run = open_run(tmp_path / "run")
    assert rows(
        run, 'SELECT rank, comm, seq, kind, bytes, started, "order" FROM pending ORDER BY 1'
    ) == [(rank, "default_pg", 6, "all_reduce", 64, None, 11) for rank in (0, 1, 3)]
    assert rows(
        run,
        "SELECT enqueued_seq, finished_seq FROM communicators WHERE comm_id = '0' ORDER BY rank",
    ) == [(6, 5), (6, 5), (5, 5), (6, 5)]
    assert rows(run, "SELECT seq, duration_ns, status FROM collectives WHERE rank = 1") == [
        (5, None, "ok"),
        (6, None, "unfinished"),
    ]


def test_importing_again_adds_nothing_and_another_hang_is_not_mixed_in(dumps, tmp_path, cli):
    cli("import", dumps, "--out", tmp_path / "run")
    assert "0 rows added" in cli("import", dumps, "--out", tmp_path / "run")[1]
    (tmp_path / "rank_0.json").write_text(json.dumps(dump([entry(99, 99)])))
    code, _, err = cli("import", tmp_path / "rank_0.json", "--out", tmp_path / "run")
    assert code == 2 and "another dump of rank 0" in err
    assert open_run(tmp_path / "run").status().stored == 6


@pytest.mark.parametrize("name", ["nccl_trace_rank_1", "job7_rank0.v2.json"])
def test_a_cut_off_or_missing_dump_is_reported_and_can_come_later(dumps, tmp_path, cli, name):
    whole = {path: path.read_bytes() for path in dumps.iterdir()}
    (dumps / name).write_bytes(whole[dumps / name][:-30])
    (dumps / "nccl_trace_rank_3").unlink()
    code, _, err = cli("import", dumps, "--out", tmp_path / "run")
    assert code == 0 and f"{name}: it is cut off" in err and "No dump of rank 3;" in err
    sources = open_run(tmp_path / "run").status().sources
    assert [s.state for s in sources].count("silent") == 2
    assert sources[3].notes == {"dump": "missing"}

    for path, data in whole.items():
        path.write_bytes(data)
    assert cli("import", dumps, "--out", tmp_path / "run")[2] == ""
    status = open_run(tmp_path / "run").status()
    assert ([s.state for s in status.sources], status.stored) == (["closed"] * 4, 6)


def test_a_pickle_runs_no_code(dumps, tmp_path, cli):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (dumps / "nccl_trace_rank_1").write_bytes(pickle.dumps(dump([Maker()])))
    assert "mkdir, which no dump does" in cli("import", dumps, "--out", tmp_path / "run")[2]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "document", "message"),
    [
        ("dump.json", dump([]), "does not give its rank"),
        ("20250101_9.json", dump([]), "rank 9 is not in its groups"),
        ("rank_0", dump([{"pg_id": 1}]), "an entry lacks"),
        ("rank_0", dump([entry(1, "many")]), "malformed"),
        ("rank_0", dump([entry(1, 1, input_sizes=[[2**62, 2**62]])]), "malformed"),
        ("rank_0", dump([7]), "malformed"),
    ],
)
def test_an_unusable_dump_is_named(tmp_path, cli, name, document, message):
    (tmp_path / name).write_text(json.dumps(document))
    code, _, err = cli("import", tmp_path / name, "--out", tmp_path / "run")
    assert code == 2 and name in err and message in err


def test_kinds_and_sizes_are_those_of_nccl_tests(imported):
    calls = [
        entry(1, 1, "_all_gather_base", output_sizes=[[16, 8]], duration_ms=0.5),
        entry(2, 2, "reduce_scatter_tensor_coalesced", input_sizes=[[16, 8]]),
        entry(3, 3, "all_reduce_barrier"),
        entry(4, 4, "all_to_all", input_dtypes=["New"], output_dtypes=["New"]),
        entry(5, 5, "broadcast", state="started", input_dtypes=["Float"]),
        entry(6, 6, "reduce", state="scheduled"),
    ]
    run = imported(dump(calls))
    assert rows(run, "SELECT kind, bytes, duration_ns FROM collectives") == [
        ("all_gather", 256, 500_000),
        ("reduce_scatter", 256, None),
        ("barrier", None, None),
        ("all_to_all", None, None),
        ("broadcast", 128, None),
        ("reduce", 64, None),
    ]
    assert rows(run, "SELECT seq, started FROM pending") == [(5, 1), (6, 0)]


def test_batched_sends_and_receives_end_with_their_batch(imported):
    def batch(order, number, state):
        names = ("send 3->2", "recv 3<-1", "coalesced")
        return [
            entry(order + n, 2, name, "17", state if n == 2 else "scheduled", p2p_seq_id=number)
            for n, name in enumerate(names)
        ]

    run = imported(dump(batch(0, 8, "completed") + batch(3, 9, "scheduled"), pipeline=(9, 8)))
    assert rows(run, 'SELECT kind, comm_rank, peer, seq, "group" FROM pending') == [
        ("send", 3, 2, None, 5),
        ("recv", 3, 1, None, 5),
    ]
    assert rows(run, "SELECT enqueued_seq FROM communicators WHERE comm_id = '17'") == [(2,)]


def test_a_count_that_may_be_of_sends_is_not_taken_for_collectives(dumps, tmp_path, cli):
    receive = entry(1, 2, "recv 3<-2", "17", "scheduled", p2p_seq_id=10)
    (dumps / "job7_rank0.v2.json").write_text(json.dumps(dump([receive], pipeline=(10, 9))))
    cli("import", dumps, "--out", tmp_path / "run")
    query = "SELECT enqueued_seq FROM communicators WHERE comm_id = '17' ORDER BY rank"
    assert rows(open_run(tmp_path / "run"), query) == [(2,), (None,), (None,), (None,)]


def test_why_names_the_rank_that_never_came_with_or_without_its_dump(dumps, tmp_path, cli):
    for name in ("with", "without"):
        cli("import", dumps, "--out", tmp_path / name)
        answer = json.loads(cli("why", tmp_path / name, "--json")[1])
        assert (answer["verdict"], [c["rank"] for c in answer["culprits"]]) == ("stalled", [2])
        assert [waiter["rank"] for waiter in answer["waiting"]] == [0, 1, 3]
        (dumps / "job7_rank2.v2.json").unlink(missing_ok=True)


def test_a_large_groups_members_are_listed_once(tmp_path, cli):
    document = {"entries": [], "pg_config": {"0": {"ranks": str(list(range(2000)))}}}
    for rank in range(3):
        (tmp_path / f"rank_{rank}").write_text(json.dumps(document))
    err = cli("import", tmp_path, "--out", tmp_path / "run")[2]
    assert "No dump of rank 3, 4, " in err and "1,981 more" in err
    query = "SELECT count(*), count(members), min(comm_size) FROM communicators"
    assert rows(open_run(tmp_path / "run"), query) == [(3, 1, 2000)]


def test_coalesced_collectives_are_one_call_with_the_state_of_the_last_entry(imported):
    def coalesced(order, seq, parts, name, state):
        bare = {"input_sizes": [], "output_sizes": []}
        entries = [entry(order + n, seq, part, state="scheduled") for n, part in enumerate(parts)]
        return [*entries, entry(order + len(parts), seq, name, state=state, **bare)]

    run = imported(
        dump(
            # The ring has overwritten some of this one's parts, so its size is unknown.
            coalesced(7, 1, ["_broadcast_oop"], "ALLGATHER_coalesced", "completed")
            + coalesced(10, 2, ["_reduce_oop"] * 4, "coalesced", "completed")
            + coalesced(20, 3, ["allreduce_coalesced"], "coalesced", "completed")
            # A dump of active entries only has the parts of a completed call.
            + coalesced(30, 4, ["_broadcast_oop"] * 4, "", "")[:-1]
            + coalesced(40, 5, ["all_reduce", "broadcast"], "coalesced", "scheduled"),
            world=(5, 4),
        )
    )
    assert rows(run, "SELECT seq, kind, bytes, status FROM collectives") == [
        (1, "all_gather", None, "ok"),
        (2, "reduce_scatter", 256, "ok"),
        (3, "all_reduce", 64, "ok"),
        (4, "all_gather", None, "ok"),
        (5, "coalesced", 128, "unfinished"),
    ]


def gloo_dumps(folder, last_calls, first_order=0):
    """As PyTorch 2.13 wrote them. `last_calls` gives each rank's (group, retired, enqueued)."""
    folder.mkdir()
    for rank, groups in enumerate(last_calls):
        calls = [(g, seq, seq <= done) for g, done, last in groups for seq in range(1, last + 1)]
        entries = [
            entry(first_order + order, seq, group=group, state="scheduled", retired=retired)
            | {"profiling_name": "gloo:all_reduce"}
            for order, (group, seq, retired) in enumerate(calls)
        ]
        document = {"pg_config": {"": {"name": "", "ranks": "[]"}}, "entries": entries}
        (folder / f"rank_{rank}").write_text(json.dumps(document))
    return folder


def test_gloo_dumps_taken_at_different_times_show_no_timeout(tmp_path, cli, out):
    folder = gloo_dumps(tmp_path / "dumps", [[("0", n, n)] for n in (5, 7, 9, 9)])
    cli("import", folder, "--out", out)
    assert rows(open_run(out), "SELECT DISTINCT status FROM collectives") == [("ok",)]


@pytest.mark.parametrize(
    ("pair", "first_order", "members"),
    [
        (("5", 2, 3), 0, "[1, 3]"),
        (("5", 2, 3), 100, None),  # The ring of rank 0 or 2 may have lost its calls there.
        (("5", 0, 1), 0, None),  # Rank 0 or 2 may be a member that never came.
    ],
)
def test_a_subgroup_gets_members_only_if_no_other_can_be_missing(
    tmp_path, cli, out, pair, first_order, members
):
    calls = [[("0", 2, 2), *[pair] * (rank % 2)] for rank in range(4)]
    err = cli("import", gloo_dumps(tmp_path / "dumps", calls, first_order), "--out", out)[2]
    assert ("lacks the ranks" in err) == (members is None)
    query = "SELECT DISTINCT comm_id, members FROM communicators ORDER BY ALL"
    assert rows(open_run(out), query) == [("0", "[0, 1, 2, 3]"), ("5", members)]


def test_counts_that_begin_at_zero_stand_in_for_entries(tmp_path, cli, out):
    for rank in range(4):
        waiting = dump([entry(11, 6, state="scheduled")], world=(5, 4))
        document = dump([], world=(4, 4)) if rank == 2 else waiting
        (tmp_path / f"rank_{rank}").write_text(json.dumps(document))
    cli("import", tmp_path, "--out", out)
    query = "SELECT enqueued_seq, finished_seq FROM communicators WHERE comm_id = '0' ORDER BY rank"
    assert rows(open_run(out), query) == [(6, 5), (6, 5), (5, 5), (6, 5)]
