import json

import pytest

from rankscope import open_run

T0_US = 1_750_000_000_000_000


def record(pid, rank, number, call="AllReduce", comm=("0xa", 4), time_us=100, **fields):
    return {
        "header": {"id": comm[0], "rank": rank, "n_ranks": comm[1], "nnodes": 1},
        "metadata": {"dump_timestamp_us": T0_US + number * 10**5, "hostname": "n1", "pid": pid},
        "coll_perf": {
            "coll": call,
            "coll_sn": number,
            "coll_msg_size_bytes": 10**6,
            "coll_exec_time_us": time_us,
            **fields,
        },
    }


def lines(records):
    return "".join(json.dumps(item) + "\n" for item in records)


@pytest.fixture
def imported(tmp_path, cli):
    def run(text, encoding="utf-8"):
        (tmp_path / "n1.log").write_bytes(text.encode(encoding))
        code, _, err = cli("import", tmp_path / "n1.log", "--out", tmp_path / "run")
        assert code == 0, err
        return open_run(tmp_path / "run"), err

    return run


def test_sizes_are_totals_and_ranks_come_from_the_largest_communicator(imported):
    records = [
        record(50 - rank, rank % 2, 1, "ReduceScatter", (f"0x{rank // 2}", 2)) for rank in range(4)
    ]
    run, err = imported(lines(records + [record(50 - rank, rank, 1) for rank in range(4)]))
    assert err == ""
    query = "SELECT rank, comm_rank, kind, bytes, algbw_gb_per_s, busbw_gb_per_s FROM collectives"
    assert [tuple(row.values()) for row in run.sql(f"{query} WHERE rank = 2").to_pylist()] == [
        (2, 0, "reduce_scatter", 2 * 10**6, 20, 10),
        (2, 2, "all_reduce", 10**6, 10, 15),
    ]
    members = run.sql("SELECT DISTINCT members FROM communicators ORDER BY 1")["members"]
    assert members.to_pylist() == ["[0, 1, 2, 3]", "[0, 1]", "[2, 3]"]
    assert "VERBOSE" in run.status().sources[0].notes["start_ns"]


def test_without_a_communicator_of_all_processes_are_numbered(imported):
    run, err = imported(lines(record(n, n % 2, 1, comm=(f"0x{n // 2}", 2)) for n in range(4)))
    assert "numbered by host and pid" in err
    assert [(s.pid, s.ranks) for s in run.status().sources] == [(n, [n]) for n in range(4)]


def test_one_process_may_drive_several_gpus(imported):
    run, _ = imported(lines(record(7, rank, 1) for rank in range(4)))
    assert [source.ranks for source in run.status().sources] == [[0, 1, 2, 3]]
    assert run.table("collectives")["rank"].to_pylist() == [0, 1, 2, 3]


def test_a_call_lasts_from_its_first_channel_to_its_last(imported):
    channels = [
        {"kernel_start_ts": T0_US + t, "kernel_stop_ts": T0_US + u} for t, u in ((0, 2), (98, 99))
    ]
    trace = {"coll_start_ts": T0_US - 5, "kernel_events": channels}
    run, _ = imported(lines([record(1, 0, 1, time_us=2, event_trace_ts=trace)]))
    (row,) = run.table("collectives").to_pylist()
    assert (row["start_ns"], row["duration_ns"]) == (T0_US * 1000, 99_000)
    assert row["enqueue_ns"] == row["start_ns"] - 5000


def test_sends_and_receives_keep_their_peer(imported):
    send = record(1, 0, 1)
    del send["coll_perf"]
    statistics = dict(send)
    send["p2p_perf"] = {
        "p2p": "Send",
        "p2p_sn": 4,
        "p2p_peer": 3,
        "p2p_msg_size_bytes": 8,
        "p2p_exec_time_us": 2,
    }
    run, _ = imported(lines([statistics, send]))
    assert run.sql("SELECT kind, peer, bytes, seq FROM collectives").to_pylist() == [
        {"kind": "send", "peer": 3, "bytes": 8, "seq": None}
    ]


def test_sends_are_counted_for_each_peer_up_to_the_first_gap(imported):
    records = []
    for number, (name, peer) in {
        2: ("Recv", 1),
        1: ("Send", 1),
        3: ("Send", 2),
        4: ("Send", 1),
        6: ("Send", 1),
    }.items():
        call = {"p2p": name, "p2p_sn": number, "p2p_peer": peer}
        call |= {"p2p_msg_size_bytes": 8, "p2p_exec_time_us": 2}
        records.append(record(1, 0, number) | {"p2p_perf": call})
        del records[-1]["coll_perf"]
    assert imported(lines(records))[0].table("collectives")["seq"].to_pylist() == [1, 1, 1, 2, None]


