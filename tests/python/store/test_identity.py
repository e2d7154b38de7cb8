"""Starts and ranks, in runs whose times are exact. why/test_why_who_is_who.py has real jobs."""

import random
import time

import pytest

from rankscope import open_run
from rankscope.analysis.report import build_report
from rankscope.analysis.why import diagnose, find_stall
from support.runs import live_run, write_run

SECOND = 10**9
EPOCH = 1_800_000_000 * SECOND


class Scene:
    """Processes are called by a word and their place, such as `a2`. Times are in seconds."""

    def __init__(self):
        self.sources, self.seats = [], []

    def process(self, name, began, ended, rank=None, ahead=0, **fields):
        times = {
            "started_ns": EPOCH + int((began + ahead) * SECOND),
            "heartbeat_ns": EPOCH + int((ended + ahead) * SECOND),
            "last_heard_ns": EPOCH + int(ended * SECOND) + 1000,
        }
        ranks = [] if rank is None else [rank]
        self.sources.append({"source": name, "ranks": ranks, **times, **fields})

    def seat(self, name, comm_id, comm_rank, size, rank=None):
        place = {"comm_id": comm_id, "comm_rank": comm_rank, "comm_size": size}
        self.seats.append({"source": name, "rank": rank, **place})

    def job(self, word, began, ended, who=range(4), size=4, comm="1", claim=None, **fields):
        for order, place in enumerate(who):
            rank = place if claim is None else claim(place)
            self.process(f"{word}{place}", began + order / 100, ended, rank, **fields)
            if comm:
                self.seat(f"{word}{place}", comm, place, size, rank)

    def open(self, path, **tables):
        return open_run(write_run(path, sources=self.sources, communicators=self.seats, **tables))


@pytest.fixture
def scene():
    return Scene()


def starts(run):
    return {number: " ".join(sorted(names)) for number, names in run.identities.starts.items()}


def warnings(run):
    return [warning.finding for warning in run.status().warnings]


def ranks(run):
    return {source.source: source.ranks for source in run.status().sources}


A, B = "a0 a1 a2 a3", "b0 b1 b2 b3"


@pytest.mark.parametrize("comm", ["1", None])
@pytest.mark.parametrize("state", ["closed", "silent"])
def test_the_first_to_begin_does_not_fill_a_gap_in_the_start_before(scene, tmp_path, state, comm):
    scene.job("a", 0, 10, who=[0, 1, 3], state=state, comm=comm)
    scene.job("b", 10.5, 20, who=[2, 0, 1, 3], comm=comm)
    run = scene.open(tmp_path)
    assert starts(run) == {0: "a0 a1 a3", 1: B} and not warnings(run)


def test_a_rank_that_began_long_after_its_peers_stays_with_them(scene, tmp_path):
    scene.job("a", 0, 32, who=[0, 1, 2])
    scene.job("a", 30, 32, who=[3])
    scene.job("b", 33, 60, who=[0, 1, 2])
    assert starts(scene.open(tmp_path)) == {0: A, 1: "b0 b1 b2"}


def test_a_process_that_lingers_takes_no_place_in_the_next_start(scene, tmp_path):
    scene.job("a", 0, 10, who=[0, 1, 2])
    scene.job("a", 0.1, 99, who=[3])
    scene.job("b", 12, 60, who=[0, 1, 2])
    run = scene.open(tmp_path)
    assert starts(run) == {0: A, 1: "b0 b1 b2"} and not warnings(run)


def test_a_host_whose_clock_is_far_ahead(scene, tmp_path):
    for word, began in ("a", 0), ("b", 11):
        scene.job(word, began, began + 10, who=[0, 1])
        scene.job(word, began, began + 10, who=[2, 3], host="node1", ahead=3600)
    assert starts(scene.open(tmp_path)) == {0: A, 1: B}


@pytest.mark.parametrize(
    ("claimed", "numbers"),
    [([0, 0, 0], [0, 1, 2]), ([0, 0, 1], [0, 1, 2]), ([2, 5, 0], [2, 5, 6])],
)
def test_attempt_numbers_are_kept_where_they_rise(scene, tmp_path, claimed, numbers):
    for index, (word, attempt) in enumerate(zip("abc", claimed, strict=True)):
        scene.job(word, 20 * index, 20 * index + 10, attempt=attempt)
    assert starts(scene.open(tmp_path)) == dict(zip(numbers, [A, B, "c0 c1 c2 c3"], strict=True))


