import json
import random
import statistics

import pytest
from report_rows import MS, call, compiled, operation, span

from rankscope import open_run
from rankscope.analysis.diff import diff_runs
from rankscope.analysis.diff.compare import Comparison, Stratum
from support.runs import write_run


@pytest.fixture
def runs(tmp_path):
    return lambda a, b: (write_run(tmp_path / "a", **a), write_run(tmp_path / "b", **b))


@pytest.fixture
def diff(runs):
    def compare(a, b):
        before, after = runs(a, b)
        with open_run(before) as old, open_run(after) as new:
            return diff_runs(old, new)

    return compare


def timed(*milliseconds):
    return {"operations": [operation(str(n), int(ms * MS)) for n, ms in enumerate(milliseconds)]}


def findings(changes, metric="time_ns"):
    return {change.name: change.finding for change in changes if change.metric == metric}


@pytest.mark.parametrize(
    ("before", "after", "finding"),
    [
        ((100, 101, 102), (130, 131, 132), "higher"),
        ((130, 131, 132), (100, 101, 102), "lower"),
        ((100, 101, 102), (103, 104, 105), "same"),
        ((60, 80, 100, 120, 140), (80, 100, 120, 140, 160), "noise"),
        ((900, 100, 101, 102, 103), (900, 130, 131, 132, 133), "higher"),  # A cold start.
        ((100,), (200,), "too_few_samples"),
        ((), (100,), "added"),
        ((100,), (), "removed"),
    ],
)
def test_end_to_end_time_against_its_spread(diff, before, after, finding):
    assert findings(diff(timed(*before), timed(*after)).operations) == {"reshard": finding}


@pytest.mark.parametrize("samples", [3, 5, 10, 30, 200])
def test_simulated_noise_is_seldom_a_change_and_a_real_change_is_found(samples):
    rng = random.Random(samples)

    def strata(mean, deviation):
        values = [rng.gauss(mean, deviation) for _ in range(samples)]
        low, median, high = statistics.quantiles(values, method="inclusive")
        return {0: Stratum(samples, median, low, high)}

    def share_changed(mean, deviation):
        compare = Comparison("time_ns", "call", 0.05)
        found = [compare("x", strata(100, deviation), strata(mean, deviation)) for _ in range(500)]
        return sum(change.finding in ("higher", "lower") for change in found) / len(found)

    assert share_changed(100, 20) <= 0.02
    assert share_changed(130, 2) >= 0.98


def test_only_the_pass_that_slowed_is_named(diff):
    def compiles(route_ms, tiny_ns):
        trees = (
            [("all", MS, [("cse", 5 * MS + n), ("route", route_ms * MS + n), ("tiny", tiny_ns)])]
            for n in range(5)
        )
        return compiled(*(({}, tree) for tree in trees))

    found = diff(compiles(10, 100), compiles(15, 300))
    assert findings(found.passes) == {
        "all/route": "higher",
        "all": "same",
        "all/cse": "same",
        "all/tiny": "minor",  # Three times as long, but nothing beside the compile.
    }
    route = found.passes[0]
    assert (route.name, route.change_pct, route.before.samples) == ("all/route", 50.0, 5)
    assert route.before.low < route.before.value < route.before.high
    assert findings(found.compiles) == {"planner": "higher"}


def test_two_builds_are_compared_file_by_file(diff):
    rng = random.Random(1)

    def build(gvn):
        def tree(size):
            factors = (("GVN", gvn), ("Inliner", 1))
            return [(name, int(size * by * rng.uniform(0.9, 1.1))) for name, by in factors]

        return compiled(*(({"name": f"{n}.cc"}, tree(n * n * MS)) for n in range(1, 31)))

    found = diff(build(1), build(1.5))
    assert findings(found.passes)["GVN"] == "higher"
    assert findings(found.passes)["Inliner"] in ("same", "noise")
    assert (found.compiles[0].name, found.compiles[0].finding) == ("(all compiles)", "higher")


def hashed(cse, route, plan):
    inner = [("cse", 1, {"ir_hash": cse}), ("route", 1, {"ir_hash": route})]
    tree = [("cse", 1, {"ir_hash": "0"}), ("all", 1, inner, {"ir_hash": route})]
    return {"plan_hash": plan}, [*tree, ("emit", 1, {"ir_hash": route})]


@pytest.mark.parametrize(
    ("changed", "path"),
    [(("x", "y", "z"), "all/cse"), (("1", "y", "z"), "all/route"), (("1", "2", "z"), None)],
)
def test_the_first_output_that_differs(diff, changed, path):
    same = hashed("1", "2", "3")
    hashes = diff(compiled(same, same), compiled(same, hashed(*changed))).hashes
    assert (hashes.compared, hashes.differing, hashes.first.nth) == (2, 1, 2)
    assert hashes.first.path == path


