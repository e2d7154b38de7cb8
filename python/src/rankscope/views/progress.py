"""Progress of long work, on stderr, and only if that is a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rankscope.views.terminal import console


@contextmanager
def progress_bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that is given each step's amount. The bar is gone afterwards."""
    # Even when disabled, some versions of rich print a blank line. And FORCE_COLOR fools it.
    if not sys.stderr.isatty() or not console(stderr=True).is_interactive:
        yield lambda amount: None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(what, total=total)
        yield lambda amount: progress.advance(task, amount)
