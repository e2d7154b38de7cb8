"""A job whose ranks 0-1 and 2-3 have a collector each, on hosts whose clocks disagree."""

import json
import time
from dataclasses import asdict
from itertools import product

import pytest

from rankscope import open_run
from rankscope.cli.why_watch import Watch
from rankscope.model.alignment import shifts
from rankscope.store.manifest import CollectorClock
from rankscope.store.writer import RunWriter
from support import runs
from support.runs import fill, source_of
from why.why_scenes import (
    MS,
    NOW,
    SECOND,
    START,
    Hang,
    findings,
    judge,
    lockstep,
    rank_two_by,
    ranks,
)

BASE = START - 500 * SECOND  # The first collector's clock, less its monotonic one.
LINK_NS = 30_000
HOSTS = [0, 0, 7 * SECOND, 7 * SECOND]  # How far each rank's clock is ahead of the true time.


def write(path, tables, ahead_ns, how="related", ends_ns=(NOW, NOW), state="closed"):
    """Times of `last_heard_ns` are true. The second collector's clock is `ahead_ns` of those."""
    for number, own in enumerate(([0, 1], [2, 3])):
        skew_ns, end_ns = ahead_ns * number, ends_ns[number]
        reference = f"clock{number}" if how == "apart" else "clock0"
        names = {source_of(rank) for rank in own}
        rows = {
            t: [r for r in found if r["rank"] in own]
            for t, found in tables.items()
            if t != "sources"
        }
        sources = [
            s | {"host": f"node{s['ranks'][0]}", "last_heard_ns": s["last_heard_ns"] + skew_ns + 1}
            for s in tables["sources"]
            if s["source"] in names
        ]
        clocks = []
        for rank, time_ns in product(own, (START, START + 3 * SECOND, NOW)):
            row = {"source": source_of(rank), "time_ns": time_ns + skew_ns, "bound_ns": 1000}
            row["offset_ns"] = HOSTS[rank] - skew_ns
            if how != "old":
                row |= {"reference": reference, "reference_bound_ns": LINK_NS * number}
                row["reference_ns"] = time_ns - BASE + skew_ns * (how == "apart")
            clocks.append(row)
        folder = path / f"collector-{number}"
        with RunWriter(folder, sync=False) as writer:
            fill(writer, sources=sources, clocks=clocks, state=state, **rows)
        manifest = json.loads((folder / "run.json").read_text())
        manifest |= {"writer_host": f"head{number}", "updated_ns": end_ns + skew_ns}
        if how != "old":
            at_ns = end_ns - BASE + skew_ns * (how == "apart")
            clock = CollectorClock(
                f"head{number}",
                f"clock{number}",
                reference,
                BASE,
                end_ns + skew_ns,
                at_ns,
                LINK_NS * number,
            )
            manifest |= {"clock": asdict(clock), "collectors": 2}
        (folder / "run.json").write_text(json.dumps(manifest))
    return path


def reduces(late=None):
    """Only clocks tell who a rooted call waited for."""
    tables = lockstep(late=late, kind="reduce", offsets=HOSTS)
    sources = [
        {"source": source_of(rank), "ranks": [rank], "started_ns": START + ahead_ns}
        | {"heartbeat_ns": START + 7 * SECOND + ahead_ns, "last_heard_ns": START + 7 * SECOND}
        for rank, ahead_ns in enumerate(HOSTS)
    ]
    return tables | {"sources": sources}