def test_only_calls_that_another_member_logged_count_as_lost(imported):
    numbers = {0: (3, 4, 6, 9), 1: (3, 9), 2: (4, 6, 9)}
    run, err = imported(lines(record(r, r, n) for r in numbers for n in numbers[r]))
    assert [source.dropped for source in run.status().sources] == [{}, {"not_logged": 2}, {}]
    assert run.status().sources[0].notes["seq"].startswith("3 calls are in no member's log")
    assert "has 4 ranks, and these files hold 3" in err


def test_calls_after_a_damaged_line_do_not_take_an_earlier_header(imported):
    def batch(comm, number):
        whole = record(1, 0, number, comm=(comm, 1))
        call = {"coll_perf": whole.pop("coll_perf")}
        return lines([whole | {"dump_stats": {}}, call])

    run, err = imported(
        batch("0xa", 1)
        + batch("0xb", 2)[:20]
        + "\n"
        + batch("0xb", 2).split("\n")[1]
        + "\n"
        + batch("0xc", 3)
    )
    assert "line 3 is cut off or malformed, as are 1 more" in err
    assert run.table("collectives")["comm_id"].to_pylist() == ["0xa", "0xc"]


def test_a_long_log_may_be_one_array_on_one_line(imported):
    run, _ = imported(json.dumps([record(1, 0, number) for number in range(12_000)]))
    assert run.table("collectives")["seq"].to_pylist() == list(range(12_000))


def test_a_cut_off_log_is_used_and_adds_only_what_is_new_once_it_has_grown(imported):
    text = lines(record(1, 0, number) for number in range(5))
    run, err = imported(text[: len(text) // 2])
    assert "n1.log: line 3 is cut off" in err and run.status().stored == 2
    for _ in range(2):
        assert imported(text)[0].table("collectives")["seq"].to_pylist() == list(range(5))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_that_was_indented_and_saved_on_windows_is_read(imported, encoding):
    text = "\n\n".join(json.dumps(record(1, 0, number), indent=2) for number in range(3))
    assert imported(text.replace("\n", "\r\n"), encoding)[0].status().stored == 3


def test_why_blames_the_rank_whose_calls_are_shortest(imported, tmp_path, cli):
    """Each step has an all-gather and an all-reduce, which NCCL numbers apart."""
    records = []
    for rank in range(4):
        for number in range(200):
            for call, late_us in (("AllGather", 0), ("AllReduce", 30_000)):
                time_us = 1000 + (0 if rank == 2 else late_us)
                records.append(
                    record(rank, rank, number + 7 * bool(late_us), call, time_us=time_us)
                )
    imported(lines(records))
    answer = json.loads(cli("why", tmp_path / "run", "--json")[1])
    assert (answer["verdict"], [c["rank"] for c in answer["culprits"]]) == ("slow", [2])


@pytest.mark.parametrize(("late_us", "verdict"), [(0, "healthy"), (20_000, "slow")])
def test_calls_that_no_member_logged_do_not_keep_why_from_judging(
    imported, out, cli, late_us, verdict
):
    records = [
        record(rank, rank, 3 * number, time_us=2000 + late_us * (rank != 2))
        for rank in range(4)
        for number in range(50)
    ]
    assert imported(lines(records))[0].status().dropped == 0
    assert json.loads(cli("why", out, "--json")[1])["verdict"] == verdict


def test_sends_and_receives_are_not_counted_as_matched_calls(imported, out, cli):
    records = [record(rank, rank, n, comm=("0xa", 2)) for rank in range(2) for n in range(1, 51)]
    for item in records:
        rank, number = item["header"]["rank"], item["coll_perf"]["coll_sn"]
        del item["coll_perf"]
        item["p2p_perf"] = {"p2p": ("Send", "Recv")[rank], "p2p_sn": number, "p2p_peer": 1 - rank}
        item["p2p_perf"] |= {"p2p_msg_size_bytes": 9000, "p2p_exec_time_us": 50}
    imported(lines(records))
    texts = {e["finding"]: e["text"] for e in json.loads(cli("why", out, "--json")[1])["evidence"]}
    assert "logged_messages" in texts and "at most 0 on one" in texts["thin_data"]
