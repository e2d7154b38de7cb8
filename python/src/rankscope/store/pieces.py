"""The stretches of files that hold a run's rows."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    """Rows that follow each other in one file. Their ends lie between the two times."""

    folder: int  # Its place in `Run.paths`.
    table: str
    file: int
    first_row: int
    rows: int
    first_end_ns: int | None
    last_end_ns: int | None
