"""Prints `why` once when a stall begins, while a run is being collected, and runs `--on-stall`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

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


class StallWatch:
    def __init__(self, folder: str, limit_ns: int, on_stall: str | None, line: LiveLine) -> None:
        self._folder = folder
        self._limit_ns = limit_ns
        self._on_stall = on_stall
        self._line = line
        self._stalled = False
        self._attempt: int | None = None  # Of the last stall that was told.
        self._told: dict[str | None, int] = {}  # Its blocking calls' `seq`, by communicator.

    def until(self, stop: threading.Event) -> None:
        pause = max(_PERIOD_SECONDS, self._limit_ns / 1e9)
        rest_per_work = 0  # The first look's time goes on loading DuckDB, whatever the job's size.
        while not stop.wait(pause):
            began = time.thread_time()
            try:
                self.look()
            except (RankscopeError, OSError):
                pass  # The collector itself reports trouble with the folder.
            except Exception as error:
                self._line.warn(f"stopped watching for stalls: {error!r}")
                return
            pause = max(_PERIOD_SECONDS, rest_per_work * (time.thread_time() - began))
            rest_per_work = _REST_PER_WORK

    def look(self) -> None:
        from rankscope.analysis.recent import explain_further
        from rankscope.analysis.why import find_stall
        from rankscope.store.run import open_run

        with open_run(self._folder, threads=1) as run:
            if all(source.state != "running" for source in run.status().sources):
                return  # Such as an earlier job of this folder, for which it is too late.
            stall = find_stall(run, self._limit_ns)
            if stall and self._is_new(stall, max(run.identities.starts, default=0)):
                self._tell(run, explain_further(run, stall, self._limit_ns))
            elif self._stalled and not stall:
                self._line.warn("the job is no longer stalled.")
            self._stalled = stall is not None

    def _is_new(self, stall: Verdict, attempt: int) -> bool:
        """A stall can go out of sight for a moment, and another can begin between two looks."""
        calls = {call.comm_id: call.seq or 0 for call in stall.blocking}
        shared = calls.keys() & self._told.keys()
        if attempt != self._attempt:
            new = True
        elif any(calls[comm_id] for comm_id in shared):
            moved_on = all(calls[comm_id] > self._told[comm_id] for comm_id in shared)
            new = moved_on or (not self._stalled and calls != self._told)
        else:
            new = not self._stalled
        if new:
            self._attempt, self._told = attempt, calls
        return new

    def _tell(self, run: Run, verdict: Verdict) -> None:
        from rankscope.views.why import render

        if self._on_stall is not None:  # First, since stderr may block.
            start_command(self._on_stall, _with_processes(run, verdict), self._line.warn)
        with self._line.out_of_the_way():
            self._line.warn(f"the job has {verdict.verdict}. `rankscope why {self._folder}` says:")
            console(stderr=True).print(render(verdict))


def _with_processes(run: Run, verdict: Verdict) -> bytes:
    """`why --json`, with the folder, and where each culprit and waiter runs."""
    sources = {source.source: source for source in run.status().sources}
    document = {**dataclasses.asdict(verdict), "run": str(run.paths[0].absolute())}
    for party in document["culprits"] + document["waiting"]:
        source = sources.get(party["source"])
        party |= {"host": source and source.host, "pid": source and source.pid}
    return json.dumps(document, default=str).encode() + b"\n"
