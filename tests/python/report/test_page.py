import itertools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from report_rows import MS, ODD_NAMES, T0, S, odd_tables, operation, span

from rankscope import open_run
from rankscope.analysis.page import build_page
from rankscope.views.page import plotly_script, render_page
from support.browser import CHROMIUM, Browser
from support.runs import fill, live_run, source_of, write_run
from support.synthetic_job import write_job

CHARTS = [
    "steps",
    "waiting",
    "breakdown",
    "ranks",
    "timeline",
    "flame",
    "bandwidth",
    "power",
    "network",
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with Browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def show(browser, cli, tmp_path):
    def open_page(run, *flags, **settings):
        file = tmp_path / "page.html"
        assert cli("report", run, "--html", file, *flags)[0] == 0
        browser.open(file, **settings)
        assert browser.errors == []
        assert browser.requests == [file.as_uri()]

    return open_page


def page_of(folder):
    with open_run(folder) as run:
        return build_page(run)


@pytest.mark.parametrize(("ranks", "slow", "steps"), [(4, 2, 20), (1024, 700, 8)])
def test_the_slow_rank_shows_at_a_glance(browser, show, tmp_path, ranks, slow, steps):
    show(write_job(tmp_path / "run", ranks=ranks, ops=3, steps=steps, slow_rank=slow))
    first = browser.texts("main > section")[0]
    assert first.split()[0] == "slow" and f"rank {slow}" in first.lower() and "0 dropped" in first
    assert (
        browser.evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(e => e.id)")
        == CHARTS
    )

    labels = browser.texts("#waiting .ytick")
    cold, hot = browser.evaluate(
        "document.getElementById('waiting').data.map(({z}) => z.map(row => Math.max(...row)))"
    )
    assert [label for label, ns in zip(labels, hot, strict=True) if ns] == [f"rank {slow}"]
    assert max(hot) > 2 * max(cold)
    assert labels[-1] == ("rank 3" if ranks == 4 else "1,009 others")
    assert f"rank {slow}" in browser.texts("#timeline .ytick")
    for chart in ("waiting", "timeline"):
        boxes = browser.evaluate(
            f"""[...document.querySelectorAll('#{chart} .ytick text')]
                .map(e => e.getBoundingClientRect()).map(box => [box.top, box.bottom])"""
        )
        assert all(above[1] <= below[0] for above, below in itertools.pairwise(boxes))
        assert chart != "waiting" or boxes[-1][1] < 900  # On the first screen.
    assert browser.texts("#steps .bartext")[0].startswith("1: ")
    assert f"rank {slow}" in browser.texts(".losses .fault")[0].lower()
    assert any("shortest_paths" in text for text in browser.texts("#flame text"))


def test_power_and_network_share_the_heat_maps_axis_and_zoom(browser, show, tmp_path):
    show(write_job(tmp_path / "run"), width=700, dark=True)
    ranges = (
        "['steps', 'waiting', 'breakdown', 'power', 'network']"
        ".map(id => document.getElementById(id).layout.xaxis.range)"
    )
    whole = browser.evaluate(ranges)
    assert whole == [whole[0]] * 5
    browser.evaluate("Plotly.relayout('power', {'xaxis.range': [100, 200]}).then(() => 0)")
    browser.wait_for(f"{ranges}.every(range => String(range) == '100,200')")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 700


def test_an_empty_run_says_what_to_do_next(browser, show, tmp_path):
    show(write_run(tmp_path / "run"))
    assert "rankscope run --" in browser.texts(".next")[0]
    assert (tmp_path / "page.html").stat().st_size < 50_000


def test_names_stay_text_in_tables_and_chart_labels(browser, show, tmp_path):
    show(write_run(tmp_path / "<i>run", **odd_tables()), "--op", "1")
    assert browser.evaluate("window.ran") is None
    assert browser.texts("main img, main a, main i, main b") == []
    assert browser.texts(".run") == ["<i>run"]
    printable = {name for name in ODD_NAMES if name.isprintable()}
    assert printable <= set(browser.texts("td.name"))
    assert ODD_NAMES[4] in browser.texts("#timeline .legendtext")
    assert ODD_NAMES[4] in browser.texts("#ranks .legendtext")
    assert browser.texts("#timeline .ytick")[0] == ODD_NAMES[4]
    assert {f"{name}:0 " for name in printable} <= set(browser.texts("#power .legendtext"))
    browser.evaluate("Plotly.Fx.hover('timeline', {xval: 0.045e3, yval: 1})")
    browser.wait_for("document.querySelector('#timeline .hovertext')")
    assert browser.texts("#timeline .hovertext")[0].startswith(ODD_NAMES[4])


def test_a_live_page_follows_its_run_and_says_when_it_cannot(browser, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/":
                with open_run(tmp_path) as run:
                    kind, body = "html", render_page(run, refresh_s=0.1, script_url="plotly.js")
            else:
                kind, body = "javascript", plotly_script()
            self.send_response(200)
            self.send_header("Content-Type", f"text/{kind}; charset=utf-8")
            self.send_header("Age", "12")
            self.end_headers()
            self.wfile.write(body.encode())

    with live_run(tmp_path) as writer, HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            browser.open(f"http://127.0.0.1:{server.server_port}/")
            assert browser.texts(".next")
            fill(writer, spans=[span("late_arrival", MS, op="1")], operations=[operation("1", MS)])
            browser.wait_for("document.querySelector('#timeline .legendtext')")
            assert browser.texts("#connection") == ["As of 12 s ago"]
            assert browser.errors == []
        finally:
            server.shutdown()
    browser.wait_for("document.getElementById('connection').textContent.includes('Not updating')")


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    def size(name, **settings):
        with open_run(write_job(tmp_path / name, **settings)) as run:
            return len(render_page(run, script_url="plotly.js"))

    assert size("more", ops=4, steps=5000) < 1.2 * size("many", ops=2, steps=1000) < 500_000


def test_the_timeline_aligns_hosts_and_states_the_bound(tmp_path):
    spans = [span("a", 10 * MS, 0, op="1"), span("a", 10 * MS, 1, T0 + 2 * S + MS, op="1")]
    sources = [{"ranks": [rank], "host": f"n{rank}"} for rank in (0, 1)]
    clocks = [
        {"source": source_of(rank), "time_ns": T0, "offset_ns": rank * 2 * S, "bound_ns": 500}
        for rank in (0, 1)
    ]
    tables = {"spans": spans, "sources": sources, "operations": [operation("1", S)]}
    timeline = page_of(write_run(tmp_path / "a", clocks=clocks, **tables)).timeline
    assert [lane.slices[0].start_ns for lane in timeline.lanes] == [0, MS]
    assert timeline.bound_ns == 500
    with open_run(write_run(tmp_path / "b", **tables)) as run:
        assert "clocks were not compared" in render_page(run, script_url="plotly.js")


def test_the_timeline_shows_what_is_still_open(tmp_path):
    pending = [{"rank": 0, "what": "scope", "name": "unpack", "op": "1", "start_ns": T0}]
    sources = [{"ranks": [0], "heartbeat_ns": T0 + 30 * S}]
    (lane,) = page_of(write_run(tmp_path, pending=pending, sources=sources)).timeline.lanes
    assert [(s.what, s.name, s.duration_ns) for s in lane.slices] == [("open", "unpack", 30 * S)]


def test_a_stall_is_charged_to_its_culprit_in_the_heat_map(tmp_path):
    comm = {"comm": "dp", "comm_id": "7", "comm_size": 3}
    members = [
        comm | {"rank": r, "comm_rank": r, "enqueued_seq": int(r != 1), "finished_seq": 0}
        for r in range(3)
    ]
    blocked = comm | {
        "what": "call",
        "kind": "barrier",
        "seq": 1,
        "start_ns": T0,
        "progress_ns": T0,
    }
    pending = [blocked | {"rank": r, "comm_rank": r, "started": 1} for r in (0, 2)]
    sources = [{"ranks": [r], "heartbeat_ns": T0 + 30 * S, "progress_ns": T0} for r in range(3)]
    tables = {"communicators": members, "pending": pending, "spans": [span("a", 1)]}
    with live_run(tmp_path, sources=sources, **tables):
        page = page_of(tmp_path)
    assert [(row.rank, row.total_ns) for row in page.waiting.rows] == [(0, 0), (1, 30 * S), (2, 0)]


def test_a_bond_is_not_drawn_beside_its_members(tmp_path):
    rows = [
        {"host": "n0", "time_ns": T0, "interface": name, "kind": kind, "rx_bytes_per_s": 5}
        for name, kind in (("eth0", "ethernet"), ("bond0", "virtual"))
    ]
    assert [line.device for line in page_of(write_run(tmp_path, nic=rows)).received.lines] == [
        "eth0"
    ]


def test_what_finished_after_the_last_heartbeat_is_not_drawn_as_open(tmp_path):
    pending = [{"rank": 0, "what": "scope", "name": "unpack", "op": "1", "start_ns": T0}]
    sources = [{"ranks": [0], "heartbeat_ns": T0 + S, "state": "silent"}]
    spans = [span("unpack", S + MS, op="1")]
    run = write_run(tmp_path, pending=pending, spans=spans, sources=sources)
    (lane,) = page_of(run).timeline.lanes
    assert [(s.what, s.name) for s in lane.slices] == [("span", "unpack")]


def test_a_culprit_with_no_rank_is_marked_in_the_timeline(tmp_path):
    opened = {"op": "1", "thread": 1, "start_ns": T0, "progress_ns": T0}
    pending = [
        opened | {"what": "compile", "name": "planner", "depth": 0},
        opened | {"what": "pass", "name": "route", "depth": 1},
        opened | {"what": "wait", "name": "program", "rank": 0},
    ]
    heard = {"heartbeat_ns": T0 + 30 * S, "progress_ns": T0}
    sources = [heard | {"role": "coordinator"}, heard | {"ranks": [0]}]
    with live_run(tmp_path, pending=pending, sources=sources):
        lanes = page_of(tmp_path).timeline.lanes
    assert [(lane.rank, lane.culprit) for lane in lanes] == [(None, True), (0, False)]
