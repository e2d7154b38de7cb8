"""`why` on other tools' logs, through the importers."""

import json
import random

import pytest

from why.why_scenes import findings, judge, ranks

FROZEN = (10, 15)


def groups_of(rank):
    """Four stages of four ranks, with tensor pairs and an expert group in each."""
    stage, pair = rank // 4, rank // 2
    return {
        f"{10 + pair}": ("TENSOR", [2 * pair, 2 * pair + 1]),
        f"{30 + rank % 4}": ("PIPELINE", list(range(rank % 4, 16, 4))),
        f"{40 + stage}": ("EXPERT", list(range(4 * stage, 4 * stage + 4))),
    }


def dump_of(rank, frozen_keep_history):
    """No call says that it started, and behind each blocked one others are queued."""
    tensor, pipeline, expert = groups = list(groups_of(rank))
    stage = rank // 4
    calls = [(expert, "all_to_all", 90, "completed")] * (frozen_keep_history or rank not in FROZEN)
    if rank not in FROZEN:
        head = [
            (pipeline, "recv 0<-3", 401),
            (pipeline, "send 1->2", 401),
            (expert, "all_to_all", 91),
        ]
        behind = [(tensor, "_all_gather_base", 51), (expert, "all_to_all", 91 + (stage > 1))]
        behind += [(pipeline, f"send {stage}->{(stage + 3) % 4}", 402)]
        behind += [(pipeline, f"recv {stage}<-{(stage + 3) % 4}", 403)]
        calls += [(*call, "scheduled") for call in [head[min(stage, 2)], *behind]]
    entries = [
        {
            "record_id": 1000 + order,
            "pg_id": groups.index(group),
            "process_group": [group, groups_of(rank)[group][0]],
            "collective_seq_id": 0 if group == pipeline else seq,
            "p2p_seq_id": seq if group == pipeline else 0,
            "is_p2p": group == pipeline,
            "profiling_name": f"nccl:{name}",
            "time_created_ns": 1_750_000_000 * 10**9 + order * 10**6,
            "input_sizes": [[4000 + rank * (name == "all_to_all")]],
            "input_dtypes": ["BFloat16"],
            "output_sizes": [[4000]],
            "output_dtypes": ["BFloat16"],
            "state": state,
            "retired": state == "completed",
        }
        for order, (group, name, seq, state) in enumerate(calls)
    ]
    return {
        "version": "2.9",
        "pg_config": {
            name: {"name": name, "desc": label, "ranks": str(members)}
            for name, (label, members) in groups_of(rank).items()
        },
        "pg_status": {
            str(index): {
                "last_enqueued_collective": max([done, *(c[2] for c in calls if c[0] == group)]),
                "last_completed_collective": done,
            }
            for index, (group, done) in enumerate(zip(groups, (50, 400, 90), strict=True))
        },
        "entries": entries,
    }


@pytest.fixture
def why(tmp_path, cli):
    def run(files):
        (tmp_path / "logs").mkdir()
        for name, text in files.items():
            (tmp_path / "logs" / name).write_text(text)
        assert cli("import", tmp_path / "logs", "--out", tmp_path / "run")[0] == 0
        return judge(tmp_path / "run")

    return run


def dumps(frozen_keep_history=False):
    return {f"rank_{r}.json": json.dumps(dump_of(r, frozen_keep_history)) for r in range(16)}


@pytest.mark.parametrize("frozen_keep_history", [False, True])
def test_two_frozen_ranks_of_sixteen(why, frozen_keep_history):
    verdict = why(dumps(frozen_keep_history))
    assert (verdict.verdict, ranks(verdict.culprits)) == ("stalled", [10, 15])
    assert ranks(verdict.waiting) == [rank for rank in range(16) if rank not in FROZEN]
    blocking = [(call.comm_id, call.kind, call.seq) for call in verdict.blocking]
    assert blocking == [("42", "all_to_all", 91), ("43", "all_to_all", 91)]


def test_groups_with_no_list_of_ranks_do_not_blame_the_network(tmp_path, cli):
    for rank in range(16):
        dump = dump_of(rank, False) | {"pg_config": {}}
        (tmp_path / f"rank_{rank}.json").write_text(json.dumps(dump))
    result = cli("import", *tmp_path.glob("*.json"), "--out", tmp_path / "run")
    assert "lacks the ranks" in result[2]
    verdict = judge(tmp_path / "run")
    assert (verdict.verdict, verdict.culprits) == ("stalled", [])
    assert "its members are not listed" in verdict.reason
    assert findings(verdict, "missing_members")
    assert not findings(verdict, "all_entered")


def test_an_empty_dump_that_no_one_awaits_is_no_culprit(why):
    files = dumps()
    files["rank_3.json"] = json.dumps({**dump_of(3, False), "entries": []})
    assert ranks(why(files).culprits) == [10, 15]


@pytest.mark.parametrize("lost", [3, 8, 10])
def test_a_cut_off_dump_is_reported_and_the_rest_is_used(why, lost):
    files = dumps()
    files[f"rank_{lost}.json"] = files[f"rank_{lost}.json"][:200]
    verdict = why(files)
    assert ranks(verdict.culprits) == [10, 15]
    assert findings(verdict, "unknown_since")[0].ranks == [lost]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("late_us", [0, 30_000])
def test_inspector_logs_under_any_file_names(why, seed, late_us):
    """Each kind is numbered on its own, and a log's time stamps are those of its flushes."""
    names = random.Random(seed).sample(range(1000), 4)
    files = {}
    for rank, name in enumerate(names):
        records = [
            {
                "header": {"id": "0xa", "rank": rank, "n_ranks": 4, "nnodes": 1},
                "metadata": {
                    "dump_timestamp_us": 1_750_000_000 * 10**6 + number // 10 * 10**6,
                    "hostname": "n1",
                    "pid": 50 + rank,
                },
                "coll_perf": {
                    "coll": kind,
                    "coll_sn": number,
                    "coll_msg_size_bytes": 10**6,
                    "coll_exec_time_us": 900 + late_us * (rank != 2 and kind == "AllReduce"),
                },
            }
            for number in range(60)
            for kind in ("AllGather", "AllReduce")
        ]
        files[f"{name}.log"] = "".join(json.dumps(record) + "\n" for record in records)
    verdict = why(files)
    expected = ("slow", [2]) if late_us else ("healthy", [])
    assert (verdict.verdict, ranks(verdict.culprits)) == expected
