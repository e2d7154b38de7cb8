"""What every terminal view shares: the console, safe text, units and JSON."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rankscope.analysis.words import UNKNOWN as UNKNOWN
from rankscope.analysis.words import format_bytes as format_bytes
from rankscope.analysis.words import format_count as format_count
from rankscope.analysis.words import format_ns as format_ns
from rankscope.analysis.words import format_ranks as format_ranks
from rankscope.analysis.words import plural as plural

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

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