@pytest.mark.parametrize("ahead_ns", [7 * SECOND, -60 * SECOND, 30 * MS])
def test_arrivals_and_traces_are_in_line(tmp_path, cli, ahead_ns):
    folder = write(tmp_path / "run", reduces(rank_two_by(50)), ahead_ns)
    verdict = judge(folder)
    assert ranks(verdict.culprits) == [2] and not findings(verdict, "collector_clocks")
    awaited = findings(verdict, "awaited")[0].data
    assert awaited["waited_ns"] == pytest.approx(40 * 50 * MS, rel=0.02)
    assert awaited["clock_bound_ns"] >= LINK_NS
    with open_run(folder) as run:
        moved = shifts(run, START, START + SECOND)
    assert [moved[source_of(rank)].offset_ns for rank in range(4)] == HOSTS
    assert [moved[source_of(rank)].bound_ns for rank in (0, 2)] == [1000, 1000 + LINK_NS]
    assert cli("export", folder, "--trace", tmp_path / "trace.json")[0] == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["ts"] for event in events if event["name"] == "step"}) == 40
    assert cli("export", folder, "--parquet", tmp_path / "copy")[0] == 0
    assert judge(tmp_path / "copy") == verdict


def test_folders_that_were_exported_one_by_one_are_still_related(tmp_path, cli):
    folder = write(tmp_path / "run", reduces(rank_two_by(50)), 9 * SECOND)
    for name in ("collector-0", "collector-1"):
        assert cli("export", folder / name, "--parquet", tmp_path / "copy" / name)[0] == 0
    assert judge(tmp_path / "copy") == judge(folder)


@pytest.mark.parametrize("how", ["apart", "old"])
@pytest.mark.parametrize("ahead_ns", [-30 * MS, 60 * SECOND])
def test_no_one_is_blamed_on_clocks_that_were_never_compared(tmp_path, how, ahead_ns):
    verdict = judge(write(tmp_path, reduces(rank_two_by(50)), ahead_ns, how))
    assert (verdict.verdict, verdict.culprits) == ("inconclusive", [])
    doubt = findings(verdict, "collector_clocks")[0]
    assert doubt.ranks == [2, 3] and "collector-1 (on head1) was never compared" in doubt.text
    assert not findings(verdict, "attempts")


def ending(killed_ns=(), silent_ns=()):
    """All wait in a call. The values are how long before `NOW` each rank went."""
    hang = Hang(4, age=0.5)
    for rank, source in hang.sources.items():
        at_ns = NOW - (killed_ns or silent_ns)[rank]
        own_ns = at_ns + HOSTS[rank]
        source |= {"last_heard_ns": at_ns, "heartbeat_ns": own_ns, "progress_ns": own_ns - MS}
        source |= {"started_ns": START + HOSTS[rank], "state": "silent"}
        if killed_ns:
            source |= {"state": "died", "signal": "SIGKILL", "ended_ns": own_ns}
    return hang.tables()


@pytest.mark.parametrize("ahead_ns", [-20 * SECOND, 20 * SECOND])
def test_who_went_first_is_told_only_on_related_clocks(tmp_path, ahead_ns):
    tables = ending(killed_ns=[0, 0, 0, 2 * SECOND])
    assert ranks(judge(write(tmp_path / "related", tables, ahead_ns)).culprits) == [3]
    verdict = judge(write(tmp_path / "apart", tables, ahead_ns, "apart"))
    assert (verdict.verdict, verdict.culprits) == ("failed", [])
    assert "about the same time" not in verdict.reason


@pytest.mark.parametrize("how", ["related", "apart", "old"])
@pytest.mark.parametrize("way", ["killed_ns", "silent_ns"])
def test_a_job_that_went_all_at_once_has_no_culprit(tmp_path, how, way):
    verdict = judge(write(tmp_path, ending(**{way: [0] * 4}), -20 * SECOND, how))
    assert verdict.culprits == [] and not findings(verdict, "collector_stopped")


def judge_without_second_collector(path, hang):
    for rank in (2, 3):
        hang.fall_silent(rank, ago=100)
    for source in hang.sources.values():
        source["started_ns"] = START
    write(path, hang.tables(), 0, ends_ns=(NOW, NOW - 100 * SECOND), state="running")
    verdict = judge(path)
    assert findings(verdict, "collector_stopped")[0].ranks == [2, 3]
    assert "collector of collector-1 (on head1) stopped early" in verdict.reason
    return verdict.verdict, ranks(verdict.culprits)


