"""A job that sits in a scope has stalled only if it was stepping, and that is unusual for it."""

import pytest

from why.why_scenes import NOW, SECOND, Hang


def verdict(path, step, spans=(), calls=()):
    """Two ranks have been in `train` for 33 s. `spans` are the steps and seconds of its past."""
    job = Hang(2)
    job.records = {"spans": [], "collectives": []}
    for rank in (0, 1):
        job.open(rank, "scope", "train", step=step)
        ns = NOW - 33 * SECOND
        for earlier, seconds in reversed(spans):
            ns -= seconds * SECOND
            times = {"start_ns": ns, "duration_ns": seconds * SECOND, "step": earlier}
            job.records["spans"].append({"rank": rank, "name": "train", "status": "ok", **times})
        for seq, kind in enumerate(calls, 1):
            call = {"rank": rank, "kind": kind, "seq": seq, "status": "ok", "bytes": 8}
            times = {"start_ns": ns - 1000 + 10 * seq, "duration_ns": 5}
            job.records["collectives"].append(call | times | job._seat("world", rank))
    return job.judge(path).verdict


@pytest.mark.parametrize(
    ("step", "spans", "calls", "expected"),
    [
        pytest.param(3, [(1, 1), (2, 1)], [], "stalled", id="a_hang"),
        pytest.param(1, [], [], "idle", id="the_first_step_compiles"),
        pytest.param(5000, [], ["broadcast"] * 6, "idle", id="the_first_after_a_resume"),
        pytest.param(3, [(1, 30), (2, 31)], [], "idle", id="every_step_is_long"),
        pytest.param(3, [(1, 15), (2, 16)], [], "stalled", id="twice_a_long_step"),
        pytest.param(4, [(1, 200), (2, 1), (3, 1)], [], "stalled", id="only_the_first_was_long"),
        pytest.param(None, [], ["broadcast"] * 5 + ["barrier"], "idle", id="a_start_up"),
        pytest.param(None, [], ["all_reduce"] * 6, "stalled", id="a_loop_with_no_numbers"),
    ],
)
def test_a_long_scope(tmp_path, step, spans, calls, expected):
    assert verdict(tmp_path, step, spans, calls) == expected
