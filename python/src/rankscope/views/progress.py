"""Progress of long work, on stderr, and only if that is a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

from rankscope.views.terminal import console

Advance: TypeAlias = Callable[[int], object]  # It is given each step's amount.


@contextmanager
def progress_bars(what: str) -> Iterator[Callable[[str, int], AbstractContextManager[Advance]]]:
    """Yields what makes a bar for a stage whose amount is known. Between stages a bar pulses.

    All are gone afterwards.
    """
    # Even when disabled, some versions of rich print a blank line. And FORCE_COLOR fools it.
    if not sys.stderr.isatty() or not console(stderr=True).is_interactive:
        yield lambda stage, total: nullcontext(int)
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as progress:
        waiting = progress.add_task(what, total=None)

        @contextmanager
        def bar(stage: str, total: int) -> Iterator[Advance]:
            progress.update(waiting, visible=False)
            task = progress.add_task(stage, total=total)
            try:
                yield lambda amount: progress.advance(task, amount)
            finally:
                progress.remove_task(task)
                progress.update(waiting, visible=len(progress.tasks) == 1)

        yield bar


@contextmanager
def progress_bar(what: str, total: int) -> Iterator[Advance]:
    with progress_bars(what) as bar, bar(what, total) as advance:
        yield advance
