"""Under `--keep`, digests outlive their rows, and an answer says what it rests on."""

import json
import shutil
from dataclasses import replace

import pytest

from rankscope import open_run
from rankscope.analysis.report import build_report
from rankscope.store import expiry
from rankscope.store.writer import RunWriter
from rankscope.upkeep.work import Digester, finish
from support.runs import fill, source_of, write_run
from why.training import Training
from why.why_scenes import MS, START, findings, judge, ranks

KEEP = 100_000  # About a quarter of 300 steps.


def end_of(row):
    return row["start_ns"] + row["duration_ns"]


def slices(job, count):
    """The job's rows, in the order in which they end."""
    rows = [(name, row) for name, table in job.tables().items() for row in table]
    rows.sort(key=lambda item: end_of(item[1]))
    for number in range(count):
        some = rows[number * len(rows) // count : (number + 1) * len(rows) // count]
        yield {name: [row for table, row in some if table == name] for name in job.tables()}


def collect(path, job, rounds=5, sources=(), between=lambda writer, number: None):
    """As a collector would, with a round of upkeep after every few commits."""
    digester = Digester([path], threads=1)
    with RunWriter(path, keep_bytes=KEEP, wait_for_digests=True, sync=False) as writer:
        for number, tables in enumerate(slices(job, 6 * rounds), 1):
            fill(writer, state="running", sources=sources, **tables)
            if number % 6 == 0:
                digester.catch_up()
                between(writer, number // 6)
        for name in writer.sources:
            writer.source(name).state = "closed"
    finish([path], compact=False, warn=pytest.fail)
    return path


def report_of(path, **window):
    with open_run(path, threads=1, **window) as run:
        return build_report(run)


def in_the_answer(report):
    return sum(row.time.count for row in (*report.spans, *report.collectives))


def size_of(path):
    return sum(file.stat().st_size for file in path.glob("*.csv") if file.name[:5] != "sourc")


@pytest.fixture(autouse=True, scope="module")
def small_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rankscope.engine.settling._LEAST_ROWS", 100)
        patch.setattr("rankscope.engine.settling._HURRIED_NS", 100 * MS)
        yield


@pytest.fixture(scope="module")
def episode(tmp_path_factory, small_parts):
    """Rank 1 was late for a while, and all those rows have expired."""
    job = Training(steps=300, compute=lambda r, s: 90 * (r == 1 and 30 <= s < 90))
    return job, collect(tmp_path_factory.mktemp("episode") / "run", job)


@pytest.fixture
def copy(episode, tmp_path):
    return shutil.copytree(episode[1], tmp_path / "copy")


def test_a_report_counts_every_row_and_says_which_are_summarised(episode):
    job, path = episode
    report = report_of(path)
    status, coverage = report.status, report.coverage
    assert size_of(path) <= KEEP
    assert in_the_answer(report) == status.recorded == 3600
    assert (coverage.summarised_rows, coverage.left_out_rows) == (status.expired, 0)
    assert (report.start_ns, coverage.from_ns) == (START, START)
    assert START + job.wall_ns / 2 < coverage.to_ns < START + job.wall_ns


def test_why_finds_what_only_expired_rows_showed(episode):
    job, path = episode
    with open_run(path) as run:
        assert run.sql("SELECT min(step) FROM collectives")[0][0].as_py() > 90
    verdict = judge(path)
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow", [1])
    assert verdict.lost.share == pytest.approx(job.true_share(), abs=0.02)
    assert findings(verdict, "summarised")
    assert not findings(verdict, "left_out") + findings(verdict, "expired_seams")


def test_text_json_and_page_all_say_so(episode, cli, tmp_path):
    path, page = episode[1], tmp_path / "page.html"
    report = json.loads(cli("report", path, "--json", "--html", page)[1])
    words = f"Summarised: {report['status']['expired']:,} rows from"
    assert report["coverage"]["summarised_rows"] == report["status"]["expired"]
    assert words in cli("why", path)[1]
    assert words in cli("report", path)[1]
    assert words in page.read_text().partition('id="evidence"')[0]


def test_other_options_leave_the_expired_rows_out_and_say_so(copy):
    verdict = judge(copy, expect=["load"])
    [found] = findings(verdict, "left_out")
    assert "only for the default options" in found.text
    assert found.data["left_out_rows"] == report_of(copy).status.expired
    assert verdict.reason.endswith("Some rows expired unjudged.")
    assert ranks(judge(copy).culprits) == [1]  # That answer's digests displaced none.


@pytest.mark.parametrize("harm", ["one is damaged", "all are deleted"])
def test_rows_whose_digest_is_gone_are_counted_as_left_out(copy, harm):
    if harm == "one is damaged":
        [first] = (copy / "digests").glob("report.none.*")
        first.write_bytes(first.read_bytes().replace(b"1", b"2"))
    else:
        shutil.rmtree(copy / "digests")
    report = report_of(copy)
    assert 0 < report.coverage.left_out_rows == 3600 - in_the_answer(report)
    assert (report.coverage.summarised_rows > 0) == (harm == "one is damaged")


def test_a_window_uses_the_digests_within_it(episode):
    job, path = episode
    assert report_of(path, last_ns=500 * MS).coverage is None
    since_ns = START + job.wall_ns // 10
    report = report_of(path, since_ns=since_ns)
    wanted = sum(end_of(row) >= since_ns for rows in job.tables().values() for row in rows)
    assert (report.coverage.at_most, report.coverage.summarised_rows > 0) == (True, True)
    assert 0 < wanted - in_the_answer(report) <= report.coverage.left_out_rows


def test_a_parquet_copy_takes_the_digests_along(episode, cli, tmp_path):
    cli("export", episode[1], "--parquet", tmp_path / "parquet")
    report, original = report_of(tmp_path / "parquet"), report_of(episode[1])
    assert replace(report, status=None) == replace(original, status=None)


def test_a_long_pause_that_a_cut_goes_through_outlives_its_rows(tmp_path):
    job = Training(steps=300, load=lambda r, s: 60_000 * (r == 3 and s == 119))
    path = collect(tmp_path / "run", job)
    assert list(path.glob("digests/seam.*"))
    [loss] = judge(path).losses
    assert (loss.pattern, loss.ranks, loss.ns) == ("pauses", [3], pytest.approx(60e9, rel=0.01))

    for file in path.glob("digests/seam.*"):
        file.unlink()
    verdict = judge(path)
    assert verdict.verdict == "inconclusive"
    assert findings(verdict, "expired_seams")[0].data["ns"] == pytest.approx(60e9, rel=0.01)


def test_parts_that_are_judged_together_outlive_their_rows(tmp_path):
    job = Training(16, steps=80, load=lambda rank, _: 25 * (rank == 2))
    verdict = judge(collect(tmp_path / "run", job))
    assert list(tmp_path.glob("run/digests/why.*.aside.*"))
    assert (verdict.verdict, ranks(verdict.culprits)) == ("slow", [2])
    assert findings(verdict, "steps")[0].data["steps"] > 70


def test_rows_that_come_after_their_part_has_expired_are_left_out(tmp_path):
    def late(writer, number):
        if number == 3:
            fill(writer, state="running", spans=[{"rank": 0, "start_ns": START, "duration_ns": 1}])

    report = report_of(collect(tmp_path / "run", Training(steps=200), 3, between=late))
    assert report.coverage.left_out_rows == report.status.recorded - in_the_answer(report) == 1


def test_each_attempt_keeps_its_verdict(tmp_path):
    first = Training(steps=150, load=lambda rank, _: 25 * (rank == 2))
    second, later_ns = Training(steps=150), 100 * 10**9
    for rows in second.tables().values():
        for row in rows:
            row |= {"start_ns": row["start_ns"] + later_ns, "source": source_of(row["rank"] + 8)}
    for attempt, job in enumerate((first, second)):
        began_ns = START + attempt * later_ns
        times = {"started_ns": began_ns, "ended_ns": began_ns + job.wall_ns, "attempt": attempt}
        sources = [{"source": source_of(r + 8 * attempt), "ranks": [r], **times} for r in range(4)]
        path = collect(tmp_path / "run", job, 2, sources)
    verdicts = [judge(path, attempt=0), judge(path)]
    assert [(v.verdict, ranks(v.culprits)) for v in verdicts] == [("slow", [2]), ("healthy", [])]
    assert [bool(findings(v, "left_out")) for v in verdicts] == [False, False]


def test_files_wait_for_digests_only_up_to_the_grace(tmp_path, monkeypatch):
    monkeypatch.setattr(expiry, "GRACE_BYTES", KEEP)
    with RunWriter(tmp_path, keep_bytes=KEEP, wait_for_digests=True, sync=False) as writer:
        for tables in slices(Training(steps=300), 30):
            fill(writer, **tables)
        assert 1.5 * KEEP < size_of(tmp_path) <= 2 * KEEP
    report = report_of(tmp_path)
    assert report.coverage.left_out_rows == report.status.expired > 0


def test_a_window_counts_a_rare_wait_from_its_last_row_though_that_has_expired(tmp_path):
    wait = {"rank": 0, "name": "lock", "kind": "wait", "max_ns": 500 * MS, "errors": 0}
    waits = {1: {"calls": 1000, "total_ns": 9000 * MS}, 29: {"calls": 1001, "total_ns": 9001 * MS}}
    digester = Digester([tmp_path], threads=1)
    with RunWriter(tmp_path, keep_bytes=60_000, wait_for_digests=True, sync=False) as writer:
        for second in range(30):
            at = {"rank": 0, "kind": "counter", "time_ns": START + second * 1000 * MS}
            rows = [at | {"name": f"c{n}", "time_ns": at["time_ns"] + n * MS} for n in range(100)]
            rows += [at | wait | waits[second]] if second in waits else []
            fill(writer, state="running", counters=rows)
            if second % 6 == 5:
                digester.catch_up()
    finish([tmp_path], compact=False, warn=pytest.fail)
    with open_run(tmp_path) as run:
        assert run.sql("FROM counters WHERE kind = 'wait'").num_rows == 1
    [found] = report_of(tmp_path, last_ns=2000 * MS).waits
    assert (found.calls, found.total_ns) == (1, MS)


def test_a_window_and_the_whole_run_share_no_digest_of_unfinished_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "700")
    job = Training(steps=100)
    cut_short = {"name": "lost", "start_ns": START, "duration_ns": MS, "status": "unfinished"}
    job.spans.insert(0, {"rank": 0, **cut_short})
    write_run(tmp_path, **job.tables())
    for since_ns in (START + 100 * MS, None, START + 100 * MS):
        names = {span.name for span in report_of(tmp_path, since_ns=since_ns).spans}
        assert ("lost" in names) == (since_ns is None)
