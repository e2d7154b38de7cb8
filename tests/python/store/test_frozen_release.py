"""The run folders of release 0.2.0, which every later version must read whole."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rankscope import open_run
from support.runs import source_of, write_run

FROZEN = Path(__file__).resolve().parents[2] / "fixtures" / "release-0.2"


@pytest.fixture
def copy(tmp_path):
    """Readers may add digests to a folder."""
    return lambda name: shutil.copytree(FROZEN / name, tmp_path / name)


@pytest.mark.parametrize(
    "name, stored, expired, verdict, culprit",
    [
        ("hung", 11, 0, "stalled", 1),
        ("compacted", 1603, 0, "slow", 2),
        ("summarised", 1080, 2520, "slow", 1),
    ],
)
def test_its_rows_and_its_culprit(copy, cli, name, stored, expired, verdict, culprit):
    report = json.loads(cli("report", copy(name), "--json")[1])
    status, why = report["status"], report["why"]
    assert (status["stored"], status["expired"]) == (stored, expired)
    assert status["recorded"] == stored + expired
    assert (why["verdict"], [party["rank"] for party in why["culprits"]]) == (verdict, [culprit])


def test_every_compacted_cell_is_read():
    files = list((FROZEN / "compacted").glob("*.parquet"))
    assert len(files) == 9
    with open_run(FROZEN / "compacted") as run:
        for path in files:
            stored = pq.read_table(path)
            assert run.table(path.stem).select(stored.column_names).equals(stored)


def test_the_dead_ranks_keep_how_they_ended_and_where_they_were():
    with open_run(FROZEN / "hung") as run:
        ends = run.sql("SELECT DISTINCT state, signal FROM sources").to_pylist()
        [thread] = run.sql("SELECT syscall, file FROM threads WHERE rank = 1").to_pylist()
    assert ends == [{"state": "died", "signal": "SIGKILL"}]
    assert thread == {"syscall": "read", "file": "/tmp/job/shard"}


def test_its_digests_stand_in_for_the_expired_rows(copy, cli):
    report = json.loads(cli("report", copy("summarised"), "--json")[1])
    assert sum(row["time"]["count"] for row in report["spans"] + report["collectives"]) == 3600
    assert (report["coverage"]["summarised_rows"], report["coverage"]["left_out_rows"]) == (2520, 0)
    [loss] = report["why"]["losses"]
    assert (loss["pattern"], loss["span"]) == ("episode", "compute")
    assert loss["share"] == pytest.approx(0.27, abs=0.01)


@pytest.mark.parametrize("name", ["hung", "compacted", "summarised"])
def test_it_can_be_resumed(copy, name):
    resumed = write_run(copy(name), spans=[{"source": source_of(9), "name": "more"}])
    before, after = (
        open_run(path).table("spans")["name"].to_pylist() for path in (FROZEN / name, resumed)
    )
    assert after == [*before, "more"]
