"""One finding. A list of them is `doctor --json`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """`absent` is a part that a host can do without; `problem` is one that is there and fails."""

    subject: str
    state: Literal["ok", "absent", "warning", "problem"]
    detail: str
    advice: str | None = None
