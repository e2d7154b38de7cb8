"""What every terminal view shares: the console, safe text, units and JSON."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

UNKNOWN = "-"

# Control characters, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPED_WIDTH = 160


def safe(text: object) -> str:
    """Users' text on one line, with whatever a terminal would act on spelled out."""
    if text is None:
        return UNKNOWN
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in strings: style with `rich.text.Text`."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")  # The locale may not be UTF-8.
    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(*headers: str, title: str | None = None) -> Table:
    """A plain table. A header that begins with `>` is aligned right."""
    from rich.table import Table

    result = Table(title=title, title_justify="left", title_style="bold", box=None, pad_edge=False)
    for header in headers:
        right = header.startswith(">")
        result.add_column(
            header.removeprefix(">"),
            justify="right" if right else "left",
            no_wrap=right,
            overflow="fold",
        )
    return result


def warn(message: str) -> None:
    """One line on stderr."""
    print(f"rankscope: {safe(message)}", file=sys.stderr, flush=True)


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
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_ranks(ranks: Iterable[int]) -> str:
    """Such as `0-3, 7`."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs) or UNKNOWN


def to_plain(value: Any) -> Any:
    """Dataclasses and what they hold, as JSON's types. NaN and infinity become null."""
    if dataclasses.is_dataclass(value):
        return {f.name: to_plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Decimal):  # DuckDB's sums of integers.
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def to_json(value: Any, *, indent: int | None = None) -> str:
    """ASCII only, so that it is safe on any terminal."""
    return json.dumps(to_plain(value), indent=indent).replace("\x7f", "\\u007f")


def print_json(value: Any) -> None:
    print(to_json(value, indent=2))
