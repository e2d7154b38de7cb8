"""`why` on three real processes that hang in NCCL's double."""

import json
import uuid

import pytest

from support.collecting import environment, query, wait_until
from support.toolchain import call


@pytest.mark.parametrize(
    ("case", "blocking", "inside"),
    [
        ("init", ("world", 1, "setup"), "load"),
        ("split", ("world", 2, "setup"), "load"),
        ("group", ("child", 1, "all_reduce"), "open NCCL group"),
    ],
)
def test_the_late_rank_is_blamed_alone(
    case, blocking, inside, doubles, program, processes, out, cli
):
    if not (doubles / "libnccl.so.2").exists():
        pytest.skip("built without NCCL")
    # The id is one that only the double understands.
    assert str(doubles.resolve() / "libnccl.so.2") in call("ldd", program("nccl_hang"))
    collector = processes.collector(out)
    name = f"/rankscope-double-{uuid.uuid4().hex}"
    ranks = [
        processes.start(
            [program("nccl_hang"), case, rank, name],
            environment(endpoint=collector.endpoint, rank=rank, exit_ms=60_000),
        )
        for rank in range(3)
    ]

    def everyone_stuck():
        assert [rank.stderr for rank in ranks if rank.popen.poll() is not None] == []
        stuck = """SELECT rank, name, comm, seq, pending.kind FROM pending
                   JOIN sources USING (source) WHERE heartbeat_ns - start_ns > 1e9"""
        rows = query(out, stuck)
        waiting = {row[0] for row in rows if row[2:] == blocking}
        if not (waiting >= {0, 2} and inside in {row[1] for row in rows}):
            return None
        verdict = json.loads(cli("why", out, "--json", "--stalled-after", "1s")[1])
        return verdict if verdict["verdict"] == "stalled" else None

    verdict = wait_until(everyone_stuck)
    assert [party["rank"] for party in verdict["culprits"]] == [1]
    assert [party["rank"] for party in verdict["waiting"]] == [0, 2]
    assert [(c["comm"], c["seq"], c["kind"]) for c in verdict["blocking"]] == [blocking]
    assert f"`{inside}`" in verdict["evidence"][0]["text"]
    assert ("until the open group is closed" in verdict["evidence"][0]["text"]) == (case == "group")

    for rank in (1, 0, 2):
        ranks[rank].finish()
    collector.stop()
    matched = """SELECT comm, seq, kind, count(*) FROM collectives WHERE status = 'ok'
                 GROUP BY comm_id, comm, seq, kind ORDER BY ALL"""
    assert query(out, matched) == [
        ("child", 1, "all_reduce", 3),
        ("world", 1, "setup", 3),
        ("world", 2, "setup", 3),
    ]


def test_a_failed_set_up_is_told_with_nccls_error(doubles, program, processes, out, cli):
    if not (doubles / "libnccl.so.2").exists():
        pytest.skip("built without NCCL")
    collector = processes.collector(out)
    command = [program("nccl_hang"), "none", 0, f"/rankscope-double-{uuid.uuid4().hex}"]
    variables = environment(endpoint=collector.endpoint, rank=0, exit_ms=60_000, double_devices=0)
    assert processes.start(command, variables).popen.wait(60) == 1
    collector.stop()
    verdict = json.loads(cli("why", out, "--json")[1])
    assert verdict["verdict"] == "failed"
    assert 'setup #1 on `world` failed with NCCL\'s "unhandled cuda error"' in verdict["reason"]
