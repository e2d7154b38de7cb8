"""Which digests a run has, as one snapshot of it sees them."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from rankscope.engine.shelf import Label, Shelf
from rankscope.store.run import Run

EARLIEST, LATEST = -(1 << 63), (1 << 63) - 1
Edges = tuple[int | None, int | None]


class Catalog:
    """It lists the shelf once, and notes its own changes."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.list_again()
        self.history = _chain(self.labels())

    def list_again(self) -> None:
        found = defaultdict(set)
        for label in self.shelf.labels():
            found[label.edges].add(label)
        self._by_edges: dict[Edges, set[Label]] = dict(found)

    def labels(self) -> list[Label]:
        return [label for labels in list(self._by_edges.values()) for label in list(labels)]

    def of(self, edges: Edges, kind: str) -> list[Label]:
        return [label for label in list(self._by_edges.get(edges, ())) if label.kind == kind]

    def rows_of(self, edges: Edges) -> int:
        """That its fullest lasting digest holds."""
        return max((label.rows or 0 for label in list(self._by_edges.get(edges, ()))), default=0)

    def add(self, label: Label, digest: bytes) -> None:
        self.shelf.write(label, digest)
        self._by_edges.setdefault(label.edges, set()).add(label)

    def remove(self, labels: Iterable[Label]) -> None:
        if labels := list(labels):
            self.shelf.remove(labels)
        for label in labels:
            self._by_edges.get(label.edges, set()).discard(label)


_lock = threading.Lock()
_catalogs: WeakKeyDictionary[Run, Catalog] = WeakKeyDictionary()


def catalog_of(run: Run) -> Catalog:
    """A run whose folders are on other machines brings a `shelf` of its own."""
    with _lock:
        if run not in _catalogs:
            _catalogs[run] = Catalog(getattr(run, "shelf", None) or Shelf(run.paths))
        return _catalogs[run]


def span_of(edges: Edges) -> tuple[int, int]:
    after_ns, through_ns = edges
    return EARLIEST if after_ns is None else after_ns, LATEST if through_ns is None else through_ns


def _chain(labels: list[Label]) -> list[Edges]:
    """The parts that have lasting digests, in the order of time, and none that overlap."""
    chain, last_ns = [], EARLIEST
    lasting = {one.edges for one in labels if one.role == "part" and one.rows is not None}
    for edges in sorted(lasting, key=span_of):
        after_ns, through_ns = span_of(edges)
        if last_ns <= after_ns < through_ns < LATEST:
            chain.append(edges)
            last_ns = through_ns
    return chain
