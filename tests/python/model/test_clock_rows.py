"""Of a long run's `clocks`, `cpu` and `group_calls`, a window or part reads what is near it."""

import pytest

from rankscope import open_run
from rankscope.model import clock_rows
from rankscope.model.alignment import Shift, shifts
from rankscope.model.clocks import load_readers, typical_bounds, with_arrivals
from rankscope.model.cpu import load_cpu
from rankscope.model.relations import group_calls_of
from rankscope.model.scratch import Scratch
from rankscope.store import blocks
from rankscope.store.writer import RunWriter
from support.runs import fill, source_of

SECOND, HOUR = 10**9, 3600 * 10**9
FIRST, LAST = 9000 * SECOND, 9030 * SECOND
STEADY, AHEAD, LAPSED, LONG_LAPSED, GONE, NEVER = map(source_of, range(6))
MEASURED_UNTIL = {STEADY: 10_000, AHEAD: 10_000, LAPSED: 8700, LONG_LAPSED: 100, GONE: 100}


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Each clock drifts. One is an hour ahead, and some have not been measured for a while."""
    path, seconds = tmp_path_factory.mktemp("run"), range(0, 10_000, 10)
    clocks = [
        {"source": source, "time_ns": s * SECOND, "bound_ns": 1000 + s * 7919 % 500}
        | {"offset_ns": HOUR * (source == AHEAD) + s}
        for s in seconds
        for source, until in MEASURED_UNTIL.items()
        if s <= until
    ]
    totals = {"source": STEADY, "cpu_wait_ns": 0, "major_faults": 0}
    cpu = [totals | {"time_ns": s * SECOND, "cpu_ns": s * SECOND // 2} for s in seconds]
    groups = [{"rank": 0, "kind": "group", "group": s, "start_ns": s * SECOND} for s in seconds]
    sources = [
        {"ranks": [rank], "host": f"node{rank}", "started_ns": 0}
        | {"heartbeat_ns": (100 if source_of(rank) == GONE else 10_000) * SECOND}
        for rank in range(6)
    ]
    with pytest.MonkeyPatch.context() as patch, RunWriter(path, sync=False) as writer:
        patch.setattr(blocks, "BLOCK_BYTES", 500)
        members = [{"rank": 0, "kind": "send", "group": s} for s in seconds]
        tables = {"clocks": clocks, "cpu": cpu, "collectives": groups, "group_calls": members}
        fill(writer, sources=sources, **tables)
    return path


def answers(run):
    arrival = f"SELECT hash(source) AS source_key, source, {LAST} AS start_ns FROM sources"
    with Scratch(run) as scratch:
        bounds = typical_bounds(scratch, load_readers(run))
        arrivals = run.sql(f"FROM {with_arrivals(scratch, f'({arrival})')}").to_pylist()
    moved = shifts(run, FIRST, LAST)
    return {
        row["source"]: (moved[row["source"]], bounds.get(row["source"]), row["doubt_ns"])
        for row in arrivals
    }


@pytest.mark.parametrize("narrowed", ["window", "part"])
def test_a_clock_gets_its_nearest_measurements_or_counts_as_unmeasured(
    long_run, monkeypatch, narrowed
):
    window = {"since_ns": FIRST, "until_ns": LAST} if narrowed == "window" else {}
    with open_run(long_run, **window) as whole:
        run = whole if window else whole.part(FIRST, LAST)
        from_all_rows = answers(run)
        monkeypatch.setattr(clock_rows, "_FEW_ROWS", 0)
        assert answers(run) == from_all_rows

        monkeypatch.setattr(clock_rows, "_MOST_ROWS", 1900)
        found = answers(run)
    for source in (STEADY, AHEAD, LAPSED, NEVER):
        assert found[source] == from_all_rows[source]
    assert found[AHEAD][0].offset_ns // SECOND == 3600 and found[LAPSED][0].bound_ns
    assert found[LONG_LAPSED] == found[GONE] == found[NEVER] == (Shift(), None, None)


def test_a_part_between_two_heartbeats_has_its_cpu_use(long_run):
    stretch = FIRST + SECOND, FIRST + 3 * SECOND
    with open_run(long_run) as run, run.part(*stretch) as part:
        series = load_cpu(part, [STEADY], *stretch)[STEADY]
    assert len(series.times_ns) == 4
    assert series.within([stretch]).cpu_ns == pytest.approx(SECOND)


def test_a_part_has_the_calls_of_its_own_groups(long_run):
    with open_run(long_run) as run, run.part(FIRST, LAST) as part:
        found = part.sql(f'SELECT "group" FROM {group_calls_of(part, "model.calls")}')
        assert found["group"].to_pylist() == [9010, 9020, 9030]
        assert part.rows_between("group_calls", 9010, 9030) < 50
