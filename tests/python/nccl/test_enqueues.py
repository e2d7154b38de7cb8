"""`why` where only the enqueues of calls are known."""

from rankscope import open_run
from rankscope.analysis.why import diagnose
from support.runs import live_run

SECOND = 10**9


def verdict_of(path, calls):
    """Two ranks that have stood still for a minute. A call is (rank, kind, peer, seq)."""
    seats = [{"rank": r, "comm_id": "7", "comm_rank": r, "comm_size": 2} for r in range(2)]
    times = {"progress_ns": SECOND, "heartbeat_ns": 61 * SECOND}
    sources = [{"ranks": [r], "notes": {"NCCL kernels": "not timed"}, **times} for r in range(2)]
    rows = [
        seats[rank]
        | {"kind": kind, "peer": peer, "seq": seq, "timer": "enqueue", "enqueue_ns": SECOND + at}
        for at, (rank, kind, peer, seq) in enumerate(calls)
    ]
    comms = [seat | {"enqueued_seq": 0, "state": "open"} for seat in seats]
    tables = {"sources": sources, "communicators": comms, "collectives": rows}
    with live_run(path, **tables), open_run(path) as run:
        return diagnose(run)


MET = [(0, "send", 1, 1), (1, "recv", 0, 1)]


def test_a_receive_with_no_send_is_a_hang(out):
    verdict = verdict_of(out, [*MET, (1, "recv", 0, 2)])
    assert verdict.verdict == "stalled"
    assert [party.rank for party in verdict.culprits] == [0]
    assert [(call.kind, call.seq) for call in verdict.blocking] == [("recv", 2)]


def test_a_job_whose_gpus_may_hang_unseen_is_not_called_idle(out):
    verdict = verdict_of(out, MET)
    assert verdict.verdict == "inconclusive"
    assert "may hang" in verdict.reason
