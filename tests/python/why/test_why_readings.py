"""A GPU's or a link's readings explain a loss only if they are of its time, and stand out."""

import itertools

import pytest

from rankscope import open_run
from rankscope.analysis.why.causes import find_readings
from rankscope.analysis.why.causes.inquiry import Inquiry
from rankscope.model.job import load_job
from support.runs import source_of, write_run
from why.why_scenes import SECOND, START, findings, judge, lockstep, rank_two_by

HOUR = 3600


def readings(table, seconds, source="monitor", late=(2,), **values):
    """`values` are functions of the second and of whether the device is a late rank's."""
    rows = []
    for rank, second in itertools.product(range(4), seconds):
        row = {"source": source, "host": f"n{rank}", "time_ns": START + second * SECOND}
        if table == "gpu":
            row |= {"uuid": f"GPU-{rank}", "via": "nvml" if source == "monitor" else "dcgm"}
        else:
            row |= {"interface": "ib0", "kind": "rdma", "link_bytes_per_s": 100.0}
        rows.append(row | {name: value(second, rank in late) for name, value in values.items()})
    return rows


def troubled(table, seconds, when, **options):
    def shown(bad, good):
        return lambda second, late: bad if late and when(second) else good

    if table == "gpu":
        return {table: readings(table, seconds, throttle=shown("hw_thermal", "none"), **options)}
    return {table: readings(table, seconds, rx_bytes_per_s=shown(99.0, 9.0), **options)}


@pytest.fixture
def ask(tmp_path):
    """The readings that explain why rank 2 was late, by default from second 0 to 60."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def run(tables, seconds=((0, 60),), pattern="steady_rank", device="GPU-2"):
        sources = [{"ranks": [rank], "host": f"n{rank}"} for rank in range(4)]
        sources += [{"source": "monitor", "role": "monitor"}, {"source": "dcgm", "kind": "scrape"}]
        spans = [{"rank": 0, "start_ns": START, "duration_ns": 60 * SECOND}]
        with open_run(write_run(next(folders), sources=sources, spans=spans, **tables)) as opened:
            job = load_job(opened)
            parties = [job.party(source_of(rank), rank) for rank in range(4)]
            devices = {party: f"GPU-{party.rank}" for party in parties} | {parties[2]: device}
            stretches = [(START + int(a * SECOND), START + int(b * SECOND)) for a, b in seconds]
            late = [parties.pop(2)]
            return find_readings(
                Inquiry(opened, job, pattern, late, parties, stretches, SECOND, devices)
            )

    return run


def shares(found):
    return [reading.evidence.data["share"] for reading in found]


both = pytest.mark.parametrize("table", ["gpu", "nic"])


@both
def test_the_share_is_of_the_time_of_the_loss(ask, table):
    tables = troubled(table, range(61), lambda second: 20 <= second <= 30)
    (found,) = ask(tables, [(20.5, 22), (25, 29.5)], "episode")
    assert found.evidence.ranks == [2] and "100% of that time" in found.evidence.text
    assert found.clause == ("its GPU is throttled" if table == "gpu" else None)
    assert shares(ask(tables, [(10, 15), (21, 26)])) == [0.5]
    assert ask(tables, [(35, 60)], "episode") == []


@both
@pytest.mark.parametrize(
    "seconds",
    [range(-HOUR, -HOUR + 60), [*range(-HOUR, -HOUR + 600), *range(61)], [-HOUR, -1800, HOUR]],
    ids=["stopped", "went_on", "seldom"],
)
def test_an_hour_earlier_is_no_cause(ask, table, seconds):
    assert ask(troubled(table, seconds, lambda second: second < -60)) == []


@pytest.mark.parametrize("since", [0, -HOUR])
def test_the_verdict_has_only_the_readings_of_its_time(out, since):
    tables = lockstep(late=rank_two_by(50))
    for table in ("gpu", "nic"):
        tables |= troubled(table, range(since, since + 8), lambda second: True)
    sources = [{"ranks": [rank], "host": f"n{rank}"} for rank in range(4)]
    sources.append({"source": "monitor", "role": "monitor"})
    verdict = judge(write_run(out, sources=sources, **tables))
    found = findings(verdict, "gpu_throttled") + findings(verdict, "link_saturated")
    assert verdict.verdict == "slow" and len(found) == (0 if since else 2)
    assert ("throttled" in verdict.reason) == (not since)


@both
def test_a_monitors_clock_is_put_right(ask, table):
    ahead = {"source": "monitor", "time_ns": START, "offset_ns": HOUR * SECOND, "bound_ns": 1000}
    for since, expected in (HOUR, [1]), (0, []):
        tables = troubled(table, range(since, since + 61), lambda second: True)
        assert shares(ask({**tables, "clocks": [ahead]})) == expected


@both
def test_what_peers_show_too_explains_nothing(ask, table):
    assert ask(troubled(table, range(61), lambda second: True, late=range(4))) == []


@both
def test_nor_does_what_was_there_before_an_episode(ask, table):
    assert ask(troubled(table, range(61), lambda second: True), [(40, 60)], "episode") == []


def test_constant_counters_with_different_zeros_are_no_throttling(ask):
    gpu = readings("gpu", range(61), throttled_ns=lambda second, late: 0)
    gpu += readings("gpu", range(61), "dcgm", throttled_ns=lambda _, late: 360 * SECOND * late)
    assert ask({"gpu": gpu}) == []


@pytest.mark.parametrize(
    ("counted", "share"),
    [
        (lambda s: s / 2, 0.5),
        (lambda s: 2 * s, 1),
        (lambda s: 900 + s / 2 if s < 0 else s / 2, 0.5),
    ],
    ids=["half", "two_reasons", "reset"],
)
def test_a_card_that_two_tools_count_is_throttled_once(ask, counted, share):
    def counter(zero):
        return lambda second, late: int((zero + counted(second) * late) * SECOND)

    gpu = readings("gpu", range(-9, 61), throttled_ns=counter(20))
    gpu += readings("gpu", range(-9, 61), "dcgm", throttled_ns=counter(5000))
    assert shares(ask({"gpu": gpu}, [(1, 60)])) == [share]


def test_an_exporter_that_refreshes_twice_a_minute(ask):
    def counter(second, late):
        return second // 30 * 30 * SECOND * late

    assert shares(ask({"gpu": readings("gpu", range(61), "dcgm", throttled_ns=counter)})) == [1]


def test_a_partition_is_throttled_with_its_card(ask):
    gpu = troubled("gpu", range(61), lambda second: True)["gpu"]
    gpu += [row | {"partition": "MIG-a", "throttle": None} for row in gpu if row["host"] == "n2"]
    assert shares(ask({"gpu": gpu}, device="MIG-a")) == [1]


def test_only_a_physical_link_is_saturated_and_it_explains_slow_calls(ask):
    nic = troubled("nic", range(61), lambda second: True)["nic"]
    nic += [row | {"interface": "veth0", "kind": "virtual"} for row in nic]
    (found,) = ask({"nic": nic}, pattern="slow_transfer")
    assert found.clause == "link `ib0` of n2 is saturated"
