import csv
import io
import re

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rankscope import RankscopeError, open_run
from rankscope.store.csv_text import to_csv
from rankscope.store.schema import TABLES
from support.runs import live_run, write_run

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =cmd|' /C x'!A0", "\uff1d1"]
NAMES = [
    *FORMULAS,
    *("'", "''", "'=1", "a,b", 'say "hi"', '"', "two\nlines", "a\rb", "a\r\nb", "end\n", "a;=1"),
    *("注意力", "\U0001f600", "\x1b[2J", "nul\0", "\ufeffx", " padded ", " ", "\\N", "NULL", "007"),
    *("#comment", "\\", '\\"', "\ufffd"),
]
START_NS = 1_766_632_780_123_456_789


def test_names_come_back_exactly_from_every_kind_of_table(tmp_path):
    rows = [{"name": name} for name in NAMES]
    sources = [
        {"source": f"{n:02}", "host": name, "notes": {name: name}} for n, name in enumerate(NAMES)
    ]
    with open_run(write_run(tmp_path, spans=rows, pending=rows, sources=sources)) as run:
        assert run.table("spans")["name"].to_pylist() == NAMES
        assert run.sql("FROM pending")["name"].to_pylist() == NAMES
        assert run.sql("FROM sources WHERE length(source) = 2")["host"].to_pylist() == sorted(NAMES)
        for name in NAMES:
            assert run.sql("FROM spans WHERE name = ?", [name]).num_rows == 1


def test_another_reader_sees_whole_rows_and_no_formula(tmp_path):
    names = [name for name in NAMES if "\0" not in name]  # Python 3.10's reader refuses it.
    write_run(tmp_path, spans=[{"name": name, "step": -1} for name in names])
    with open(tmp_path / "spans.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, strict=True)
    assert header == TABLES["spans"].column_names
    assert {len(row) for row in rows} == {len(header)}
    assert {row[header.index("step")] for row in rows} == {"-1"}
    assert [row[header.index("name")] for row in rows] == [
        "'" + name if name in FORMULAS or name.startswith("'") else name for name in names
    ]


ROWS = st.fixed_dictionaries(
    {
        "name": st.none() | st.text("'=\",\r\n a;", max_size=4) | st.text(),
        "value": st.none() | st.floats(),
        "errors": st.none() | st.integers(-(2**63), 2**63 - 1),
    }
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(ROWS, max_size=6))
@example([{"name": "same,", "value": 1e300, "errors": 3}] * 3)
def test_any_rows_come_back_with_null_for_empty_text_and_nan(tmp_path_factory, rows):
    with open_run(write_run(tmp_path_factory.mktemp("run"), counters=rows)) as run:
        assert run.sql("SELECT name, value, errors FROM counters").to_pylist() == [
            {key: None if cell == "" or cell != cell else cell for key, cell in row.items()}
            for row in rows
        ]


def test_text_that_is_not_unicode_is_replaced(tmp_path):
    write_run(tmp_path, spans=[{"name": "a\udcffb"}])
    assert open_run(tmp_path).table("spans")["name"].to_pylist() == ["a?b"]


def test_any_table_can_be_written_with_the_same_care():
    table = pa.table({"name": ["=a", "b,c"], "share": [0.5, None], "flag": [True, False]})
    assert to_csv(table) == b'name,share,flag\n\'=a,0.5,true\n"b,c",,false\n'
    assert to_csv(table.slice(0, 0)) == b"name,share,flag\n"


@pytest.fixture
def run_path(tmp_path):
    names = ["größe", "=sum", "two\nlines", 'a,"b"', "last"]
    rows = [
        {"rank": 0, "op": "007", "name": name, "start_ns": START_NS + number}
        for number, name in enumerate(names)
    ]
    return write_run(
        tmp_path,
        spans=[row | {"duration_ns": 1234} for row in rows],
        pending=rows,
        gpu=[{"time_ns": START_NS, "power_w": 0.1 + 0.2}],
    )


def through_csv(change=list, **dialect):
    def save(data):
        out = io.StringIO(newline="")
        csv.writer(out, **dialect).writerows(change(list(csv.reader(io.StringIO(data.decode())))))
        return out.getvalue().encode()

    return save


HARMLESS = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf between rows": through_csv(),
    "crlf everywhere": lambda data: data.replace(b"\n", b"\r\n"),
    "blank rows": through_csv(lambda rows: [x for row in rows for x in ([], row, [])]),
    "rows of commas": through_csv(lambda rows: [x for r in rows for x in (r, [""] * len(r))]),
    "rows of spaces": lambda data: b" \n" + data + b"  \n,,\n",
    "all quoted": through_csv(quoting=csv.QUOTE_ALL),
    "no last line end": lambda data: data[:-1],
    "bom, crlf and blank rows": lambda data: b"\xef\xbb\xbf\r\n" + through_csv()(data) + b"\r\n",
}


