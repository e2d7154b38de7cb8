"""Shows on a terminal how far a command has come."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rankscope.views.progress import progress_bars


@contextmanager
def showing_progress(what: str) -> Iterator[None]:
    """Print nothing to stdout meanwhile."""
    from rankscope.engine.digesting import PROGRESS

    with progress_bars(what) as bar:
        before = PROGRESS.set(bar)
        try:
            yield
        finally:
            PROGRESS.reset(before)
