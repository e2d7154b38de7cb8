"""Arrow parses a table in portions, and gives the rows that DuckDB gives of its view."""

import math
import os
import resource
import tempfile

import pytest

from rankscope import RankscopeError, open_run
from rankscope.model.calls import load_calls
from rankscope.store import blocks, slices
from rankscope.store.compaction.folder import compact, to_compact
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter

COLUMNS = TABLES["collectives"].column_names
TEXTS = ["", " ", "=1+1", "'", "''a", 'a "b",\nc', "\r\n", "é名", "NA", "null", "\\N", "x" * 5000]
NUMBERS = [0, -1, 2**63 - 1, -(2**63), None]
FLOATS = [0.1, 1e300, 5e-324, math.inf, -math.inf, math.nan, None]


@pytest.fixture(autouse=True)
def small_portions(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    monkeypatch.setattr(slices, "_SLICE_BYTES", 2000)
    monkeypatch.setattr(slices, "_AT_ONCE_BYTES", 20_000)


def call(seq, **more):
    row = {"source": "a", "seq": seq, "kind": "barrier", "status": "ok", "comm_id": "world"}
    return row | {"start_ns": seq, "duration_ns": 1} | more


def write(path, rows, roll_bytes=1 << 20):
    with RunWriter(path, sync=False, roll_bytes=roll_bytes) as writer:
        for first in range(0, len(rows), 10):
            writer.append("collectives", rows[first : first + 10])
            writer.commit()
    return path


def portions(run):
    return [run.sql(query).to_pylist() for query in run.portions("collectives", COLUMNS)]


def joined(found):
    return [row for portion in found for row in portion]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["run", "a'b*[c]\\", os.fsdecode(b"\xff")])
def test_odd_values_are_those_of_the_view_and_in_order(tmp_path, name, threads):
    rows = [
        call(n, origin=TEXTS[n % 12], bytes=NUMBERS[n % 5], busbw_gb_per_s=FLOATS[n % 7])
        for n in range(300)
    ]
    with open_run(write(tmp_path / name, rows, 30_000), threads=threads) as run:
        found = portions(run)
        assert len(found) > 3
        assert joined(found) == run.table("collectives").to_pylist()
    assert [row["origin"] or "" for row in joined(found)] == [row["origin"] for row in rows]


def test_a_table_with_no_rows_has_one_portion_with_its_columns(tmp_path):
    with open_run(write(tmp_path / "run", [])) as run:
        [query] = run.portions("collectives", COLUMNS)
        assert run.sql(query) == run.table("collectives")


def test_no_part_of_a_file_is_copied(tmp_path, monkeypatch):
    path = write(tmp_path / "run", [call(n) for n in range(300)])
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    with open_run(path) as run, run.part(100, 200) as part:
        assert [row["seq"] for row in joined(portions(part))] == list(range(100, 200))
        assert not list((tmp_path / "tmp").rglob("*.csv"))


def test_more_files_than_may_be_open(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "_AT_ONCE_BYTES", 1 << 30)
    path = write(tmp_path / "run", [call(n) for n in range(2000)], roll_bytes=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with open_run(path) as run:
        highest = max(map(int, os.listdir("/proc/self/fd")))
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 100, limits[1]))
        try:
            assert len(joined(portions(run))) == 2000
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_kind_of_a_later_version_in_a_later_portion(tmp_path):
    rows = [*(call(n) for n in range(999)), call(999, kind="shuffle")]
    with open_run(write(tmp_path / "run", rows)) as run, load_calls(run) as calls:
        kinds = run.sql(f"SELECT kind, count(*) AS n FROM {calls} GROUP BY kind ORDER BY kind")
        assert kinds.to_pydict() == {"kind": ["barrier", "shuffle"], "n": [999, 1]}
        tables = run.sql("SELECT * FROM duckdb_tables() WHERE table_name LIKE 'scratch%'")
        assert tables["table_name"].to_pylist() == [calls]


def cut_short(file):
    os.truncate(file, file.read_bytes().index(b"\n", 5000) + 1)


def blanked(file):
    line = file.read_bytes().split(b"\n")[150]
    file.write_bytes(file.read_bytes().replace(line, b"\n" * len(line)))


def garbled(file):
    file.write_bytes(file.read_bytes().replace(b",150,", b",1x0,"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (cut_short, "was cut short"),
        (garbled, "cannot be read: .*1x0"),
        (blanked, "cannot be read: its rows"),
        (os.unlink, "is missing"),
    ],
)
def test_a_file_that_changes_after_its_check_is_named(tmp_path, change, cause):
    path = write(tmp_path / "run", [call(n) for n in range(300)])
    with open_run(path) as run:
        change(path / "collectives.csv")
        with pytest.raises(RankscopeError, match=f"collectives.csv: {cause}"):
            portions(run)


@pytest.mark.parametrize("tail", ["\0", '\0"x', "\0,\0\n", "\0" * 20])
def test_a_nul_hides_no_comma_or_quote_from_arrow(tmp_path, monkeypatch, tail):
    """Its quicker way of parsing begins after thousands of long cells."""
    monkeypatch.setattr(slices, "_SLICE_BYTES", 1 << 30)
    monkeypatch.setattr(slices, "_AT_ONCE_BYTES", 1 << 30)
    origins = ["x" * (400 + n % 8) + tail for n in range(5000)]
    with RunWriter(tmp_path, sync=False) as writer:
        writer.append("collectives", [call(n, origin=text) for n, text in enumerate(origins)])
    for _ in ("csv", "parquet"):
        with open_run(tmp_path) as run:
            assert [row["origin"] for row in joined(portions(run))] == origins
        compact(tmp_path, to_compact(tmp_path))
