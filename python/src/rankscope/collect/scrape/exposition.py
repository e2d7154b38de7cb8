"""Prometheus's text format, read as it arrives.

prometheus_client's parser will not do here: one bad value makes it give up the whole reply, it
renames counters, and it parses the labels of every metric where only a few are wanted.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
MAX_REPLY_BYTES = 32 << 20
MAX_LINE_BYTES = 1 << 20
MAX_SERIES = 100_000

_LABEL = re.compile(r'[\s,]*([a-zA-Z_]\w*)\s*=\s*"([^"\\]*(?:\\.[^"\\]*)*)"')
_ESCAPE = re.compile(r"\\(.)")


class ScrapeError(Exception):
    """Why an endpoint gave nothing. The text is safe to store and show."""


class Series(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float | None  # None unless it is a finite number.


class Exposition:
    """Keeps the series whose name is `wanted`. A line that it cannot read costs only itself."""

    def __init__(self, wanted: Callable[[str], bool]) -> None:
        self.series: list[Series] = []
        self.counters: set[str] = set()  # The names whose TYPE is counter.
        self.unreadable: set[str] = set()  # The names with a malformed line.
        self.is_markup = False
        self._wanted = wanted
        self._size = 0
        self._rest = b""
        self._labels: dict[str, dict[str, str] | None] = {"": {}}  # A GPU's lines share theirs.

    def feed(self, chunk: bytes) -> None:
        if self._size == 0:
            chunk = chunk.removeprefix(b"\xef\xbb\xbf")
            self.is_markup = chunk.lstrip().startswith(b"<")
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ScrapeError("the reply is over the limit of 32 MiB; export fewer metrics")
        lines, _, self._rest = (self._rest + chunk).rpartition(b"\n")
        if len(self._rest) > MAX_LINE_BYTES:
            raise ScrapeError("a line is over the limit of 1 MiB (and a reply may have 32 MiB)")
        for line in lines.decode(errors="replace").split("\n"):
            self._read(line.strip())
        if len(self.series) > MAX_SERIES:
            raise ScrapeError(f"the reply is over the limit of {MAX_SERIES:,} GPU series")

    def finish(self) -> None:
        self._read(self._rest.decode(errors="replace").strip())

    def _read(self, line: str) -> None:
        if line.startswith("# TYPE ") and line.endswith(" counter"):
            self.counters.add(line[7:-8].strip())
        match = METRIC_NAME.match(line)
        if match is None or not self._wanted(name := match[0]):
            return
        rest, text = line[match.end() :].lstrip(), ""
        if rest.startswith("{"):
            text, _, rest = rest[1:].rpartition("}")
        if text not in self._labels:
            self._labels[text] = _parse_labels(text)
        labels, words = self._labels[text], rest.split(maxsplit=1)
        if labels is None or "=" in rest:
            self.unreadable.add(name)
        else:
            self.series.append(Series(name, labels, _number(words[0]) if words else None))


def _parse_labels(text: str) -> dict[str, str] | None:
    labels, position = {}, 0
    while match := _LABEL.match(text, position):
        value = match[2]
        if "\\" in value:
            value = _ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], value)
        labels[match[1]] = value
        position = match.end()
    return None if text[position:].strip(", \t") else labels


def _number(word: str) -> float | None:
    try:
        value = float(word)
    except ValueError:
        return None
    return value if math.isfinite(value) else None
