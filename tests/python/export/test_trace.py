import gzip
import json
import random
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from support.runs import snapshot, source_of, write_run

T0 = 1_766_632_780_123_456_789


def at(start, duration, **fields):
    return {"rank": 0, "name": "work", "start_ns": T0 + start, "duration_ns": duration, **fields}


class Exported:
    """A trace as a viewer takes it, with times in exact nanoseconds."""

    def __init__(self, text):
        self.document = json.loads(text, parse_float=Decimal)
        events = self.document["traceEvents"]
        names = {(e["name"], e["pid"], e["tid"]): e["args"] for e in events if e["ph"] == "M"}
        self.labels = {}
        self.events = defaultdict(list)
        for event in (event for event in events if event["ph"] != "M"):
            pid = event["pid"]
            event["process"] = names["process_name", pid, pid]["name"]
            self.labels[event["process"]] = names["process_labels", pid, pid]["labels"]
            if "tid" in event:
                event["track"] = names["thread_name", pid, event["tid"]]["name"]
            event["start"] = event["ts"] * 1000
            event["end"] = event["start"] + event.get("dur", 0) * 1000
            assert event["start"] >= 0
            self.events[event["ph"]].append(event)
        self.slices = self.events["X"]

        tracks = defaultdict(list)
        for event in self.slices:
            for earlier in tracks[event["tid"]]:
                assert earlier["end"] <= event["start"] or event["end"] <= earlier["end"]
                assert earlier["start"] <= event["start"]
            tracks[event["tid"]].append(event)

    def pick(self, *keys, phase="X"):
        return sorted(tuple(event[key] for key in keys) for event in self.events[phase])


@pytest.fixture
def export(tmp_path, cli):
    def run(*flags, **tables):
        if tables or not (tmp_path / "run").exists():
            write_run(tmp_path / "run", **tables)
        code, _, err = cli("export", tmp_path / "run", "--trace", tmp_path / "t.json", *flags)
        assert (code, err) == (0, "")
        return Exported((tmp_path / "t.json").read_text())

    return run


def test_rows_in_equal_slices_out_however_they_overlap(export):
    rng = random.Random(1)
    tables = {
        table: [
            {
                "rank": rng.randrange(2),
                "start_ns": T0 + rng.randrange(999),
                "duration_ns": rng.randrange(99),
            }
            for _ in range(200)
        ]
        for table in ("spans", "operations", "compiles", "passes", "collectives")
    }
    trace = export(**tables)
    origin = int(trace.document["otherData"]["origin_unix_ns"])
    assert Counter(
        (e["cat"], e["process"], e["start"] + origin, e["end"] - e["start"]) for e in trace.slices
    ) == Counter(
        (table, f"rank {row['rank']}", row["start_ns"], row["duration_ns"])
        for table, rows in tables.items()
        for row in rows
    )


def test_each_rank_is_a_process_with_tracks_for_threads_and_streams(export):
    gpu = {"timer": "cuda_event", "device": "GPU-12345678-aaaa", "stream": 7}
    trace = export(
        spans=[
            at(0, 300, thread=11, name="inner", depth=1),
            at(0, 300, thread=11, name="outer", depth=0),
            at(0, 100, thread=12, rank=1, source=source_of(0)),
            at(100, 100, thread=12, rank=1, source=source_of(0)),
            at(5, 50, thread=11, name="gemm", **gpu),
            at(0, 9, thread=1, rank=None),
        ],
        collectives=[{"rank": 0, "kind": "send", "start_ns": T0 + 60, "duration_ns": 5, **gpu}],
        sources=[{"role": "coordinator"}],
    )
    assert trace.pick("process", "track", "name", "start", "end") == [
        ("coordinator", "thread 1", "work", 0, 9),
        ("rank 0", "GPU 12345678 stream 7", "gemm", 5, 55),
        ("rank 0", "GPU 12345678 stream 7", "send", 60, 65),
        ("rank 0", "thread 11", "inner", 0, 300),
        ("rank 0", "thread 11", "outer", 0, 300),
        ("rank 1", "thread 12", "work", 0, 100),
        ("rank 1", "thread 12", "work", 100, 200),
    ]
    assert [e["name"] for e in trace.slices if e["track"] == "thread 11"] == ["outer", "inner"]


def test_arrows_go_from_a_compile_to_each_ranks_first_work(export):
    trace = export(
        compiles=[at(0, 50, rank=None, op="a"), at(0, 50, rank=None, op="never run")],
        spans=[at(t + rank, 5, rank=rank, op="a") for rank in (0, 1) for t in (200, 100)]
        + [at(60, 5, op="b")],
    )
    tails, heads = (trace.pick("id", "process", "start", phase=phase) for phase in "sf")
    assert [tail[0] for tail in tails] == [head[0] for head in heads]
    assert [tail[1:] for tail in tails] == [("worker", 0)] * 2
    assert sorted(head[1:] for head in heads) == [("rank 0", 100), ("rank 1", 101)]


def test_counters_and_readings_are_counter_tracks(export):
    trace = export(
        counters=[
            {"rank": 0, "time_ns": T0, "name": "copied", "kind": "counter", "value": 5.0},
            {"rank": 0, "time_ns": T0, "name": "broken", "kind": "gauge", "value": float("inf")},
            {"rank": 0, "time_ns": T0 + 1, "name": "staging", "kind": "wait", "total_ns": 9},
        ],
        gpu=[{"time_ns": T0 + 2, "index": 0, "power_w": 300.5}],
        nic=[{"time_ns": T0 + 3, "interface": "ib0", "rx_bytes_per_s": 1e21}],
    )
    assert [
        (e["name"], e["start"], e["args"]["value"])
        for e in sorted(trace.events["C"], key=lambda e: e["ts"])
    ] == [
        ("copied", 0, 5),
        ("staging total_ns", 1, 9),
        ("GPU 0 power_w", 2, 300.5),
        ("ib0 rx_bytes_per_s", 3, 10**21),
    ]


