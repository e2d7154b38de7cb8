"""Starts and stops `rankscope-monitor` beside a job. Its failures are only ever warnings."""

from __future__ import annotations

import os
import select
import signal
import subprocess
from collections.abc import Callable, Mapping
from typing import BinaryIO

from rankscope.launch.job import describe_exit
from rankscope.launch.native import MONITOR, find_monitor

_READY_SECONDS = 3
_STOP_SECONDS = 5


class NodeMonitor:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._process: subprocess.Popen[bytes] | None = None
        self._ready: BinaryIO | None = None

    def start(self, environment: Mapping[str, str]) -> None:
        path = find_monitor()
        if path is None:
            self._went_without("is not on the PATH")
            return
        ready, theirs = os.pipe()
        try:
            self._process = subprocess.Popen(
                [path, "--ready-fd", str(theirs)],  # This also makes it end when we do.
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs],
                start_new_session=True,  # Out of Ctrl-C's reach: the job may well outlive one.
            )
        except OSError as error:
            self._went_without(f"cannot be started: {error.strerror}")
        os.close(theirs)
        self._ready = os.fdopen(ready, "rb")  # Stays open, in case the monitor is late to write.
        waiting = select.poll()
        waiting.register(ready)
        waiting.poll(_READY_SECONDS * 1000)  # So that the first reading comes before the job.

    def check(self) -> None:
        if self._process is not None and (returncode := self._process.poll()) is not None:
            self._process = None
            self._went_without(describe_exit(returncode))

    def stop(self) -> None:
        self.check()
        if self._ready is not None:
            self._ready.close()
        if self._process is None:
            return
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._warn(f"{MONITOR} did not stop within {_STOP_SECONDS} s, and was killed")
            os.killpg(self._process.pid, signal.SIGKILL)  # No wait: a sick driver can hold it.

    def _went_without(self, why: str) -> None:
        self._warn(f"{MONITOR} {why}; the job goes on without this node's GPU and NIC readings")
