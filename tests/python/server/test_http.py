import asyncio
import base64
import json
import os
import signal
import socket
import threading
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from aiohttp import test_utils

from rankscope import RankscopeError
from rankscope.views.http import access
from rankscope.views.http.answers import Answers, BusyError
from rankscope.views.http.app import make_app
from rankscope.views.http.service import HttpService
from support import wire
from support.collecting import RANKSCOPE, environment, rankscope, wait_until
from support.http_client import get, scrape
from support.runs import fill, live_run, write_run
from support.synthetic_job import write_job

SERVING = r"serving (http://\S+)\n"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path = tmp_path_factory.mktemp("http") / "job"
    write_job(path, ops=5, slow_rank=2)
    return path


@pytest.fixture(scope="module")
def url(job):
    with closing(HttpService([job], "0", token=None, warn=pytest.fail)) as service:
        yield service.url


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(word) for task in tasks for word in (task / "children").read_text().split()]


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


@pytest.mark.parametrize("route", ["status", "why"])
def test_an_answer_is_the_commands(url, job, route):
    reply = get(url, f"/{route}")
    assert reply.json == {"age_s": 0, **json.loads(rankscope(route, job, "--json").stdout)}
    assert reply.headers["Age"] == "0"


def test_a_later_scrape_has_the_share_that_why_finds_lost(url):
    share = get(url, "/why").json["lost"]["share"]
    wait_until(lambda: scrape(url).values("lost_ratio"))
    samples = scrape(url)
    assert samples.values("lost_ratio") == [share] and share > 0.1
    assert samples.values("lost_age_seconds") == [0]


def test_a_lost_share_that_is_unknown_has_no_series(out):
    write_run(out, spans=[{"rank": 0}])
    with closing(HttpService([out], "0", token=None, warn=pytest.fail)) as service:
        scrape(service.url)
        assert get(service.url, "/why").json["lost"] is None  # It was in the same queue, behind.
        assert scrape(service.url).values("lost_ratio") == []


def test_the_page_leads_with_the_verdict_and_has_its_script(url):
    page = get(url, "/")
    assert page.headers.get_content_type() == "text/html"
    assert b"Rank 2" in page.body
    assert b'src="plotly.js"' in page.body
    script = get(url, "/plotly.js")
    assert script.headers.get_content_type() == "text/javascript"
    assert b"Plotly" in script.body


def test_reports_come_in_pages(url):
    ops, path = [], "/reports?limit=2"
    while path:
        page = get(url, path).json
        assert page["total"] == 5
        ops += [report["op"] for report in page["reports"]]
        path = page["next"]
    assert len(ops) == len(set(ops)) == 5
    assert get(url, "/reports?offset=5").json["reports"] == []
    assert get(url, f"/reports/{ops[3]}").json == {
        "age_s": 0,
        **get(url, "/reports").json["reports"][3],
    }


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/reports?limit=0", 400),
        ("/reports?limit=201", 400),
        ("/reports?limit=ten", 400),
        ("/reports?offset=-1", 400),
        ("/reports?offset=1&offset=2", 400),
        ("/reports?page=2", 400),
        ("/why?last=5m", 400),
        ("/reports/not-an-id", 400),
        ("/reports/1'%20OR%20'1", 400),
        ("/reports/18446744073709551616", 400),
        ("/reports/18446744073709551615", 404),
        ("/reports/5DCA5799-64b3-4712-9e18-a66ff2024149", 404),
        ("/run.json", 404),
        ("/../run.json", 404),
    ],
)
def test_errors_are_json(url, path, status):
    reply = get(url, path)
    assert reply.status == status
    assert list(reply.json) == ["error"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_it_is_read_only(url, method):
    reply = get(url, "/reports", method)
    assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD")
    assert "read-only" in reply.json["error"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("127.0.0.1", 200),
        ("[::1]:80", 200),
        ("rebound.example:8080", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
        ("", 403),
    ],
)
def test_the_host_header_is_checked(url, host, status):
    assert get(url, "/healthz", Host=host).status == status


def test_a_token_guards_every_route(job):
    def basic(text):
        return "Basic " + base64.b64encode(text).decode()

    with closing(HttpService([job], "0", token="s3cret", warn=pytest.fail)) as service:
        for path in ("/", "/status", "/metrics", "/healthz", "/absent"):
            assert get(service.url, path).status == 401
        for wrong in ("Bearer s3cre", "Bearer", "s3cret", "Basic é", basic(b"s3cret:")):
            assert get(service.url, "/status", Authorization=wrong).status == 401
        for right in ("Bearer s3cret", basic(b"anyone:s3cret")):
            assert get(service.url, "/status", Authorization=right).status == 200


def test_beyond_loopback_the_token_takes_the_place_of_the_host_check(job):
    async def statuses():
        app = make_app([job], totals=pytest.fail, threads=1, token="s3cret", on_loopback=False)
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            return [
                (await client.get("/healthz", headers={"Host": "head-node", **more})).status
                for more in ({}, {"Authorization": "Bearer s3cret"})
            ]

    assert asyncio.run(statuses()) == [401, 200]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("0.0.0.0:0", "Set RANKSCOPE_HTTP_TOKEN"),
        ("*:0", "Set RANKSCOPE_HTTP_TOKEN"),
        ("[::]:0", "Set RANKSCOPE_HTTP_TOKEN"),
        ("localhost", "expected PORT or HOST:PORT"),
        ("65536", "expected PORT or HOST:PORT"),
        ("https://127.0.0.1:0", "expected PORT or HOST:PORT"),
    ],
)
def test_a_bad_address_is_refused_before_anything_is_bound(address, cause):
    with pytest.raises(RankscopeError, match=cause):
        access.listen(address, None)


