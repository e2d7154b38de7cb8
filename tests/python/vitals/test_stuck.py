"""What a stuck thread is doing, from real processes to `why`'s words."""

import json
import os
import sys
from pathlib import Path

import pytest

from rankscope import open_run
from rankscope.analysis.why.hang.whereabouts import with_whereabouts
from rankscope.analysis.why.verdict import Verdict
from rankscope.model.job import load_job
from support.collecting import environment, query, wait_until
from support.runs import live_run, source_of
from support.toolchain import ROOT
from why.why_scenes import STALLED_AFTER_NS, findings, hanging, judge, ranks

STUCK = Path(__file__).parent / "programs/stuck.py"
# To check other versions by hand, list their programs there, as in PATH.
PYTHONS = os.environ.get("OTHER_PYTHONS", sys.executable).split(os.pathsep)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "part-17")
    return tmp_path / "part-17"


def test_an_mpi_rank_that_reads_a_fifo(captured_ranks, fifo, out):
    with hanging(captured_ranks("read", fifo), out):
        wait_until(lambda: len(query(out, "SELECT DISTINCT source FROM threads")) == 2)
        verdict = judge(out, stalled_after_ns=STALLED_AFTER_NS)
    assert ranks(verdict.culprits) == [1]
    assert verdict.reason.endswith(f" Rank 1 is reading {fifo}.")
    culprit, peer = findings(verdict, "whereabouts")
    assert [culprit.data[key] for key in ("state", "syscall")] == ["sleeping", "read"]
    assert (culprit.ranks, peer.ranks, peer.data["file"]) == ([1], [0], None)


def frame(function, text):
    line = next(n for n, line in enumerate(STUCK.read_text().split("\n"), 1) if text in line)
    return f"{function} ({STUCK}:{line})"


@pytest.mark.parametrize("python", PYTHONS)
def test_stacks_of_threads_that_sleep_run_and_hold_the_gil(python, processes, build_dir, fifo, out):
    collector = processes.collector(out)
    settings = {"endpoint": collector.endpoint, "library": build_dir / "lib/librankscope.so.0"}
    variables = environment(**settings) | {"PYTHONPATH": str(ROOT / "python/src")}
    job = processes.start([python, STUCK, fifo], variables)

    def thread_in(scope):
        assert job.popen.poll() is None, job.stderr
        assert all(json.loads(notes) == {} for (notes,) in query(out, "SELECT notes FROM sources"))
        found = query(
            out,
            "SELECT state, syscall, file, string_split(stack, chr(10)) FROM threads"
            f" JOIN pending p USING (thread) WHERE p.name = '{scope}' AND stack IS NOT NULL",
        )
        return found and found[0]

    *doing, stack = wait_until(lambda: thread_in("open"))
    assert doing == ["sleeping", "openat", str(fifo)]
    assert stack[0] == frame("données_λ", "Line: opens")
    stack = wait_until(lambda: thread_in("churn"))[-1]
    assert {line.split()[0] for line in stack[:-4]} <= {"down", "<module>"}
    assert [line.split()[0] for line in stack[-4:-2]] == ["churn", "run"]

    print(end="x", file=job.popen.stdin, flush=True)
    *doing, stack = wait_until(lambda: thread_in("load"))
    assert doing[:2] == ["sleeping", "read"] and doing[2].startswith("pipe:")
    assert stack == [
        frame("shards", "yield read("),
        frame("__init__", "Line: loads"),
        frame("<module>", "Line: begins"),
    ]
    job.finish()
    wait_until(lambda: query(out, "SELECT state FROM sources") == [("closed",)])
    assert query(out, "SELECT * FROM threads") == []


TORCH = "/env/lib/python3.12/site-packages/torch"
IN_BACKWARD = [
    f"_engine_run_backward ({TORCH}/autograd/graph.py:8)",
    "timed (/opt/rankscope/record/torch/training.py:66)",
    f"backward ({TORCH}/_tensor.py:6)",
    "train (/job/train.py:40)",
    "<module> (/job/train.py:50)",
]
LOADING = ["load_shard (/job/data (old)/data.py:88)", "<module> (/job/train.py:50)"]
MAIN = 7


def thread(rank, stack=(), **cells):
    usual = {"thread": MAIN, "state": "sleeping", "syscall": "futex", "stack": "\n".join(stack)}
    return {"rank": rank, **usual, **cells}


def said(out, threads, culprits=(5,), pending=()):
    """What is added to the reason, and the findings."""
    sources = [{"ranks": [rank], "pid": MAIN} for rank in {row["rank"] for row in threads}]
    with live_run(out, threads=threads, sources=sources, pending=pending), open_run(out) as run:
        job = load_job(run)
        blamed = [job.party(source_of(rank), rank) for rank in culprits]
        verdict = with_whereabouts(run, job, Verdict("stalled", blamed))
    return verdict.reason.strip(), [evidence.text for evidence in verdict.evidence]


def test_the_odd_rank_is_set_against_the_rest(out):
    threads = [thread(rank, IN_BACKWARD) for rank in range(64) if rank != 5]
    threads.append(thread(5, LOADING, state="disk_wait", syscall="pread64", file="/data/part-17"))
    reason, texts = said(out, threads)
    assert reason == (
        "Rank 5 is in `load_shard` (data.py:88), reading /data/part-17 (disk wait);"
        " ranks 0-4, 6-63 are in `backward` from `train` (train.py:40)."
    )
    assert len(texts) == 2 and texts[1].endswith("(train.py:50), asleep in `futex`.")


def test_ranks_in_one_place_with_a_file_each_are_one_group(out):
    threads = [thread(rank, LOADING, syscall="read", file=f"/data/{rank}") for rank in range(3)]
    reason, _ = said(out, threads, culprits=())
    assert reason == "Ranks 0-2 are in `load_shard` (data.py:88), reading different files."


def test_an_installed_program_counts_as_the_users(out):
    stack = [*IN_BACKWARD[:3], "fit (/env/lib/python3.12/site-packages/app/fit.py:3)"]
    reason, _ = said(out, [thread(5, [*stack, "<module> (/env/bin/app:8)"])])
    assert reason == "Rank 5 is in `backward` from `fit` (fit.py:3)."


def test_many_places_are_cut_short(out):
    threads = [thread(rank, [f"f (/job/a.py:{rank})"]) for rank in range(20)]
    _, texts = said(out, threads)
    assert len(texts) == 9 and texts[0].startswith("Rank 5 ") and "12 other places" in texts[-1]


@pytest.mark.parametrize(
    ("main_is_quiet", "op", "expected"),
    [(True, None, True), (False, "9", True), (False, None, False)],
)
def test_a_thread_in_the_background_speaks_only_for_a_stopped_rank(
    out, main_is_quiet, op, expected
):
    threads = [thread(5, thread=8, name="io", syscall="read", file="/a")]
    pending = [{"rank": 5, "thread": 8, "what": "scope", "op": op}]
    reason, _ = said(out, threads + [thread(5)] * main_is_quiet, pending=pending)
    assert reason == "Rank 5 is reading /a, on thread `io`." * expected
