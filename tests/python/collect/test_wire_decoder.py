import io
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankscope.wire.message import WireError, parse_frames, parse_message
from rankscope.wire.message_file import read_messages
from rankscope.wire.rows import Decoder, decode
from support import wire

WANTED = {"t": {"a": "int", "b": "int", "c": "int", "x": "float", "s": "text", "u": "text"}}


def decode_all(messages):
    decoder, bad = Decoder(WANTED), []
    parts = [part for each in messages for part in decoder.split(parse_message(*each))]
    tables = list(decode(parts, lambda part, error: bad.append((part.source, error.reason))))
    for _, table in tables:
        table.validate(full=True)
    return [row for _, table in tables for row in table.to_pylist()], bad


def cell(bits):
    return st.none() | st.integers(-(2 ** (bits - 1)) + 1, 2 ** (bits - 1) - 1)


TEXT = st.none() | st.text(min_size=1, max_size=4)
ROW = st.tuples(cell(16), TEXT, cell(64), st.none() | st.floats(allow_nan=False), cell(32), TEXT)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.lists(ROW, max_size=5), max_size=5))
def test_batches_decoded_together_keep_their_own_strings_and_nulls(batches):
    fields = "a:i16,s:s16,b:i64,x:f64,c:i32,u:s16"
    messages = [
        wire.batch(1, 0, [("t", fields, rows)], f"{n:016x}") for n, rows in enumerate(batches)
    ]
    rows, bad = decode_all(messages)
    assert not bad
    assert [(row["source"], *map(row.get, "asbxcu")) for row in rows] == [
        (f"{n:016x}", *row) for n, rows in enumerate(batches) for row in rows
    ]


def test_unknown_keys_tables_fields_and_types_are_stepped_over():
    tables = [
        {"name": "later", "rows": 2, "fields": "z:i16"},
        {"name": "t", "rows": 1, "fields": "new:i32,b:q128,a:i16", "hint": 1},
    ]
    header, _ = wire.batch(1, 0, [], tables=tables, rows=3, novelty={"x": 1})
    rows, bad = decode_all([(header, b"\xaa" * 24 + struct.pack("<h", 5))])
    assert (rows, bad) == ([{"source": wire.SOURCE, "a": 5}], [])


@pytest.mark.parametrize("strings", [[], [7], [None], [["x"]]])
def test_a_batch_with_bad_strings_costs_only_itself(strings):
    messages = [wire.batch(1, 0, [("t", "s:s16", [(f"v{n}",)])], f"{n:016x}") for n in range(7)]
    messages[4] = wire.batch(1, 0, [("t", "s:s16", [("v",)])], "f" * 16, strings=strings)
    rows, bad = decode_all(messages)
    assert [row["s"] for row in rows] == ["v0", "v1", "v2", "v3", "v5", "v6"]
    assert bad == [("f" * 16, "undecodable")]


@pytest.mark.parametrize(("length", "rows"), [(2 << 20, 1), (1 << 19, 1000)])
def test_a_small_batch_cannot_stand_for_unbounded_text(length, rows):
    bomb = wire.batch(1, 0, [("t", "s:s16", [("x" * length,)] * rows)])
    assert decode_all([bomb]) == ([], [(wire.SOURCE, "oversize")])


@pytest.mark.parametrize(
    "table",
    [
        {"name": "t", "rows": 2, "fields": "a:i64"},
        {"name": "t", "rows": 1, "fields": "a:i32"},
        {"name": "t", "rows": 1, "fields": ""},
        {"name": "t", "rows": 1, "fields": "a:i64,z:q0"},
        {"name": "t", "rows": 1, "fields": "z:q68"},
        {"name": "t", "rows": 1, "fields": "a:f64"},
        {"name": "t", "rows": 1, "fields": "s:i64"},
        {"name": "t", "rows": 1, "fields": "a:i32,a:i32"},
        {"name": "t", "rows": -1, "fields": "a:i64"},
        {"name": ["t"], "rows": 1, "fields": "a:i64"},
        "t",
    ],
)
def test_a_table_that_does_not_describe_its_payload_is_refused(table):
    with pytest.raises(WireError):
        decode_all([wire.batch(1, 0, [("t", "a:i64", [(1,)])], tables=[table])])


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"[]",
        b"\xff{}",
        pytest.param(b"[" * 100_000, id="deep"),
        wire.steps(1)[0][:-1],
        wire.steps(1, source="A1")[0],
        wire.steps(1, type="later")[0],
        wire.steps(1, strings=["\ud800"])[0],
        *(wire.message(json.loads(wire.steps(1)[0]), seq=seq)[0] for seq in (0, True, 1.0, 2**64)),
    ],
)
def test_a_malformed_header_is_refused(header):
    with pytest.raises(WireError) as caught:
        parse_frames([wire.TOPIC, header, b""])
    assert caught.value.reason == "malformed"


def read_file(data):
    found = read_messages(io.BytesIO(data))
    return [each.reason if isinstance(each, WireError) else each.seq for each in found]


def test_a_file_cut_anywhere_gives_its_whole_messages():
    messages = [wire.steps(1), wire.steps(2)]
    ends = [len(wire.message_file(messages[:n])) for n in range(3)]
    data = wire.message_file(messages)
    for length in range(len(data) + 1):
        whole = [seq for seq in (1, 2) if ends[seq] <= length]
        assert read_file(data[:length]) == whole + ["truncated"] * (length not in ends)


def test_damage_to_a_file_is_named():
    data = wire.message_file([wire.steps(1), wire.steps(2)])
    assert read_file(data.replace(b"spans", b"spams", 1)) == ["corrupt", 2]
    assert read_file(data + bytes(1 << 20)) == [1, 2, "truncated"]
    assert read_file(data + b"\xff" * 12) == [1, 2, "oversize"]
    assert read_file(data.replace(b"/1\n", b"/2\n", 1)) == ["wrong_version"]
    assert read_file(b"name,duration\n") == ["malformed"]
