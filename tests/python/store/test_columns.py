"""Each table's columns are declared in Python, in C++ and in the docs. These hold them together."""

import re
import subprocess
from pathlib import Path

import pytest

from rankscope import open_run
from rankscope.store.schema import TABLES
from rankscope.wire.message_file import read_messages

DOCS = Path(__file__).resolve().parents[3] / "docs" / "run-folder.md"
ADDED_BY_THE_COLLECTOR = {"source", "host", "algbw_gb_per_s", "busbw_gb_per_s"}
TYPES = {"i": "int", "f": "float", "s": "text"}


@pytest.fixture(scope="module")
def message_file(program, tmp_path_factory):
    """A row of every table from the C++ encoder. Text is its column's name, a number its place."""
    folder = tmp_path_factory.mktemp("messages")
    subprocess.run([program("wire_fixture"), folder], check=True)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def cpp_columns(message_file):
    with open(message_file, "rb") as file:
        return {
            table["name"]: {
                name: TYPES[letter] for name, letter in re.findall(r"(\w+):(\w)", table["fields"])
            }
            for message in read_messages(file)
            for table in message.header.get("tables", ())
        }


def test_cpp_declares_the_same_columns_with_the_same_types(cpp_columns):
    assert cpp_columns == {
        name: {c.name: c.type for c in table.columns if c.name not in ADDED_BY_THE_COLLECTOR}
        for name, table in TABLES.items()
        if name not in ("sources", "clocks", "cpu")
    }


def test_every_cell_from_cpp_reaches_its_column(message_file, cpp_columns, tmp_path, cli):
    assert cli("import", message_file.parent, "--out", tmp_path)[0] == 0
    assert "0 rows added" in cli("import", message_file, "--out", tmp_path)[1]
    run = open_run(tmp_path)
    for table in (table for table in TABLES.values() if table.kind != "state"):
        expected = {
            name: name if kind == "text" else place
            for place, (name, kind) in enumerate(cpp_columns[table.name].items(), start=1)
            if name != "attributes"
        }
        rows = run.table(table.name).select(list(expected)).to_pylist()
        assert rows.count(expected) == 1, table.name
    assert run.sql(
        "SELECT rank, comm, kind, bytes, members FROM pending JOIN communicators USING (rank, comm)"
    ).to_pylist() == [
        {"rank": 4, "comm": "dp", "kind": "all_reduce", "bytes": 64, "members": "[4,5]"}
    ]


def test_the_docs_list_the_same_columns_in_the_same_order():
    documented = {}
    for section in DOCS.read_text().split("\n### ")[1:]:
        leading = re.findall(r"`(\w+)`", re.search(r"Each begins with (.*?)\.\s", section)[1])
        for name, columns in re.findall(r"^\| `(\w+)\.csv` \| `(.*?)` \|", section, re.M):
            documented[name] = leading + columns.split(", ")
    assert documented == {name: table.column_names for name, table in TABLES.items()}
