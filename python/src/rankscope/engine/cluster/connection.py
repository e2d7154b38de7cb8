"""The connection to a Dask scheduler, with its failures in our words."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import pickle
import pkgutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
import distributed
from dask.utils import parse_timedelta

from rankscope._version import __version__
from rankscope.errors import RankscopeError

POLL_S = 0.25
_VERSION = "rankscope._version:__version__"


def connect(address: str) -> Connection:
    """`address` may also name the file that `dask scheduler --scheduler-file` writes."""
    if os.path.isfile(address):
        try:
            address = str(json.loads(Path(address).read_bytes())["address"])
        except (ValueError, KeyError, TypeError):
            raise RankscopeError(f"--cluster {address}: is not a Dask scheduler file.") from None
    if ":" not in address or not address.rpartition(":")[2].isdecimal():
        raise RankscopeError(
            f"--cluster {address!r} is neither a scheduler's address, such as tcp://HOST:8786,"
            " nor a scheduler file."
        )
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # What matters is raised too.
    try:
        client = distributed.Client(  # type: ignore[no-untyped-call]
            address, set_as_default=False, name="rankscope"
        )
    except Exception as error:  # What a stranger answers can make Dask raise anything.
        cause = error.__cause__ or error
        raise RankscopeError(
            f"--cluster {address}: cannot connect to a Dask scheduler there"
            f" ({str(cause) or type(cause).__name__}). Check the address, and for TLS, that it"
            " begins with tls:// and that Dask's settings name the certificates."
        ) from None
    timeout = dask.config.get("distributed.comm.timeouts.connect")
    return Connection(client, parse_timedelta(timeout))


class Connection:
    """Threads may share it.

    Attributes:
        patience_s: How long a worker may take to appear.
    """

    def __init__(self, client: Any, patience_s: float) -> None:
        self.client, self.patience_s = client, patience_s
        self.address: str = client.scheduler.address

    def close(self) -> None:
        self.client.close()

    def threads(self) -> dict[str, int]:
        """Each worker's, by its address. Dask would wait for ever for a first one."""
        deadline = time.monotonic() + self.patience_s
        while True:
            with self.errors():
                if found := self.client.nthreads():
                    return dict(found)
            if time.monotonic() > deadline:
                raise RankscopeError(
                    f"The scheduler has no workers; start some with `dask worker {self.address}`."
                )
            time.sleep(POLL_S)

    def check_scheduler(self) -> None:
        with self.errors():
            try:
                found = self.client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
            except ImportError as error:
                found = error
        require_version(f"The scheduler {self.address}", found, __version__)

    def check(self, workers: Collection[str]) -> None:
        """Only the standard library is used, since they may have no more."""
        for address, found in sorted(self._run(workers, pkgutil.resolve_name, _VERSION).items()):
            require_version(f"The worker {address}", found, __version__)

    def call(
        self, workers: Collection[str], function: Callable[..., Any], *arguments: Any
    ) -> dict[str, Any]:
        """Calls `function(worker, *arguments)` on each at once, ahead of their tasks.

        Those that have died are left out.
        """
        results = {}
        for address, found in self._run(workers, _on_a_thread, function, *arguments).items():
            if isinstance(found, BaseException):
                raise found
            results[address] = pickle.loads(found)
        return results

    def _run(self, workers: Collection[str], *call: Any) -> dict[str, Any]:
        with self.errors():
            # Dask would try a dead one's address until its time is up.
            alive = sorted(self.client.nthreads().keys() & set(workers))
            found = self.client.run(*call, workers=alive, on_error="return") if alive else {}
        return {at: got for at, got in found.items() if not isinstance(got, OSError)}

    def result(self, task: Any) -> Any:
        """Waits for a task, as long as there are workers."""
        done = threading.Event()
        task.add_done_callback(lambda _: done.set())
        while not done.wait(1):
            self.threads()
        try:
            with self.errors():
                return task.result()
        except distributed.KilledWorker:
            raise RankscopeError(
                "Workers died again and again over one part of the run; see their logs. If memory"
                " ran out, give each 2 GB a thread."
            ) from None

    @contextmanager
    def errors(self) -> Iterator[None]:
        lost = (
            f"The connection to the scheduler {self.address} was lost. Ask again once it is back."
        )
        if self.client.status != "running":
            raise RankscopeError(lost)
        try:
            yield
        except (OSError, CancelledError):
            raise RankscopeError(lost) from None


@contextmanager
def on_worker(address: str) -> Iterator[None]:
    """Says where a failure was. An `OSError` would pass for a broken connection."""
    try:
        yield
    except (RankscopeError, OSError) as error:
        raise RankscopeError(f"On the worker {address}: {error}") from None


async def _on_a_thread(function: Callable[..., Any], *arguments: Any, dask_worker: Any) -> bytes:
    """So that the worker's heartbeats go on. Dask's own encoding would turn lists into tuples."""
    with on_worker(dask_worker.address):
        return pickle.dumps(await asyncio.to_thread(function, dask_worker, *arguments))


def require_version(who: str, found: object, wanted: str) -> None:
    if found != wanted:
        has = f"has rankscope {found}" if isinstance(found, str) else f"lacks rankscope ({found})"
        raise RankscopeError(
            f"{who} {has}, and this command is of rankscope {wanted}. Install the same on the"
            " scheduler and all workers, and start them again."
        )
