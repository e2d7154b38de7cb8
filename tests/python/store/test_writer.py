import errno
import json
import os
import random
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope import RankscopeError, open_run
from rankscope.errors import WriteError
from rankscope.store.sources import SequenceRanges
from rankscope.store.writer import RunWriter
from support.runs import snapshot, write_run


def spans(first, count, source="a"):
    return [
        {"source": source, "step": step, "name": "work", "start_ns": step * 10, "duration_ns": 5}
        for step in range(first, first + count)
    ]


def steps(path, **window):
    with open_run(path, **window) as run:
        return run.table("spans")["step"].to_pylist()


def test_nothing_shows_before_a_commit(tmp_path):
    with RunWriter(tmp_path) as writer:
        writer.append("spans", spans(0, 3))
        writer.commit()
        writer.append("spans", spans(3, 3))
        writer.flush()
        with open(tmp_path / "spans.csv", "ab") as file:
            file.write(b'a,0,"torn')
        assert steps(tmp_path) == [0, 1, 2]
        assert open_run(tmp_path).status().stored == 3
        writer.append("spans", spans(6, 1))
    finished = open_run(tmp_path)
    write_run(tmp_path, spans=spans(7, 1))
    assert finished.table("spans")["step"].to_pylist() == list(range(7))


def test_takes_any_subset_of_columns_in_any_encoding(tmp_path):
    names = pa.DictionaryArray.from_arrays([2, None], ["=unused", "", "b"])
    rows = pa.table(
        {
            "name": pa.chunked_array([names, pa.array(["c"]).dictionary_encode().cast(names.type)]),
            "source": ["s", "s", "t"],
            "depth": pa.array([1, None, -3], pa.int16()),
            "from_the_future": [1, 2, 3],
        }
    )
    with RunWriter(tmp_path) as writer:
        writer.append("spans", rows)
    run = open_run(tmp_path)
    assert run.sql("SELECT name, depth, op FROM spans").to_pydict() == {
        "name": ["b", None, "c"],
        "depth": [1, None, -3],
        "op": [None] * 3,
    }
    assert {s.source: s.stored for s in run.status().sources} == {"s": 2, "t": 1}


def test_resuming_cuts_back_to_the_last_commit(tmp_path):
    writer = RunWriter(tmp_path, roll_bytes=300)
    writer.append("spans", spans(0, 2))
    writer.source("a").batches.add(1)
    writer.replace("pending", ["a"], [{"source": "a", "name": "open"}])
    writer.commit()
    for first in (2, 22):
        writer.append("spans", spans(first, 20))
    writer.append("nic", [{"source": "a"}])
    writer.source("a").batches.add(2)
    writer.flush()
    writer.abandon()
    assert (tmp_path / "spans.1.csv").exists()

    with RunWriter(tmp_path) as resumed:
        assert resumed.sources["a"].batches.ranges == [[1, 1]]
        assert not (tmp_path / "spans.1.csv").exists() and not (tmp_path / "nic.csv").exists()
        assert len((tmp_path / "spans.csv").read_text().splitlines()) == 3
        resumed.append("spans", spans(2, 1))
    assert steps(tmp_path) == [0, 1, 2]
    assert (tmp_path / "spans.csv").read_text().count("source,rank") == 1
    assert open_run(tmp_path).table("pending")["name"].to_pylist() == ["open"]


