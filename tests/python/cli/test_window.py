"""`--since`, `--until` and `--last`."""

import json

import pytest

from rankscope.cli.window import open_window, parse_moment
from support.runs import write_run
from why.why_scenes import NOW, SECOND, START, Hang, lockstep

# `START` is 2025-01-15 08:00:00 UTC.
HOUR = 3600 * SECOND

pytestmark = pytest.mark.usefixtures("two_hours_east")


def lasting(path, hours):
    spans = [{"rank": 0, "start_ns": START + n * HOUR, "duration_ns": 0} for n in range(hours + 1)]
    return write_run(path, spans=spans)


@pytest.fixture(scope="module")
def overnight(tmp_path_factory):
    """From 10:00 to 04:00, local time."""
    return lasting(tmp_path_factory.mktemp("window") / "run", 18)


@pytest.mark.parametrize(
    ("text", "after_ns"),
    [
        ("11:00", HOUR),
        ("1:00", 15 * HOUR),
        ("10:00:01.5", 3 * SECOND // 2),
        ("09:00Z", HOUR),
        ("09:00", None),
        ("2025-01-15 11:00:00", HOUR),
        ("2025-01-16", 14 * HOUR),
        ("2025-01-15 09:00:00 UTC", HOUR),
        ("2025-01-15T09:00:00.000000007Z", HOUR + 7),
        ("2025-01-15T05:30-03:30", HOUR),
        ("2025-01-15T14:30+0530", HOUR),
        ("1736931600", HOUR),
        ("@1736928000.25", SECOND // 4),
        ("1736931600000", HOUR),
        (str(START + 7), 7),
        ("+90m", 3 * HOUR // 2),
        ("-2h", 16 * HOUR),
    ],
)
def test_ways_to_say_a_time(overnight, text, after_ns):
    with open_window([overnight], parse_moment(text), None, None) as run:
        assert run.since_ns == (after_ns and START + after_ns)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--since", "5m"], "+5m from the run's start"),
        (["--since", ""], "is not a time"),
        (["--since", "30"], "is not Unix time"),
        (["--since", "25:00"], "hour must be"),
        (["--since", "2025-02-30"], "day"),
        (["--since", "+5 parsecs"], "not a duration"),
        (["--since", "9999-01-01"], "is after the run's end"),
        (["--until", "09:00"], "lasts from 2025-01-15 10:00:00 to 2025-01-16 04:00:00"),
        (["--since", "12:00", "--until", "11:00"], "is after --until"),
    ],
)
def test_a_wrong_time_is_explained(cli, overnight, options, cause):
    status, _, errors = cli("report", overnight, *options)
    assert status == 2 and cause in " ".join(errors.split())


def test_a_time_of_day_in_a_run_of_days_needs_its_date(cli, out):
    status, _, errors = cli("why", lasting(out, 50), "--since", "11:00")
    assert status == 2 and "give the date too" in " ".join(errors.split())


def test_last_counts_back_from_until_in_a_report_and_a_trace(cli, overnight, tmp_path):
    window = ["--since", "11:00", "--until", "-2h", "--last", "3h"]
    report = json.loads(cli("report", overnight, "--json", *window)[1])
    assert (report["start_ns"], report["end_ns"]) == (START + 13 * HOUR, START + 16 * HOUR)
    assert report["narrowed"] and report["spans"][0]["time"]["count"] == 4
    assert "3.00 h from 2025-01-15 23:00:00" in cli("report", overnight, *window)[1]
    assert "4 slices" in cli("export", overnight, "--trace", tmp_path / "t.json", *window)[1]
    assert cli("export", overnight, "--parquet", tmp_path / "copy", "--until", "+1h")[0] == 2


def test_why_judges_that_time_and_not_how_the_job_ended(cli, out):
    hang = Hang(4)
    hang.call([0, 1, 3], seq=81)
    hang.records = lockstep(steps=80, late=lambda rank, step: 50 * (rank == 1 and step < 40))
    hang.write(out)

    def verdict(*window):
        found = json.loads(cli("why", out, "--json", *window)[1])
        return found["verdict"], [party["rank"] for party in found["culprits"]]

    assert verdict() == verdict("--until", NOW - SECOND) == ("stalled", [2])
    assert verdict("--until", "+6s") == ("slow", [1])
    assert verdict("--since", "+6.5s", "--until", "+20s") == ("healthy", [])


def test_until_chooses_the_attempt_of_that_time(cli, out):
    sources = [
        {"source": f"s{n}", "ranks": [0], "attempt": n, "started_ns": START + n * HOUR}
        | {"heartbeat_ns": START + n * HOUR + SECOND}
        for n in range(3)
    ]
    write_run(out, sources=sources)
    evidence = json.loads(cli("why", out, "--json", "--until", "+90m")[1])["evidence"]
    assert [e["data"]["attempt"] for e in evidence if e["finding"] == "attempts"] == [1]
