"""Ranks and lists as people read them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

UNKNOWN = "-"
_STRETCHES_NAMED = 16


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ss') else 's'}"


def format_ranks(ranks: Iterable[int], limit: int | None = None) -> str:
    """Such as `0-3, 7`. Of more than `limit` stretches, the first few and how many ranks follow."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    more = ""
    if limit is not None and len(runs) > limit:
        more = f" and {sum(b - a + 1 for a, b in runs[limit // 2 :]):,} more"
        del runs[limit // 2 :]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs) + more or UNKNOWN


def name_ranks(ranks: Collection[int]) -> str:
    """Such as `rank 3` or `ranks 0-3, 7`, and short enough for a sentence."""
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {format_ranks(ranks, _STRETCHES_NAMED)}"


def join_words(words: Sequence[str], limit: int = 6) -> str:
    """Such as `a, b and c`, or `a, b and 5 more`."""
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
