"""A verdict, for the terminal."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from rankscope.analysis.words import format_bytes, join_words, name_ranks
from rankscope.views.terminal import safe

if TYPE_CHECKING:
    from rankscope.analysis.why import Party, Verdict
    from rankscope.analysis.why.verdict import Evidence

_STYLES = {"healthy": "green", "idle": "blue", "slow": "yellow", "stalled": "red", "failed": "red"}
_LINES_A_FINDING = 8


def headline(verdict: Verdict) -> Text:
    style = f"bold {_STYLES.get(verdict.verdict, 'default')}"
    words = verdict.reason.replace("The job lost", "the job lost", verdict.verdict == "slow")
    return Text.assemble((f"{verdict.verdict}:", style), " ", safe(words))


@dataclass(frozen=True)
class _Item:
    """A label, and words whose further lines begin under the first."""

    label: str
    words: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - len(self.label), 1)
        for number, line in enumerate(Text(safe(self.words)).wrap(console, width)):
            line.rstrip()
            yield Text.assemble((" " * len(self.label) if number else self.label, "bold"), line)


def render(verdict: Verdict) -> RenderableType:
    pattern = _only_pattern(verdict)
    facts = [
        _Item(f"{label:10}", words)
        for label, words in (
            ("Pattern", pattern),
            ("Culprits", _parties(verdict.culprits)),
            ("Waiting", _parties(verdict.waiting)),
            ("Blocking", join_words([str(call) for call in verdict.blocking])),
        )
        if words
    ]
    losses = [_Item(f"{loss.pattern:14}", loss.text) for loss in verdict.losses if not pattern]
    findings = []
    seen: Counter[str] = Counter()
    for evidence in verdict.evidence:
        seen[evidence.finding] += 1
        if seen[evidence.finding] <= _LINES_A_FINDING and not _is_told(evidence, verdict):
            findings.append(_Item("- ", evidence.text))
    if left_out := sum(max(0, number - _LINES_A_FINDING) for number in seen.values()):
        findings.append(_Item("- ", f"`rankscope why --json` has {left_out:,} more like these."))

    lines: list[RenderableType] = [headline(verdict)]
    for paragraph in (losses, facts, findings):
        lines += [Text(), *paragraph] if paragraph else []
    return Group(*lines)


def _only_pattern(verdict: Verdict) -> str:
    """Where the headline tells the only loss, what it leaves out: `episode, from 2 s to 9 s`."""
    because = verdict.reason.partition(" because ")[2].removesuffix(".")
    if len(verdict.losses) != 1 or not because:
        return ""
    loss = verdict.losses[0]
    if loss.text[1 : len(because)] != because[1:]:  # The first letter has become a capital.
        return ""
    return loss.pattern + loss.text[len(because) :].partition(". ")[0]


def _is_told(evidence: Evidence, verdict: Verdict) -> bool:
    """Whether the headline or a loss says the same."""
    if evidence.finding == "slow_link":
        rate = f"{format_bytes(evidence.data['bytes_per_s'])}/s"
        return any(loss.ranks == evidence.ranks and rate in loss.text for loss in verdict.losses)
    return evidence.text in verdict.reason


def _parties(parties: list[Party]) -> str:
    ranks = {party.rank for party in parties if party.rank is not None}
    words = [name_ranks(ranks)] if ranks else []
    others = [party for party in parties if party.rank is None]
    return join_words(words + [party.role or party.source or "unknown" for party in others])