def test_equal_hashes_and_no_hashes_are_told_apart(runs, cli):
    with_hashes, without = runs(compiled(hashed("1", "2", "3")), compiled(({}, [("cse", 1)])))
    assert "hashes agree in 1 of 1" in cli("diff", with_hashes, with_hashes)[1]
    assert "No output hashes" in cli("diff", with_hashes, without)[1]


def test_collectives_by_origin_for_each_operation_of_runs_of_any_length(diff):
    def calls(ops, pieces, piece_ms):
        return {
            "collectives": [
                row
                for op in map(str, range(ops))
                for row in [call(10 * MS, op=op, origin="route")]
                + [call(piece_ms * MS, 0, "send", 4096 // pieces, op=op, origin="pack")] * pieces
            ]
        }

    found = diff(calls(5, 1, 4), calls(10, 8, 1)).collectives
    assert [(c.name, c.metric, c.before.value, c.after.value, c.finding) for c in found] == [
        ("pack: send", "time_ns", 4 * MS, 8 * MS, "higher"),
        ("pack: send", "calls", 1, 8, "higher"),
        ("route: all_reduce", "time_ns", 10 * MS, 10 * MS, "same"),
        ("route: all_reduce", "calls", 1, 1, "same"),
        ("pack: send", "bytes", 4096, 4096, "same"),
        ("route: all_reduce", "bytes", 1024, 1024, "same"),
    ]


def test_without_operations_more_small_calls_are_no_speed_up(diff):
    def calls(small):
        return {"collectives": [call(MS, size=8)] * small + [call(50 * MS, size=1 << 20)] * 10}

    found = diff(calls(10), calls(100)).collectives
    assert [(c.metric, c.per, c.finding) for c in found] == [
        ("calls", "run", "higher"),
        ("bytes", "run", "higher"),
        ("time_ns", "call", "same"),
    ]


@pytest.mark.parametrize(
    ("before", "after", "limit", "status", "message"),
    [
        (timed(100, 100, 100), timed(120, 120, 120), "10%", 1, "reshard is 20.0% slower"),
        (timed(100, 100, 100), timed(120, 120, 120), "25%", 0, ""),
        (timed(100, 100, 100), timed(103, 103, 103), "2%", 1, "3.0% slower"),
        (timed(120, 120, 120), timed(100, 100, 100), "10%", 0, ""),
        (timed(50, 100, 150), timed(70, 120, 170), "10%", 0, ""),
        (timed(100), timed(200), "10%", 2, "at least 3 times"),
        (timed(100), {"spans": [span("a", 1)]}, "10%", 2, "checked nothing"),
        (timed(100), timed(100), "0.1", 2, "not a percentage"),
    ],
)
def test_fail_over_gates_a_job(runs, cli, before, after, limit, status, message):
    code, _, err = cli("diff", *runs(before, after), "--fail-over", limit)
    assert code == status and message in err


def test_the_command_shows_the_spread_and_warns_of_dropped_rows(runs, cli):
    lossy = timed(190, 200, 210) | {"sources": [{"dropped": {"ring_full": 2}}]}
    folders = runs(timed(98, 100, 102), lossy)
    code, out, _ = cli("diff", *folders)
    assert code == 0 and "Run B holds 3 of the 5 rows" in out
    assert " ".join(out.split()).endswith("100 ms +-1% 200 ms +-2% 3/3 +100.0% slower")
    found = json.loads(cli("diff", *folders, "--json", "--fail-over", "10%")[1])
    assert found["gate"]["regressions"] == found["operations"]


@pytest.mark.parametrize("how", ["failed", "hung"])
def test_a_job_that_no_longer_finishes_does_not_pass_the_gate(runs, cli, how):
    compiles = compiled(({}, [("route", MS)]))
    opened = {"what": "operation", "name": "reshard", "op": "1", "start_ns": 1}
    after = {
        "failed": {"operations": [operation("1", MS, status="failed")]},
        "hung": {"pending": [opened], "sources": [{"state": "silent"}]},
    }[how]
    code, out, err = cli(
        "diff", *runs(timed(9, 9, 9) | compiles, after | compiles), "--fail-over", "10%"
    )
    assert code == 2 and "reshard failed or never finished in B" in err
    assert "Run B has 1 operation that failed or never finished" in out


def test_a_job_repeated_more_often_with_the_same_ids_is_no_slower(diff):
    def repeated(times):
        return {
            "collectives": [
                call(MS, rank, op=str(op), source=f"{time}-{rank}")
                for time in range(times)
                for op in range(3)
                for rank in range(2)
            ]
        }

    found = diff(repeated(3), repeated(6)).collectives
    assert {change.finding for change in found} == {"same"}
    assert (found[0].after.samples, found[0].after.value) == (18, 2 * MS)
