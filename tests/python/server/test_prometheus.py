import json
import subprocess
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np
import pyarrow as pa
import pytest

from rankscope import MetricsServer, open_run
from rankscope.analysis.metrics.totals import LiveTotals, Tally, totals_of
from rankscope.store.columns import conform
from rankscope.views.metrics.exposition import render, render_age, render_lost
from support.collecting import environment, free_endpoint, query, wait_until
from support.http_client import Samples, get
from support.runs import live_run, write_run
from support.synthetic_job import write_job

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
AWKWARD = 'a "name",\\ with\nall sorts: 名前 {x="1"}'


def metrics_of(path):
    with open_run(path) as run:
        return render(run, totals_of(run)) + render_age(0)


def promtool(*args, stdin=None):
    result = subprocess.run(["promtool", *args], input=stdin, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def test_durations_fall_into_the_right_buckets(out):
    def span(ns, status="ok"):
        return {"rank": 0, "name": AWKWARD, "timer": "host", "duration_ns": ns, "status": status}

    rows = [
        span(1000),
        span(1001, "cancelled"),
        span(2 * 10**9, "threw"),
        span(10**12),
        span(None, "unfinished"),
    ]
    body = metrics_of(write_run(out, spans=[*rows, {"rank": 0, "duration_ns": 1}]))
    promtool("check", "metrics", stdin=body)
    samples = Samples(body)
    buckets = {
        le: samples.values("span_duration_seconds_bucket", name=AWKWARD, le=le)
        for le in ("1e-06", "3e-06", "1.0", "3.0", "100.0", "+Inf")
    }
    assert list(buckets.values()) == [[1], [2], [2], [3], [3], [4]]
    assert samples.values("span_duration_seconds_sum", name=AWKWARD) == [1002.000002001]
    assert samples.values("span_failures_total", name=AWKWARD) == [2]
    assert samples.values("span_duration_seconds_count", name="", timer="") == [1]


def test_every_table_adds_up_to_what_sql_says(out):
    write_job(out)
    body = metrics_of(out)
    promtool("check", "metrics", stdin=body)
    samples = Samples(body)
    for table, noun, label in (
        ("spans", "span", "name"),
        ("passes", "pass", "path"),
        ("compiles", "compile", "name"),
        ("collectives", "collective", "kind"),
        ("operations", "operation", "name"),
    ):
        sums = query(
            out, f"SELECT {label}, count(*), sum(duration_ns) / 1e9 FROM {table} GROUP BY 1"
        )
        assert sums
        for value, count, seconds in sums:
            histogram = f"{noun}_duration_seconds"
            assert sum(samples.values(f"{histogram}_count", **{label: value})) == count
            assert sum(samples.values(f"{histogram}_sum", **{label: value})) == pytest.approx(
                seconds
            )
    assert query(out, "SELECT sum(bytes) FROM collectives") == [
        (sum(samples.values("collective_bytes_total")),)
    ]
    assert len(samples.values("gpu_power_watts")) == 4
    assert samples.values("nic_receive_bytes_per_second")


def test_running_totals_are_summed_over_sources_in_any_order():
    def wait(source, calls):
        return {"source": source, "kind": "wait", "name": "staging", "calls": calls, "errors": 1}

    tally = Tally()
    for rows in (
        [wait("a", 2), wait("a", 5), wait("b", 1)],
        [wait("a", 3)],
        [wait("b", 4), {"source": "a", "kind": "gauge", "name": "depth", "value": 9.0}],
        [{"source": "a", "kind": "counter", "name": "staging", "value": 7.0}],
    ):
        tally.add("counters", conform("counters", rows))
    assert tally.totals().counters == {
        ("wait", "staging"): [0, 9, 0, 2],
        ("counter", "staging"): [7, 0, 0, 0],
    }


def test_a_gauge_is_the_latest_reading_and_unknown_is_left_out(out):
    def reading(index, seconds, **values):
        return {"source": "m", "host": "n1", "index": index, "time_ns": seconds * 10**9, **values}

    gpu = [
        reading(0, 1001, util_pct=50.0),
        reading(0, 1000, util_pct=10.0, power_w=300.0),
        reading(1, 100, util_pct=99.0),
    ]
    samples = Samples(metrics_of(write_run(out, gpu=gpu)))
    assert samples.values("gpu_utilization_ratio") == [0.5]
    assert samples.values("gpu_power_watts") == []


@pytest.mark.parametrize("is_live", [True, False])
def test_a_hosts_wrong_clock_neither_hides_nor_prolongs_its_gauges(out, is_live):
    now_ns, hour_ns = time.time_ns(), 3600 * 10**9
    sources, gpu = [], []
    for host, offset_ns in (("behind", -hour_ns), ("right", 0), ("ahead", hour_ns)):
        own_ns = now_ns + offset_ns
        sources.append({"source": host, "heartbeat_ns": own_ns, "last_heard_ns": now_ns})
        for index, time_ns in enumerate((own_ns, own_ns - hour_ns // 6)):
            gpu.append(
                {"source": host, "host": host, "index": index, "time_ns": time_ns, "power_w": 7.0}
            )
    with live_run(out, sources=sources, gpu=gpu):
        live = metrics_of(out)
    samples = Samples(live if is_live else metrics_of(out))
    assert samples.values("gpu_power_watts", index="0") == [7, 7, 7]
    assert samples.values("gpu_power_watts", index="1") == []


def test_a_monitor_restarted_after_its_clock_was_put_back_takes_over(out):
    now_ns, hour_ns = time.time_ns(), 3600 * 10**9
    sources = [
        {"source": "old", "heartbeat_ns": now_ns + hour_ns, "last_heard_ns": now_ns - 10**9},
        {"source": "new", "heartbeat_ns": now_ns, "last_heard_ns": now_ns},
    ]
    gpu = [
        {"source": each["source"], "host": "n1", "time_ns": each["heartbeat_ns"], "power_w": watts}
        for each, watts in zip(sources, (1.0, 2.0), strict=True)
    ]
    with live_run(out, sources=sources, gpu=gpu):
        assert Samples(metrics_of(out)).values("gpu_power_watts") == [2]


def test_drops_liveness_and_a_stall(out):
    now_ns = time.time_ns()
    clocks = {"heartbeat_ns": now_ns, "progress_ns": now_ns - 60 * 10**9}
    sources = [
        {"ranks": [0], "dropped": {"ring_full": 3}, **clocks},
        {"ranks": [1], "last_heard_ns": 1},
        {"ranks": [2], "state": "closed"},
    ]
    hung = {"rank": 0, "what": "compile", "name": "plan", "op": "1"}
    hung["start_ns"] = hung["progress_ns"] = clocks["progress_ns"]
    with live_run(out, sources=sources, pending=[hung]):
        samples = Samples(metrics_of(out))
    assert samples.values("dropped_rows_total") == [3]
    assert samples.values("dropped_rows_by_reason_total", reason="ring_full") == [3]
    assert [samples.values("source_up", ranks=rank) for rank in "012"] == [[1], [0], []]
    assert samples.values("sources") == [1, 1, 0, 1]
    assert (samples.values("stalled"), samples.values("failed")) == ([1], [0])


def test_a_job_that_has_failed(out):
    now_ns = time.time_ns()
    sources = [
        {"ranks": [0], "heartbeat_ns": now_ns},
        {"ranks": [1], "heartbeat_ns": now_ns, "state": "died", "signal": "SIGSEGV"},
    ]
    with live_run(out, sources=sources):
        samples = Samples(metrics_of(out))
    assert (samples.values("stalled"), samples.values("failed")) == ([0], [1])


def test_a_million_names_stay_under_the_cap_and_are_all_counted(out):
    tally = Tally()
    for first in range(0, 1_000_000, 50_000):
        names = pa.array(np.arange(first, first + 50_000)).cast(pa.string())
        rows = pa.table({"name": names, "duration_ns": np.full(50_000, 5)})
        tally.add("operations", conform("operations", rows))
    many = [{"source": "a", "name": str(n), "duration_ns": 5, "index": n} for n in range(3000)]
    for table, fixed in (
        ("spans", {}),
        ("counters", {"kind": "wait", "calls": 1}),
        ("gpu", {"time_ns": 1, "util_pct": 1.0, "power_w": 1.0}),
    ):
        tally.add(table, conform(table, [row | fixed for row in many]))
    with open_run(write_run(out)) as run:
        samples = Samples(render(run, tally.totals()) + render_lost(0.25, 0) + render_age(0))
    assert len(samples) == 10_000
    assert samples.values("omitted_series")[0] > 0
    assert sum(samples.values("operation_duration_seconds_count")) == 1_000_000
    assert samples.values("operation_duration_seconds_count", name="(overflow)") == [999_750]
    assert len(samples.values("span_duration_seconds_count")) == 21
    assert sum(samples.values("waits_total")) == 3000


def test_catching_up_reads_only_what_was_committed_before(out):
    write_run(out, spans=[{"rank": 0, "name": "a", "duration_ns": 5}] * 3)
    with open(out / "spans.csv", "a") as file:
        file.write("a torn li")
    live = LiveTotals(out, pytest.fail)
    assert wait_until(live.totals).histograms["spans"].counts.sum() == 3


def test_the_example_configuration_and_alerts():
    promtool("check", "config", EXAMPLES / "prometheus/prometheus.yml")
    promtool("test", "rules", HERE / "alerts_test.yml")


def test_a_real_prometheus_counts_a_real_jobs_calls(processes, program, out, tmp_path):
    with MetricsServer(out, token="s3cret") as server:
        job = {
            "job_name": "rankscope",
            "scrape_interval": "1s",
            "authorization": {"credentials": "s3cret"},
            "static_configs": [{"targets": [urlsplit(server.url).netloc]}],
        }
        (config := tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        address = free_endpoint().removeprefix("tcp://")
        prometheus = processes.start(
            [
                "prometheus",
                f"--config.file={config}",
                f"--storage.tsdb.path={tmp_path / 'data'}",
                f"--web.listen-address={address}",
            ]
        )
        command = [program("reshard"), EXAMPLES / "reshard/jobs/tiny.json", "--transport=shm"]
        processes.start(command, environment(endpoint=server.endpoint, exit_ms=60_000)).finish()
        ((calls,),) = query(out, "SELECT count(*) FROM collectives WHERE kind = 'all_reduce'")
        assert calls > 0

        def ask(expression):
            found = get(f"http://{address}", f"/api/v1/query?query={quote(expression)}").json
            return [float(series["value"][1]) for series in found["data"]["result"]]

        prometheus.wait_for("Server is ready")
        count = 'sum(rankscope_collective_duration_seconds_count{kind="all_reduce"})'
        wait_until(lambda: ask(count) == [calls])
        assert ask("rankscope_stalled") == ask("rankscope_dropped_rows_total") == [0]
        body = get(server.url, "/metrics", Authorization="Bearer s3cret").body
        promtool("check", "metrics", stdin=body)


def test_bytes_that_were_never_given_are_not_zero(out):
    rows = [{"name": "unknown"}, {"name": "empty", "bytes": 0}]
    samples = Samples(metrics_of(write_run(out, operations=rows)))
    assert samples.values("operation_bytes_total", name="unknown") == []
    assert samples.values("operation_bytes_total", name="empty") == [0]
