"""A run is cut into parts that hold each row once, and their digests are kept."""

import shutil
from dataclasses import dataclass

import pytest

from rankscope import open_run
from rankscope.engine import Part, digests, plan
from rankscope.errors import RankscopeError
from rankscope.model.query import records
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