@pytest.mark.parametrize("change", HARMLESS)
def test_files_saved_again_read_the_same(run_path, change):
    def everything():
        with open_run(run_path) as run:
            return run.status(), [run.table(table) for table in ("spans", "gpu", "pending")]

    before = everything()
    for path in run_path.glob("*.csv"):
        path.write_bytes(HARMLESS[change](path.read_bytes()))
    assert everything() == before


@pytest.mark.parametrize("change", ["bom", "crlf between rows", "crlf everywhere"])
def test_text_keeps_a_crlf_of_its_own(tmp_path, change):
    rows = [{"rank": 0, "name": "two\r\nlines\n"}]
    write_run(tmp_path, spans=rows, pending=rows)
    for path in tmp_path.glob("*.csv"):
        path.write_bytes(HARMLESS[change](path.read_bytes()))
    with open_run(tmp_path) as run:
        for table in ("spans", "pending"):
            assert run.table(table)["name"].to_pylist() == ["two\r\nlines\n"]


TIMESTAMP = rb"1766632780\d{9}"
HARMFUL = {
    "line 1 reads 'source;rank;": through_csv(delimiter=";"),
    "line 1 reads 'source\\trank": through_csv(delimiter="\t"),
    ",1.76663E+18,": lambda data: re.sub(TIMESTAMP, b"1.76663E+18", data),
    "5 rows of 5": lambda data: re.sub(TIMESTAMP, b"1766632780123450000", data),
    "4 rows of 5": through_csv(lambda rows: rows[:-1]),
    "6 rows of 5": through_csv(lambda rows: rows + rows[-1:]),
    "checksum differs": through_csv(lambda rows: rows[:1] + rows[:0:-1]),
    "checksum": lambda data: data.replace(b"007", b"7"),
    ",1,234,": lambda data: data.replace(b",1234,", b',"1,234",'),
    "line 1 ": lambda data: data.decode().encode("utf-16"),
    "line 2 reads": lambda data: data.decode().encode("latin-1"),
    "line 1 reads": through_csv(lambda rows: [row[::-1] for row in rows]),
    "line 1 reads 'source,": through_csv(lambda rows: [row[:-1] for row in rows]),
    "line 1 reads 'n,source": through_csv(lambda rows: [["n", *row] for row in rows]),
    "line 1 reads 'My spans'": lambda data: b"My spans\n" + data,
    "line 7 reads": lambda data: data[:-20],
    "0 rows of 5": lambda data: b"",
}


@pytest.mark.parametrize("cause", HARMFUL)
def test_files_changed_further_are_refused_with_the_first_odd_line(run_path, cause):
    path = run_path / "spans.csv"
    path.write_bytes(HARMFUL[cause](path.read_bytes()))
    with pytest.raises(RankscopeError) as error:
        open_run(run_path)
    assert str(error.value).startswith(f"{path}: ") and cause in str(error.value)


@pytest.mark.parametrize("name", ["pending.csv", "sources.csv"])
def test_state_files_are_checked_too(run_path, name):
    path = run_path / name
    path.write_bytes(through_csv(lambda rows: rows[:-1])(path.read_bytes()))
    with pytest.raises(RankscopeError, match=f"{name}: .* rows of "):
        open_run(run_path)


def test_the_state_of_a_run_that_was_never_closed_may_be_saved_again(tmp_path):
    with live_run(tmp_path, pending=[{"rank": 0, "name": "a;b"}]) as writer:
        writer.abandon()
    path = tmp_path / "pending.csv"
    path.write_bytes(HARMLESS["bom, crlf and blank rows"](path.read_bytes()))
    assert open_run(tmp_path).table("pending")["name"].to_pylist() == ["a;b"]
