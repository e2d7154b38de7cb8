"""A window or a part reads only the blocks that it needs, and has the same rows as without them."""

import json
import os
import random
import shutil
import tempfile

import pytest

from rankscope import RankscopeError, open_run
from rankscope.store import blocks, database, parquet, slices
from rankscope.store.compaction.folder import compact, to_compact
from rankscope.store.writer import RunWriter

SECOND = 10**9


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    monkeypatch.setattr(parquet, "_ROW_GROUP_ROWS", 50)
    monkeypatch.setattr(database, "_BATCH_ROWS", 50)
    monkeypatch.setattr(slices, "_SLICE_BYTES", 1000)
    monkeypatch.setattr(slices, "_AT_ONCE_BYTES", 5000)


def span(step, **more):
    row = {"source": "a", "step": step, "name": "work", "status": "ok"}
    return row | {"start_ns": step * SECOND, "duration_ns": SECOND // 2} | more


def grow(writer, steps):
    for first in steps[::25]:
        writer.append("spans", [span(step) for step in range(first, first + 25)])
        writer.commit()


def steps_of(run):
    """Read both ways."""
    steps = sorted(run.table("spans")["step"].to_pylist())
    portions = [run.sql(query)["step"].to_pylist() for query in run.portions("spans", ["step"])]
    assert sorted(step for portion in portions for step in portion) == steps
    return steps


def rows_read(run):
    return sum(piece.rows for piece in run.pieces())


def untidy_rows():
    """Late, long, unfinished and timeless rows, and text with line breaks."""
    rng, rows = random.Random(1), []
    oddities = [
        {"start_ns": 3 * SECOND},
        {"duration_ns": 150 * SECOND},
        {"duration_ns": None, "status": "unfinished"},
        {"duration_ns": None},
        {"start_ns": None},
        {"start_ns": 2**63 - 1},
        {"name": '=a\n"b",é'},
    ]
    for step in range(600):
        rows.append(span(step, **(rng.choice(oddities) if rng.random() < 0.05 else {})))
    return rows


def is_wanted(row, since=None, until=None, after=None, through=None):
    if row["start_ns"] is None:
        return through is None
    start = row["start_ns"]
    end = start + (row["duration_ns"] or 0)
    if (since is not None and end < since) or (until is not None and start > until):
        return False
    if row["status"] == "unfinished":
        return through is None
    return (after is None or end > after) and (through is None or end <= through)


def compacted(path):
    compact(path, to_compact(path))


def exported(path):
    original = path.rename(path.with_name("original"))
    with open_run(original) as run:
        parquet.write_parquet(run, path)


def saved_again(path):
    for file in path.glob("spans*.csv"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))


def index_damaged(path):
    first, second, *_ = sorted((path / "index").iterdir())
    first.write_bytes(bytes(first.stat().st_size))
    os.truncate(second, 70)


def index_deleted(path):
    shutil.rmtree(path / "index")


@pytest.mark.parametrize(
    "change", [None, compacted, exported, saved_again, index_damaged, index_deleted]
)
def test_windows_and_parts_have_exactly_their_rows(tmp_path, change):
    rows, path = untidy_rows(), tmp_path / "run"
    with RunWriter(path, sync=False, roll_bytes=12_000) as writer:
        for first, end in zip([0, 3, 5, 200, 204, 420], [3, 5, 200, 204, 420, 600], strict=True):
            writer.append("spans", rows[first:end])
            writer.commit()
    if change:
        change(path)

    def expected(*times):
        return [row["step"] for row in rows if is_wanted(row, *times)]

    edge = 250 * SECOND + SECOND // 2
    for since, until in [(None, None), (edge, None), (100 * SECOND, 300 * SECOND)]:
        with open_run(path, since_ns=since, until_ns=until, threads=1) as run:
            assert steps_of(run) == expected(since, until)
            for after, through in [(None, 4 * SECOND), (4 * SECOND, edge), (edge, None)]:
                with run.part(after, through) as part:
                    assert steps_of(part) == expected(since, until, after, through)


@pytest.mark.parametrize("change", [None, compacted, exported])
def test_a_window_reads_little_of_a_large_file(tmp_path, change):
    with RunWriter(tmp_path / "run", sync=False) as writer:
        writer.append("spans", [span(step) for step in range(1000)])
    if change:
        change(tmp_path / "run")
    with open_run(tmp_path / "run", since_ns=500 * SECOND, until_ns=519 * SECOND) as run:
        assert steps_of(run) == list(range(500, 520))
        assert rows_read(run) <= 100