@contextmanager
def files_limited_to(size):
    """The kernel then cuts writes short and refuses them, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_commit_that_finds_no_room_can_be_tried_again(tmp_path):
    with RunWriter(tmp_path) as writer:
        writer.append("spans", spans(0, 10))
        writer.commit()
        committed = (tmp_path / "spans.csv").read_bytes()
        writer.append("spans", spans(10, 1000))
        for _ in range(2):
            with pytest.raises(WriteError, match="cannot write"), files_limited_to(5000):
                writer.commit()
            assert (tmp_path / "spans.csv").read_bytes() == committed
            assert steps(tmp_path) == list(range(10))
    assert steps(tmp_path) == list(range(1010))
    assert open_run(tmp_path).status().stored == 1010


@pytest.mark.parametrize("call", ["pwrite", "fsync", "replace"])
def test_a_failure_at_any_step_of_a_commit_loses_nothing(tmp_path, monkeypatch, call):
    real = getattr(os, call)
    with RunWriter(tmp_path, keep_bytes=4000) as writer:
        for failing_call in range(1, 9):
            countdown = iter(range(failing_call - 1, -99, -1))

            def failing(*arguments, countdown=countdown):
                if next(countdown) == 0:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return real(*arguments)

            writer.append("spans", spans((failing_call - 1) * 40, 40))
            writer.replace("pending", ["a"], [{"source": "a", "order": failing_call}])
            with monkeypatch.context() as patch:
                patch.setattr(os, call, failing)
                try:
                    writer.commit()
                except WriteError as error:
                    assert "No space left on device" in str(error)
            with open_run(tmp_path) as run:
                assert run.table("spans").num_rows == run.status().stored
            writer.commit()
            with open_run(tmp_path) as run:
                assert steps(tmp_path) == list(range(run.status().expired, failing_call * 40))
                assert run.table("pending")["order"].to_pylist() == [failing_call]


def test_a_table_goes_on_in_new_files_and_a_window_skips_old_ones(tmp_path):
    with RunWriter(tmp_path, roll_bytes=1000) as writer:
        for first in range(0, 600, 50):
            writer.append("spans", spans(first, 50))
    assert (tmp_path / "spans.11.csv").read_text().startswith("source,rank,")
    assert steps(tmp_path) == list(range(600))
    with open_run(tmp_path, last_ns=100) as run:
        (tmp_path / "spans.csv").unlink()
        assert run.table("spans")["step"].to_pylist() == list(range(589, 600))


def test_keep_expires_whole_old_files_and_counts_each_sources_rows(tmp_path, cli):
    written = 0
    for _ in range(2):  # The second writer expires files that it did not write.
        with RunWriter(tmp_path, keep_bytes=20_000) as writer:
            for _ in range(20):
                writer.append("spans", spans(written, 30, "a") + spans(written + 30, 20, "b"))
                writer.append("operations", [{"source": "a"}])
                written += 50
                writer.commit()
    assert sum(path.stat().st_size for path in tmp_path.glob("spans*")) <= 20_000
    with open_run(tmp_path) as run:
        status = run.status()
        assert 0 < status.expired == status.expired_files["spans"].rows
        assert steps(tmp_path) == list(range(status.expired, written))
        assert run.table("operations").num_rows == 40
        assert {s.source: (s.recorded, s.expired) for s in status.sources} == {
            "a": (1240, status.expired * 3 // 5),
            "b": (800, status.expired * 2 // 5),
        }
    assert f"expired the oldest spans: {status.expired:,} rows" in cli("status", tmp_path)[1]


def test_an_open_run_can_still_read_what_has_expired_since(tmp_path):
    with RunWriter(tmp_path, keep_bytes=8000) as writer:
        for first in range(0, 1000, 50):
            writer.append("spans", spans(first, 50))
            writer.commit()
            if first == 100:
                run = open_run(tmp_path)
        assert not (tmp_path / "spans.csv").exists()
        assert run.table("spans")["step"].to_pylist() == list(range(150))


def test_sources_that_ended_leave_the_commit_and_can_come_back(tmp_path):
    names = [f"s{number:04}" for number in range(1000)]
    writer = RunWriter(tmp_path, sync=False)
    writer.source("live")
    for name in names:
        writer.source(name).state = "closed"
    writer.replace("pending", names, [{"source": name, "name": "=old"} for name in names])
    writer.commit()
    assert len(json.loads((tmp_path / "run.json").read_text())["sources"]) == 1
    assert len((tmp_path / "pending.csv").read_text().splitlines()) == 1

    writer.append("spans", spans(0, 2, "s0001"))
    writer.replace("pending", ["s0002"], [{"source": "s0002", "name": "new"}])
    writer.commit()

    def check():
        with open_run(tmp_path) as run:
            assert (len(run.status().sources), run.status().stored) == (1001, 2)
            counts = run.sql("SELECT name, count(*) n FROM pending GROUP BY 1 ORDER BY 1")
            assert counts.to_pydict() == {"name": ["=old", "new"], "n": [999, 1]}

    check()
    writer.abandon()
    check()
    with RunWriter(tmp_path):
        check()
    check()
    assert len((tmp_path / "sources.csv").read_text().splitlines()) == 1002
    assert not (tmp_path / "retired.jsonl").exists()


WRITE_FOR_EVER = """
import sys
from rankscope.store.writer import RunWriter
writer = RunWriter(sys.argv[1], keep_bytes=100_000, sync=False)
print(flush=True)
while True:
    first = writer.source("a").total
    writer.append("spans", [{"source": "a", "step": first + n} for n in range(100)])
    writer.replace("pending", ["a"], [{"source": "a", "step": first}])
    writer.commit()
