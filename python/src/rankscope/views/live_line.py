"""The line that `collect` keeps up to date on a terminal."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

from rankscope.views.terminal import warn


class LiveLine:
    """Shows nothing unless stderr is a terminal. Any thread."""

    def __init__(self) -> None:
        self._enabled = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.RLock()
        self._shown = ""

    def show(self, sources: int, rows_per_s: int, stored: int, dropped: int) -> None:
        if self._enabled:
            self._draw(
                f"{sources:,} source{'s' * (sources != 1)}, {rows_per_s:,} rows/s,"
                f" {stored:,} stored, {dropped:,} dropped"
            )

    def clear(self) -> None:
        self._draw("")

    @contextlib.contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        """For printing something that is to stay."""
        with self._lock:
            self.clear()
            yield

    def warn(self, message: str) -> None:
        with self.out_of_the_way():
            warn(message)

    def _draw(self, text: str) -> None:
        with self._lock, contextlib.suppress(OSError):  # The terminal may have hung up.
            if text != self._shown:
                self._shown = text
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                print(f"\r{text[: width - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
