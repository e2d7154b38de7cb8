"""Hangs, pauses and `--on-stall`, with real processes."""

import json
import os
import shlex
import signal
import sys
from contextlib import closing

import pytest

from rankscope import open_run
from rankscope.cli.stall_watch import StallWatch
from rankscope.views.live_line import LiveLine
from support.collecting import RANKSCOPE, Processes, environment, rankscope, status_of, wait_until
from why.why_scenes import SECOND, Hang, findings, judge, ranks

FAULTS = ["hang", "operation", "all_hang", "serve", "checkpoint"]
LIMIT_NS = 2 * SECOND


@pytest.fixture(scope="module")
def live(program, tmp_path_factory):
    """Waits for a verdict on one of five jobs that run side by side, as attempts."""
    folder = tmp_path_factory.mktemp("hangs")
    with closing(Processes(folder, None)) as processes:
        collector = processes.collector(folder / "run", "--stalled-after", "0")
        for attempt, fault in enumerate(FAULTS):
            env = environment(endpoint=collector.endpoint, attempt=attempt)
            processes.start([program("failing_job"), fault, "wait"], env)
            # They use one communicator id, so their starts must not interleave.
            wait_until(lambda n=4 * (attempt + 1): len(status_of(folder / "run").sources) == n)

        def verdict(fault, is_ready):
            def ready():
                found = judge(
                    folder / "run", stalled_after_ns=LIMIT_NS, attempt=FAULTS.index(fault)
                )
                return found if is_ready(found) else None

            return wait_until(ready)

        yield verdict


def is_stalled(verdict):
    return verdict.verdict == "stalled"


def test_a_thread_that_ticks_hides_no_hung_rank(live):
    verdict = live("hang", is_stalled)
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([2], [0, 1, 3])
    assert verdict.reason.startswith("Rank 2 has been in scope `risky`")


def test_a_thread_that_ticks_hides_no_hung_operation(live):
    assert "peration `reshard` (op 42) has made no progress" in live("operation", is_stalled).reason


def test_a_job_that_has_stopped_stepping(live):
    verdict = live("all_hang", lambda v: is_stalled(v) and v.evidence[0].ranks == [0, 1, 2, 3])
    assert verdict.reason.startswith("Ranks 0-3 have been in scope `save`")
    assert verdict.culprits == []


def test_a_server_that_waits_for_work_is_idle(live):
    verdict = live("serve", lambda verdict: verdict.verdict in ("idle", "stalled"))
    assert verdict.verdict == "idle"


def test_a_long_checkpoint_is_a_pause(live):
    def has_lasted(verdict):
        pauses = findings(verdict, "pause")
        return is_stalled(verdict) or (pauses and pauses[0].data["open_ns"] > 2 * LIMIT_NS)

    verdict = live("checkpoint", has_lasted)
    assert verdict.verdict != "stalled"
    assert "rank 2 keeps finishing scopes `write_shard` in scope `risky`" in str(verdict.evidence)


def test_on_stall_can_end_the_job_and_the_report_has_its_limit(processes, program, out, tmp_path):
    """The command fails, and takes for ever on its way."""
    got, pid = tmp_path / "verdicts", tmp_path / "pid"
    command = f"cat >> {shlex.quote(str(got))}; echo $$ > {shlex.quote(str(pid))}; exec sleep 300"
    flags = ["--out", out, "--stalled-after", "1s", "--on-stall", command]
    run = processes.start([*RANKSCOPE, "run", *flags, "--", program("failing_job"), "hang", "wait"])
    run.wait_for("the job has stalled")
    sleeper = int(wait_until(lambda: pid.exists() and pid.read_text()))
    try:
        with open_run(out) as opened:
            stored, sources = opened.status().stored, opened.status().sources
        wait_until(lambda: json.loads(rankscope("status", out, "--json").stdout)["stored"] > stored)
    finally:
        os.kill(sleeper, signal.SIGTERM)
    run.wait_for("the --on-stall command was ended by signal 15")
    run.finish(status=1)

    [verdict] = map(json.loads, got.read_text().splitlines())
    assert (verdict["verdict"], verdict["run"]) == ("stalled", str(out))
    place = {source.ranks[0]: (source.host, source.pid) for source in sources}
    named = verdict["culprits"] + verdict["waiting"]
    assert [(p["rank"], p["host"], p["pid"]) for p in named] == [
        (r, *place[r]) for r in (2, 0, 1, 3)
    ]
    assert run.stderr.count("stalled: Rank 2") == 2


def test_on_stall_runs_once_for_each_stall_and_gets_names_only_as_input(tmp_path):
    got, name = tmp_path / "verdicts", f"$(touch {tmp_path}/ran)'\"; `x`"
    save = f"import sys; open({str(got)!r}, 'a').write(sys.stdin.read())"
    command = shlex.join([sys.executable, "-c", save])
    watch = StallWatch(str(tmp_path / "run"), 10 * SECOND, command, LiveLine())
    for seq, age in ((7, 30), (7, 32), (7, 1), (7, 36), (9, 30), (10, 1), (11, 30)):
        hang = Hang(3, age)
        hang.open(1, "scope", name)
        hang.call([0, 2], seq=seq)
        with hang.live(tmp_path / "run"):
            watch.look()
    wait_until(lambda: got.exists() and got.read_text().count("\n") >= 3)
    verdicts = list(map(json.loads, got.read_text().splitlines()))
    assert sorted(verdict["blocking"][0]["seq"] for verdict in verdicts) == [7, 9, 11]
    assert name in verdicts[0]["reason"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "cause"), [(["x", "--stalled-after", "0"], "would never run"), ([" "], "is empty")]
)
def test_an_on_stall_that_cannot_work_is_refused(cli, out, flags, cause):
    status, _, err = cli("collect", "--out", out, "--on-stall", *flags)
    assert (status, out.exists()) == (2, False)
    assert cause in err
