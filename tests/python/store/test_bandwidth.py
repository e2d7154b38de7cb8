import pytest

from rankscope import open_run
from support.runs import write_run

# 2 GB in a second among four ranks.
CALL = {"comm_size": 4, "bytes": 2 * 10**9, "duration_ns": 10**9, "status": "ok"}
CASES = [
    ({"kind": "all_reduce"}, 2, 3),
    *(({"kind": k}, 2, 1.5) for k in ("all_gather", "reduce_scatter", "all_to_all")),
    *(({"kind": k}, 2, 1.5) for k in ("gather", "scatter")),
    *(({"kind": k}, 2, 2) for k in ("broadcast", "reduce", "send", "recv", "copy", "group")),
    (
        {"kind": "all_reduce", "comm_size": 8, "bytes": 2**30, "duration_ns": 10**7},
        107.374,
        187.905,
    ),
    ({"kind": "all_reduce", "comm_size": 1}, 2, 0),
    ({"kind": "all_reduce", "bytes": 0}, 0, 0),
    ({"kind": "all_reduce", "comm_size": None}, 2, None),
    ({"kind": "send", "comm_size": None}, 2, 2),
    ({"kind": "all_reduce", "duration_ns": 0}, None, None),
    ({"kind": "all_reduce", "duration_ns": None}, None, None),
    ({"kind": "all_reduce", "bytes": None}, None, None),
    ({"kind": "all_reduce", "status": "failed"}, None, None),
    ({"kind": "barrier"}, None, None),
    ({"kind": None}, None, None),
]


def test_bandwidths_follow_nccl_tests_and_are_null_where_unknown(tmp_path):
    write_run(tmp_path, collectives=[CALL | call for call, _, _ in CASES])
    rows = open_run(tmp_path).table("collectives").to_pylist()
    for row, (call, algorithm, bus) in zip(rows, CASES, strict=True):
        found = [row["algbw_gb_per_s"], row["busbw_gb_per_s"]]
        assert found == pytest.approx([algorithm, bus], abs=0.0005), call
