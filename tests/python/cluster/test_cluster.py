"""`--cluster` answers as one machine does, on a real scheduler and two real workers."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from support.cluster import split
from support.collecting import RANKSCOPE, Process, wait_until
from support.http_client import get, scrape
from support.runs import write_run
from support.synthetic_job import write_job
from why.training import Training
from why.why_scenes import NOW, Hang, lockstep


def slow(path):
    return write_job(path, ranks=4, ops=3, steps=40, slow_rank=2)


def hang(path):
    job = Hang(4)
    job.records = lockstep()
    job.call([0, 1, 3], seq=41)
    job.open(2, "span", "load")
    return job.write(path)


def crash(path):
    job = Hang(4)
    job.records = lockstep()
    job.call([0, 2, 3], seq=41)
    job.sources[1] |= {"state": "died", "signal": "SIGSEGV", "ended_ns": NOW - 33 * 10**9}
    return job.write(path)


def training(path):
    return write_run(path, **Training(steps=240, load=lambda rank, _: 25 * (rank == 2)).tables())


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "900")


@pytest.fixture
def answer(cli):
    def run(*arguments):
        status, out, err = cli(*arguments, "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

    return run


@pytest.fixture
def local(answer, tmp_path, monkeypatch):
    """Answers from copies with the same names, so that neither uses the other's digests."""

    def run(command, folders, *flags):
        (tmp_path / "copies").mkdir(exist_ok=True)
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path / "copies")
            for folder in folders:
                if not Path(folder.name).exists():
                    shutil.copytree(folder, folder.name, ignore=shutil.ignore_patterns("digests"))
            return answer(command, *(folder.name for folder in folders), *flags)

    return run


def culprits(verdict):
    return [party["rank"] for party in verdict["culprits"]]


@pytest.mark.parametrize(
    ("job", "verdict", "culprit"), [(slow, "slow", 2), (hang, "stalled", 2), (crash, "failed", 1)]
)
def test_each_worker_has_only_its_own_folder(two, answer, local, out, job, verdict, culprit):
    folders = two.spread(job(out))
    found = answer("why", "a", "b", "--cluster", two.address)
    assert (found["verdict"], culprits(found)) == (verdict, [culprit])
    assert found == local("why", folders)
    assert answer("report", "a", "b", "--cluster", two.address) == local("report", folders)


def test_a_window_and_one_operation(two, answer, local, out):
    folders = two.spread(slow(out))
    for flags in (
        ["--since", "+1s", "--until", "-500ms"],
        ["--op", f"00000000-0000-4000-8000-{1:012}"],
    ):
        found = answer("report", "a", "b", *flags, "--cluster", two.cluster.file)
        assert found == local("report", folders, *flags)


def test_diff_of_runs_on_different_workers(two, answer, local):
    folders = write_job(two.disks[0] / "old", ops=3, steps=40), slow(two.disks[1] / "new")
    assert answer("diff", "old", "new", "--cluster", two.address) == local("diff", folders)


def test_serve(two, local, out, tmp_path):
    folders = two.spread(hang(out))
    command = [*RANKSCOPE, "serve", "a", "b", "--http", "0", "--cluster", two.address]
    server = Process(command, tmp_path / "log", dict(os.environ))
    try:
        url = server.wait_for(r"serving (http\S+)\n")[1]
        found = get(url, "/why").json
        assert found == local("why", folders) | {"age_s": found["age_s"]}
        assert len(get(url, "/status").json["sources"]) == 4
        assert b"rank 2" in get(url, "/").body
        assert scrape(url).values("collective_duration_seconds_count") == [4 * 40]
        shutil.rmtree(folders[1])
        reply = wait_until(lambda: (reply := get(url, "/status")).status == 503 and reply)
        assert reply.json["error"].startswith("b: no worker has such a run folder")
        server.stop()
    finally:
        server.kill()


def test_a_worker_with_shared_folders_is_killed_midway(two, answer, local, out, tmp_path):
    folders = split(training(out), tmp_path / "a", tmp_path / "b")
    two.doom(1, "digest")
    found = answer("why", "a", "b", "--cluster", two.address)
    assert two.workers[1].wait(60) == -signal.SIGKILL
    assert (culprits(found), found) == ([2], local("why", folders))


def test_the_only_worker_with_a_folder_is_killed_midway(two, cli, out, impatient):
    two.spread(training(out))
    doomed = two.address_of(1)
    two.doom(1, "pack")
    with impatient():
        status, out, err = cli("why", "a", "b", "--cluster", two.address)
    assert (status, out) == (2, "")
    assert f"b: the worker {doomed} is gone, and no other has this folder" in " ".join(err.split())
    two.workers[1].wait(60)


def test_nothing_stays_on_the_cluster(two, answer, out):
    two.spread(hang(out))
    answer("why", "a", "b", "--cluster", two.address)

    def left():
        on_workers = two.client.run(lambda dask_worker: list(dask_worker.plugins))
        on_scheduler = two.client.run_on_scheduler(
            lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.tasks]
        )
        return f"{on_workers} {on_scheduler}"

    wait_until(lambda: "rankscope" not in left())


@pytest.fixture
def refusal(cli, two):
    def run(*paths):
        status, out, err = cli("why", *paths, "--cluster", two.address)
        assert (status, out) == (2, "")
        return " ".join(err.split())

    return run


def test_folders_that_no_worker_has_are_named(two, refusal, out):
    two.spread(hang(out))
    assert "c, d: no worker has such a run folder (2 answered)" in refusal("a", "c", "b", "d")


def test_a_folder_of_collectors_is_gathered_from_all_disks(two, answer, refusal, out):
    _, second = two.spread(hang(out), ["all/collector-0-of-2", "all/collector-1-of-2"])
    assert culprits(answer("why", "all", "--cluster", two.address)) == [2]
    shutil.rmtree(second)
    assert "all/collector-1-of-2: no worker has such a run folder" in refusal("all")


def test_watching_is_refused(two, refusal):
    assert "--watch: reads the folders itself" in refusal("a", "--watch")


def test_different_folders_of_one_name_are_refused(two, refusal, out):
    two.spread(hang(out), ["same", "same"])
    assert "have different folders of this name" in refusal("same")


def test_a_damaged_file_is_named_with_its_worker(two, refusal, out):
    _, folder = two.spread(training(out))
    (folder / "spans.csv").unlink()
    assert f"On the worker {two.address_of(1)}: {folder}/spans.csv: is missing" in refusal("a", "b")


def test_a_worker_of_another_version(two, refusal, out):
    from rankscope import __version__

    def become(version):
        import rankscope._version

        rankscope._version.__version__ = version

    two.spread(hang(out))
    older = two.address_of(0)
    two.client.run(become, "0.0.9", workers=[older])
    try:
        said = refusal("a", "b")
    finally:
        two.client.run(become, __version__, workers=[older])
    assert f"{older} has rankscope 0.0.9, and this command is of rankscope {__version__}" in said
