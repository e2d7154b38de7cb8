import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rankscope import RankscopeError, open_run
from rankscope.store import lock
from rankscope.store.compaction.folder import compact, to_compact
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter
from support.runs import snapshot, write_run
from support.synthetic_job import write_job

pytestmark = pytest.mark.untimed

FIXTURES = Path(__file__).parents[2] / "fixtures"
TEXTS = ["=1+1", "'", "''x", 'a,"b"\nc\r\n', " x ", "\ufeffé\x00", "NULL", "nan", None]


def spans(first, count):
    return [
        {"source": "ab"[n % 2], "step": n, "name": TEXTS[n % len(TEXTS)], "start_ns": n * 10}
        for n in range(first, first + count)
    ]


def add(writer, first, count, each=100):
    for start in range(first, first + count, each):
        writer.append("spans", spans(start, each))
        writer.commit()


def rolled(path, count=300):
    """A file for each 100 rows."""
    with RunWriter(path, sync=False, roll_bytes=1) as writer:
        add(writer, 0, count)
    return path


def rows_of(run):
    return [(row["step"], row["name"]) for row in run.table("spans").to_pylist()]


def rows_in(path):
    with open_run(path) as run:
        return rows_of(run)


def expected(first, count):
    return [(row["step"], row["name"]) for row in spans(first, count)]


def span_files(path):
    return sorted(file.name for file in path.rglob("spans*") if file.suffix in (".csv", ".parquet"))


def compact_all(path):
    return compact(path, to_compact(path))


def everything(path):
    with open_run(path) as run:
        return {table: run.table(table) for table in TABLES}, run.status(), run.updated_ns


def test_every_answer_is_the_same_from_a_fifth_of_the_bytes(out, tmp_path, cli):
    def answers(name):
        assert cli("export", out, "--trace", tmp_path / "trace.json", "--last", "1s")[0] == 0
        assert cli("export", out, "--parquet", tmp_path / name)[0] == 0
        said = [cli(command, out, "--json") for command in ("report", "status")]
        return said, (tmp_path / "trace.json").read_bytes(), everything(tmp_path / name)

    write_job(out, ranks=8, ops=3, steps=150, slow_rank=2)
    before, tables = answers("before"), everything(out)
    size = sum(map(len, snapshot(out).values()))
    code, said, errors = cli("compact", out)
    assert (code, errors) == (0, "") and "files compacted, from " in said
    assert {p.stem for p in out.glob("*.csv")} <= {"sources", "communicators", "pending", "threads"}
    assert sum(map(len, snapshot(out).values())) < size / 5
    assert (answers("after"), everything(out)) == (before, tables)
    assert cli("compact", out, tmp_path / "after")[1].count("nothing to compact") == 2


def test_keeps_odd_text_and_numbers(out):
    values = [float("inf"), -0.0, 5e-324, 0.1 + 0.2, 1e308, None]
    counters = [{"value": v, "time_ns": (-1) ** n * (2**63 - 1)} for n, v in enumerate(values)]
    before = everything(write_run(out, spans=spans(0, 30), counters=counters))
    assert compact_all(out).files == 2
    assert everything(out) == before


@pytest.mark.parametrize("name", ["finished", "killed"])
def test_compacts_a_folder_of_the_first_release(out, name):
    shutil.copytree(FIXTURES / "run-format-1" / name, out)
    before = everything(out)
    assert compact_all(out).files
    assert everything(out) == before


def test_a_reader_that_opened_before_reads_after(out):
    with open_run(rolled(out)) as unread, open_run(out) as read:
        assert rows_of(read) == expected(0, 300)
        compact_all(out)
        assert span_files(out) == ["spans.1.parquet", "spans.2.parquet", "spans.parquet"]
        assert rows_of(read) == rows_of(unread) == expected(0, 300)
        with read.since(0) as again:
            assert rows_of(again) == expected(0, 300)


def test_a_reader_keeps_its_snapshot_of_a_file_that_grew_and_was_compacted(out):
    with open_run(write_run(out, spans=spans(0, 10))) as run:
        compact_all(write_run(out, spans=spans(10, 10)))
        assert rows_of(run) == expected(0, 10)


