"""What the C++ encoder writes is what `open_run` reads: today's, and each release's."""

import json
import re
import subprocess
from collections import Counter

import fuzz_decoder
import pytest

from rankscope import open_run
from rankscope.collect.collector import Collector
from rankscope.collect.message_files import import_message_file
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter
from support import wire
from support.collecting import environment, query, status_of

CAPTURES = [fuzz_decoder.CAPTURE, fuzz_decoder.CAPTURE.parent / "release-0.2" / "wire"]
ADDED_ON_THE_WAY = {"attributes", "source", "host", "algbw_gb_per_s", "busbw_gb_per_s"}
READERS = {
    "i": int,
    "f": float.fromhex,
    "t": lambda digits: bytes.fromhex(digits).decode(errors="replace"),
}


def comparable(table, cells):
    """Decoders differ in how many U+FFFD one bad sequence becomes."""
    return table, frozenset(
        (column, re.sub("\ufffd+", "\ufffd", value) if isinstance(value, str) else value)
        for column, value in cells.items()
        if value is not None and column not in ADDED_ON_THE_WAY
    )


def published_rows(output):
    rows = Counter()
    for line in output.splitlines():
        table, *cells = line.split()
        pairs = (cell.split("=") for cell in cells)
        rows[comparable(table, {name: READERS[text[0]](text[1:]) for name, text in pairs})] += 1
    return rows


def stored_rows(folder):
    with open_run(folder) as run:
        tables = (name for name, table in TABLES.items() if table.kind != "state")
        return Counter(
            comparable(name, row) for name in tables for row in run.table(name).to_pylist()
        )


@pytest.mark.parametrize("seed", range(4))
def test_random_rows_of_every_table_arrive_exactly(out, program, seed):
    with Collector(out) as collector:
        output = subprocess.check_output(
            [program("delivery_random_rows"), str(seed), "2000"],
            env=environment(endpoint=collector.endpoint, exit_ms=60_000),
            text=True,
        )
    published = published_rows(output)
    assert published.total() == 2000
    assert stored_rows(out) == published


@pytest.fixture(params=CAPTURES, ids=["0.1", "0.2"])
def capture(request):
    return request.param


def assert_is_the_capture(out, capture):
    assert stored_rows(out) == published_rows((capture / "rows.txt").read_text())
    [source] = status_of(out).sources
    assert (source.state, source.recorded, source.dropped) == ("closed", source.stored, {})
    assert (source.program, source.role, source.attempt) == ("delivery_random_rows", "frozen", 2)
    assert query(out, "SELECT what, name FROM pending") == [("pass", "open_pass")]
    [(label, comm_id, members)] = query(out, "SELECT comm, comm_id, members FROM communicators")
    assert (label, comm_id, json.loads(members)) == ("world", "7", [4, 5])


def test_the_frozen_capture_can_be_imported(out, capture):
    with RunWriter(out) as writer:
        assert import_message_file(writer, capture / "capture.rankscope")[1] == []
    assert_is_the_capture(out, capture)


def test_the_frozen_capture_can_be_replayed_to_a_collector(out, capture):
    messages = fuzz_decoder.seed_messages(capture)
    with Collector(out) as collector, wire.Publisher(collector.endpoint) as publisher:
        publisher.send(*((json.dumps(header).encode(), payload) for header, payload in messages))
        goodbye = messages[-1][0]
        publisher.wait_for_ack(goodbye["seq"], goodbye["source"])
    assert_is_the_capture(out, capture)


@pytest.mark.parametrize("seed", range(3))
def test_mutated_messages_and_files_never_break_a_run(seed):
    assert fuzz_decoder.run_case(seed, fuzz_decoder.seed_messages()) > 0
