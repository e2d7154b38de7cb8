"""One commit of each folder of a run, which Dask hands to every worker, also to later ones."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import distributed

from rankscope._version import __version__
from rankscope.engine.cluster.connection import Connection, require_version
from rankscope.engine.cluster.folder import ClusterFolder, HeldFolder
from rankscope.engine.cluster.holders import Holders
from rankscope.engine.cluster.sightings import Sighting, sight
from rankscope.errors import RankscopeError
from rankscope.store.folder import Folder
from rankscope.store.run import MEMORY_BYTES, Run


@dataclass(frozen=True)
class Frozen:
    """One folder of a snapshot."""

    sighting: Sighting
    holders: list[str]
    data: bytes


class Snapshot(distributed.WorkerPlugin):
    """Its methods run on a worker, which opens nothing until it is asked to.

    Attributes:
        name: That of the client, which has only this one.
    """

    def __init__(self, connection: Connection, folders: Sequence[Frozen]) -> None:
        self.name: str = connection.client.id
        self.folders = folders
        self._version, self._patience_s = __version__, connection.patience_s

    def share(self, connection: Connection) -> None:
        """On the client."""
        with connection.errors():
            connection.client.register_plugin(_Lease(self.name))
            with suppress(OSError):  # A worker has died meanwhile. The others have it.
                connection.client.register_plugin(self)

    def holders(self, connection: Connection) -> Holders:
        paths = [folder.sighting.path for folder in self.folders]
        return Holders(connection, self.name, paths, [folder.holders for folder in self.folders])

    def setup(self, worker: Any) -> None:
        self._lock, self._resources = threading.RLock(), ExitStack()
        self._held: dict[int, HeldFolder] | None = None
        self._run: Run | None = None

    def teardown(self, worker: Any) -> None:
        self._resources.close()

    @property
    def held(self) -> dict[int, HeldFolder]:
        """By their numbers, the folders whose files are here."""
        require_version("It", __version__, self._version)  # It may have come after the check.
        with self._lock:
            if self._held is None:
                opened = enumerate(map(self._open, self.folders))
                self._held = {number: folder for number, folder in opened if folder}
            return self._held

    def _open(self, frozen: Frozen) -> HeldFolder | None:
        with suppress(RankscopeError, OSError):  # A copy may be incomplete.
            for found in sight(frozen.sighting.path, frozen.sighting.places):
                if (
                    found.is_like(frozen.sighting)
                    and found.updated_ns >= frozen.sighting.updated_ns
                ):
                    folder = HeldFolder(found.location, frozen.data)
                    self._resources.callback(folder.close)
                    return folder
        return None

    def connection(self) -> Connection:
        return Connection(distributed.get_client(), self._patience_s)

    def run(self) -> Run:
        """For a task. That takes one of the worker's threads, so its queries have one."""
        with self._lock:
            if self._run is None:
                ask = self.holders(self.connection()).ask
                folders: list[Folder] = [
                    ClusterFolder(one.sighting.path, one.data, number, ask, self.held.get(number))
                    for number, one in enumerate(self.folders)
                ]
                self._run = self._resources.enter_context(
                    Run(folders, ExitStack(), 1, MEMORY_BYTES)
                )
            return self._run


class _Lease(distributed.SchedulerPlugin):
    """Takes a client's snapshot off the workers when it leaves, even if it was killed."""

    def __init__(self, client: str) -> None:
        self.name = client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.name:
            scheduler.remove_plugin(self.name)
            scheduler.loop.add_callback(self._withdraw, scheduler)

    async def _withdraw(self, scheduler: Any) -> None:
        with suppress(ValueError, OSError):  # It was never shared, or a worker has died.
            await scheduler.unregister_worker_plugin(None, self.name)
