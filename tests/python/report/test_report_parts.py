"""A run that is read in parts gives the report and the diff that it gives whole."""

import csv
import json
import random
import shutil

import pytest
from report_rows import MS, T0, S, call, compiled, operation, span

from rankscope import open_run
from rankscope.analysis.diff import diff_runs
from rankscope.analysis.merging import straddlers
from rankscope.analysis.operation import operation_report
from rankscope.analysis.report import build_report
from rankscope.analysis.report.digest import Summary
from rankscope.engine import plan
from rankscope.views.terminal import to_plain
from support.runs import source_of, write_run

PERCENTILES = {"p50_ns", "p99_ns", "p50", "p99", "busbw_gb_per_s"}
OPS, RANKS, EVERY_NS = 240, 3, 100 * MS
PART_ROWS = 2500
MONITOR, EXPORTER = "a" * 16, "b" * 16


def busy_tables(seed=1, slower=1.0, skew_ns=0):
    """Operations, compiles and shared waits overlap, so any cut goes through some of each."""
    rng = random.Random(seed)

    def about(ns):
        return int(ns * slower * rng.lognormvariate(0, 0.2))

    tables = {name: [] for name in ("operations", "spans", "collectives", "counters", "links")}
    plans = []
    for number in range(OPS):
        op, at = str(number), T0 + number * EVERY_NS
        status = "failed" if number % 50 == 7 else "ok"
        name = "ab"[number % 2]
        tables["operations"].append(
            operation(op, about(400 * MS), name, at, status=status, bytes=9)
        )
        inner = [("cse", about(40 * MS), {"ir_hash": f"{min(number, 99) * slower}"})]
        tree = [("lower", about(30 * MS), inner), ("cse", about(60 * MS))]
        plans.append(({"op": op, "name": name, "start_ns": at, "reason": f"shape {number}"}, tree))
        for rank in range(RANKS):
            own, began = {"op": op, "device": f"GPU-{rank}"}, at + rank * skew_ns
            tables["spans"] += [
                span("pack", about(10 * MS), rank, began, step=0, **own),
                span(None, about(10 * MS), rank, began + 200 * MS, step=1, **own),
            ]
            size = rng.randrange(1, 4096)
            tables["collectives"].append(call(about(MS), rank, "copy", size, began, **own))
            # One wait that lasts until the next begins, and whose first call ends at once.
            for kind, wait_ns in (("send", 1000), ("recv", about(MS)), ("recv", EVERY_NS - 1)):
                posted = call(wait_ns + MS, rank, kind, 64, began - MS, blocked_ns=wait_ns)
                tables["collectives"].append(posted)
            if number % 10 == 0:  # Rank 2 sends at a third of the others' rate.
                ends = {"rank": rank, "comm_id": "7", "comm_rank": rank, "peer": (rank + 1) % RANKS}
                sent = {"steps": 40, "bytes": 1 << 20, "busy_ns": (3 if rank == 2 else 1) * MS}
                tables["links"].append(ends | sent | {"start_ns": began, "duration_ns": S})
            if number < OPS * (rank + 1) // RANKS:
                counted = {"rank": rank, "time_ns": began, "name": "staging"}
                tables["counters"] += [
                    counted | {"kind": "wait", "calls": number, "total_ns": number**2},
                    counted | {"kind": "gauge", "value": rng.random()},
                ]
    tables["spans"].append(span("pack", None, status="unfinished"))
    tables |= compiled(*plans)
    for row in tables["passes"]:
        row["start_ns"] = T0 + row["compile"] * EVERY_NS
    ended = {"what": "operation", "name": "a", "op": "0", "start_ns": T0}
    pending = [ended, ended | {"op": "hung", "start_ns": T0 + 1}]
    state = {"pending": pending, "sources": [{"state": "silent"}]}
    tables["spans"].append(span("pack", MS, op="hung"))
    return tables | readings(rng) | state


