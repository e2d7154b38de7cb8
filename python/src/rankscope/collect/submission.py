"""Rows that the collector's own process gathers, as by scraping an exporter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa


@dataclass(frozen=True)
class Submission:
    """`rows` maps a table's name to any of its columns; the collector adds `source` and `host`.

    `notes` replace the source's earlier notes. A source that has not `answered` shows as silent.
    """

    source: str
    host: str | None
    program: str
    rows: Mapping[str, pa.Table] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)
    answered: bool = True
