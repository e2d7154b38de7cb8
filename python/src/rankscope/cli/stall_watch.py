"""Tells each stall of a live run once. Beside a collector it prints `why` and runs `--on-stall`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankscope.cli.on_stall import start_command
from rankscope.errors import RankscopeError
from rankscope.views.live_line import LiveLine
from rankscope.views.terminal import console

if TYPE_CHECKING:
    from rankscope.analysis.why import Verdict
    from rankscope.store.run import Run

_PERIOD_SECONDS = 2.0
_REST_PER_WORK = 30  # Looking at a large job must leave the processor to its collector.


@contextlib.contextmanager
def watching_for_stalls(
    folder: str, stalled_after_ns: int, on_stall: str | None, line: LiveLine
) -> Iterator[None]:
    watch, stop = StallWatch(folder, stalled_after_ns, on_stall, line), threading.Event()
    thread = threading.Thread(target=watch.until, args=(stop,), name="rankscope-stalls")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class StallLookout:
    """Looks at a run again and again, and tells each stall once. Subclasses say how."""

    def __init__(self, paths: Sequence[str | Path], limit_ns: int, rest_per_work: int) -> None:
        self.stalled = False
        self._paths = paths
        self._limit_ns = limit_ns
        self._rest_per_work = rest_per_work
        self._has_looked = False
        self._attempt: int | None = None  # Of the last stall that was told.
        self._told: dict[str | None, int] = {}  # Its blocking calls' `seq`, by communicator.

    def began(self, run: Run, verdict: Verdict) -> None:
        raise NotImplementedError

    def resumed(self) -> None:
        raise NotImplementedError

    def nothing_runs(self, run: Run) -> None:
        """The job has ended, or is yet to begin."""

    def rest_seconds(self, worked_seconds: float) -> float:
        """The first look's time goes on loading DuckDB, whatever the job's size."""
        counts, self._has_looked = self._has_looked, True
        return max(_PERIOD_SECONDS, counts * self._rest_per_work * worked_seconds)

    def look(self) -> None:
        from rankscope.analysis.recent import explain_further
        from rankscope.analysis.why import find_stall
        from rankscope.store.run import open_run

        with open_run(*self._paths, threads=1) as run:
            if all(source.state != "running" for source in run.status().sources):
                self.nothing_runs(run)
                return
            stall = find_stall(run, self._limit_ns)
            if stall and self._is_new(stall, max(run.identities.starts, default=0)):
                self.began(run, explain_further(run, stall, self._limit_ns))
            elif self.stalled and not stall:
                self.resumed()
            self.stalled = stall is not None

    def _is_new(self, stall: Verdict, attempt: int) -> bool:
        """A stall can go out of sight for a moment, and another can begin between two looks."""
        calls = {call.comm_id: call.seq or 0 for call in stall.blocking}
        shared = calls.keys() & self._told.keys()
        if attempt != self._attempt:
            new = True
        elif any(calls[comm_id] for comm_id in shared):
            moved_on = all(calls[comm_id] > self._told[comm_id] for comm_id in shared)
            new = moved_on or (not self.stalled and calls != self._told)
        else:
            new = not self.stalled
        if new:
            self._attempt, self._told = attempt, calls
        return new


class StallWatch(StallLookout):
    """Beside a collector."""

    def __init__(self, folder: str, limit_ns: int, on_stall: str | None, line: LiveLine) -> None:
        super().__init__([folder], limit_ns, _REST_PER_WORK)
        self._folder = folder
        self._on_stall = on_stall
        self._line = line

    def until(self, stop: threading.Event) -> None:
        pause = max(_PERIOD_SECONDS, self._limit_ns / 1e9)
        while not stop.wait(pause):
            began = time.thread_time()
            try:
                self.look()
            except (RankscopeError, OSError):
                pass  # The collector itself reports trouble with the folder.
            except Exception as error:
                self._line.warn(f"stopped watching for stalls: {error!r}")
                return
            pause = self.rest_seconds(time.thread_time() - began)

    def began(self, run: Run, verdict: Verdict) -> None:
        from rankscope.views.why import render

        if self._on_stall is not None:  # First, since stderr may block.
            document = {**with_processes(run, verdict), "run": str(Path(self._folder).absolute())}
            stdin = json.dumps(document, default=str).encode() + b"\n"
            start_command(self._on_stall, stdin, self._line.warn)
        with self._line.out_of_the_way():
            self._line.warn(f"the job has {verdict.verdict}. `rankscope why {self._folder}` says:")
            console(stderr=True).print(render(verdict))

    def resumed(self) -> None:
        self._line.warn("the job is no longer stalled.")


def with_processes(run: Run, verdict: Verdict) -> dict[str, Any]:
    """`why --json`, with where each culprit and waiter runs."""
    sources = {source.source: source for source in run.status().sources}
    document = dataclasses.asdict(verdict)
    for party in document["culprits"] + document["waiting"]:
        source = sources.get(party["source"])
        party |= {"host": source and source.host, "pid": source and source.pid}
    return document
