import shutil
from contextlib import closing

import dask.config
import distributed
import pytest

from support.cluster import Cluster, split
from support.collecting import wait_until


class TwoWorkers:
    """Each has a directory that neither the other nor the command sees under a relative path."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.disks = [cluster.home / "disk-a", cluster.home / "disk-b"]
        self.workers = [cluster.worker(disk, "--name", disk.name) for disk in self.disks]
        self.address = cluster.address
        self.client = distributed.Client(self.address, set_as_default=False)

    def make_ready(self):
        """Replaces those that a test has killed, and empties the disks."""
        for number, disk in enumerate(self.disks):
            if self.workers[number].poll() is not None:
                wait_until(lambda: len(self.client.nthreads()) < 2)
                self.workers[number] = self.cluster.worker(disk, "--name", disk.name)
            for folder in disk.iterdir():
                shutil.rmtree(folder)
        self.cluster.wait_for(*self.workers)

    def address_of(self, number):
        names = self.client.run(lambda dask_worker: dask_worker.name)
        return next(at for at, name in names.items() if name == self.disks[number].name)

    def spread(self, whole, names=("a", "b")):
        """Puts half of the run's sources on each disk."""
        return split(whole, *(disk / name for disk, name in zip(self.disks, names, strict=True)))

    def doom(self, number, task):
        """That worker is killed when it begins its second task of that name."""

        def arm(dask_worker):
            import os

            class Doom(distributed.WorkerPlugin):
                begun = 0

                def transition(self, key, start, finish, **_):
                    self.begun += finish == "executing" and task in key
                    if self.begun == 2:
                        os.kill(os.getpid(), 9)

            dask_worker.plugins["doom"] = Doom()

        self.client.run(arm, workers=[self.address_of(number)])


@pytest.fixture(scope="module")
def _two_workers(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        two = TwoWorkers(cluster)
        with two.client:
            yield two


@pytest.fixture
def two(_two_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _two_workers.make_ready()
    return _two_workers


@pytest.fixture
def impatient():
    """Within `with impatient():`, what is not there is waited for only briefly."""
    return lambda: dask.config.set({"distributed.comm.timeouts.connect": "2s"})