@pytest.mark.parametrize("address", ["0", ":0", "localhost:0", "http://127.0.0.1:0/"])
def test_the_default_is_loopback(address):
    with access.listen(address, None) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_serve_follows_a_folder_and_ends_cleanly(processes, out, tmp_path):
    write_run(out, spans=[{"rank": 0, "name": "a", "duration_ns": 5}])
    (scratch := tmp_path / "tmp").mkdir()
    env = environment() | {"TMPDIR": str(scratch)}
    server = processes.start([*RANKSCOPE, "serve", out, "--http", "0"], env)
    url = server.wait_for(SERVING)[1]
    assert scrape(url).values("span_duration_seconds_count") == [1]
    write_run(out, spans=[{"rank": 1, "name": "a", "duration_ns": 5}])
    wait_until(lambda: scrape(url).values("span_duration_seconds_count") == [2])
    os.unlink(out / "run.json")
    reply = get(url, "/status")
    assert (reply.status, "no run.json" in reply.json["error"]) == (503, True)
    server.stop(signal.SIGINT)
    assert is_closed(url)
    assert os.listdir(scratch) == []


def test_serve_refuses_what_is_not_a_run(tmp_path):
    result = rankscope("serve", tmp_path, "--http", "0")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "not a run folder" in result.stderr


def test_run_serves_while_the_job_runs(processes, out):
    run = processes.start([*RANKSCOPE, "run", "--out", out, "--http", "0", "--", "cat"])
    url = run.wait_for(SERVING)[1]
    assert get(url, "/status").json["live"]
    run.finish()
    assert is_closed(url)


def test_run_does_not_start_the_job_if_it_cannot_serve(out, tmp_path):
    result = rankscope("run", "--out", out, "--http", "0.0.0.0:0", "--", "touch", tmp_path / "ran")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert os.listdir(tmp_path) == []


def test_no_client_query_or_crash_of_the_server_holds_up_collection(processes, out):
    collector = processes.collector(out, "--http", "0")
    url = collector.wait_for(SERVING)[1]
    address = ("127.0.0.1", urlsplit(url).port)
    with (
        wire.Publisher(collector.endpoint) as publisher,
        socket.create_connection(address) as half_asked,
        socket.create_connection(address) as never_reads,
    ):
        half_asked.sendall(b"GET /sta")
        never_reads.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n" * 20)
        publisher.send(wire.heartbeat(), wire.steps(1))
        publisher.wait_for_ack(1)
        wait_until(lambda: get(url, "/status").json["stored"] == 10)

        (server,) = children_of(collector.popen.pid)
        os.kill(server, signal.SIGSTOP)  # The slowest query there can be.
        try:
            publisher.send(wire.steps(2))
            publisher.wait_for_ack(2)
        finally:
            os.kill(server, signal.SIGKILL)
    collector.wait_for("the HTTP server was ended by signal 9")
    assert get(url, "/status").json["stored"] == 20

    collector.kill()
    wait_until(lambda: is_closed(url))


def costly_count(run):
    until = time.thread_time() + 0.01
    while time.thread_time() < until:
        pass
    return b"%d" % run.row_count("spans")


def test_a_costly_answer_is_kept_for_a_while_and_states_its_age(out):
    now = [100.0]

    async def scenario(writer):
        answers = Answers([str(out)], 1, clock=lambda: now[0])
        assert await answers.get("n", costly_count) == (b"0", 0)
        fill(writer, spans=[{"rank": 0}])
        now[0] += 0.0625
        assert await answers.get("n", costly_count) == (b"0", 0.0625)
        now[0] += 3600
        assert await answers.get("n", costly_count) == (b"1", 0)
        writer.close()
        now[0] += 3600
        await answers.get("n", costly_count)
        now[0] += 3600
        assert await answers.get("n", pytest.fail) == (b"1", 0)

    with live_run(out) as writer:
        asyncio.run(scenario(writer))


def test_the_latest_answer_is_given_without_waiting_for_a_newer(out):
    now, released = [100.0], threading.Event()

    def held(run):
        released.wait()
        return costly_count(run)

    async def scenario(writer):
        answers = Answers([str(out)], 1, clock=lambda: now[0])
        assert answers.latest("n", held) == (None, 0)
        released.set()
        await answers.get("n", pytest.fail)
        fill(writer, spans=[{"rank": 0}])
        now[0] += 3600
        assert answers.latest("n", held) == (b"0", 3600)
        assert await answers.get("n", pytest.fail) == (b"1", 0)

    with live_run(out) as writer:
        asyncio.run(scenario(writer))


def test_equal_questions_share_one_answer_and_the_queue_is_bounded(job):
    released, calls = threading.Event(), []

    def blocked(run):
        calls.append(released.wait())
        return b"done"

    async def scenario():
        answers = Answers([str(job)], 1)
        asked = [asyncio.create_task(answers.get(key, blocked)) for key in [0] * 50 + [*range(40)]]
        await asyncio.sleep(0)
        released.set()
        return await asyncio.gather(*asked, return_exceptions=True)

    results = asyncio.run(scenario())
    assert sum(isinstance(result, BusyError) for result in results) == 8
    assert len(calls) == 32
