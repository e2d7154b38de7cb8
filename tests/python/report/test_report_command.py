import csv
import json

import pytest
from report_rows import MS, ODD_NAMES, call, compiled, odd_tables, span
from rich.cells import cell_len

from support.runs import write_run
from support.synthetic_job import write_job

OP = "00000000-0000-4000-8000-000000000002"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("job"), ranks=16, slow_rank=2)


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("columns", [80, 120])
def test_one_screen_that_leads_with_the_verdict_and_losses(job, cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    code, out, _ = cli("report", job)
    lines = out.splitlines()
    assert code == 0 and lines[0].startswith("slow: the job lost ") and "rank 2 " in lines[0]
    assert len(lines) <= 50 and max(map(cell_len, lines)) <= columns
    order = [
        "0 dropped",
        "Operations",
        "Pass tree",
        "Collectives",
        "Spans",
        "Waits",
        "GPUs",
        "NICs",
    ]
    places = [out.index(word) for word in order]
    assert places == sorted(places)
    assert "node0:2 " in out  # The throttled card is among the few that fit.
    assert "node1:7 " not in out and "node1:7 " in cli("report", job, "--all")[1]


def test_drops_and_silent_sources_are_at_the_top(tmp_path, cli):
    sources = [{"ranks": [0], "dropped": {"ring_full": 3}}, {"ranks": [1], "state": "running"}]
    lines = cli("report", write_run(tmp_path, spans=[span("a", 1)], sources=sources))[1].split("\n")
    assert lines[1] == "4 rows recorded = 1 stored + 3 dropped (ring_full 3)"
    assert lines[2].startswith("1 source (rank 1) went silent")


def test_a_build_fits_with_its_files_passes_and_a_failure_deep_in_the_tree(
    tmp_path, cli, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    wide = "\u4e2d" * 40
    tree = [(f"Pass{n}<{wide}>", n * MS) for n in range(40)]
    tree.append(("pipeline", 1, [("broken", 1, {"status": "failed"})]))
    tables = compiled(*(({"name": f"/{'deep/' * 30}file{n}.cc"}, tree) for n in range(30)))
    out = cli("report", write_run(tmp_path, **tables))[1]
    assert len(out.splitlines()) <= 50 and max(map(cell_len, out.splitlines())) <= 80
    for text in (
        "file0.cc",
        "Passes by self time",
        "Pass39<",
        "\npipeline ",
        "  broken",
        "30 failed",
    ):
        assert text in out


def test_an_empty_run_says_what_to_do(tmp_path, cli):
    code, out, _ = cli("report", write_run(tmp_path))
    assert code == 0 and "rankscope run" in out
    assert json.loads(cli("report", tmp_path, "--json")[1])["spans"] == []


@pytest.mark.parametrize("flags", [(), ("--last", "1s"), ("--op", OP)], ids=str)
def test_a_parquet_copy_gives_the_same_json(job, tmp_path, cli, flags):
    assert cli("export", job, "--parquet", tmp_path / "copy")[0] == 0
    code, original, _ = cli("report", job, "--json", *flags)
    assert code == 0 and cli("report", tmp_path / "copy", "--json", *flags)[1] == original


def test_csv_holds_what_json_does(job, tmp_path, cli):
    report = json.loads(cli("report", job, "--json", "--csv", tmp_path)[1])
    for table in ("operations", "pass_tree", "collectives", "spans", "waits", "gpus", "nics"):
        assert len(rows(tmp_path / f"{table}.csv")) == len(report[table]) > 0
    assert int(rows(tmp_path / "spans.csv")[0]["p99_ns"]) == report["spans"][0]["time"]["p99_ns"]
    gpu = rows(tmp_path / "gpus.csv")[0]
    assert float(gpu["power_w_mean"]) == report["gpus"][0]["power_w"]["mean"]
    assert gpu["ecc_errors"] == ""

    assert cli("report", job, "--op", OP, "--csv", tmp_path)[0] == 0
    assert len(rows(tmp_path / "op_worker_steps.csv")) == 16 * 20
    assert cli("report", job, "--csv", tmp_path)[0] == 0  # Its own files may be replaced.


def test_no_file_but_an_earlier_report_is_replaced(job, tmp_path, cli):
    mine = tmp_path / "spans.csv"
    mine.write_text("mine\n")
    before = (job / "spans.csv").read_bytes()
    for flag, target, cause in (
        ("--csv", tmp_path, "is not this summary"),
        ("--csv", job, "is a run folder"),
        ("--csv", mine, "is not a folder"),
        ("--html", job / "spans.csv", "is not a web page"),
        ("--html", tmp_path / "no" / "page.html", "No such file"),
    ):
        code, _, err = cli("report", job, flag, target)
        assert code == 2 and cause in err
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine\n"
    assert (job / "spans.csv").read_bytes() == before


def test_names_stay_text(tmp_path, cli):
    run = write_run(tmp_path / "run", **odd_tables())
    out = cli("report", run, "--all", "--csv", tmp_path / "csv")[1]
    assert "\x1b" not in out and "\\x1b[2Jclear" in out and "[bold red]x[/]" in out
    assert "'=1+1" in [row["name"] for row in rows(tmp_path / "csv" / "spans.csv")]
    assert {s["name"] for s in json.loads(cli("report", run, "--json")[1])["spans"]} == {*ODD_NAMES}
    for command in (
        ("report", run, "--op", ODD_NAMES[3]),
        ("report", run, "--op", "1"),
        ("diff", run, run),
    ):
        code, out, _ = cli(*command)
        assert code == 0 and "\x1b" not in out


def test_rows_with_nothing_in_them_break_no_view(tmp_path, cli):
    tables = ("spans", "operations", "compiles", "participants", "passes", "collectives")
    blank = {name: [{}, {"op": "1"}] for name in tables}
    blank |= {name: [{}, {"time_ns": 5}] for name in ("counters", "gpu", "nic")}
    blank["gpu"].append({"time_ns": 6, "power_w": float("inf"), "util_pct": 1e300})
    run = write_run(tmp_path / "run", **blank)
    outputs = ("--csv", tmp_path / "csv", "--html", tmp_path / "page.html")
    assert cli("report", run, *outputs)[0] == 0
    assert cli("report", run, "--op", "1", *outputs)[0] == 0
    assert cli("diff", run, run)[0] == 0


@pytest.mark.parametrize(
    ("calls", "explained"),
    [
        pytest.param([call(MS, blocked_ns=MS // 2)], True, id="waited_for_later"),
        pytest.param([call(MS, blocked_ns=0)], True, id="never_waited_for"),
        pytest.param([call(MS, blocked_ns=0), call(MS)], False, id="one_blocked"),
        pytest.param([call(MS, status="failed")], False, id="failed"),
        pytest.param([call(None)], False, id="untimed"),
        pytest.param([call(MS, size=None)], False, id="no_size"),
        pytest.param([call(MS, kind="barrier", size=4)], False, id="barrier"),
    ],
)
def test_it_says_why_asynchronous_calls_have_no_bandwidth(tmp_path, cli, calls, explained):
    run = write_run(tmp_path, collectives=[*calls, call(MS, kind="broadcast")])
    notes = [line for line in cli("report", run)[1].splitlines() if line.startswith("No bus")]
    reason = "No bus GB/s for asynchronous all_reduce: only blocking calls time a transfer."
    assert notes == [reason] * explained
