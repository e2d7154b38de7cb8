"""Numbers, ranks and lists as people read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

UNKNOWN = "-"


def _scaled(value: float, units: Iterable[tuple[str, float]]) -> str:
    name, size = [unit for unit in units if unit[1] == 1 or abs(value) >= unit[1] * 0.9995][-1]
    value /= size
    digits = 0 if size == 1 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:.{digits}f} {name}"


def format_ns(ns: float | None) -> str:
    if ns is None:
        return UNKNOWN
    units = (("ns", 1), ("us", 1e3), ("ms", 1e6), ("s", 1e9))
    return _scaled(ns, units if abs(ns) < 120e9 else (*units, ("min", 60e9), ("h", 3600e9)))


def format_bytes(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    names = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    return _scaled(count, ((name, 1024**power) for power, name in enumerate(names)))


def format_count(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ss') else 's'}"


def format_ranks(ranks: Iterable[int]) -> str:
    """Such as `0-3, 7`."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs) or UNKNOWN


def join_words(words: Sequence[str], limit: int = 6) -> str:
    """Such as `a, b and c`, or `a, b and 5 more`."""
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
