"""`rankscope doctor` on a terminal."""

from __future__ import annotations

from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from rankscope.doctor.check import Check
from rankscope.views.terminal import safe, table

_STYLES = {"ok": "green", "absent": "dim", "warning": "yellow", "problem": "bold red"}


def render(checks: Iterable[Check]) -> Table:
    result = table("check", "state", "found")
    for check in checks:
        found = Text(safe(check.detail))
        if check.advice:
            found.append(f"\n{safe(check.advice)}", "dim" if check.state == "absent" else "bold")
        result.add_row(check.subject, Text(check.state, _STYLES[check.state]), found)
    return result