"""


def test_readers_see_whole_commits_of_a_writer_that_is_killed_again_and_again(tmp_path):
    reads = random.Random(1)
    for _ in range(4):
        with subprocess.Popen(
            [sys.executable, "-c", WRITE_FOR_EVER, tmp_path], stdout=subprocess.PIPE
        ) as writer:
            try:
                assert writer.stdout.readline()
                with pytest.raises(RankscopeError, match=rf"another rankscope \(pid {writer.pid} "):
                    RunWriter(tmp_path)
                for _ in range(reads.randrange(3, 8)):
                    with open_run(tmp_path) as run:
                        status = run.status()
                        assert status.live
                        found = run.table("spans")["step"].to_pylist()
                        assert found == list(range(status.expired, status.recorded))
            finally:
                writer.send_signal(signal.SIGKILL)
        status = open_run(tmp_path).status()
        assert not status.live and status.sources[0].state == "silent"
        assert steps(tmp_path) == list(range(status.expired, status.recorded))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"spans.csv": "mine"}, "not a run folder"),
        ({"notes.txt": "", ".lock": ""}, "no run.json"),
        ({"run.json": '{"name": "mine"}'}, "another program's"),
        ({"run.json": "[1,"}, "not valid JSON"),
        ({"run.json": '{"rankscope_format": 2}'}, "upgrade rankscope"),
    ],
)
def test_a_foreign_folder_is_refused_and_left_alone(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = snapshot(tmp_path)
    with pytest.raises(RankscopeError, match=message):
        RunWriter(tmp_path)
    assert snapshot(tmp_path) == before


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(RankscopeError, match="file: is a file"):
        RunWriter(tmp_path / "file")
    with pytest.raises(RankscopeError, match="run: cannot write a run folder there: Not a dir"):
        RunWriter(tmp_path / "file" / "run")
    assert (tmp_path / "file").read_text() == "mine"


def test_a_run_that_was_saved_again_is_not_cut_back(tmp_path):
    path = write_run(tmp_path, spans=spans(0, 3)) / "spans.csv"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    before = snapshot(tmp_path)
    with pytest.raises(RankscopeError, match=r"spans\.csv: another program saved it again"):
        RunWriter(tmp_path)
    assert snapshot(tmp_path) == before


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 4))))
def test_sequence_ranges_are_a_set(additions):
    ranges, expected = SequenceRanges(), set()
    for low, extra in additions:
        ranges.add(low, low + extra)
        expected.update(range(low, low + extra + 1))
    assert {number for number in range(50) if number in ranges} == expected
    assert (len(ranges), ranges.last) == (len(expected), max(expected, default=0))
    assert len(ranges.ranges) == sum(number - 1 not in expected for number in expected)


def test_a_writer_whose_folder_was_replaced_leaves_the_new_one_alone(tmp_path):
    path, moved = tmp_path / "run", tmp_path / "moved"
    with RunWriter(path) as first:
        first.append("spans", spans(0, 3))
        path.rename(moved)
        write_run(path, spans=spans(100, 2))
        before = snapshot(path)
        with pytest.raises(WriteError, match="moved or deleted"):
            first.commit()
        assert snapshot(path) == before
        path.rename(tmp_path / "second")
        moved.rename(path)
    assert steps(path) == [0, 1, 2]


def test_a_growing_file_that_is_saved_again_loses_nothing(tmp_path):
    path = tmp_path / "spans.csv"
    with RunWriter(tmp_path) as writer:
        writer.append("spans", spans(0, 30))
        writer.commit()
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        writer.append("spans", spans(30, 3))
        writer.commit()
        assert steps(tmp_path) == list(range(33))
    assert steps(tmp_path) == list(range(33))


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 0)])
def test_rows_that_follow_the_loss_of_a_growing_file_are_in_a_whole_one(tmp_path, damage):
    path = tmp_path / "spans.csv"
    with RunWriter(tmp_path) as writer:
        writer.append("spans", spans(0, 3))
        writer.commit()
        original = path.read_bytes()
        damage(path)
        writer.append("spans", spans(3, 3))
        writer.commit()
        with pytest.raises(RankscopeError, match=r"spans\.csv: .*(missing|empty)"):
            open_run(tmp_path)
    path.write_bytes(original)
    assert steps(tmp_path) == list(range(6))
