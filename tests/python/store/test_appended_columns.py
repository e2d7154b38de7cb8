"""Folders, Parquet copies and spools from before columns were appended, beside today's."""

import shutil
from pathlib import Path

import pytest

from rankscope import open_run
from rankscope.collect.collector import Collector
from rankscope.store.schema import TABLES
from support.runs import write_run
from support.wire import Publisher, goodbye, heartbeat, steps

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
FROZEN = FIXTURES / "run-format-1"
SPOOL = FIXTURES / "wire-format-1" / "capture.rankscope"
NEW = "e" * 16
APPENDED = {
    "collectives": {"tag": 7, "blocked_ns": 5},
    "pending": {"tag": 7, "blocked": 1},
    "compiles": {"reason": "new shape"},
    "participants": {"label": "n01:3"},
    "sources": {"clock_id": "boot", "clock_base_ns": 9},
}
TODAYS = {table: [{"source": NEW, **cells}] for table, cells in APPENDED.items()}
every_kind = pytest.mark.parametrize("name", ["finished", "killed", "parquet"])
growing = pytest.mark.parametrize("name", ["finished", "killed"])


def rows_of(*folders):
    with open_run(*folders) as run:
        return {table: sorted(run.sql(f"FROM {table}").to_pylist(), key=repr) for table in TABLES}


def assert_holds_both(rows, old):
    for table in TABLES:
        assert [row for row in rows[table] if row["source"] != NEW] == old[table]
    for table, cells in APPENDED.items():
        [row] = [row for row in rows[table] if row["source"] == NEW]
        assert {column: row[column] for column in cells} == cells


@every_kind
def test_the_appended_columns_are_empty(name):
    rows = rows_of(FROZEN / name)
    for table, cells in APPENDED.items():
        assert all(row[column] is None for row in rows[table] for column in cells)
    status = open_run(FROZEN / name).status()
    stored = sum(len(rows[table]) for table in TABLES if TABLES[table].kind != "state")
    assert stored == status.stored > 0 and not status.warnings


def test_the_parquet_copy_reads_as_its_folder_does():
    assert rows_of(FROZEN / "parquet") == rows_of(FROZEN / "finished")


@every_kind
def test_an_old_and_a_new_folder_are_one_run(name, tmp_path, cli):
    both = (FROZEN / name, write_run(tmp_path / "new", **TODAYS))
    assert_holds_both(rows_of(*both), rows_of(FROZEN / name))
    assert cli("export", *both, "--parquet", tmp_path / "copy")[0] == 0
    assert rows_of(tmp_path / "copy") == rows_of(*both)
    assert cli("export", *both, "--trace", tmp_path / "trace.json")[0] == 0
    assert cli("report", *both)[0] == 0


@growing
def test_new_rows_go_on_in_an_old_folder(name, tmp_path):
    copy = write_run(shutil.copytree(FROZEN / name, tmp_path / "run"), **TODAYS)
    assert_holds_both(rows_of(copy), rows_of(FROZEN / name))


@growing
def test_the_collector_and_an_old_spool_add_to_an_old_folder(name, tmp_path, out, cli):
    assert cli("import", SPOOL, "--out", tmp_path / "spooled")[0] == 0
    spooled, old = rows_of(tmp_path / "spooled"), rows_of(FROZEN / name)
    assert spooled["collectives"] and spooled["sources"][0]["clock_id"] is None

    shutil.copytree(FROZEN / name, out)
    assert cli("import", SPOOL, "--out", out)[0] == 0
    with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
        publisher.send(heartbeat(source=NEW), steps(1, NEW), goodbye(2, NEW))
        publisher.wait_for_ack(2, NEW)
    rows = rows_of(out)
    assert sum(row["source"] == NEW for row in rows["spans"]) == 10
    for table in TABLES.keys() - {"sources"}:  # There the starts are numbered anew.
        kept = [row for row in rows[table] if row["source"] != NEW]
        assert kept == sorted(old[table] + spooled[table], key=repr), table
    assert len(rows["sources"]) == len(old["sources"]) + 2