def readings(rng):
    """A monitor that stops, an exporter that fills in, a gap, and counters that are reset."""
    gpu, nic = [], []
    for source, via, ticks in (
        (MONITOR, "nvml", [*range(20), *range(35, 70)]),
        (EXPORTER, "dcgm", range(10, 96, 2)),
    ):
        for tick in ticks:
            where = {"source": source, "host": "n0", "time_ns": T0 + tick * S // 4}
            for card in range(2):
                gpu.append(
                    where
                    | {"via": via, "index": card, "uuid": f"GPU-{card}"}
                    | {"power_w": rng.uniform(80, 700), "util_pct": rng.choice([0, 35, 99])}
                    | {"energy_j": 150 * (tick % 60) if card else None, "ecc_errors": tick // 9}
                    | {"throttle": rng.choice(["none", "thermal"]), "memory_used_bytes": tick << 28}
                )
            rates = {"rx_bytes_per_s": rng.uniform(0, 1e9), "tx_bytes_per_s": None}
            nic.append(where | rates | {"interface": "ib0", "link_bytes_per_s": 1e9})
    return {"gpu": gpu, "nic": nic}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("busy") / "run", **busy_tables())


@pytest.fixture
def busy(written, out):
    return shutil.copytree(written, out)


@pytest.fixture
def in_parts(monkeypatch):
    return lambda rows=PART_ROWS: monkeypatch.setenv("RANKSCOPE_PART_ROWS", str(rows))


def sections(folder, **window):
    with open_run(folder, **window) as run:
        found = to_plain(build_report(run))
    del found["why"]
    return found


def assert_same(whole, merged, key="", path=""):
    """But for the percentiles' 1%."""
    if isinstance(whole, dict | list):
        assert len(whole) == len(merged), path
        for inner in whole if isinstance(whole, dict) else range(len(whole)):
            assert_same(whole[inner], merged[inner], inner, f"{path}/{inner}")
    elif key == "approximate_percentiles":
        assert (whole, merged) == (False, True)
    elif key in PERCENTILES and whole:
        assert merged == pytest.approx(whole, rel=0.01), path
    else:
        assert merged == whole, path


def test_every_table_is_the_same_but_for_the_percentiles(busy, in_parts):
    whole = sections(busy)
    assert all(found for found in whole.values() if isinstance(found, list))
    assert [link["from_rank"] for link in whole["links"] if link["slow"]] == [2]
    in_parts()
    with open_run(busy) as run:
        assert len(plan(run)) >= 4
    assert_same(whole, sections(busy))


def test_in_a_window_too(busy, in_parts):
    window = {"since_ns": T0 + 9 * S, "until_ns": T0 + 21 * S}
    whole = sections(busy, **window)
    in_parts()
    assert_same(whole, sections(busy, **window))


def test_when_hosts_clocks_are_many_operations_apart(out, in_parts, monkeypatch):
    monkeypatch.setattr(
        straddlers, "_HELD_ROWS", 1
    )  # Also settles what is carried after each part.
    write_run(out, **busy_tables(skew_ns=4 * S))
    whole = sections(out)
    in_parts(5000)
    assert_same(whole, sections(out))


def test_a_second_answer_reads_no_rows_and_marks_its_percentiles(
    busy, in_parts, cli, monkeypatch, tmp_path
):
    def answers():
        page, tables = tmp_path / "page.html", tmp_path / "tables"
        status, text, _ = cli("report", busy, "--all", "--csv", tables, "--html", page)
        with open(tables / "spans.csv") as spans, open(tables / "waits.csv") as waits:
            rows = next(csv.DictReader(spans)), next(csv.DictReader(waits))
        assert status == 0
        marks = [row.get("approximate_percentiles") for row in rows]
        return "~p99" in text, "within 1%" in text, "~p99" in page.read_text(), marks

    assert answers() == (False, False, False, [None, None])
    in_parts(5000)
    assert answers() == (True, True, True, ["true", None])
    first = cli("report", busy, "--json")[1]
    assert json.loads(first)["approximate_percentiles"]
    monkeypatch.setattr(Summary, "digest", None)
    assert cli("report", busy, "--json")[1] == first


def test_a_run_that_grows_is_read_only_from_its_last_part(out, in_parts, monkeypatch):
    def spans(first, end):
        return [span("load", n + 1, start_ns=T0 + n * MS) for n in range(first, end)]

    in_parts(400)
    sections(write_run(out, spans=spans(0, 1000)))
    with open_run(out) as run:
        last = plan(run)[-1]
    read, digest = [], Summary.digest
    monkeypatch.setattr(Summary, "digest", lambda *a: read.append(a[1].part) or digest(*a))
    time = sections(write_run(out, spans=spans(1000, 1300)))["spans"][0]["time"]
    assert (time["count"], time["total_ns"], time["max_ns"]) == (1300, 1300 * 1301 // 2, 1300)
    assert read[0].after_ns == last.after_ns


def test_percentiles_of_any_size_are_within_one_percent(out, in_parts):
    rng = random.Random(2)
    draws = {f"{n}": lambda n=n: int(rng.uniform(0, 10 ** (n / 4))) for n in range(1, 44)}
    rows = [
        span(name, draw(), start_ns=T0 + tick * 1000 * S)
        for tick in range(120)
        for name, draw in draws.items()
    ]
    whole = sections(write_run(out, spans=rows))
    in_parts(3000)
    assert_same(whole, sections(out))


def test_a_diff_has_the_same_findings_samples_and_hashes(busy, tmp_path, in_parts, cli):
    slower = write_run(tmp_path / "slower", **busy_tables(seed=2, slower=1.6))

    def compared():
        with open_run(busy) as before, open_run(slower) as after:
            return diff_runs(before, after)

    whole = compared()
    in_parts()
    merged = compared()
    assert whole.hashes.differing == OPS - 1
    assert (merged.hashes, merged.warnings) == (whole.hashes, whole.warnings)
    assert {change.finding for change in whole.operations} == {"higher"}
    for table in ("operations", "compiles", "passes", "collectives"):
        found = {(c.name, c.metric): c for c in getattr(merged, table)}
        assert len(found) == len(getattr(whole, table)) > 0
        for exact in getattr(whole, table):
            change = found[exact.name, exact.metric]
            assert (change.finding, change.per) == (exact.finding, exact.per)
            for old, new in ((exact.before, change.before), (exact.after, change.after)):
                assert (new.samples, new.value) == (old.samples, pytest.approx(old.value, rel=0.01))
    assert (whole.approximate_percentiles, merged.approximate_percentiles) == (False, True)
    assert "within 1%" in cli("diff", busy, slower)[1]


@pytest.mark.parametrize("late_s", [0, 3600], ids=["in its time", "a worker an hour late"])
def test_one_operation_of_a_large_run_has_all_its_workers(out, in_parts, late_s):
    tables = compiled(({"op": "1", "start_ns": T0 - 600 * S}, [("route", MS)]))
    write_run(
        out,
        operations=[operation("1", S)],
        participants=[{"op": "1", "compile": 0, "participant": n} for n in range(2)],
        spans=[span("step", MS, n, T0 + n * late_s * S, op="1") for n in range(2)],
        **tables,
    )
    with open_run(out) as run:
        whole = operation_report(run, "1")
        in_parts(2)
        assert operation_report(run, "1") == whole
    assert [worker.source for worker in whole.workers] == [source_of(0), source_of(1)]