def test_a_live_window_copies_only_its_blocks_and_a_part_leaves_none(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with RunWriter(tmp_path / "run", sync=False) as writer:
        grow(writer, range(500))
        with open_run(tmp_path / "run") as run:
            grow(writer, range(500, 525))
            with run.since(490 * SECOND) as tail:
                assert steps_of(tail) == list(range(490, 500))
                (copy,) = scratch.rglob("*.csv")
                assert copy.stat().st_size < (tmp_path / "run/spans.csv").stat().st_size / 10
            assert not list(scratch.iterdir())


def test_the_pieces_of_an_earlier_part_outlast_growth_the_jobs_end_and_compaction(tmp_path):
    def pieces():
        with open_run(tmp_path) as run:
            cuts = [(None, 60 * SECOND), (60 * SECOND, 199 * SECOND)]
            return [run.part(*cut).pieces() for cut in cuts]

    with RunWriter(tmp_path, sync=False, roll_bytes=8000) as writer:
        writer.append("operations", [span(70)])
        grow(writer, range(200))
        before = pieces()
        writer.append("operations", [span(0, duration_ns=400 * SECOND)])
        writer.append("spans", [span(1, duration_ns=None, status="unfinished")])
        grow(writer, range(200, 400))
        writer.append("spans", [span(0, duration_ns=400 * SECOND)])
    assert all(before) and pieces() == before
    compacted(tmp_path)
    assert pieces() == before
    with open_run(tmp_path) as run, run.part(390 * SECOND, None) as last:
        assert steps_of(last) == [0, 1, *range(390, 400)]
        assert rows_read(last) < 60


def test_a_reader_goes_on_in_the_parquet_file_that_took_its_files_place(tmp_path):
    with RunWriter(tmp_path, sync=False) as writer:
        grow(writer, range(100))
        run = open_run(tmp_path, since_ns=80 * SECOND)
        grow(writer, range(100, 200))
    compacted(tmp_path)
    assert steps_of(run) == list(range(80, 100))


def test_a_last_part_with_unfinished_rows_all_over_a_parquet_file(tmp_path):
    stuck = {"duration_ns": None, "status": "unfinished"}
    with RunWriter(tmp_path, sync=False) as writer:
        writer.append("spans", [span(n, **(stuck if n % 40 == 0 else {})) for n in range(4000)])
    compacted(tmp_path)
    with open_run(tmp_path) as run, run.part(3999 * SECOND, None) as last:
        assert steps_of(last) == [*range(0, 4000, 40), 3999]


def test_the_index_goes_on_after_a_crash_and_after_a_version_without_one(tmp_path):
    writer = RunWriter(tmp_path, sync=False)
    grow(writer, range(100))
    writer.append("spans", [span(step) for step in range(5000, 5100)])
    writer.flush()
    writer.abandon()
    with RunWriter(tmp_path, sync=False) as writer:
        grow(writer, range(100, 200))
    with open_run(tmp_path, since_ns=95 * SECOND, until_ns=104 * SECOND) as run:
        assert steps_of(run) == list(range(95, 105)) and rows_read(run) <= 50

    manifest = json.loads((tmp_path / "run.json").read_text())
    for entry in manifest["files"]:
        for key in ("extent", "blocks", "blocks_crc32", "last_block"):
            del entry[key]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with RunWriter(tmp_path, sync=False) as writer:
        grow(writer, range(200, 300))
    with open_run(tmp_path) as run:
        assert steps_of(run.since(195 * SECOND)) == list(range(195, 300))
        assert rows_read(run.since(290 * SECOND)) <= 25


def test_run_json_does_not_grow_with_a_files_blocks(tmp_path):
    with RunWriter(tmp_path, sync=False) as writer:
        grow(writer, range(100))
        size = (tmp_path / "run.json").stat().st_size
        writer.append("spans", [span(step) for step in range(100, 5000)])
        writer.commit()
        assert (tmp_path / "run.json").stat().st_size < size + 50


def test_an_index_that_cannot_be_written_costs_no_row(tmp_path):
    with RunWriter(tmp_path, sync=False) as writer:
        (tmp_path / "index").touch()
        grow(writer, range(100))
    assert steps_of(open_run(tmp_path, last_ns=5 * SECOND)) == list(range(94, 100))


def test_an_index_expires_with_its_file(tmp_path):
    with RunWriter(tmp_path, sync=False, keep_bytes=20_000) as writer:
        grow(writer, range(1000))
    kept = {path.stem for path in tmp_path.glob("spans*.csv")}
    assert "spans" not in kept and {path.stem for path in tmp_path.glob("index/*")} <= kept


def test_a_file_that_has_expired_is_not_called_lost(tmp_path):
    with RunWriter(tmp_path, sync=False, roll_bytes=1) as writer:
        grow(writer, range(50))
    with open_run(tmp_path) as run:
        RunWriter(tmp_path, sync=False, keep_bytes=100).close()
        with pytest.raises(RankscopeError, match=r"spans\.csv: has expired under --keep"):
            run.table("spans")


def test_of_many_files_each_is_checked_when_it_is_needed(tmp_path, cli):
    with RunWriter(tmp_path, sync=False, roll_bytes=1) as writer:
        for step in range(300):
            writer.append("spans", [span(step)])
        writer.commit()
        descriptors = len(os.listdir("/proc/self/fd"))
        with open_run(tmp_path) as run:
            assert run.live and len(os.listdir("/proc/self/fd")) <= descriptors
    changed = tmp_path / "spans.7.csv"
    changed.write_text(changed.read_text().replace("work", "play"))
    with open_run(tmp_path) as run:
        assert steps_of(run.since(298 * SECOND)) == [298, 299]
        with pytest.raises(RankscopeError, match=r"spans\.7\.csv: was changed"):
            run.table("spans")
        changed.write_bytes(changed.read_bytes().replace(b"play", b"work").replace(b"\n", b"\r\n"))
        assert steps_of(run) == list(range(300))
    changed.write_text("")
    assert "spans.7.csv: was changed" in cli("status", tmp_path)[2]
    changed.unlink()
    with pytest.raises(RankscopeError, match=r"spans\.7\.csv: is missing"):
        open_run(tmp_path)


def test_a_file_that_is_checked_late_may_have_been_added_to(tmp_path, monkeypatch):
    monkeypatch.setattr("rankscope.store.run.CHECKED_AT_ONCE_BYTES", 0)
    with RunWriter(tmp_path, sync=False) as writer:
        grow(writer, range(25))
    run = open_run(tmp_path)
    with RunWriter(tmp_path, sync=False) as writer:
        grow(writer, range(25, 50))
    assert steps_of(run) == list(range(25))
