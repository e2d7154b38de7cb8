"""The process that does the upkeep. Each line that it prints is a warning."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rankscope.errors import RankscopeError
from rankscope.upkeep.work import Digester, compact_some

_PERIOD_S = 0.5
_REST_PER_WORK = 20  # After a look that found nothing to do.
_FAILURES_TOLD = 3  # One alone may be a file that expired, or a collector that was replaced.
_LONGEST_PAUSE_S = 60


def main(settings: str) -> None:
    paths, compact, scratch = json.loads(settings)
    tempfile.tempdir, folders = scratch, [Path(path) for path in paths]
    threading.Thread(target=_exit_with_parent, args=(scratch,), daemon=True).start()
    with suppress(OSError):  # If memory runs out, the kernel takes this before the job.
        Path("/proc/self/oom_score_adj").write_text("1000")
    chores = [_Chore("keep the run's digests current", Digester(folders, threads=1).catch_up)]
    if compact:
        chores += [_Chore("compact the run", partial(compact_some, folder)) for folder in folders]
    while True:
        began_s = time.process_time()
        if not sum(chore.attempt() for chore in chores):
            time.sleep(max(_PERIOD_S, _REST_PER_WORK * min(time.process_time() - began_s, 3)))


class _Chore:
    def __init__(self, what: str, work: Callable[[], bool]) -> None:
        self._what, self._work = what, work
        self._failures, self._due_s = 0, 0.0

    def attempt(self) -> bool:
        """Whether it found something to do, and did it."""
        if time.monotonic() < self._due_s:
            return False
        try:
            did_any = self._work()
        except Exception as error:
            self._failures += 1
            self._due_s = time.monotonic() + min(self._failures**2 / 4, _LONGEST_PAUSE_S)
            if self._failures == _FAILURES_TOLD:
                cause = str(error) if isinstance(error, RankscopeError | OSError) else repr(error)
                text = " ".join(f"cannot {self._what} for now: {cause}".split())
                os.write(1, text.encode(errors="replace") + b"\n")
            return False
        self._failures = 0
        return did_any


def _exit_with_parent(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)