def test_a_compacted_run_can_be_resumed_and_expire(out):
    compact_all(rolled(out))
    with RunWriter(out, sync=False) as writer:
        add(writer, 300, 100)
    assert rows_in(out) == expected(0, 400)
    RunWriter(out, keep_bytes=1).close()
    assert span_files(out) == ["spans.3.csv"]
    with open_run(out) as run:
        assert [(s.stored, s.expired) for s in run.status().sources] == [(50, 150)] * 2


def test_a_killed_run_stays_unfinished_and_loses_its_torn_tail(out):
    writer = RunWriter(out, sync=False)
    add(writer, 0, 100)
    writer.append("spans", spans(100, 100))
    writer.flush()
    writer.abandon()
    before = everything(out)
    compact_all(out)
    assert (span_files(out), everything(out)) == (["spans.parquet"], before)
    assert not json.loads((out / "run.json").read_text())["finished"]


def test_beside_a_live_writer_and_readers(out):
    def read():
        while not done.is_set():
            rows = rows_in(out)
            assert rows == expected(0, len(rows))

    done, written = threading.Event(), 1000
    with RunWriter(out, sync=False, roll_bytes=1) as writer, ThreadPoolExecutor() as pool:
        add(writer, 0, written)
        reading, compacting = pool.submit(read), pool.submit(compact, out, to_compact(out))
        while not compacting.done():
            add(writer, written, 10, each=10)
            written += 10
            done.wait(0.05)
        done.set()
        reading.result()
        assert compacting.result().files == len(list(out.glob("*.parquet"))) == 9
    assert rows_in(out) == expected(0, written)


# For each step that changes the disk, compacts a copy of the run and is killed just before it.
KILLED = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from rankscope.store.compaction import folder
from rankscope.store.writer import RunWriter

for step in itertools.count():
    copy = Path(shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{step}"))
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        if not os.WIFSIGNALED(status):
            sys.exit(os.WEXITSTATUS(status))
        continue
    files, steps = folder.to_compact(copy), itertools.count()
    if sys.argv[3] == "writer":
        writer = RunWriter(copy, sync=False)
        folder.time.sleep = lambda seconds: writer.commit()
    def kill(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.rmdir", "os.utime")
        if changes and "rankscope-" not in str(arguments[0]) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(kill)
    folder.compact(copy, files)
    os._exit(0)
"""


@pytest.mark.parametrize("committer", ["itself", "writer"])
def test_a_kill_at_any_step_loses_nothing_and_leaves_nothing(out, tmp_path, committer):
    command = [sys.executable, "-c", KILLED, rolled(out, 100), tmp_path / "copies", committer]
    subprocess.run(command, check=True)
    copies = sorted((tmp_path / "copies").iterdir())
    assert len(copies) >= 9
    for copy in copies:
        assert rows_in(copy) == expected(0, 100)
        resumed = shutil.copytree(copy, tmp_path / f"resumed{copy.name}")
        with RunWriter(resumed, sync=False) as writer:
            add(writer, 100, 100)
        for folder, count in ((copy, 100), (resumed, 200)):
            compact_all(folder)
            assert rows_in(folder) == expected(0, count)
            assert {name.rpartition(".")[2] for name in span_files(folder)} == {"parquet"}
            assert not (folder / ".compacting").exists()


@pytest.mark.parametrize("room", [0, 700])
def test_a_full_disk_leaves_the_run_as_it_was(out, room):
    before, files = snapshot(rolled(out)), to_compact(out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RankscopeError, match=r"cannot be compacted: .*The run is whole"):
            compact(out, files)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(out) == before and not (out / ".compacting").exists()


def test_refuses_a_changed_file_a_file_in_the_way_and_a_second_compaction(out):
    files = to_compact(rolled(out, 100))
    (out / ".compacting").mkdir()
    held = lock.acquire(out / ".compacting")
    with pytest.raises(RankscopeError, match="another rankscope is compacting"):
        compact(out, files)
    lock.release(held)

    (out / "spans.parquet").write_text("mine")
    with pytest.raises(RankscopeError, match=r"spans\.parquet: is in the way"):
        compact(out, files)
    (out / "spans.parquet").unlink()

    csv = out / "spans.csv"
    csv.write_bytes(csv.read_bytes().replace(b",990,", b",991,"))
    os.utime(csv, ns=(files[0].mtime_ns,) * 2)
    with pytest.raises(RankscopeError, match="was changed after"):
        compact(out, files)
    assert span_files(out) == ["spans.csv"]
