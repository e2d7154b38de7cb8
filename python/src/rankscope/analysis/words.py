"""Numbers, ranks and lists as people read them."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from rankscope.model.naming import UNKNOWN as UNKNOWN
from rankscope.model.naming import format_ranks as format_ranks
from rankscope.model.naming import join_words as join_words
from rankscope.model.naming import name_ranks as name_ranks
from rankscope.model.naming import plural as plural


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


def format_time(unix_ns: int) -> str:
    """Local time, to the second."""
    return datetime.fromtimestamp(unix_ns // 10**9).isoformat(" ")


def format_bytes(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    names = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    return _scaled(count, ((name, 1024**power) for power, name in enumerate(names)))


def format_count(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"
