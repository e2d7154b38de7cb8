"""Finds and keeps a run's digests.

While a part has its rows, its digests are a cache, each named by all that it was made from. Under
`--keep`, the process beside the collector makes *lasting* ones, which also say how many rows they
hold. Once some of those rows have expired, such a digest stands in for them.
"""

from __future__ import annotations

import hashlib
import re
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import msgspec

from rankscope._version import __version__
from rankscope.engine.catalog import EARLIEST, catalog_of, span_of
from rankscope.engine.parts import Part, all_cuts, between
from rankscope.engine.shelf import Label, hashed
from rankscope.model.job import has_drops
from rankscope.model.ranks import load_owners
from rankscope.store.counting import rows_ending
from rankscope.store.expiry import retention_of
from rankscope.store.run import Run

if TYPE_CHECKING:
    from rankscope.engine.digesting import Kind

_VERSION = re.sub(r"[^\w+-]", "_", __version__)

_lock = threading.Lock()
_of_run: weakref.WeakKeyDictionary[Run, Kept] = weakref.WeakKeyDictionary()


def kept_for(run: Run) -> Kept:
    with _lock:
        if run not in _of_run:
            _of_run[run] = Kept(run)
        return _of_run[run]


class Kept:
    """
    Attributes:
        stood_in: For each part and kind whose digest was given for expired rows, its rows.
    """

    def __init__(self, run: Run) -> None:
        self.stood_in: dict[tuple[Part, Kind], int] = {}
        self._reference, self._catalog = weakref.ref(run), catalog_of(run)
        self._retention = retention_of(run)
        self._lasts = self._is_tidy = False
        self._rows: dict[Part, int] = {}
        self._pieces: dict[Part, str] = {}
        self._used: set[Label] = set()

    def make_lasting(self, parts: Iterable[Part]) -> None:
        """From now on these are the plan, and a digest that cannot be kept raises `OSError`."""
        self._lasts, self._planned = True, set(parts)

    def find(self, part: Part, kind: Kind) -> Any:
        """The digest, or None if it must be made from the rows."""
        if self._is_cut(part):
            return None
        if label := self._stand_in(part, kind):
            if (found := self._read(label, kind)) is None:
                self._catalog.list_again()  # A fuller one may just have taken its place.
                label = self._stand_in(part, kind)
                found = label and self._read(label, kind)
            if label and found is not None:
                self.stood_in[part, kind] = label.rows or 0
                return found
        label = self._current(part, kind)
        return label and self._read(label, kind)

    def has(self, part: Part, kind: Kind) -> bool:
        """It reads no digest, so it does not notice a damaged one."""
        return bool(self._stand_in(part, kind) or self._current(part, kind))

    def has_lasting(self, part: Part, kind: Kind) -> bool:
        return bool(self._lasting(part, kind))

    def is_complete(self, part: Part, kind: Kind) -> bool:
        """Whether its digest would lack no row for having expired."""
        if not self.is_eroded(part):
            return True
        return self.find(part, kind) is not None and (part, kind) in self.stood_in

    def keep(self, part: Part, kind: Kind, digest: bytes) -> Label | None:
        """Also removes those that it supersedes."""
        if self._is_cut(part):
            return None
        label = self._label(part, kind)._replace(role="part" if part in self._planned else "aside")
        if self._lasts and (label.role == "part" or not self.is_eroded(part)):
            label = label._replace(rows=self.rows_in(part))
        try:
            self._catalog.add(label, digest)
        except OSError:
            if self._lasts:
                raise
            return None
        self._used.add(label)
        rivals = self._catalog.of(part.edges, kind.name)
        if label.role == "aside" or not self._is_tidy:
            rivals, self._is_tidy = self._catalog.labels(), True
            self._catalog.shelf.sweep()
        self._catalog.remove(
            old for old in rivals if old not in self._used and self._is_spent(old, label)
        )
        return label

    def is_eroded(self, part: Part) -> bool:
        """Whether some of its rows may have expired."""
        return not self._retention.has_all_after(span_of(part.edges)[0])

    def rows_in(self, part: Part) -> int:
        """How many the files still hold."""
        if part not in self._rows:
            is_past = self.is_eroded(part) and part.edges in self._catalog.history
            # One pass counts them all, since each has a few rows of the tables that grow slowly.
            parts = (Part(*edges) for edges in self._catalog.history) if is_past else [part]
            spans = {one: span_of(one.edges) for one in parts if self.is_eroded(one) or not is_past}
            ends = sorted({ns for span in spans.values() for ns in span})
            counts = dict(zip(ends[1:], rows_ending(self._run, ends), strict=True))
            self._rows |= {one: counts[through_ns] for one, (_, through_ns) in spans.items()}
        return self._rows[part]

    @property
    def _run(self) -> Run:
        run = self._reference()
        assert run is not None
        return run

    @cached_property
    def _planned(self) -> set[Part]:
        return set(between(all_cuts(self._run)))

    @cached_property
    def _owners(self) -> tuple[list[int], list[bytes]]:
        return _who_is_who(self._run)

    def _is_cut(self, part: Part) -> bool:
        """Whether the run is narrowed to less than the part."""
        since_ns, until_ns = span_of((self._run.since_ns, self._run.until_ns))
        after_ns, through_ns = span_of(part.edges)
        if part.through_ns is None:  # It has the unfinished rows of all times.
            after_ns = EARLIEST
        return since_ns > after_ns or until_ns < through_ns

    def _label(self, part: Part, kind: Kind) -> Label:
        run, (started_ns, owners) = self._run, self._owners
        if part not in self._pieces:
            with run.part(*part.edges) as rows:
                state = run.updated_ns if part.through_ns is None else None  # It has what is open.
                self._pieces[part] = hashed((rows.pieces(), state))
        return Label(
            kind.name,
            *part.edges,
            role="part",
            rows=None,
            version=_VERSION,
            options=_options(kind),
            owners=hashed(owners[bisect_right(started_ns, span_of(part.edges)[1])]),
            pieces=self._pieces[part],
        )

    def _current(self, part: Part, kind: Kind) -> Label | None:
        """One that was made from the rows that the part has now."""
        wanted = self._label(part, kind)
        alike = [
            label
            for label in self._catalog.of(part.edges, kind.name)
            if label._replace(role="part", rows=None, pieces=wanted.pieces) == wanted
        ]
        same = next((label for label in alike if label.pieces == wanted.pieces), None)
        if not self._lasts or (same and same.rows is not None):
            return same
        # A part that was digested in a hurry ends in blocks that have since grown by later rows.
        same = same or next((one for one in alike if one.rows == self.rows_in(part)), None)
        if same is None or (digest := self._catalog.shelf.read(same)) is None:
            return None
        return self.keep(part, kind, digest)

    def _stand_in(self, part: Part, kind: Kind) -> Label | None:
        """The lasting digest, if rows have expired and it holds as many as are left."""
        best = self._lasting(part, kind) if self.is_eroded(part) else None
        if best is None or self._lasts or best.role == "aside":
            return best
        return best if (best.rows or 0) >= self.rows_in(part) else None

    def _lasting(self, part: Part, kind: Kind) -> Label | None:
        options, labels = _options(kind), self._catalog.of(part.edges, kind.name)
        lasting = (one for one in labels if one.rows is not None and one.options == options)
        return max(lasting, key=lambda label: (label.rows, label), default=None)

    def _read(self, label: Label, kind: Kind) -> Any:
        if (digest := self._catalog.shelf.read(label)) is not None:
            with suppress(msgspec.DecodeError):  # Another version's may have another form.
                found = msgspec.json.decode(digest, type=kind.result)
                self._used.add(label)
                return found
        return None

    def _is_spent(self, old: Label, new: Label) -> bool:
        part = Part(*old.edges)
        (after_ns, through_ns), (from_ns, to_ns) = span_of(old.edges), span_of(new.edges)
        if (old.kind, old.edges, old.options) == (new.kind, new.edges, new.options):
            return old.rows is None or (new.rows is not None and old.rows <= new.rows)
        if old.rows is not None and (old.role == "part" or self.is_eroded(part) or not self._lasts):
            return False
        if old.version != _VERSION or (self._lasts and self.is_eroded(part)):
            return True
        if old.role == "part":
            return part not in self._planned and (not self._lasts or after_ns < to_ns)
        is_rival = (old.kind, old.role) == (new.kind, new.role)
        return is_rival and after_ns < to_ns and from_ns < through_ns and old.edges != new.edges


def _options(kind: Kind) -> str:
    return hashed(ascii(kind))


def _who_is_who(run: Run) -> tuple[list[int], list[bytes]]:
    """When each source began, and a hash of whose rows the first n of them hold.

    A source that begins later has no rows in an earlier part, and so leaves its digests valid.
    """
    owners, corrected = load_owners(run), run.identities.ranks
    rows = run.sql(
        "SELECT coalesce(started_ns, 0) AS ns, source, attempt FROM sources ORDER BY ns, source"
    ).to_pylist()
    facts = (
        repr((row, owner.sole_rank, sorted(owner.foreign), corrected.get(row["source"]))).encode()
        for row in rows
        for owner in [owners[row["source"]]]
    )
    drops = repr(has_drops(run)).encode()
    hashes = accumulate(facts, lambda a, b: hashlib.sha256(a + b).digest(), initial=drops)
    return [row["ns"] for row in rows], list(hashes)
