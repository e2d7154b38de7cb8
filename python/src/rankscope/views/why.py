"""A verdict, for the terminal."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from rankscope.analysis.words import format_ranks, join_words
from rankscope.views.terminal import safe

if TYPE_CHECKING:
    from rankscope.analysis.why import Party, Verdict

_STYLES = {"healthy": "green", "idle": "blue", "slow": "yellow", "stalled": "red"}
_LINES_A_FINDING = 8


def headline(verdict: Verdict) -> Text:
    style = f"bold {_STYLES.get(verdict.verdict, 'default')}"
    return Text.assemble((f"{verdict.verdict}:", style), " ", safe(verdict.reason))


def render(verdict: Verdict) -> RenderableType:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    facts.add_column(overflow="fold")
    for label, words in (
        ("Culprits", _parties(verdict.culprits)),
        ("Waiting", _parties(verdict.waiting)),
        ("Blocking", join_words([str(call) for call in verdict.blocking])),
    ):
        if words:
            facts.add_row(label, Text(safe(words)))

    lines = Table.grid(padding=(0, 1))
    lines.add_column()
    lines.add_column(overflow="fold")
    seen: Counter[str] = Counter()
    for evidence in verdict.evidence:
        seen[evidence.finding] += 1
        if seen[evidence.finding] <= _LINES_A_FINDING and evidence.text != verdict.reason:
            lines.add_row("-", Text(safe(evidence.text)))
    if left_out := sum(max(0, number - _LINES_A_FINDING) for number in seen.values()):
        lines.add_row("-", Text(f"{left_out:,} more like these are in `rankscope why --json`."))

    parts: list[RenderableType] = [headline(verdict)]
    for table in (facts, lines):
        parts += [Text(), table] if table.row_count else []
    return Group(*parts)


def _parties(parties: list[Party]) -> str:
    ranks = {party.rank for party in parties if party.rank is not None}
    words = [f"{'rank' if len(ranks) == 1 else 'ranks'} {format_ranks(ranks)}"] if ranks else []
    others = [party for party in parties if party.rank is None]
    return join_words(words + [party.role or party.source or "unknown" for party in others])
