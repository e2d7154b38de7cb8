"""Turns the hashes in the table of calls back into text."""

from __future__ import annotations

from rankscope.analysis.why.matching import Matching
from rankscope.model.query import records

_SCANS = 3  # Each may read all calls again.


class Names:
    def __init__(self, matching: Matching) -> None:
        self._run = matching.run
        self._comms: dict[int, tuple[str | None, str | None]] = {}
        self._read_comms("model.communicators", "")

    def _read_comms(self, table: str, tail: str) -> None:
        query = f"SELECT hash(comm_id) AS key, comm, comm_id FROM {table} {tail or 'GROUP BY ALL'}"
        for row in records(self._run, query):
            self._comms[row["key"]] = (row["comm"], row["comm_id"])

    def labels(self) -> dict[int, str | None]:
        return {key: label for key, (label, _) in self._comms.items()}

    def comm(self, key: int) -> tuple[str | None, str | None]:
        if key not in self._comms:
            self._read_comms("model.calls", f"WHERE key = {key:d}::UBIGINT LIMIT 1")
        return self._comms[key]

    def ops(self, keys: set[int]) -> dict[int, str]:
        found: dict[int, str] = {}
        for relation in ("model.operations", "model.compiles", "model.calls"):
            for key in sorted(keys - set(found))[: _SCANS if relation == "model.calls" else None]:
                query = f"SELECT op FROM {relation} WHERE hash(op) = {key:d}::UBIGINT LIMIT 1"
                for row in records(self._run, query):
                    found[key] = row["op"]
        return found
