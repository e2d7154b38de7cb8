"""Opens one snapshot of a run's folders, for the client and all workers to share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rankscope.engine.cluster.connection import Connection, connect
from rankscope.engine.cluster.folder import freeze
from rankscope.engine.cluster.run import ClusterRun
from rankscope.engine.cluster.sightings import Seen, locate
from rankscope.engine.cluster.snapshot import Frozen, Snapshot
from rankscope.errors import RankscopeError
from rankscope.store.folder import Folder
from rankscope.store.host_time import learn_clocks
from rankscope.store.manifest import MANIFEST
from rankscope.store.run import CHECKED_AT_ONCE_BYTES, Run

# A live folder's files can expire or be compacted between a commit and the workers' opening it.
_ATTEMPTS = 4


def open_on_workers(address: str, paths: Sequence[str], threads: int | None) -> Run:
    for _ in range(_ATTEMPTS):
        with ExitStack() as resources:
            connection = resources.enter_context(closing(connect(address)))
            connection.check_scheduler()
            folders = locate(connection, paths)
            taken = _take(connection, folders)
            missing = {number for number, frozen in enumerate(taken) if frozen is None}
            if not missing:
                snapshot = Snapshot(connection, list(filter(None, taken)))
                snapshot.share(connection)
                holders = snapshot.holders(connection)
                if not (missing := holders.survey()):
                    return ClusterRun(connection, snapshot, holders, resources.pop_all(), threads)
    path = next(iter(folders[min(missing)].values())).path
    raise RankscopeError(
        f"{path}: its files went, or its worker died, each time that it was opened. See the"
        " workers' logs."
    )


def _take(connection: Connection, folders: Sequence[Seen]) -> list[Frozen | None]:
    """Each folder's last commit, from one of its holders. None if that one has died."""
    wanted: dict[str, dict[int, Path]] = defaultdict(dict)
    for number, seen in enumerate(folders):
        address = min(seen, key=lambda at: (-seen[at].updated_ns, len(wanted.get(at, ()))))
        wanted[address][number] = seen[address].location
    check_bytes = CHECKED_AT_ONCE_BYTES // len(folders)
    taken: list[Frozen | None] = [None] * len(folders)
    for address, found in connection.call(wanted, _freeze, dict(wanted), check_bytes).items():
        for number, data in found.items():
            taken[number] = Frozen(folders[number][address], list(folders[number]), data)
    return taken


def _freeze(
    worker: Any, wanted: Mapping[str, Mapping[int, Path]], check_bytes: int
) -> dict[int, bytes]:
    learn_clocks(location / MANIFEST for location in wanted[worker.address].values())
    frozen = {}
    for number, location in wanted[worker.address].items():
        with closing(Folder(location, check_bytes=check_bytes)) as folder:
            frozen[number] = freeze(folder)
    return frozen
