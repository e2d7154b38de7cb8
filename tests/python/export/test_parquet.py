import duckdb
import pytest
from pyarrow.parquet import ParquetFile

from rankscope import RankscopeError, open_run
from rankscope.store.columns import arrow_schema
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter
from support.runs import fill, snapshot
from support.synthetic_job import write_job


@pytest.fixture
def folders(tmp_path, cli):
    with RunWriter(tmp_path / "csv", keep_bytes=8000) as writer:
        writer.rejected_messages, writer.notes["key"] = 3, "wrong"
        for step in range(10):
            span = {"rank": 0, "name": "'=a\n", "step": step, "start_ns": step, "duration_ns": 1}
            fill(writer, spans=[span] * 40)
        fill(
            writer,
            gpu=[{"time_ns": 3, "power_w": 0.1}],
            pending=[{"rank": 1, "name": "-x"}],
            communicators=[{"rank": 1, "members": "[0, 1]"}],
            clocks=[{"time_ns": 1, "offset_ns": -5}],
            sources=[
                {"ranks": [1], "state": "running", "recorded": 9, "dropped": {"ring_full": 2}}
            ],
        )
    assert cli("export", tmp_path / "csv", "--parquet", tmp_path / "parquet")[0] == 0
    return tmp_path / "csv", tmp_path / "parquet"


@pytest.mark.parametrize("last_ns", [None, 2])
def test_a_copy_reads_as_the_same_run(folders, last_ns):
    csv, parquet = (open_run(folder, last_ns=last_ns) for folder in folders)
    assert parquet.status() == csv.status() and csv.status().expired
    for attribute in ("start_ns", "end_ns", "updated_ns"):
        assert getattr(parquet, attribute) == getattr(csv, attribute)
    for table in TABLES:
        assert parquet.table(table) == csv.table(table), table


def test_other_engines_get_typed_compressed_tables(folders):
    for table in TABLES:
        assert ParquetFile(folders[1] / f"{table}.parquet").schema_arrow == arrow_schema(table)
    spans = folders[1] / "spans.parquet"
    assert ParquetFile(spans).metadata.row_group(0).column(0).compression == "ZSTD"
    assert duckdb.read_parquet(str(spans)).select("name").distinct().fetchall() == [("'=a\n",)]


def test_a_copy_is_never_overwritten_partial_or_added_to(folders, cli):
    csv, parquet = folders
    before = snapshot(parquet)
    assert "not an empty folder" in cli("export", csv, "--parquet", parquet)[2]
    assert "--trace only" in cli("export", csv, "--parquet", parquet, "--last", "1s")[2]
    with pytest.raises(RankscopeError, match="Parquet export"):
        RunWriter(parquet)
    assert snapshot(parquet).items() >= before.items()


def test_a_damaged_copy_is_named(folders):
    (folders[1] / "spans.parquet").write_bytes(b"PAR1")
    with pytest.raises(RankscopeError, match=r"spans\.parquet: was changed"):
        open_run(folders[1])


@pytest.mark.parametrize("command", ["report", "why", "status"])
def test_a_copy_gives_the_same_answers(tmp_path, cli, command):
    write_job(tmp_path / "csv", slow_rank=2)
    cli("export", tmp_path / "csv", "--parquet", tmp_path / "parquet")
    code, out, _ = cli(command, tmp_path / "csv", "--json")
    assert code == 0 and cli(command, tmp_path / "parquet", "--json")[1] == out
