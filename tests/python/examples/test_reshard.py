import json
import os
import re
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from rankscope import open_run
from rankscope.analysis.operation import operation_report
from rankscope.collect.collector import Collector
from support.collecting import environment, query, status_of, wait_until

JOBS = Path(__file__).parents[3] / "examples/reshard/jobs"
TINY = JOBS / "tiny.json"
GPT2_SMALL_PARAMETERS = 124_439_808
GPT2_SMALL_REPLICATED = 12 * 6 * 768 + 2 * 768  # Layer norms, and the row-parallel biases.


@pytest.fixture
def reshard(program):
    def run(*args, status=0, env=None, **settings):
        result = subprocess.run(
            [program("reshard"), *map(str, args)],
            env=environment(**settings) | (env or {}),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def collected(reshard, out):
    def run(*args, **options):
        with Collector(out) as collector:
            return reshard(*args, endpoint=collector.endpoint, exit_ms=60_000, **options).stdout

    return run


def figure(pattern, output):
    return int(re.search(pattern, output)[1])


def assert_all_delivered(out):
    status = status_of(out)
    assert status.recorded == status.stored > 0
    assert sorted((s.role, s.ranks, s.state) for s in status.sources) == [
        ("agent", [0, 1], "closed"),
        ("agent", [2, 3], "closed"),
        ("coordinator", [], "closed"),
    ]


def test_the_shipped_job_moves_gpt2_small(collected, out):
    output = collected("--transport", "shm")
    assert "transport: shared memory, timed on the host" in output
    assert "148 tensors over 4 ranks" in output
    verified = 2 * (GPT2_SMALL_PARAMETERS + 3 * GPT2_SMALL_REPLICATED)
    assert f"verified {verified} bytes, 0 wrong" in output
    assert_all_delivered(out)

    op, steps = re.match(r"op (\S+)", output)[1], figure(r"(\d+) steps", output)
    assert uuid.UUID(op).version == 4
    assert steps >= 24
    for table in ("operations", "compiles", "passes", "participants", "spans", "collectives"):
        assert query(out, f"SELECT DISTINCT op FROM {table}") == [(op,)], table
    assert query(out, "SELECT path FROM passes ORDER BY position") == [
        (name,) for name in ("lower", "route", "pack", "chunk", "schedule", "emit")
    ]
    growth = dict(query(out, "SELECT name, ir_after - ir_before FROM passes"))
    assert growth["pack"] < 0 < growth["chunk"]

    sent = figure(r"sent (\d+)", output)
    assert query(out, "SELECT bytes, status FROM operations") == [(sent, "ok")]
    calls = "SELECT kind, sum(bytes)::BIGINT, list_sort(list(DISTINCT origin)) FROM collectives"
    assert query(out, f"{calls} GROUP BY kind ORDER BY kind") == [
        ("all_reduce", 8 * 4 * steps, [None]),
        ("recv", sent, ["chunk", "pack", "route"]),
        ("send", sent, ["chunk", "pack", "route"]),
    ]
    shares = [n for (n,) in query(out, "SELECT instructions FROM participants")]
    assert len(shares) == 4
    assert max(shares) < 1.1 * min(shares)
    with open_run(out) as run:
        report = operation_report(run, op)
    assert (report.complete, report.participants) == (True, [0, 1, 2, 3])
    assert len(report.steps) == steps


def test_it_runs_with_telemetry_off_and_says_which_transport_ran(reshard):
    result = reshard(TINY, env={"CUDA_VISIBLE_DEVICES": ""})
    assert re.search(r"transport: shared memory, timed on the host \(.+\)", result.stdout)
    assert ", 0 wrong" in result.stdout
    assert result.stderr == ""


def test_nccl_is_refused_without_gpus(reshard):
    result = reshard(TINY, "--transport", "nccl", status=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert re.fullmatch(r"reshard: --transport nccl: .+; use --transport shm\n", result.stderr)


def test_repeats_go_on_counting_steps(collected, out):
    steps = figure(r"(\d+) steps", collected(TINY, "--repeat", 3, "--transport", "shm"))
    assert query(out, "SELECT count(DISTINCT step), max(step) FROM collectives") == [
        (3 * steps, 3 * steps - 1)
    ]


def test_a_slow_rank_is_late_in_every_step(collected, out):
    collected(TINY, "--slow-rank", "2:5", "--transport", "shm")
    shortest = "SELECT rank, min(duration_ns) >= 5e6 FROM spans WHERE name = 'bookkeeping'"
    assert dict(query(out, f"{shortest} GROUP BY rank")) == {0: False, 1: False, 2: True, 3: False}


def test_the_nccl_worker_on_the_doubles(collected, out, on_doubles):
    output = collected(TINY, env=on_doubles)
    assert "transport: NCCL, timed with CUDA events" in output
    assert ", 0 wrong" in output
    assert_all_delivered(out)
    assert query(
        out,
        "SELECT timer, count(DISTINCT device), count(DISTINCT comm_id), count(DISTINCT op),"
        " count(*) FILTER (kind = 'all_reduce'), bool_and(status = 'ok')"
        " FROM collectives GROUP BY 1",
    ) == [("cuda_event", 4, 1, 1, 4 * figure(r"(\d+) steps", output), True)]
    assert query(out, "SELECT DISTINCT timer FROM spans WHERE name = 'pack'") == [("cuda_event",)]
    assert query(
        out,
        "SELECT sum(bytes)::BIGINT, bool_and(origin IS NOT NULL) FROM (SELECT kind, bytes, origin"
        " FROM collectives UNION ALL SELECT kind, bytes, origin FROM group_calls)"
        " WHERE kind = 'send'",
    ) == [(figure(r"sent (\d+)", output), True)]


def test_too_few_gpus_fall_back_to_shared_memory(reshard, on_doubles):
    output = reshard(TINY, env=on_doubles, double_devices=2).stdout
    assert "shared memory, timed on the host (NCCL needs 4 GPUs, and this host has 2)" in output


class TestHangs:
    @pytest.fixture
    def hang(self, processes, program, out):
        with Collector(out) as collector:
            command = [program("reshard"), TINY, "--transport", "shm"]
            env = environment(endpoint=collector.endpoint)
            yield lambda *fault: processes.start([*command, *fault], env)

    @staticmethod
    def await_pending(out, condition, expected):
        found = (
            f"SELECT rank, coalesce(name, kind) FROM pending WHERE op IS NOT NULL AND {condition}"
        )
        wait_until(lambda: set(query(out, found)) == expected)

    @staticmethod
    def agents(out):
        """Their pids, by node. An agent's first heartbeat does not have its ranks yet."""

        def by_node():
            pids = {tuple(s.ranks): s.pid for s in status_of(out).sources if s.role == "agent"}
            return pids.keys() == {(0, 1), (2, 3)} and [pids[0, 1], pids[2, 3]]

        return wait_until(by_node)

    @staticmethod
    def has_ended(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "ZX"
        except (FileNotFoundError, ProcessLookupError):
            return True

    def test_a_hung_rank_leaves_the_others_in_the_collective(self, hang, out):
        hang("--hang-rank", 1)
        expected = {(1, "bookkeeping"), *((rank, "all_reduce") for rank in (0, 2, 3))}
        self.await_pending(out, "(what = 'call' OR name = 'bookkeeping')", expected)

    def test_a_hung_pass_leaves_the_workers_waiting_for_their_programs(self, hang, out):
        hang("--hang-pass", "pack")
        expected = {(None, "pack"), *((rank, "program") for rank in range(4))}
        self.await_pending(out, "what IN ('pass', 'wait')", expected)

    def test_nothing_outlives_a_killed_coordinator(self, hang, out):
        coordinator = hang("--hang-rank", 0)
        agents = self.agents(out)
        for pid in agents:  # Named shared memory is the kind that could be left behind.
            assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
        coordinator.kill()
        wait_until(lambda: all(map(self.has_ended, agents)))

    def test_a_dead_agent_ends_the_job(self, hang, out):
        coordinator = hang("--hang-rank", 0)
        agents = self.agents(out)
        os.kill(agents[1], signal.SIGKILL)
        coordinator.finish(status=1)
        assert "the agent of node 1 was ended by signal 9" in coordinator.stderr
        assert self.has_ended(agents[0])
        assert query(out, "SELECT status FROM operations") == [("threw",)]


def edited(**changes):
    job = json.loads(TINY.read_text())
    for key, value in changes.items():
        part, _, field = key.partition("__")
        (job[part][0] if field else job)[field or part] = value
    return json.dumps(job).encode()


MALFORMED = [
    (b"", "not valid JSON"),
    (TINY.read_bytes()[:200], "not valid JSON: parse error at line"),
    (b'{"name": "\xff"}', "not valid JSON"),
    (b'{"name": 1e999}', "not valid JSON: number overflow"),
    (TINY.read_text().encode("utf-16"), "save it as UTF-8"),
    (b"[" * 100_000, "nested too deeply"),
    (b" " * (17 << 20), "over the limit of 16 MiB"),
    (b"[1, 2]", "expected an object, found [1,2]"),
    (b"{}", 'the key "name" is missing'),
    (b'{"name": "a", "name": "b"}', 'the key "name" stands twice'),
    (edited(chunk_byts=1), 'unknown key "chunk_byts"'),
    (edited(**{"\x1b[2J": 1}), r'unknown key "\u001b[2J"'),
    (edited(element_bytes="2"), 'element_bytes: expected a whole number from 1 to 16, found "2"'),
    (edited(nodes=[[0, 1], [1, 2]]), "nodes[1][0]: rank 1 stands twice"),
    (edited(nodes=[[0, 1], [2, 4]]), "nodes: ranks must count from 0, without gaps"),
    (edited(nodes=[]), "nodes: expected a list of 1 to 64"),
    (edited(links=[]), "links: no path joins ranks 0 and 1"),
    (edited(links__between=[0, 4]), "links[0].between[1]: expected a whole number from 0 to 3"),
    (edited(links__between=[1, 1]), "links[0].between: a link joins two different ranks"),
    (edited(links__gb_per_s=0), "links[0].gb_per_s: expected a number from 0.001"),
    (edited(links__latency_us=-1), "links[0].latency_us: expected a number from 0.0"),
    (edited(tensors__shape=[8, 0.5]), "tensors[0].shape[1]: expected a whole number"),
    (edited(tensors__shape=[-8, 8]), "tensors[0].shape[0]: expected a whole number"),
    (edited(tensors__shape=[2, 2, 2]), "tensors[0].shape: expected a list of 1 to 2"),
    (edited(tensors__shape=[10**9, 10**9]), "tensors: both layouts need 4e+09 GB"),
    (edited(tensors__shape=[10**4, 10**4], chunk_bytes=256), "raise chunk_bytes"),
    (edited(tensors__count=10_000), "over the limit of 10,000 tensors"),
    (edited(tensors__old=[4]), "tensors[0].old: expected a list of 2"),
    (edited(tensors__new=[3, 1]), "tensors[0].new: 3 tiles cannot be shared evenly among 4 ranks"),
]


@pytest.mark.parametrize(("content", "cause"), MALFORMED, ids=[cause for _, cause in MALFORMED])
def test_a_malformed_job_gives_one_message(reshard, tmp_path, content, cause):
    job = tmp_path / "job.json"
    job.write_bytes(content)
    result = reshard(job, status=2, endpoint=f"file://{tmp_path}/messages")
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"reshard: {job}: ")
    assert cause in message
    assert result.stdout == ""
    assert os.listdir(tmp_path) == ["job.json"]


def test_a_job_saved_on_windows_with_comments_gives_the_same_plan(reshard, tmp_path):
    job = tmp_path / "job.json"
    job.write_bytes(b"\xef\xbb\xbf// Mine.\r\n" + TINY.read_bytes().replace(b"\n", b"\r\n"))
    saved, original = (reshard(path, "--transport", "shm").stdout for path in (job, TINY))
    assert re.search("sent .*", saved)[0] == re.search("sent .*", original)[0]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([JOBS / "absent.json"], "absent.json: No such file or directory"),
        ([JOBS], "jobs: Is a directory"),
        ([TINY, TINY], "expected one job file"),
        (["--slow-rank", "2"], "expected RANK:MILLISECONDS"),
        (["--slow-rank", "2:-1"], "expected RANK:MILLISECONDS"),
        (["--slow-rank", "4:1"], "expected a rank from 0 to 3"),
        (["--hang-rank", "one"], "expected a rank"),
        (["--hang-pass", "fuse"], "expected route, pack, chunk or schedule"),
        (["--repeat=0"], "expected a count of 1 or more"),
        (["--transport", "mpi"], "expected auto, shm or nccl"),
        (["--transport"], "--transport needs a value"),
        (["--fast"], "unknown option --fast"),
    ],
)
def test_bad_arguments_give_one_message(reshard, args, cause):
    (message,) = reshard(*args, status=2).stderr.splitlines()
    assert cause in message


def test_help_has_an_example(reshard):
    assert "Example: rankscope run" in reshard("--help").stdout
