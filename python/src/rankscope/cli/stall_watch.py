"""Prints `why` once when a stall begins, while a run is being collected."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from rankscope.errors import RankscopeError
from rankscope.views.live_line import LiveLine
from rankscope.views.terminal import console

_PERIOD_SECONDS = 2.0
_REST_PER_WORK = 30  # Looking at a large job must leave the processor to its collector.


@contextlib.contextmanager
def watching_for_stalls(folder: str, stalled_after_ns: int, line: LiveLine) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(
        target=_watch, args=(folder, stalled_after_ns, line, stop), name="rankscope-stalls"
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _watch(folder: str, stalled_after_ns: int, line: LiveLine, stop: threading.Event) -> None:
    pause, was_stalled = max(_PERIOD_SECONDS, stalled_after_ns / 1e9), False
    rest_per_work = 0  # The first look's time goes on loading DuckDB, whatever the job's size.
    while not stop.wait(pause):
        from rankscope.analysis.why import find_stall
        from rankscope.store.run import open_run
        from rankscope.views.why import render

        began = time.thread_time()
        try:
            with open_run(folder, threads=1) as run:
                verdict = find_stall(run, stalled_after_ns)
            if verdict and not was_stalled:
                with line.out_of_the_way():
                    line.warn(f"the job has stalled. `rankscope why {folder}` says:")
                    console(stderr=True).print(render(verdict))
            elif was_stalled and not verdict:
                line.warn("the job is no longer stalled.")
            was_stalled = verdict is not None
        except (RankscopeError, OSError):
            pass  # The collector itself reports trouble with the folder.
        except Exception as error:
            line.warn(f"stopped watching for stalls: {error!r}")
            return
        pause = max(_PERIOD_SECONDS, rest_per_work * (time.thread_time() - began))
        rest_per_work = _REST_PER_WORK
