"""What is polled costs no more as a run grows, and takes a stall for what the collector does."""

import asyncio
import contextlib
import shutil
from collections import defaultdict
from itertools import product

import pytest
from aiohttp import test_utils

from rankscope import open_run
from rankscope.analysis.metrics.totals import FolderTotals, Tally, totals_of
from rankscope.analysis.recent import explain_further
from rankscope.analysis.why import find_stall
from rankscope.model import clock_rows, windows
from rankscope.store.folder import Folder
from rankscope.store.writer import RunWriter
from rankscope.views.http.app import make_app
from support.large_hang import SECOND, write_hang
from support.runs import fill, live_run, source_of
from why.why_scenes import NOW, Hang, ranks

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


def answers(paths, *routes, **options):
    async def ask():
        app = make_app(paths, threads=1, token=None, on_loopback=True, **options)
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            return [await (await client.get(route)).text() for route in routes]

    return asyncio.run(ask())


@pytest.fixture
def rows_read(monkeypatch):
    """The rows of each stretch of a file that a query is given, of any table."""
    counts, readable = [], Folder.readable

    def counted(folder, entry, stretches, workspace):
        counts.extend(stretch.rows for stretch in stretches)
        return readable(folder, entry, stretches, workspace)

    monkeypatch.setattr(Folder, "readable", counted)
    monkeypatch.setattr(windows, "_ROWS", 100)
    monkeypatch.setattr(clock_rows, "_FEW_ROWS", 0)
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "2000")
    return counts


@contextlib.contextmanager
def deadlocked_after(path, seconds):
    """A live run of two ranks. Each has had rows in five tables every 2 s, until a minute ago."""
    hang, times = Hang(2, age=60), range(seconds + 60, 60, -2)
    for rank in (0, 1):
        hang.call([rank], "recv", seq=1, peer=1 - rank, blocked=1)
    seat = {"comm": "world", "comm_id": "id-world", "comm_size": 2, "kind": "all_reduce"}
    with RunWriter(path, sync=False, roll_bytes=4000) as writer:
        for first in range(0, len(times), 25):
            rows = defaultdict(list)
            for step, rank in product(range(first, first + 25), (0, 1)):
                at = {"source": source_of(rank), "time_ns": NOW - times[step] * SECOND}
                own = {"source": at["source"], "rank": rank, "step": step, "status": "ok"}
                own |= {"start_ns": at["time_ns"], "duration_ns": SECOND}
                call = {"start_ns": at["time_ns"] + SECOND, "comm_rank": rank, "seq": step + 1}
                rows["spans"].append(own | {"name": "work", "depth": 0})
                rows["collectives"].append(own | seat | call)
                rows["clocks"].append(at | {"offset_ns": 0, "bound_ns": 1000})
                rows["cpu"].append(at | {"cpu_ns": step})
                rows["gpu"].append(at | {"uuid": f"GPU-{rank}", "power_w": 300})
            for table, some in rows.items():
                writer.append(table, some)
            writer.flush()
        fill(writer, state="running", **hang.tables())
        yield path


def test_the_watcher_and_the_live_page_read_as_much_after_hours(tmp_path, rows_read, monkeypatch):
    monkeypatch.setattr("rankscope.store.folder.SILENT_AFTER_NS", 10**15)
    costs = []
    for seconds in (500, 2500):
        with deadlocked_after(tmp_path / str(seconds), seconds) as path:
            rows_read.clear()
            with open_run(path) as run:
                found = explain_further(run, find_stall(run), 10 * SECOND)
            costs.append([sum(rows_read)])
            rows_read.clear()
            [page] = answers([path], "/", totals=totals_of)
            costs[-1].append(sum(rows_read))
        assert ranks(found.culprits) == [0, 1]
        assert "<title>stalled" in page and '<a href="?whole">' in page
    assert all(0 < later < 1.5 * early for early, later in zip(*costs, strict=True)), costs


def test_the_live_page_links_to_that_of_the_whole_run(out, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "400")
    early = [{"rank": 0, "name": "start_up", "start_ns": 0, "duration_ns": 5}]
    with live_run(out, spans=early + spans(1, 350), sources=[{"heartbeat_ns": 350 * SECOND}]):
        live, whole = answers([out], "/", "/?whole", totals=totals_of)
    [finished] = answers([out], "/", totals=totals_of)
    assert ["start_up" in page for page in (live, whole, finished)] == [False, True, True]
    assert ["?whole" in page for page in (live, whole, finished)] == [True, False, False]


@pytest.mark.parametrize(("after_s", "stalled"), [(None, False), (3, True)])
def test_every_route_has_the_collectors_limit_for_a_stall(tmp_path, after_s, stalled):
    paths = write_hang(tmp_path, 16, 1, [3], hung_s=5)
    limit = {"stalled_after_ns": after_s and after_s * SECOND}
    why, metrics, page = answers(paths, "/why", "/metrics", "/", totals=totals_of, **limit)
    assert ('"verdict": "stalled"' in why) == ("<title>stalled" in page) == stalled
    assert f"rankscope_stalled {float(stalled)}" in metrics
