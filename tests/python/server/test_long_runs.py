"""What is polled costs no more as a run grows, and takes a stall for what the collector does."""

import asyncio
import shutil

import pytest
from aiohttp import test_utils

from rankscope import open_run
from rankscope.analysis.metrics.totals import FolderTotals, Tally, totals_of
from rankscope.analysis.recent import explain_further, recent
from rankscope.analysis.why import find_stall
from rankscope.engine import Part, plan
from rankscope.store.writer import RunWriter
from rankscope.views.http.app import make_app
from support.large_hang import SECOND, write_hang
from support.runs import fill, live_run

pytestmark = pytest.mark.untimed


def spans(first, count):
    rows = [{"rank": 0, "name": "=step\n", "duration_ns": 5} for _ in range(count)]
    return [row | {"start_ns": n * SECOND} for n, row in enumerate(rows, first)]


def counted(follow, path):
    with open_run(path) as run:
        histogram = follow(run).histograms["spans"]
    return {name: histogram.counts[slot].sum() for (name, _), slot in histogram.slots.items()}


def test_a_scrape_of_a_live_folder_reads_only_the_new_rows(out, monkeypatch, cli):
    read, add, follow = [], Tally.add, FolderTotals()
    monkeypatch.setattr(Tally, "add", lambda *args: (read.append(len(args[2])), add(*args)))
    with RunWriter(out, sync=False, roll_bytes=4000) as writer:
        for commit in range(10):
            fill(writer, spans=spans(30 * commit, 30))
            assert counted(follow, out) == {"=step\n": 30 * (commit + 1)}
        fill(writer, spans=spans(300, 7))
    assert cli("compact", out)[0] == 0  # It has read a part of a file that is now Parquet.
    assert counted(follow, out) == {"=step\n": 307} and sum(read) == 307
    assert counted(totals_of, out) == {"=step\n": 307}

    shutil.rmtree(out)
    with live_run(out, spans=spans(1000, 400)):
        assert counted(follow, out) == {"=step\n": 400}


def test_the_recent_stretch_is_one_part_however_long_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "2000")
    for steps, narrowed in ((5, False), (60, True)):
        with open_run(*write_hang(tmp_path / str(steps), 16, 1, [3], steps=steps)) as run:
            with recent(run) as stretch:
                rows = sum(stretch.table(name).num_rows for name in ("spans", "collectives"))
                assert (stretch.since_ns is not None, plan(stretch)) == (narrowed, [Part()])
            assert 300 < rows < 1500
            stall = find_stall(run)
            assert explain_further(run, stall, 10 * SECOND) == stall


@pytest.mark.parametrize(("after_s", "stalled"), [(None, False), (3, True)])
def test_every_route_has_the_collectors_limit_for_a_stall(tmp_path, after_s, stalled):
    paths = write_hang(tmp_path, 16, 1, [3], hung_s=5)

    async def answers():
        limit = {"stalled_after_ns": after_s and after_s * SECOND}
        app = make_app(paths, totals=totals_of, threads=1, token=None, on_loopback=True, **limit)
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            return [await (await client.get(route)).text() for route in ("/why", "/metrics")]

    why, metrics = asyncio.run(answers())
    assert ('"verdict": "stalled"' in why) == stalled
    assert f"rankscope_stalled {float(stalled)}" in metrics
