"""The scraper against HTTP servers that each test starts on loopback."""

import base64
import contextlib
import subprocess
import sys
import time

import pytest

from rankscope import open_run
from rankscope.collect.scrape import Scraper
from support.collecting import wait_until
from support.exporters import Exporter, dcgm, dme

NVIDIA = dcgm(DEV_POWER_USAGE=300, PROF_SM_ACTIVE=0.5)
AMD = dme(prefix="amd_", gpu_package_power=500)


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **kw: stack.enter_context(contextlib.closing(Exporter(*args, **kw)))


class Scraping(Scraper):
    def __init__(self, *urls, timeout_s=60):
        self.submissions, self.warnings = [], []
        submit, warn = self.submissions.append, self.warnings.append
        super().__init__(urls, 0.02, [], submit, time.time_ns, warn, timeout_s)

    def of(self, exporter):
        return [one for one in self.submissions if exporter.address + "/" in one.program]

    def gpu_rows(self, exporter):
        return [row for one in self.of(exporter) if one.rows for row in one.rows["gpu"].to_pylist()]

    def failure(self, exporter):
        first = wait_until(lambda: self.of(exporter)[1:])[0]
        return first.notes[first.program]


def test_exporters_that_all_call_themselves_localhost_are_different_hosts(serve):
    hosts = ["127.0.0.1", "127.0.0.2"]
    nodes = [
        serve(dcgm(0, {"Hostname": "localhost", "UUID": host}, DEV_POWER_USAGE=100), host=host)
        for host in hosts
    ]
    with Scraping(*(node.address for node in nodes)) as scraper:
        wait_until(lambda: all(map(scraper.gpu_rows, nodes)))
    assert [scraper.gpu_rows(node)[0]["host"] for node in nodes] == hosts


def test_mixed_fleet_goes_on_beside_an_endpoint_that_hangs(serve):
    nvidia, amd, stuck = serve(NVIDIA), serve(AMD), serve()
    stuck.reply = stuck.hang
    with Scraping(stuck.address, nvidia.address, f"http://{amd.address}/") as scraper:
        wait_until(lambda: len(scraper.gpu_rows(nvidia)) > 5 and len(scraper.gpu_rows(amd)) > 5)
        wait_until(lambda: stuck.requests)
    assert {(row["via"], row["power_w"]) for row in scraper.gpu_rows(nvidia)} == {("dcgm", 300)}
    assert {(row["via"], row["power_w"]) for row in scraper.gpu_rows(amd)} == {("amd_dme", 500)}
    assert len(stuck.requests) == 1
    assert scraper.failure(stuck).startswith("timed out")


def test_cold_exporter_is_waited_for(serve):
    exporter = serve(lambda request: (time.sleep(1.5), request.answer(AMD)))
    with Scraping(exporter.address) as scraper:
        assert wait_until(lambda: scraper.gpu_rows(exporter))[0]["vendor"] == "amd"
    assert scraper.warnings == []


def test_endpoint_that_is_down_is_named_once_and_found_out_when_it_comes_up(serve):
    exporter = serve(AMD, listening=False)
    with Scraping(exporter.address) as scraper:
        assert scraper.failure(exporter) == "cannot connect: connection refused"
        wait_until(lambda: len(scraper.of(exporter)) > 2)
        exporter.listen()
        assert wait_until(lambda: scraper.gpu_rows(exporter))[0]["via"] == "amd_dme"
    assert scraper.warnings == [
        f"--scrape http://{exporter.address}/metrics: cannot connect: connection refused"
    ]
    assert "failed earlier: cannot connect" in str(scraper.of(exporter)[-1].notes)


def drip(request):
    request.answer("", Content_Length=10**6)
    while True:
        request.wfile.write(b"\n")
        time.sleep(0.05)


