"""Turns the hashes in the table of calls back into text."""

from __future__ import annotations

from rankscope.analysis.why.matching import Matching


class Names:
    def __init__(self, matching: Matching) -> None:
        self._run = matching.run
        self._comms: dict[int, tuple[str | None, str | None]] = {}
        self._read_comms("communicators", "")

    def _read_comms(self, table: str, tail: str) -> None:
        query = f"SELECT hash(comm_id) AS key, comm, comm_id FROM {table} {tail or 'GROUP BY ALL'}"
        for row in self._run.sql(query).to_pylist():
            self._comms[row["key"]] = (row["comm"], row["comm_id"])

    def labels(self) -> dict[int, str | None]:
        return {key: label for key, (label, _) in self._comms.items()}

    def comm(self, key: int) -> tuple[str | None, str | None]:
        if key not in self._comms:
            self._read_comms("collectives", f"WHERE key = {key:d}::UBIGINT LIMIT 1")
        return self._comms[key]

    def ops(self, keys: set[int]) -> dict[int, str]:
        found: dict[int, str] = {}
        for table in ("operations", "compiles", "collectives"):
            for key in sorted(keys - set(found))[: None if table != "collectives" else 3]:
                query = f"SELECT op FROM {table} WHERE hash(op) = {key:d}::UBIGINT LIMIT 1"
                if self._run.row_count(table) and (ops := self._run.sql(query)["op"].to_pylist()):
                    found[key] = ops[0]
        return found
