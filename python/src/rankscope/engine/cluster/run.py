"""The client's `Run`: it has the manifests and the state, and leaves the rows to the workers."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

from rankscope.engine.cluster import tasks
from rankscope.engine.cluster.connection import Connection
from rankscope.engine.cluster.folder import ClusterFolder
from rankscope.engine.cluster.holders import Holders
from rankscope.engine.cluster.snapshot import Snapshot
from rankscope.engine.digesting import DelegatingRun, Kind, Work
from rankscope.engine.parts import Part
from rankscope.store.folder import Folder
from rankscope.store.run import MEMORY_BYTES
from rankscope.store.windows import Window

# So that no thread is idle while a result travels, and yet few parts' rows wait in memory.
_PARTS_A_THREAD = 2


class ClusterRun(DelegatingRun):
    """Its own queries fetch the rows that they read."""

    def __init__(
        self,
        connection: Connection,
        snapshot: Snapshot,
        holders: Holders,
        resources: ExitStack,
        threads: int | None,
    ) -> None:
        folders: list[Folder] = [
            ClusterFolder(frozen.sighting.path, frozen.data, number, holders.ask)
            for number, frozen in enumerate(snapshot.folders)
        ]
        super().__init__(folders, resources, threads, MEMORY_BYTES)
        self._connection, self._snapshot, self._holders = connection, snapshot.name, holders
        self._workers, self._turns = set(connection.threads()), count()

    def parts_at_once(self) -> int:
        threads = self._connection.threads()
        if threads.keys() != self._workers:
            self._workers = set(threads)
            self._holders.survey()
        return _PARTS_A_THREAD * sum(threads.values())

    def start(self, work: Work, part: Part, kinds: Sequence[Kind]) -> Callable[[], list[Any]]:
        """Calls span folders, so a part's rows meet on one worker."""
        window = Window(self.since_ns, self.until_ns, self.after_ns, self.through_ns)
        order = tasks.Order(self._snapshot, window, work, part, kinds)
        holders, submit = self._holders.of, partial(self._submit, -next(self._turns))
        packed = []
        if not (have_all := set(holders[0]).intersection(*holders)):
            with self.part(*order.edges) as rows:
                numbers = sorted({piece.folder for piece in rows.pieces()})
            packed = [submit(holders[n], tasks.pack, order, n, holders[n]) for n in numbers]
        return partial(self._connection.result, submit(have_all, tasks.digest, order, *packed))

    def _submit(
        self, priority: int, workers: Collection[str], task: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Bound strictly to workers that then die, a task would wait for ever."""
        with self._connection.errors():
            return self._connection.client.submit(
                task,
                *arguments,
                key=f"rankscope_{task.__name__}-{uuid.uuid4().hex}",
                priority=priority,
                workers=sorted(workers) or None,
                allow_other_workers=bool(workers),
            )
