import gc
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pytest

from rankscope import MetricsServer, RankscopeError, open_run
from rankscope.collect.user_sink import UserSink
from rankscope.store.columns import arrow_schema
from support import wire
from support.collecting import environment, wait_until
from support.http_client import get, scrape

TINY = Path(__file__).parents[3] / "examples/reshard/jobs/tiny.json"


def publish_steps(server, batches, source=wire.SOURCE):
    with wire.Publisher(server.endpoint) as publisher:
        publisher.send(wire.heartbeat(source=source))
        for seq in range(1, batches + 1):
            publisher.send(wire.steps(seq, source))
            publisher.wait_for_ack(seq, source)


def test_it_collects_a_real_job_and_reports_on_it(program):
    batches = []
    with MetricsServer(sink=lambda table, rows: batches.append((table, rows))) as server:
        env = environment(endpoint=server.endpoint, exit_ms=60_000)
        subprocess.run([program("reshard"), TINY, "--transport=shm"], env=env, check=True)
        (report,) = server.get_all_reports()
        assert (report.name, report.complete) == ("reshard", True)
        assert get(server.url, f"/reports/{report.op}").json["participants"] == [0, 1, 2, 3]
        with open_run(server.path) as run:
            spans, stored = run.table("spans"), run.status().stored
        wait_until(
            lambda: sum(scrape(server.url).values("span_duration_seconds_count")) == spans.num_rows
        )
    assert server.get_report(report.op.upper()) == report
    assert server.get_report(7) is None
    assert all(rows.schema == arrow_schema(table) for table, rows in batches)
    assert pa.Table.from_batches([rows for table, rows in batches if table == "spans"]) == spans
    assert server.sink_stats.delivered == stored


def test_late_rows_complete_a_report(out):
    plan = [("participants", "op:s16,participant:i32,instructions:i32", [("7", 0, 1), ("7", 1, 1)])]

    def work(rank):
        return [("spans", "rank:i32,op:s16,start_ns:i64,duration_ns:i64", [(rank, "7", 5, 5)])]

    with MetricsServer(out, http=None) as server, wire.Publisher(server.endpoint) as publisher:
        assert server.url is None
        publisher.send(wire.heartbeat(), wire.batch(1, 0, plan + work(0)))
        publisher.wait_for_ack(1)
        assert (server.get_report(7).complete, server.get_report(7).missing) == (False, [1])
        publisher.send(wire.batch(2, 3, work(1)))
        publisher.wait_for_ack(2)
        assert (server.get_report(7).complete, server.get_report(7).missing) == (True, [])


@pytest.mark.parametrize("error", [ValueError("no room"), SystemExit(3)])
def test_a_failing_sink_is_reported_once_and_stops_nothing(out, caplog, error):
    def sink(table, rows):
        if rows["step"][0].as_py() < 20:
            raise error

    with MetricsServer(out, http=None, sink=sink) as server:
        publish_steps(server, 3)
    stats = server.sink_stats
    assert (stats.failed, stats.delivered, stats.last_error) == (20, 10, repr(error))
    assert caplog.messages == [f"the sink raised {error!r}; collection goes on"]
    with open_run(out) as run:
        assert run.row_count("spans") == 30


def test_a_blocked_sink_does_not_hold_up_collection(out):
    released = threading.Event()
    with MetricsServer(out, http=None, sink=lambda *_: released.wait()) as server:
        publish_steps(server, 5)
        assert server.sink_stats.delivered == 0
        released.set()
    assert server.sink_stats.delivered == 50


def test_the_backlog_of_a_blocked_sink_is_bounded_and_what_it_misses_is_counted():
    released, warnings = threading.Event(), []
    sink = UserSink(lambda *_: released.wait(), warnings.append, backlog_bytes=1 << 20)
    before = pa.total_allocated_bytes()
    for _ in range(200):
        sink.offer("spans", pa.table({"step": pa.array(range(10_000))}))
    assert pa.total_allocated_bytes() - before < 4 << 20
    released.set()
    sink.close()
    assert sink.stats.skipped > 0
    assert sink.stats.skipped + sink.stats.delivered == 2_000_000
    assert len(warnings) == 1


def test_closing_gives_up_on_a_sink_that_never_returns():
    entered, released = threading.Event(), threading.Event()
    sink = UserSink(lambda *_: (entered.set(), released.wait()), lambda text: None)
    for _ in range(3):
        sink.offer("spans", pa.table({"step": [1]}))
    entered.wait()
    sink.close(patience_s=0.01)
    assert sink.stats.skipped == 2
    released.set()


def test_memory_does_not_grow_with_the_number_of_operations(out):
    def held():
        gc.collect()
        return sys.getallocatedblocks(), pa.total_allocated_bytes()

    fields, marks = "op:s16,name:s16,duration_ns:i64", []
    with (
        MetricsServer(out, sink=lambda *_: None) as server,
        wire.Publisher(server.endpoint) as publisher,
    ):
        publisher.send(wire.heartbeat())
        for seq in range(1, 61):
            rows = [(str(seq * 1000 + n), f"name {seq} {n}", 5) for n in range(1000)]
            publisher.send(wire.batch(seq, (seq - 1) * 1000, [("operations", fields, rows)]))
            publisher.wait_for_ack(seq)
            if seq in (10, 60):
                wait_until(lambda seq=seq: server.sink_stats.delivered == seq * 1000)
                marks.append(held())
    (objects_before, arrow_before), (objects, arrow) = marks
    assert objects - objects_before < 10_000  # For 50,000 operations.
    assert arrow - arrow_before < 1 << 20


def test_metrics_go_on_from_a_resumed_folder(out):
    for source, expected in (("00000000000000a1", 30), ("00000000000000a2", 60)):
        with MetricsServer(out) as server, wire.Publisher(server.endpoint) as publisher:
            rows = [("spans", "name:s16,duration_ns:i64", [("=step", 5)] * 30)]
            publisher.send(wire.heartbeat(source=source), wire.batch(1, 0, rows, source))
            publisher.wait_for_ack(1, source)
            wait_until(
                lambda server=server, expected=expected: (
                    scrape(server.url).values("span_duration_seconds_count", name="=step")
                    == [expected]
                )
            )


@pytest.mark.parametrize("taken", ["listen", "http"])
def test_a_port_in_use_is_refused_and_leaves_nothing(out, taken):
    threads = threading.active_count()
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        with pytest.raises(RankscopeError, match="already in use"):
            MetricsServer(out, sink=print, **{taken: address}).start()
    assert not out.exists()
    assert threading.active_count() == threads


def test_its_life():
    server = MetricsServer(http=None)
    with pytest.raises(RankscopeError, match="has not started"):
        server.get_all_reports()
    server.start()
    server.stop()
    server.stop()
    assert server.get_all_reports() == []
    with pytest.raises(RankscopeError, match="only once"):
        server.start()
    path = server.path
    del server
    gc.collect()
    assert not os.path.exists(path)
