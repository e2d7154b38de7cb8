"""`rankscope why --watch`: each stall as it begins and ends, and at last the run's verdict."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rankscope.analysis.why import Verdict
from rankscope.analysis.words import format_time
from rankscope.cli.stall_watch import StallLookout, with_processes
from rankscope.errors import RankscopeError
from rankscope.store.run import Run
from rankscope.views.terminal import console, to_json, warn
from rankscope.views.why import render

# How long collectors that died, and folders that cannot be read, are given to come back.
_PATIENCE_SECONDS = 15.0
# With no collector on its core, it may work for a larger share of the time than one beside it.
_REST_PER_WORK = 5


class Watch(StallLookout):
    def __init__(self, paths: Sequence[Path], limit_ns: int, *, as_json: bool) -> None:
        super().__init__(paths, limit_ns, _REST_PER_WORK)
        self._as_json = as_json
        self._finished = False
        self._collected = True

    def follow(self, *, until_stall: bool) -> bool:
        """Until no collector is left. Returns whether it stopped at a stall instead."""
        fine_at: float | None = None  # When it could last be read, and had a collector.
        while True:
            began = time.thread_time()
            self._collected, self._finished = True, False
            try:
                self.look()
            except (RankscopeError, OSError):
                if fine_at is None or time.monotonic() - fine_at > _PATIENCE_SECONDS:
                    raise
            else:
                if self.stalled and until_stall:
                    return True
                if self._collected:
                    if fine_at is None and sys.stderr.isatty():
                        warn("watching for stalls until the run ends")
                    fine_at = time.monotonic()
                elif (
                    self._finished or not fine_at or time.monotonic() - fine_at > _PATIENCE_SECONDS
                ):
                    return False
            time.sleep(self.rest_seconds(time.thread_time() - began))

    def began(self, run: Run, verdict: Verdict) -> None:
        self._tell("stalled", f"the job has {verdict.verdict}", run, verdict)

    def resumed(self) -> None:
        self._tell("resumed", "the job is no longer stalled")

    def nothing_runs(self, run: Run) -> None:
        self._collected = run.live
        self._finished = all(manifest.finished for manifest in run.manifests)
        if self.stalled and all(source.state != "silent" for source in run.status().sources):
            self.stalled = False
            self._tell("exited", "the job that was stalled has exited")

    def ended(self, run: Run, verdict: Verdict) -> None:
        self._tell("ended", "the run has ended", run, verdict)

    def _tell(
        self, event: str, words: str, run: Run | None = None, verdict: Verdict | None = None
    ) -> None:
        now_ns = time.time_ns()
        if self._as_json:
            details: dict[str, Any] = with_processes(run, verdict) if run and verdict else {}
            print(to_json({"event": event, "time_ns": now_ns, **details}))
        else:
            print(f"{format_time(now_ns)}: {words}.")
            if verdict:
                console().print(render(verdict))
        sys.stdout.flush()
