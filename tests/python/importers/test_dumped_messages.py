"""Made-up NCCL dumps of groups that have sends and receives beside their collectives."""

import json

import pytest

from importers.test_flight_recorder import entry


def message(order, seq, name, number, state="scheduled"):
    return entry(order, seq, name, state=state, p2p_seq_id=number, is_p2p=True)


def batch(rank, size, number, state=None):
    """A step of a ring, after collective 1. With no `state`, it lacks its closing entry."""
    names = [f"send {rank}->{(rank + 1) % size}", f"recv {rank}<-{(rank - 1) % size}"]
    parts = [message(3 * number - 2 + n, 1, name, number) for n, name in enumerate(names)]
    return parts + [message(3 * number, 1, "coalesced", number, state)] * bool(state)


@pytest.fixture
def why(tmp_path, cli, out):
    def run(*dumps):
        """Each is a rank's entries, then PyTorch's counts of enqueued and completed calls."""
        config = {"0": {"desc": "default_pg", "ranks": str(list(range(len(dumps))))}}
        for rank, (entries, enqueued, completed) in enumerate(dumps):
            counts = {"last_enqueued_collective": enqueued, "last_completed_collective": completed}
            document = {"pg_config": config, "pg_status": {"0": counts}, "entries": entries}
            (tmp_path / f"rank_{rank}").write_text(json.dumps(document))
        assert cli("import", tmp_path, "--out", out)[::2] == (0, "")
        answer = json.loads(cli("why", out, "--json")[1])
        return answer["verdict"], [party["rank"] for party in answer["culprits"]], answer["reason"]

    return run


@pytest.mark.parametrize("before", [[entry(0, 1)], []], ids=["whole", "active only"])
def test_a_receive_that_hangs_behind_a_collective_of_the_same_number(why, before):
    answer = why(([*before, message(1, 1, "recv 0<-1", 1)], 1, 1), (before, 1, 1))
    assert answer[:2] == ("stalled", [1])


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "active only"])
def test_a_batch_that_hangs_before_it_is_closed(why, whole):
    def first(rank):
        return [entry(0, 1)] * whole + batch(rank, 2, 1, "completed" if whole else None)

    assert why((first(0) + batch(0, 2, 2), 1, 1), (first(1), 2, 2))[:2] == ("stalled", [1])


def test_peers_that_finished_their_side_of_an_open_batch_are_not_blamed(why):
    def ring(rank):
        entries = [entry(0, 1), *batch(rank, 5, 1, "completed")]
        if rank == 3:
            return entries, 1, 1
        stuck = rank in (2, 4)
        return entries + batch(rank, 5, 2, "scheduled" if stuck else "completed"), 2, 2 - stuck

    assert why(*map(ring, range(5)))[:2] == ("stalled", [3])


def test_a_sender_that_has_finished_is_not_said_to_be_missing(why):
    receiver = [entry(0, 1), message(1, 1, "recv 0<-1", 1)]
    sender = [entry(0, 1), message(1, 1, "send 1->0", 1, "completed")]
    assert why((receiver, 1, 1), (sender, 1, 1))[:2] == ("stalled", [])


@pytest.mark.parametrize("uneven", [False, True])
def test_parts_left_in_a_dump_of_active_entries_do_not_hide_a_later_hang(why, uneven):
    def active(rank):
        entries = [part for number in range(1, 8) for part in batch(rank, 3, number)]
        share = {"state": "scheduled", "p2p_seq_id": 7}
        entries += [entry(30 + n, 2, "_broadcast_oop", **share) for n in range(3 * uneven)]
        if rank == 1:
            return entries, 3, 3
        return [*entries, entry(40, 4, **share)], 4, 3

    verdict, culprits, reason = why(*map(active, range(3)))
    assert (verdict, culprits) == ("stalled", [1]) and "never enqueued all_reduce #4" in reason


def calls(names, first_order, first_seq, counted):
    """`counted`: sends and receives take numbers from the collectives', as in older releases."""
    entries, seq = [], first_seq - 1
    for order, name in enumerate(names, first_order):
        seq += counted or not name.startswith(("send", "recv"))
        entries.append(entry(order, seq, name))
    return entries, seq, seq


@pytest.mark.parametrize("start", [(0, 1), (500, 300)], ids=["whole", "wrapped"])
def test_a_finished_mismatch_among_sends_and_receives(why, start):
    names = [
        ["barrier", "send 0->1", "all_reduce"],
        ["barrier", "recv 1<-0", "all_reduce"],
        ["barrier", "broadcast"],
    ]
    assert why(*(calls(own, *start, counted=False) for own in names))[:2] == ("failed", [2])


@pytest.mark.parametrize("before", [[], ["barrier"]])
def test_numbers_that_messages_have_shifted_are_no_mismatch(why, before):
    after = ["all_reduce", "broadcast", "barrier"]
    names = [[*before, *own, *after] for own in (["send 0->1"], ["recv 1<-0"], [])]
    assert why(*(calls(own, 0, 1, counted=True) for own in names))[0] == "inconclusive"


def test_a_pid_in_a_files_name_does_not_make_a_job_of_that_size(tmp_path, cli, out):
    (tmp_path / "trace_483920").write_text(json.dumps({"entries": [entry(0, 1)]}))
    code, _, err = cli("import", tmp_path, "--out", out)
    assert code == 0 and "lacks the ranks" in err and "No dump" not in err