def test_a_collectors_death_is_no_failure_of_the_job(tmp_path):
    hang = Hang(4, age=0.01)
    hang.call([0, 1], seq=9)
    assert judge_without_second_collector(tmp_path, hang) == ("inconclusive", [])


@pytest.mark.parametrize(("waiters", "culprits"), [([0], [1]), ([0, 1], [])])
def test_only_ranks_that_are_heard_are_blamed_for_a_stall(tmp_path, waiters, culprits):
    hang = Hang(4)
    hang.call(waiters, seq=9)
    hang.open(1, "scope", "load")
    assert judge_without_second_collector(tmp_path, hang) == ("stalled", culprits)


def test_ranks_whose_collector_died_before_it_heard_them_are_not_blamed(tmp_path):
    hang = Hang(4)
    hang.call([0, 1], seq=9)
    del hang.sources[2], hang.sources[3]
    for seconds, culprits in ((0, [2, 3]), (100, [])):
        ends_ns = (NOW, NOW - seconds * SECOND)
        path = write(tmp_path / f"{seconds}", hang.tables(), 0, ends_ns=ends_ns, state="running")
        verdict = judge(path)
        assert (verdict.verdict, ranks(verdict.culprits)) == ("stalled", culprits)


def test_a_crash_may_follow_from_the_loss_of_a_collectors_node(tmp_path):
    hang = Hang(4, age=0.01)
    hang.sources[0] |= {"state": "died", "signal": "SIGABRT", "ended_ns": NOW}
    assert judge_without_second_collector(tmp_path, hang) == ("failed", [])


def test_some_of_the_folders_do_not_answer_for_the_job(tmp_path, cli):
    hang = Hang(4)
    hang.call([0, 1, 2], seq=9)
    hang.open(3, "scope", "load")
    hung = write(tmp_path / "hung", hang.tables(), 0, state="running")
    assert ranks(judge(hung).culprits) == [3]
    verdict = judge(hung / "collector-0")
    assert (verdict.verdict, verdict.culprits) == ("stalled", [])
    assert "only part of the job, which had 1 more collector" in verdict.reason
    assert cli("export", hung / "collector-0", "--parquet", tmp_path / "copy")[0] == 0
    assert judge(tmp_path / "copy") == verdict
    slow = write(tmp_path / "slow", reduces(rank_two_by(50)), 0)
    assert judge(slow / "collector-0").verdict == "inconclusive"


def test_watch_tells_each_stall_and_its_end_once(tmp_path, capsys):
    folders = [tmp_path / "a", tmp_path / "b"]
    watch = Watch(folders, 10 * SECOND, as_json=True)
    for seq, age in ((7, 1), (7, 30), (7, 32), (8, 1), (8, 2), (9, 30), (11, 30)):
        hang = Hang(4, age)
        hang.open(3, "scope", "load")
        hang.call([0, 1, 2], seq=seq)
        halves = [{}, {}]
        for table, rows in hang.tables().items():
            for row in rows:
                if table == "sources":
                    row["last_heard_ns"] = time.time_ns() + 600 * SECOND
                halves[row.get("ranks", [row.get("rank")])[0] // 2].setdefault(table, []).append(
                    row
                )
        with runs.live_run(folders[0], **halves[0]), runs.live_run(folders[1], **halves[1]):
            watch.look()
    events = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [event["event"] for event in events] == ["stalled", "resumed", "stalled", "stalled"]
    assert {party["rank"] for event in events for party in event.get("culprits", [])} == {3}


def test_watching_a_finished_run_gives_its_verdict(tmp_path, cli):
    folder = write(tmp_path, reduces(rank_two_by(50)), 0)
    status, out, _ = cli("why", folder, "--watch", "--check")
    assert status == 1 and out.endswith(cli("why", folder)[1])
