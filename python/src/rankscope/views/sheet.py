"""A table of formatted text, which the terminal and the web page both show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from rankscope.views.terminal import UNKNOWN, safe

T = TypeVar("T")

_GAP = 2
_NAME_WIDTH = 22  # Optional columns go before a name is cut to less; from 3 on, to twice that.
_WIDEST_TEXT = 32


@dataclass(frozen=True)
class Column(Generic[T]):
    """A column with nothing to say is left out if `optional`; 2 goes before 1 for want of room."""

    header: str
    text: Callable[[T], str | None]
    left: bool = False
    optional: int = 0
    alert: bool = False
    percentile: bool = False


@dataclass(frozen=True)
class Sheet(Generic[T]):
    """The first column names the row, and its header is the title."""

    columns: Sequence[Column[T]]
    items: Sequence[T]
    # Which items to keep when only so many fit. By default the first.
    choose: Callable[[Sequence[T], int], Sequence[T]] = lambda items, limit: items[:limit]
    notes: Sequence[str] = field(default_factory=list)

    def cells(self, limit: int | None) -> Cells:
        items = self.items
        if limit is not None and len(items) > limit:
            items = self.choose(items, limit)
        columns: list[tuple[Column[Any], list[str]]] = []
        for column in self.columns:
            texts = [safe(column.text(item)) for item in items]
            if not column.optional or set(texts) - {"", UNKNOWN}:
                columns.append((column, texts))
        return Cells(columns, len(items), len(self.items), [safe(note) for note in self.notes])


@dataclass(frozen=True)
class Cells:
    columns: list[tuple[Column[Any], list[str]]]
    shown: int
    total: int
    notes: list[str]

    @property
    def title(self) -> str:
        return self.columns[0][0].header

    @property
    def width(self) -> int:
        """In characters, with nothing cut."""
        return sum(_GAP + max(map(len, (c.header, *texts))) for c, texts in self.columns)

    @property
    def part(self) -> str:
        return f"{self.shown:,} of {self.total:,}" if self.shown < self.total else ""


def share_rows(sheets: Sequence[Sheet[Any]], lines: int) -> list[int]:
    """How many rows of each sheet fit in so many lines. Each gets two, however few there are."""
    limits = [min(len(sheet.items), 2) for sheet in sheets]
    spare = lines - sum(limits) - sum(2 + len(sheet.notes) for sheet in sheets)
    while spare > 0:
        wanting = [i for i, sheet in enumerate(sheets) if limits[i] < len(sheet.items)][:spare]
        if not wanting:
            break
        for index in wanting:
            limits[index] += 1
        spare -= len(wanting)
    return limits


def print_sheet(out: Console, sheet: Sheet[Any], limit: int | None = None) -> None:
    """A blank line, then one line a row: names are cut and columns left out rather than wrapped."""
    cells = sheet.cells(limit)
    title = f"{cells.title} ({cells.part})" if cells.part else cells.title
    names = [title, *cells.columns[0][1]]
    longest = max(map(cell_len, names))
    rest = [
        (column, [column.header, *(_cut(text, _WIDEST_TEXT) for text in texts)])
        for column, texts in cells.columns[1:]
    ]

    def room() -> int:
        return out.width - sum(_GAP + max(map(cell_len, texts)) for _, texts in rest)

    while any(column.optional for column, _ in rest):
        least = max(range(len(rest)), key=lambda index: (rest[index][0].optional, index))
        if room() >= min(longest, _NAME_WIDTH if rest[least][0].optional <= 2 else 2 * _NAME_WIDTH):
            break
        del rest[least]
    name_width = min(longest, max(room(), 12))
    widths = [max(map(cell_len, texts)) for _, texts in rest]

    out.print()
    for row, name in enumerate(names):
        line = Text()
        line.append(_pad(_cut(name, name_width), name_width, True), "" if row else "bold")
        for (column, texts), width in zip(rest, widths, strict=True):
            style = "dim" if not row else "red" if column.alert else ""
            line.append(" " * _GAP).append(_pad(texts[row], width, column.left), style)
        line.rstrip()
        out.print(line, soft_wrap=True)
    for note in cells.notes:
        out.print(note, style="dim")


def _pad(text: str, width: int, left: bool) -> str:
    padding = " " * (width - cell_len(text))
    return text + padding if left else padding + text


def _cut(text: str, width: int) -> str:
    """From the middle, since paths and mangled names differ most at their ends."""
    if cell_len(text) <= width:
        return text
    indent = len(text) - len(text.lstrip())
    for kept in range(max(width - 2, 0), 0, -1):
        head = min(indent + (kept - indent) // 2, kept)
        short = text[:head] + ".." + text[len(text) - (kept - head) :]
        if cell_len(short) <= width:
            return short
    return ".."
