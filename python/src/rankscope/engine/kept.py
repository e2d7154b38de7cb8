"""Digests on disk. They are a cache: each is named by all that it was made from."""

from __future__ import annotations

import hashlib
import os
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec

from rankscope._version import __version__
from rankscope.engine.parts import Part
from rankscope.model.ranks import load_owners
from rankscope.store.run import Run

FOLDER = "digests"


class Kept:
    def __init__(self, run: Run) -> None:
        self._run, self._folder = run, run.paths[0] / FOLDER
        self._started_ns, self._owners = _who_is_who(run)

    def name(self, part: Part, kind: str, options: str) -> str:
        run, after_ns, through_ns = self._run, part.after_ns, part.through_ns
        since_ns, until_ns = run.since_ns, run.until_ns
        if since_ns is not None and after_ns is not None and since_ns <= after_ns:
            since_ns = None
        if until_ns is not None and through_ns is not None and until_ns >= through_ns:
            until_ns = None
        with run.part(after_ns, through_ns) as rows:
            pieces = rows.pieces()
        begun = bisect_right(self._started_ns, (1 << 63) if through_ns is None else through_ns)
        state = run.updated_ns if through_ns is None else None  # What is open is the last part's.
        inputs = (__version__, options, since_ns, until_ns, pieces, self._owners[begun], state)
        key = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()[:24]
        return f"{kind}.{after_ns}.{through_ns}.{key}.json"

    def read(self, name: str, result: Any) -> Any:
        """None if it is missing or damaged."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / name).read_bytes(), type=result)
        return None

    def write(self, name: str, data: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            with NamedTemporaryFile(dir=self._folder, suffix=".tmp", delete=False) as file:
                file.write(data)
            os.replace(file.name, self._folder / name)


def _who_is_who(run: Run) -> tuple[list[int], list[bytes]]:
    """When each source began, and a hash of whose rows the first n of them hold.

    A source that begins later has no rows in an earlier part, and so leaves its digests valid.
    """
    owners, corrected = load_owners(run), run.identities.ranks
    rows = run.sql(
        """SELECT coalesce(started_ns, 0) AS ns, source, attempt, dropped > 0 AS dropped
           FROM sources ORDER BY ns, source"""
    ).to_pylist()
    facts = (
        repr((row, owner.sole_rank, sorted(owner.foreign), corrected.get(row["source"]))).encode()
        for row in rows
        for owner in [owners[row["source"]]]
    )
    hashes = accumulate(facts, lambda a, b: hashlib.sha256(a + b).digest(), initial=b"")
    return [row["ns"] for row in rows], list(hashes)
