"""Which workers have each folder of a snapshot, and questions to them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from rankscope.engine.cluster.connection import POLL_S, Connection
from rankscope.errors import RankscopeError


class Holders:
    """For the client, and for a worker that lacks a folder. Threads may share it.

    Attributes:
        of: For each folder, the addresses of the workers that were last known to have it.
    """

    def __init__(
        self, connection: Connection, snapshot: str, paths: Sequence[str], of: Sequence[list[str]]
    ) -> None:
        self._connection, self._snapshot, self._paths = connection, snapshot, paths
        self.of = list(of)

    def survey(self) -> set[int]:
        """Asks every worker anew. Gives the folders that none has."""
        found = self._connection.call(self._connection.threads(), _held, self._snapshot)
        orphans = set()
        for number in range(len(self.of)):
            if holders := sorted(at for at, held in found.items() if number in held):
                self.of[number] = holders
            else:
                orphans.add(number)
        return orphans

    def ask(self, number: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function(folder, *arguments)` on the first worker that has that folder.

        If none has, it waits a while, since Dask's nanny starts a dead worker again.
        """
        deadline = time.monotonic() + self._connection.patience_s
        call = self._snapshot, number, function, *arguments
        while True:
            for holder in self.of[number]:
                if answer := self._connection.call([holder], _with_folder, *call).get(holder):
                    return answer[0]
            if time.monotonic() > deadline:
                raise RankscopeError(
                    f"{self._paths[number]}: the worker {self.of[number][0]} is gone, and no other"
                    " has this folder. Start a worker where it is, and ask again."
                )
            if number in self.survey():
                time.sleep(POLL_S)


def _held(worker: Any, snapshot: str) -> list[int]:
    return list(worker.plugins[snapshot].held) if snapshot in worker.plugins else []


def _with_folder(
    worker: Any, snapshot: str, number: int, function: Callable[..., Any], *arguments: Any
) -> list[Any]:
    """The one answer, or none if the folder is not here."""
    if number not in _held(worker, snapshot):
        return []
    return [function(worker.plugins[snapshot].held[number], *arguments)]
