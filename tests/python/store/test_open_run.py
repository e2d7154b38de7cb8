import gc
import json
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rankscope import RankscopeError, open_run
from rankscope.store import schema
from rankscope.store.columns import arrow_schema
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter
from support.runs import live_run, snapshot, source_of, write_run

SPAN = {"rank": 0, "name": "load", "start_ns": 100, "duration_ns": 10}


def test_every_table_is_there_and_typed_in_an_empty_run(tmp_path):
    with open_run(write_run(tmp_path)) as run:
        for table in TABLES:
            assert run.table(table).schema == arrow_schema(table)
            assert run.sql(f"FROM {table.upper()}").schema == arrow_schema(table)
            assert run.row_count(table) == 0
        assert (run.start_ns, run.end_ns, run.live) == (None, None, False)


def test_sql_takes_parameters_and_keeps_tables_of_ones_own(tmp_path):
    with open_run(write_run(tmp_path, spans=[SPAN, SPAN | {"name": "x'; --"}])) as run:
        assert set(run.sql("SHOW TABLES")["name"].to_pylist()) == set(TABLES)
        run.sql("CREATE TEMP TABLE mine AS FROM spans WHERE name = ?", ["x'; --"])
        assert run.sql("FROM mine WHERE rank = $r", {"r": 0})["name"].to_pylist() == ["x'; --"]
        assert sum(batch.num_rows for batch in run.stream("FROM spans")) == 2
        with pytest.raises(RankscopeError, match="no table 'span'; the tables are spans, "):
            run.table("span")
    with pytest.raises(RankscopeError, match="closed"):
        run.sql("SELECT 1")


def test_ctrl_c_during_a_query_stays_ctrl_c(tmp_path):
    RunWriter(tmp_path, sync=False).close()
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with open_run(tmp_path) as run:
            run.sql("SELECT 1")
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGUSR1]).start()
            with pytest.raises(KeyboardInterrupt):
                run.sql("SELECT count(*) FROM range(1e11::BIGINT) WHERE hash(range) = 1")
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_threads_may_share_a_run(tmp_path):
    with open_run(write_run(tmp_path, spans=[SPAN])) as run, ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: run.sql("SELECT ? n FROM spans", [n])["n"][0], range(20))
        assert [answer.as_py() for answer in answers] == list(range(20))


@pytest.mark.parametrize(
    "name", ["a[1]*?", "a\\b*", "it's", "rank=7", "größe", os.fsdecode(b"bad\xff")]
)
def test_a_folders_name_is_only_a_name(tmp_path, name):
    write_run(tmp_path / "a1xy", spans=[SPAN | {"rank": 5}])
    assert open_run(write_run(tmp_path / name, spans=[SPAN])).table("spans")[
        "rank"
    ].to_pylist() == [0]


def test_reading_changes_nothing_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with live_run(tmp_path / "run", spans=[SPAN]):
        before = snapshot(tmp_path / "run")
        assert open_run(tmp_path / "run").table("spans").num_rows == 1
        gc.collect()
        assert snapshot(tmp_path / "run") == before
    assert not list(scratch.iterdir())


def test_a_window_keeps_the_rows_that_overlap_it(tmp_path):
    write_run(
        tmp_path,
        spans=[SPAN | {"start_ns": start, "step": start} for start in (0, 95, 150, 201)],
        collectives=[{"enqueue_ns": 10}, {"enqueue_ns": 120}, {"kind": "timeless"}],
        gpu=[{"time_ns": 50}, {"time_ns": 200}],
        clocks=[{"time_ns": 0}],
    )
    with open_run(tmp_path, since_ns=100, until_ns=200) as run:
        assert run.table("spans")["step"].to_pylist() == [95, 150]
        assert run.table("collectives")["enqueue_ns"].to_pylist() == [120, None]
        assert run.table("gpu")["time_ns"].to_pylist() == [200]
        assert run.table("clocks").num_rows == 1
        assert (run.start_ns, run.end_ns, run.status().stored) == (0, 211, 9)


def test_absurd_times_do_not_break_a_window_and_are_named_in_arithmetic(tmp_path):
    write_run(tmp_path, spans=[SPAN, SPAN | {"start_ns": 2**63 - 1}])
    with open_run(tmp_path, since_ns=0) as run:
        assert run.table("spans").num_rows == 2
        with pytest.raises(RankscopeError, match="too large to compute with"):
            run.sql("SELECT start_ns + duration_ns FROM spans")


