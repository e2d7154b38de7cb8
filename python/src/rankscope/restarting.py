"""Starts a child process again whenever it ends unasked."""

from __future__ import annotations

import threading
from collections.abc import Callable

_LONGEST_PAUSE_S = 60


def keep_running(
    name: str, run_child: Callable[[], str], stopping: threading.Event, warn: Callable[[str], None]
) -> None:
    """Returns once `stopping` is set. `run_child` waits for the child, and says how it ended."""
    pause_s = 1
    while True:
        try:
            cause = run_child()
        except OSError as error:
            cause = f"cannot be started: {error.strerror}"
        if stopping.is_set():
            return
        warn(f"{name} {cause}; starting another in {pause_s} s")
        if stopping.wait(pause_s):
            return
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
