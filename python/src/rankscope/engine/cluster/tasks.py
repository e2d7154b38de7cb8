"""The two tasks. Dask sends them to the folders, and anywhere if those workers have died."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import distributed

from rankscope.engine.cluster.connection import on_worker
from rankscope.engine.cluster.folder import DELIVERED, Parcel
from rankscope.engine.cluster.snapshot import Snapshot
from rankscope.engine.digesting import Kind, Work
from rankscope.engine.parts import Part
from rankscope.store.windows import Window


@dataclass(frozen=True)
class Order:
    """One part to digest."""

    snapshot: str
    window: Window  # How the run is narrowed.
    work: Work
    part: Part
    kinds: Sequence[Kind]

    @property
    def edges(self) -> tuple[int | None, int | None]:
        """The time in which its rows end."""
        of = self.window if self.part.is_whole else self.part
        return of.after_ns, of.through_ns


def pack(order: Order, number: int, holders: Sequence[str]) -> dict[int, list[Parcel]]:
    """One folder's rows of the part. If its holders are gone, `digest` looks for others."""
    worker = distributed.get_worker()
    with on_worker(worker.address):
        snapshot = _snapshot(worker, order)
        if folder := snapshot.held.get(number):
            window = Window(order.window.since_ns, order.window.until_ns, *order.edges)
            return {number: folder.parcels(window)}
        if worker.address not in holders and snapshot.connection().threads().keys() & holders:
            raise distributed.Reschedule  # This worker was idle, and has stolen the task.
        return {}


def digest(order: Order, *deliveries: dict[int, list[Parcel]]) -> list[Any]:
    """The part's digests, from the rows that were sent and the folders that are here."""
    worker, window = distributed.get_worker(), order.window

    def work() -> list[Any]:
        DELIVERED.set({number: sent for one in deliveries for number, sent in one.items()})
        with _snapshot(worker, order).run().part(window.after_ns, window.through_ns) as run:
            run.since_ns, run.until_ns = window.since_ns, window.until_ns
            return order.work(run, order.part, order.kinds)

    with on_worker(worker.address):
        return copy_context().run(work)


def _snapshot(worker: Any, order: Order) -> Snapshot:
    found: Snapshot = worker.plugins[order.snapshot]
    return found