def test_starts_with_no_ranks_and_other_ids(scene, tmp_path):
    scene.job("a", 0, 10, claim=lambda place: None)
    scene.job("b", 11, 20, claim=lambda place: None, comm="2")
    assert starts(scene.open(tmp_path)) == {0: A, 1: B}


@pytest.mark.parametrize("state", ["closed", "silent"])
def test_a_start_that_never_made_a_communicator(scene, tmp_path, state):
    scene.job("a", 0, 10, state="silent")
    scene.job("b", 10.5, 60, comm=None, state=state)
    assert starts(scene.open(tmp_path)) == {0: A, 1: B}


def test_a_second_start_with_one_rank(scene, tmp_path):
    scene.job("a", 0, 10)
    scene.job("b", 11, 20, who=[0], size=1)
    assert starts(scene.open(tmp_path)) == {0: A, 1: "b0"}


@pytest.mark.parametrize("rank", [None, 0], ids=["no_rank", "inherited_rank"])
def test_a_coordinator_outlives_restarts(scene, tmp_path, rank):
    scene.process("c", 0, 40, rank, role="coordinator")
    scene.job("a", 1, 10)
    scene.job("b", 11, 39)
    operations = [{"source": "c", "op": "7", "name": "move", "start_ns": 1, "duration_ns": 9}]
    spans = [{"source": "b0", "rank": 0, "op": "7", "start_ns": 2, "duration_ns": 5}]
    run = scene.open(tmp_path, operations=operations, spans=spans)
    assert starts(run) == {0: f"{A} c", 1: f"{B} c"} and not warnings(run)
    assert build_report(run).operations[0].execution.total_ns == 5


def test_a_coordinator_that_is_restarted_too(scene, tmp_path):
    for word, began in ("a", 0), ("b", 11):
        scene.process(f"{word}c", began, began + 10.5, state="silent")
        scene.job(word, began + 0.2, began + 10, state="silent")
    assert starts(scene.open(tmp_path)) == {0: f"{A} ac", 1: f"{B} bc"}


def test_survivors_join_the_rank_that_replaces_one(scene, tmp_path):
    scene.job("a", 0, 60, who=[0, 1, 3])
    scene.job("a", 0, 10, who=[2], state="silent")
    scene.job("b", 15, 60, who=[2], comm="2")
    for place in 0, 1, 3:
        scene.seat(f"a{place}", "2", place, 4, place)
    run = scene.open(tmp_path)
    assert starts(run) == {0: A, 1: "a0 a1 a3 b2"} and not warnings(run)


def test_helpers_and_the_steps_of_a_script_make_no_start(scene, tmp_path):
    scene.process("before", 0, 1, 0)
    scene.job("a", 2, 60)
    for epoch in range(3):
        scene.job(f"loader{epoch}", 3 + 20 * epoch, 3 + 28 * epoch, comm=None, state="silent")
    scene.process("after", 65, 70, 0)
    run = scene.open(tmp_path)
    assert list(starts(run)) == [0] and not warnings(run)
    assert diagnose(run).verdict == "idle"


def test_imported_logs_beside_the_recorded_job(scene, tmp_path):
    scene.job("a", 0, 10)
    scene.job("b", 0, 10, comm="nccl", kind="import", started_ns=None)
    run = scene.open(tmp_path)
    assert starts(run) == {0: f"{A} {B}"} and not warnings(run) and ranks(run)["b3"] == [3]


@pytest.mark.parametrize(("comm", "began"), [("2", 0.005), ("1", 5)])
def test_two_jobs_at_once_that_can_be_told_apart(scene, tmp_path, comm, began):
    scene.job("a", 0, 60)
    scene.job("b", began, 60, comm=comm)
    run = scene.open(tmp_path)
    assert starts(run) == {0: A, 1: B} and warnings(run) == ["concurrent_jobs"] * 2
    assert [diagnose(run, attempt=n).verdict for n in (None, 0, 1)] == [
        "inconclusive",
        "idle",
        "idle",
    ]


def test_two_jobs_at_once_with_the_same_ids_are_not_judged(scene, tmp_path):
    scene.job("a", 0, 60)
    scene.job("b", 0.005, 60, who=[3, 1, 0, 2])
    call = {"what": "call", "comm_id": "1", "comm_rank": 0, "comm_size": 4, "seq": 1, "started": 1}
    run = scene.open(tmp_path, pending=[{"source": "a0", "rank": 0, "start_ns": EPOCH, **call}])
    verdict = diagnose(run)
    assert warnings(run) == ["tangled_jobs"] and find_stall(run) is None
    assert verdict.verdict == "inconclusive" and "RANKSCOPE_ATTEMPT" in verdict.reason


