"""Run folders of format 1, which every later version must read."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from rankscope import open_run
from support.runs import source_of, write_run

FROZEN = Path(__file__).resolve().parents[2] / "fixtures" / "run-format-1"
both = pytest.mark.parametrize(
    "folder", [FROZEN / "finished", FROZEN / "killed"], ids=lambda p: p.name
)


def committed_rows(folder):
    """Each table's cells, read as the docs tell other programs to."""
    tables = {}
    for entry in json.loads((folder / "run.json").read_text())["files"]:
        text = (folder / entry["name"]).read_bytes()[: entry["bytes"]].decode()
        rows = tables.setdefault(entry["name"].split(".")[0], [])
        if entry["name"].endswith(".csv"):
            rows += csv.DictReader(io.StringIO(text, newline=""))
    return tables


@both
def test_every_committed_cell_is_read(folder):
    run = open_run(folder)
    for table, expected in committed_rows(folder).items():
        if table in ("retired", "sources", "communicators", "pending"):
            continue
        for row, cells in zip(run.table(table).to_pylist(), expected, strict=True):
            for name, cell in cells.items():
                value = row[name]
                assert value == (type(value)(cell.removeprefix("'")) if cell else None)


def test_the_finished_run_is_whole():
    run = open_run(FROZEN / "finished")
    status = run.status()
    assert [(s.role, s.ranks, s.state) for s in status.sources] == [
        ("coordinator", [], "closed"),
        ("agent", [0, 1], "closed"),
        ("agent", [2, 3], "closed"),
    ]
    assert status.recorded == status.stored == 119
    assert sorted(run.table("communicators")["rank"].to_pylist()) == [0, 1, 2, 3]


def test_the_killed_run_accounts_for_every_row():
    run = open_run(FROZEN / "killed")
    status = run.status()
    assert [s.state for s in status.sources if s.ranks] == ["silent", "silent", "closed", "closed"]
    assert (status.recorded, status.unconfirmed, status.elsewhere) == (47, 3, 4)
    assert (status.dropped_by_reason, status.rejected_messages) == ({"ring_full": 5}, 2)
    assert (
        status.stored + status.expired == 35
        and status.expired == status.expired_files["spans"].rows
    )
    assert run.table("spans")["name"].to_pylist()[-4:] == ["=1+1", "'quoted", 'a,"b"\nc', "注意力"]
    pending = run.sql("SELECT coalesce(name, kind) AS name FROM pending ORDER BY rank")
    assert pending["name"].to_pylist() == ["all_reduce", "-load", "all_reduce", "all_reduce"]


@both
@pytest.mark.parametrize("command", ["status", "report", "why"])
def test_commands_answer_the_same_after_the_files_were_saved_on_windows(
    folder, command, cli, tmp_path
):
    copy = shutil.copytree(folder, tmp_path / "run")
    write_run(copy)  # Only a finished run may be saved again.
    code, before, _ = cli(command, copy, "--json")
    for path in copy.glob("*.csv"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert code == 0 and cli(command, copy, "--json")[1] == before


@both
def test_it_can_be_resumed(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run")
    write_run(copy, spans=[{"source": source_of(9), "name": "more"}])
    before, after = (open_run(path).table("spans")["name"].to_pylist() for path in (folder, copy))
    assert after == [*before, "more"]