def test_hosts_are_aligned_and_say_how_well(export):
    offsets = {0: 0, 1: 2 * 10**9, 2: 2 * 10**9, 3: 500}
    trace = export(
        spans=[at(offset, 5, rank=rank) for rank, offset in offsets.items()],
        clocks=[
            {"source": source_of(rank), "time_ns": T0, "offset_ns": offset, "bound_ns": bound}
            for rank, offset, bound in (
                (0, 0, 1000),
                (1, 2 * 10**9 + 70_000, 10**6),
                (1, 2 * 10**9, 20_000),
                (2, 2 * 10**9 - 10_000, 30_000),
            )
        ],
        sources=[{"ranks": [rank], "host": host} for rank, host in enumerate("abbc")],
    )
    assert [start for _, start in trace.pick("process", "start")] == [0, 0, 0, 500]
    assert list(trace.labels.values()) == [
        "a clock within 1.00 us",
        "b clock within 20.0 us",
        "b clock within 40.0 us",
        "c clock not aligned",
    ]


def test_what_never_finished_lasts_until_its_source_was_last_heard(export):
    trace = export(
        spans=[at(0, None, status="unfinished"), at(7, None, status="ok", name="untimed")],
        pending=[
            {"rank": rank, "what": "scope", "name": "stuck", "start_ns": T0} for rank in (0, 1)
        ],
        sources=[
            {"ranks": [0], "heartbeat_ns": T0 + 50},
            {"ranks": [1], "heartbeat_ns": T0 + 90, "state": "silent"},
        ],
    )
    assert trace.pick("process", "name", "end") == [("rank 0", "work", 50), ("rank 1", "stuck", 90)]
    assert trace.pick("name", "start", phase="i") == [("untimed", 7)]


def test_op_and_last_select(export, tmp_path, cli):
    second = 10**9
    export(
        spans=[at(n * second, 10, op=f"op{n}", name=f"n{n}") for n in range(5)],
        gpu=[{"time_ns": T0 + n * second + 5, "power_w": float(n)} for n in range(5)],
    )
    trace = export("--op", "op2")
    assert trace.pick("name") == [("n2",)] and trace.pick("args", phase="C") == [({"value": 2},)]
    assert export("--last", "1500ms").pick("name", "start") == [("n3", 0), ("n4", second)]

    before = snapshot(tmp_path)
    code, _, err = cli("export", tmp_path / "run", "--trace", tmp_path / "t.json", "--op", "x'")
    assert code == 2 and "No row has the op" in err and snapshot(tmp_path) == before


def test_text_and_large_numbers_survive(export):
    name = '=","ph":"B"}\n\\\x1b注'
    trace = export(
        spans=[at(0, 1, name=name, op=name, step=2**60)], sources=[{"ranks": [0], "role": name}]
    )
    assert trace.pick("name", "args") == [(name, {"op": name, "step": str(2**60)})]


def test_an_empty_run_is_an_empty_trace(export):
    assert export().document["traceEvents"] == []


def test_rows_without_a_time_are_counted_and_gz_compresses(tmp_path, cli):
    run = write_run(tmp_path / "run", spans=[at(0, 1), {"rank": 0}])
    code, out, err = cli("export", run, "--trace", tmp_path / "t.json.gz")
    assert code == 0 and "1 slice," in out and "no start time: 1 row" in err
    assert len(Exported(gzip.decompress((tmp_path / "t.json.gz").read_bytes())).slices) == 1


def test_a_bad_target_is_named_and_nothing_is_overwritten(tmp_path, cli):
    run = write_run(tmp_path, spans=[at(0, 1)])
    before = snapshot(run)
    for flags, cause in (
        ([], "Say what to write"),
        (["--trace", run / "run.json"], "belongs to a run"),
        (["--trace", run], "not a regular file"),
        (["--trace", run / "no" / "t.json"], "t.json: cannot write"),
    ):
        code, _, err = cli("export", run, *flags)
        assert code == 2 and cause in err
    assert snapshot(run) == before


def test_what_finished_after_the_last_heartbeat_is_one_slice(export):
    opened = {"rank": 0, "start_ns": T0 + 5}
    trace = export(
        spans=[at(5, 70)],
        collectives=[
            {"rank": 0, "kind": "send", "enqueue_ns": T0 + 5, "start_ns": T0 + 9, "duration_ns": 60}
        ],
        pending=[
            opened | {"what": "scope", "name": "stuck"},
            opened | {"what": "scope", "name": "work"},
            opened | {"what": "call", "kind": "send"},
        ],
        sources=[{"ranks": [0], "heartbeat_ns": T0 + 50, "state": "silent"}],
    )
    assert trace.pick("name", "cat") == [
        ("send", "collectives"),
        ("stuck", "pending"),
        ("work", "spans"),
    ]


def test_a_uuid_selects_in_either_case(export):
    op = "4a01ab5e-3c97-46ac-9adb-84daa456fcdf"
    assert len(export("--op", op.upper(), spans=[at(0, 5, op=op), at(9, 5)]).slices) == 1


def test_a_worker_whose_scopes_have_no_rank_is_one_process(export):
    trace = export(
        spans=[at(0, 10, rank=None, source=source_of(1))],
        collectives=[{"rank": 1, "kind": "barrier", "start_ns": T0 + 10, "duration_ns": 5}],
        communicators=[{"rank": 1, "comm_id": "7", "comm_rank": 1, "comm_size": 2}],
    )
    assert trace.pick("process", "name") == [("rank 1", "barrier"), ("rank 1", "work")]