def test_reply_that_drips_for_ever_times_out(serve):
    exporter = serve(drip)
    with Scraping(exporter.address, timeout_s=0.3) as scraper:
        assert scraper.failure(exporter) == "timed out: no complete answer in 0.3 s"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda r: r.answer("", 503), "answered HTTP 503 Service Unavailable"),
        (lambda r: r.answer("Sign in", Content_Type="text/html"), "answered with HTML"),
        ("\n<!doctype html>", "answered with HTML"),
        ("", "no GPU metrics"),
        ("node_load1 0.5\n", "no GPU metrics"),
        (lambda r: r.answer(NVIDIA, Content_Length=9999), "cut short"),
        (lambda r: None, "closed with no answer"),
        (lambda r: r.wfile.write(b"SSH-2.0-x\r\n\r\n"), "not HTTP"),
        (lambda r: r.answer(("#" * 1023 + "\n") * (33 << 10)), "limit of 32 MiB"),
        (lambda r: r.answer("x" * (2 << 20)), "limit of 1 MiB"),
    ],
)
def test_bad_answer_is_named_and_retried(serve, reply, reason):
    exporter = serve(reply)
    with Scraping(exporter.address) as scraper:
        assert reason in scraper.failure(exporter)
        assert scraper.gpu_rows(exporter) == []
        exporter.reply = NVIDIA
        assert wait_until(lambda: scraper.gpu_rows(exporter))[0]["via"] == "dcgm"


def test_tls_to_a_plain_server_is_named(serve):
    exporter = serve(NVIDIA)
    with Scraping(f"https://{exporter.address}", timeout_s=2) as scraper:
        assert scraper.failure(exporter).startswith(("cannot connect", "timed out"))


def test_neither_redirects_nor_proxies_are_followed(serve, monkeypatch):
    other = serve(NVIDIA)
    monkeypatch.setenv("http_proxy", f"http://{other.address}")
    monkeypatch.delenv("no_proxy", raising=False)
    location = f"http://me:SECRET@{other.address}/metrics?key=SECRET"
    exporter = serve(lambda request: request.answer("", 302, Location=location))
    with Scraping(exporter.address) as scraper:
        reason = scraper.failure(exporter)
    assert reason.startswith("redirected (HTTP 302 Found)")
    assert other.address in reason
    assert "SECRET" not in reason
    assert other.requests == []


def test_run_stores_readings_and_names_failures_but_no_credential(serve, tmp_path):
    nvidia, amd, down = serve(NVIDIA), serve(AMD), serve(listening=False)
    folder, rankscope = tmp_path / "run", [sys.executable, "-m", "rankscope"]
    flags = ["--scrape-interval", "50ms", "--scrape-field", "DCGM_FI_PROF_SM_ACTIVE"]
    flags += ["--scrape", f"dcgm:http://me:SECRET%2F@{nvidia.address}?token=SECRET"]
    flags += ["--scrape", amd.address, "--scrape", f"me:SECRET@{down.address}"]
    job = subprocess.Popen(
        [*rankscope, "run", "--out", folder, *flags, "--", "cat"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_until(lambda: len(nvidia.requests) > 2 and len(amd.requests) > 2)
    _, errors = job.communicate()
    assert job.returncode == 0
    request = nvidia.requests[0]
    assert request.path == "/metrics?token=SECRET"
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"me:SECRET/"

    with open_run(folder) as run:
        gpus = run.sql("SELECT DISTINCT host, via, power_w FROM gpu ORDER BY ALL").to_pylist()
        counters = run.sql("SELECT name, device, value FROM counters").to_pylist()
    assert [tuple(row.values()) for row in gpus] == [("a01", "amd_dme", 500), ("n01", "dcgm", 300)]
    assert counters == [{"name": "DCGM_FI_PROF_SM_ACTIVE", "device": "GPU-0", "value": 0.5}]
    status = subprocess.check_output([*rankscope, "status", folder], text=True)
    assert f"{down.address}/metrics: cannot connect: connection refused" in " ".join(status.split())
    stored = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    assert "SECRET" not in errors + status + stored
