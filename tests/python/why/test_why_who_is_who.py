"""Real jobs whose launchers give wrong ranks and restart counts. See forked_job.cc."""

import json
import shlex
import subprocess

import pytest

from rankscope import open_run
from rankscope.analysis.why import MinLateness, diagnose
from support.collecting import environment, query, rankscope, status_of, wait_until
from why.why_scenes import SECOND, findings, ranks

RANKS = "RANK=0,1,2,3"
NO_SRUN = "SLURM_PROCID=0,0,0,0 LOCAL_RANK=0,1,2,3"
NODE_NUMBERS = "RANK=0,0,1,1 OMPI_COMM_WORLD_RANK=0,1,2,3"
ONE_NODE_RESTARTED = "TORCHELASTIC_RESTART_COUNT=1,1,0,0"


def judge(folder, **options):
    """The slow rank is 60 ms late. A loaded machine delays others too, but by far less."""
    with open_run(folder) as run:
        return diagnose(run, min_lateness=MinLateness(call_ns=30_000_000), **options)


@pytest.fixture
def script(program):
    return lambda *jobs: "; ".join(f"{shlex.quote(program('forked_job'))} {job}" for job in jobs)


@pytest.fixture
def record(script, tmp_path, out, cli):
    """Runs jobs one after the other, with no collector, and imports their message files."""

    def run(*jobs):
        files = tmp_path / "files"
        env = environment(endpoint=f"file://{files}")
        subprocess.run(script(*jobs), shell=True, env=env, check=True, timeout=120)
        assert cli("import", files, "--out", out)[0] == 0
        return out

    return run


@pytest.fixture
def hang(processes, program, out):
    """Starts a job that hangs, and gives the verdict once every process has been stuck for 1 s."""

    def run(arguments):
        collector = processes.collector(out)
        command = [program("forked_job"), "hang", *arguments.split()]
        job = processes.start(command, environment(endpoint=collector.endpoint))
        stuck = "SELECT count(*) FROM sources WHERE heartbeat_ns - progress_ns > 1.5e9"
        try:
            wait_until(lambda: query(out, stuck) == [(4,)])
            return judge(out, stalled_after_ns=SECOND)
        finally:
            job.finish()

    return run


def source_of_member(folder, comm_rank):
    return query(folder, f"SELECT source FROM communicators WHERE comm_rank = {comm_rank}")[0][0]