def test_a_running_source_is_silent_once_nobody_hears_it(tmp_path):
    now = time.time_ns()
    sources = [
        {"ranks": [0], "last_heard_ns": now + 10**12},
        {"ranks": [1], "last_heard_ns": now - 6 * 10**9},
        {"ranks": [2], "last_heard_ns": 1, "state": "closed"},
    ]

    def states():
        run = open_run(tmp_path)
        listed = [source.state for source in run.status().sources]
        assert run.sql("SELECT state FROM sources")["state"].to_pylist() == listed
        return listed

    with live_run(tmp_path, sources=sources) as writer:
        assert states() == ["running", "silent", "closed"]
        writer.abandon()
        assert states() == ["silent", "silent", "closed"]


def test_folders_read_as_one_run_and_a_source_that_moved_counts_once(tmp_path):
    first = write_run(
        tmp_path / "first",
        spans=[SPAN] * 3 + [SPAN | {"rank": 1}],
        pending=[{"rank": 0, "name": "early"}, {"rank": 1, "name": "other"}],
        sources=[{"ranks": [0], "state": "running", "heartbeat_ns": 1, "recorded": 4}],
    )
    second = write_run(
        tmp_path / "second",
        spans=[SPAN] * 2,
        pending=[{"rank": 0, "name": "late"}],
        sources=[{"ranks": [0], "heartbeat_ns": 2, "recorded": 5, "elsewhere": 3}],
    )
    assert open_run(second).status().elsewhere == 3
    with open_run(second, first, tmp_path / "first" / ".." / "second") as run:
        status = run.status()
        assert (status.recorded, status.stored, status.elsewhere) == (6, 6, 0)
        assert [(s.source, s.state, s.notes) for s in status.sources] == [
            (source_of(rank), "closed", {}) for rank in (0, 1)
        ]
        assert run.table("spans").num_rows == 6
        assert sorted(run.table("pending")["name"].to_pylist()) == ["late", "other"]


def test_rows_that_are_in_two_folders_are_pointed_out(tmp_path):
    folders = [write_run(tmp_path / name, spans=[SPAN] * 2) for name in "ab"]
    (source,) = open_run(*folders).status().sources
    assert source.notes["folders"].startswith("2 rows are in more than one")


def test_columns_and_keys_of_another_version_are_skipped_or_null(tmp_path, monkeypatch):
    spans = TABLES["spans"]
    other = schema.Table("spans", "record", (*spans.columns[:-1], schema.Column("new", "text")))
    with monkeypatch.context() as patch:
        patch.setitem(TABLES, "spans", other)
        arrow_schema.cache_clear()
        write_run(tmp_path, spans=[SPAN | {"new": "a,b"}])
    arrow_schema.cache_clear()
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["new"] = manifest["files"][0]["new"] = manifest["sources"][0]["new"] = 1
    (tmp_path / "run.json").write_text(json.dumps(manifest))

    write_run(tmp_path, spans=[SPAN | {"status": "ok"}])
    assert open_run(tmp_path).sql("SELECT name, status FROM spans").to_pydict() == {
        "name": ["load", "load"],
        "status": [None, "ok"],
    }


def test_what_is_no_run_is_named(tmp_path):
    def refusal(path):
        with pytest.raises(RankscopeError) as error:
            open_run(path)
        return str(error.value)

    assert refusal(tmp_path / "none") == f"{tmp_path}/none: no such folder."
    assert "has no run.json" in refusal(tmp_path)
    (tmp_path / "a.rankscope").touch()
    assert "rankscope import" in refusal(tmp_path)
    assert "is a file" in refusal(tmp_path / "a.rankscope")
    run = write_run(tmp_path / "run", spans=[SPAN])
    (run / "spans.csv").unlink()
    assert "spans.csv: is missing" in refusal(run)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"spans.csv"', '"../spans.csv"'),
        ('"rows": 1', '"rows": "1"'),
        ('"stored":1', '"stored":null'),
        ('"files"', '"fils"'),
    ],
)
def test_a_damaged_run_json_is_named(tmp_path, before, after):
    path = write_run(tmp_path, spans=[SPAN]) / "run.json"
    path.write_text(path.read_text().replace(before, after))
    with pytest.raises(RankscopeError, match=r"run\.json: is damaged"):
        open_run(tmp_path)
