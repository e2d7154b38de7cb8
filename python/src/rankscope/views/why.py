"""A verdict, for the terminal."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from rankscope.analysis.words import format_ranks, join_words
from rankscope.views.terminal import safe

if TYPE_CHECKING:
    from rankscope.analysis.why import Party, Verdict

_STYLES = {"healthy": "green", "idle": "blue", "slow": "yellow", "stalled": "red", "failed": "red"}
_LINES_A_FINDING = 8


def headline(verdict: Verdict) -> Text:
    style = f"bold {_STYLES.get(verdict.verdict, 'default')}"
    words = verdict.reason.replace("The job lost", "the job lost", verdict.verdict == "slow")
    return Text.assemble((f"{verdict.verdict}:", style), " ", safe(words))


def render(verdict: Verdict) -> RenderableType:
    facts = [
        Text.assemble((f"{label:10}", "bold"), safe(words))
        for label, words in (
            ("Culprits", _parties(verdict.culprits)),
            ("Waiting", _parties(verdict.waiting)),
            ("Blocking", join_words([str(call) for call in verdict.blocking])),
        )
        if words
    ]
    losses = [
        Text.assemble((f"{loss.pattern:14}", "bold"), safe(loss.text)) for loss in verdict.losses
    ]
    findings = []
    seen: Counter[str] = Counter()
    for evidence in verdict.evidence:
        seen[evidence.finding] += 1
        if seen[evidence.finding] <= _LINES_A_FINDING and evidence.text != verdict.reason:
            findings.append(Text(f"- {safe(evidence.text)}"))
    if left_out := sum(max(0, number - _LINES_A_FINDING) for number in seen.values()):
        findings.append(Text(f"- `rankscope why --json` has {left_out:,} more like these."))

    lines = [headline(verdict)]
    for paragraph in (losses, facts, findings):
        lines += [Text(), *paragraph] if paragraph else []
    return Group(*lines)


def _parties(parties: list[Party]) -> str:
    ranks = {party.rank for party in parties if party.rank is not None}
    words = [f"{'rank' if len(ranks) == 1 else 'ranks'} {format_ranks(ranks)}"] if ranks else []
    others = [party for party in parties if party.rank is None]
    return join_words(words + [party.role or party.source or "unknown" for party in others])