def test_attempt_numbers_keep_such_jobs_apart(scene, tmp_path):
    scene.job("a", 0.005, 60)
    scene.job("b", 0, 60, who=[3, 1, 0, 2], attempt=1)
    run = scene.open(tmp_path)
    assert starts(run) == {0: A, 1: B} and not warnings(run)


def test_groups_that_share_an_id_by_mistake_are_not_judged(scene, tmp_path):
    scene.job("a", 0, 60)
    for place in range(4):
        scene.seat(f"a{place}", "pair", place % 2, 2, place)
    run = scene.open(tmp_path)
    assert starts(run) == {0: A} and warnings(run) == ["tangled_jobs"]


def test_each_process_may_have_a_communicator_of_itself(scene, tmp_path):
    scene.job("a", 0, 60, claim=lambda place: 0)
    for place in range(4):
        scene.seat(f"a{place}", "self", 0, 1, 0)
    scene.process("helper", 5, 9, 0)
    run = scene.open(tmp_path)
    assert ranks(run) == {"a0": [0], "a1": [1], "a2": [2], "a3": [3], "helper": []}


def test_with_no_communicator_of_all_no_rank_is_made_up(scene, tmp_path):
    scene.job("a", 0, 60, claim=lambda place: 0, comm=None)
    for place in range(4):
        scene.seat(f"a{place}", f"row{place // 2}", place % 2, 2, 0)
        scene.seat(f"a{place}", f"column{place % 2}", place // 2, 2, 0)
    run = scene.open(tmp_path, spans=[{"source": "a3", "rank": 0}])
    assert starts(run) == {0: A} and "no communicator spans" in run.status().warnings[0].text
    assert run.table("spans")["rank"].to_pylist() == [None] and not any(ranks(run).values())


def test_processes_that_number_their_own_devices_from_zero(scene, tmp_path):
    for node in range(2):
        scene.process(f"a{node}", 0, 60, ranks=[0, 1])
        for device in range(2):
            scene.seat(f"a{node}", "1", 2 * node + device, 4, device)
    assert ranks(scene.open(tmp_path)) == {"a0": [0, 1], "a1": [2, 3]}


def test_one_rank_and_no_communicator_at_all(scene, tmp_path, cli):
    scene.job("a", 0, 60, claim=lambda place: 0, comm=None, pid=7)
    spans = [{"source": f"a{n}", "rank": 0, "start_ns": EPOCH, "duration_ns": 1} for n in range(4)]
    run = scene.open(tmp_path / "run", spans=spans)
    assert starts(run) == {0: A} and "4 processes claim rank 0" in run.status().warnings[0].text
    cli("export", tmp_path / "run", "--trace", tmp_path / "trace.json")
    assert (tmp_path / "trace.json").read_text().count('"rank 0, pid 7"') == 4


def test_a_job_in_its_first_second_is_one_start(scene, tmp_path):
    for place in range(4):
        began = place / 100
        scene.process(f"a{place}", began, began, place, attempt=place // 2)
        scene.sources[-1].update(last_heard_ns=time.time_ns() + 600 * SECOND, heartbeat_ns=None)
    with live_run(tmp_path, sources=scene.sources):
        assert starts(open_run(tmp_path)) == {1: A}


@pytest.mark.parametrize("seed", range(20))
def test_random_restarts(scene, tmp_path, seed):
    draw = random.Random(seed)
    expected, now, counts = [], 0, [0] * 12
    for word in "abcde":
        size = draw.randint(4, 12)
        who = draw.sample(range(size), size - draw.randint(0, 1))
        ended = now + draw.uniform(5, 50)
        shared = {"comm": draw.choice(["1", word]), "state": draw.choice(["closed", "silent"])}
        for place in who:
            began = now + draw.uniform(0, 3)
            scene.job(word, began, ended, [place], size, attempt=counts[place], **shared)
            counts[place] += draw.random() < 0.3
        expected.append(" ".join(sorted(f"{word}{place}" for place in who)))
        now = ended + draw.uniform(0, 5)
    run = scene.open(tmp_path)
    assert list(starts(run).values()) == expected and not warnings(run)