def test_workers_that_a_batch_script_started_without_srun(script, out, cli, tmp_path):
    done = rankscope("run", "--out", out, "--", "sh", "-c", script(f"slow 3 {NO_SRUN}"))
    warning = "4 processes claim rank 0; ranks are taken from `world` instead."
    assert done.returncode == 0 and warning in " ".join(done.stderr.split())

    answer = json.loads(cli("why", out, "--json", "--min-lateness", "30ms")[1])
    assert answer["verdict"] == "slow" and "in `load`" in answer["reason"]
    assert answer["culprits"] == [{"source": source_of_member(out, 3), "rank": 3, "role": "worker"}]
    assert [party["rank"] for party in answer["waiting"]] == [0, 1, 2]
    for command in ("why", "status", "report"):
        assert warning in " ".join(cli(command, out)[1].split())
    assert json.loads(cli("status", out, "--json")[1])["warnings"][0]["finding"] == "duplicate_rank"

    cli("report", out, "--html", tmp_path / "page.html")
    assert "4 processes claim rank 0" in (tmp_path / "page.html").read_text()
    cli("export", out, "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == [f"rank {rank}" for rank in range(4)]

    # A copy holds what was recorded, so it gives the same answer and the same warning.
    cli("export", out, "--parquet", tmp_path / "copy")
    assert judge(tmp_path / "copy") == judge(out)
    with open_run(tmp_path / "copy") as run:
        assert {r for batch in run.as_recorded("spans") for r in batch["rank"].to_pylist()} == {0}


@pytest.mark.parametrize("variables", [NODE_NUMBERS, f"{NODE_NUMBERS} MEMBERS=1"])
def test_a_rank_variable_that_holds_the_nodes_number(record, variables):
    folder = record(f"slow 3 {variables}")
    verdict = judge(folder)
    assert [(p.source, p.rank) for p in verdict.culprits] == [(source_of_member(folder, 3), 3)]
    assert findings(verdict, "duplicate_rank") and findings(verdict, "longer_span")
    spans = query(folder, "SELECT rank, count(*) FROM spans GROUP BY rank ORDER BY rank")
    assert spans == [(rank, 16) for rank in range(4)]


def test_a_hung_process_among_those_that_claim_one_rank(hang):
    verdict = hang(f"3 {NO_SRUN}")
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([3], [0, 1, 2])
    assert verdict.reason.startswith("Rank 3 has been in scope `load`")
    assert findings(verdict, "duplicate_rank")


def test_a_hang_where_only_one_node_counted_the_restart(hang):
    verdict = hang(f"1 {RANKS} {ONE_NODE_RESTARTED}")
    assert (ranks(verdict.culprits), ranks(verdict.waiting)) == ([1], [0, 2, 3])
    assert not findings(verdict, "attempts")


@pytest.mark.parametrize(
    ("first", "second", "size"),
    [
        (f"{RANKS} TORCHELASTIC_RESTART_COUNT=0,0,0,0", f"{RANKS} {ONE_NODE_RESTARTED}", 4),
        (RANKS, RANKS, 4),
        (RANKS, f"{RANKS} COMM_ID=2", 4),
        (RANKS, "RANK=0,1,2", 3),
        (f"{RANKS} MUTE=0,0,0,1", "RANK=0,1,2,3,4", 5),
        (NO_SRUN, NO_SRUN, 4),
    ],
    ids=["restart_counts", "same_ids", "other_ids", "fewer", "more", "one_rank"],
)
def test_two_starts_are_never_mixed(record, first, second, size):
    folder = record(f"slow 0 {first}", f"slow 2 {second}")
    later, earlier = judge(folder), judge(folder, attempt=0)
    assert (ranks(earlier.culprits), ranks(later.culprits)) == ([0], [2])
    assert len(later.waiting) == size - 1
    assert findings(later, "attempts")[0].data == {"attempt": 1, "all": [0, 1]}
    assert bool(status_of(folder).warnings) == (second == NO_SRUN)


def test_a_healthy_headline_says_that_it_covers_one_start(record):
    verdict = judge(record(f"slow 0 {RANKS}", f"fine 0 {RANKS}"))
    assert verdict.reason.endswith("Only attempt 1 is judged.") == (verdict.verdict == "healthy")
    assert 0 not in ranks(verdict.culprits)


def test_a_rank_that_never_reported_is_not_taken_from_the_start_before(record):
    folder = record(f"slow 3 {RANKS}", f"fine 0 {RANKS} MUTE=0,0,0,1")
    verdict = judge(folder)
    assert verdict.verdict == "inconclusive" and "3 of a call's 4 members" in verdict.reason


def test_two_jobs_at_once_get_no_confident_answer(record):
    folder = record(f"slow 0 {RANKS} & sleep 0.2", f"slow 2 {RANKS}; wait")
    verdict = judge(folder)
    # On a loaded machine the second may begin so much later that they can be told apart.
    assert findings(verdict, "tangled_jobs") or ranks(verdict.culprits) == [2]
    assert (verdict.verdict == "inconclusive") == bool(findings(verdict, "tangled_jobs"))


def test_forked_helpers_are_neither_ranks_nor_restarts(record):
    folder = record(f"slow 1 {RANKS} HELPER=1")
    status, verdict = status_of(folder), judge(folder)
    assert len(status.sources) == 8 and not status.warnings
    assert [(p.source, p.rank) for p in verdict.culprits] == [(source_of_member(folder, 1), 1)]
    assert not findings(verdict, "attempts") and not findings(verdict, "unknown_since")


def test_ranks_of_one_host_need_no_collector_to_compare_their_clocks(record):
    folder = record(f"slow 2 {RANKS} ROOTED=1")
    assert query(folder, "SELECT count(DISTINCT clock_id), count(clock_id) FROM sources") == [
        (1, 4)
    ]
    verdict = judge(folder)
    assert ranks(verdict.culprits) == [2]
    assert findings(verdict, "awaited")[0].data["clock_bound_ns"] == 0


def test_a_shifted_time_namespace_is_another_clock(program, tmp_path, out, cli):
    unshare = ["unshare", "--map-root-user", "--time", "--fork"]
    if subprocess.run(" ".join([*unshare, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("this system does not let us make a time namespace")
    env = environment(endpoint=f"file://{tmp_path / 'files'}")
    for prefix in ([], unshare, [*unshare, "--monotonic", "100"]):
        subprocess.run([*prefix, program("forked_job"), "fine", "0", "RANK=0"], env=env, check=True)
    cli("import", tmp_path / "files", "--out", out)
    ids = [row[0] for row in query(out, "SELECT clock_id FROM sources ORDER BY clock_base_ns DESC")]
    assert ids == [ids[0], ids[0], f"{ids[0]}/{100 * SECOND}"]
