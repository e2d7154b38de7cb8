"""A run is cut into parts that hold each row once, and their digests are kept."""

import os
import shutil
import threading
from contextlib import closing
from dataclasses import dataclass

import pytest

from rankscope import open_run
from rankscope.engine import Part, digests, plan
from rankscope.errors import RankscopeError
from rankscope.model.calls import load_calls
from rankscope.model.query import records
from rankscope.store.writer import RunWriter
from support.runs import fill, source_of
from support.synthetic_job import write_job

computed = []


@dataclass(frozen=True)
class Count:
    name = "count"
    result = int
    relation: str

    def digest(self, tables):
        computed.append(tables.part)
        return records(tables.run, f"SELECT count(*) AS n FROM model.{self.relation}")[0]["n"]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "600")
    computed.clear()
    return write_job(tmp_path / "run")


def counts(path):
    with open_run(path) as run:
        return [found for _, found in digests(run, [Count("calls"), Count("spans")])]


def test_each_row_is_in_one_part(job):
    found = counts(job)
    assert len(found) > 2
    assert [sum(column) for column in zip(*found, strict=True)] == [800, 800]


def test_a_second_answer_reads_no_rows(job):
    first = counts(job)
    computed.clear()
    assert (counts(job), computed) == (first, [])


def test_digests_are_only_a_cache(job):
    first = counts(job)
    for path in (job / "digests").iterdir():
        path.write_text("{")
    assert counts(job) == first
    shutil.rmtree(job / "digests")
    (job / "digests").touch()  # Nothing can be kept.
    assert counts(job) == first


def test_a_small_run_is_one_part_and_keeps_nothing(job, monkeypatch):
    monkeypatch.delenv("RANKSCOPE_PART_ROWS")
    with open_run(job) as run:
        assert plan(run) == [Part()]
    assert counts(job) == [[800, 800]]
    assert not (job / "digests").exists()


def test_a_bad_size_is_refused(job, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "5M")
    with pytest.raises(RankscopeError, match="RANKSCOPE_PART_ROWS is '5M'"):
        counts(job)


def test_as_a_run_grows_only_its_new_parts_are_read_and_old_digests_go(out, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "100")
    monkeypatch.setattr("rankscope.store.blocks._BLOCK_NS", 0)
    computed.clear()
    with RunWriter(out, sync=False, roll_bytes=10_000) as writer:
        for turn in range(8):
            # A process joins in each turn, and each in turn begins to drop rows.
            began_ns = (1 << 60) + turn * 10**11
            sources = [{"ranks": [turn], "started_ns": began_ns, "dropped": {"ring_full": 1}}]
            writer.source(source_of(turn // 2)).dropped = {"ring_full": 1 + turn}
            for first in range(0, 100, 20):
                times = (began_ns + n * 10**9 for n in range(first, first + 20))
                spans = [{"rank": turn, "start_ns": ns, "duration_ns": 1} for ns in times]
                fill(writer, state="running", sources=sources, spans=spans)
            with open_run(out) as run:
                found = dict(digests(run, [Count("spans")]))
            assert sum(count for [count] in found.values()) == 100 * (turn + 1)
    closed = [part for part in computed if part.through_ns is not None]
    assert closed == list(found)[:-1]
    assert len(os.listdir(out / "digests")) == len(found) > 8


def test_digests_are_as_readable_as_the_run(job):
    job.chmod(0o750)
    (job / "run.json").chmod(0o640)
    before = os.umask(0o077)
    try:
        counts(job)
    finally:
        os.umask(before)
    assert (job / "digests").stat().st_mode & 0o777 == 0o750
    assert {path.stat().st_mode & 0o777 for path in (job / "digests").iterdir()} == {0o640}


@dataclass(frozen=True)
class CountLoaded:
    name = "loaded"
    result = int

    def digest(self, tables):
        return records(tables.run, f"SELECT count(*) AS n FROM {tables.calls}")[0]["n"]


@pytest.mark.parametrize("threads", [1, 2])
def test_the_next_calls_are_parsed_ahead_where_there_is_a_core_for_it(job, monkeypatch, threads):
    parsers = []

    def load(run):
        parsers.append(threading.current_thread())
        return load_calls(run)

    monkeypatch.setattr("rankscope.engine.tables.load_calls", load)
    with open_run(job, threads=threads) as run:
        parts = plan(run)
        found = [calls for _, [calls] in digests(run, [CountLoaded()])]
    assert found == [calls for calls, _ in counts(job)]
    ahead = [parser is not threading.current_thread() for parser in parsers]
    assert ahead == [False] + [threads > 1] * (len(parts) - 1)


def test_an_answer_that_is_given_up_leaves_nothing_behind(job, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    with open_run(job, threads=2) as run:
        with closing(digests(run, [CountLoaded()])) as found:
            next(found)
        assert not list((tmp_path / "tmp").rglob("collectives*"))
