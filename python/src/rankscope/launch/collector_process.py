"""The collector of `rankscope run`, in a process of its own, so that it can fail alone.

The child reads its settings as one line of JSON, answers with one, and stops when its stdin ends.
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from rankscope.errors import RankscopeError
from rankscope.launch.job import describe_exit

_STOP_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 60


class CollectorProcess:
    """`module` has the child's `main`."""

    def __init__(
        self, module: str, settings: Mapping[str, Any], warn: Callable[[str], None]
    ) -> None:
        # Not `python -m`, which would let files in the job's folder stand in for our imports.
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
        self._command = [sys.executable, "-c", program, *sys.path]
        self._settings = dict(settings)
        self._warn = warn
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = self._restart_at = self._pause_seconds = 0.0

    def launch(self) -> None:
        """Lets several start side by side, before `start` waits for each."""
        self._spawn()

    def start(self) -> str:
        """Returns the endpoint that it has bound. Raises `RankscopeError` if it cannot start."""
        process = self._process or self._spawn()
        assert process.stdout is not None
        answer = json.loads(process.stdout.readline() or "{}")
        if "listen" not in answer:
            self._process = None
            process.communicate()
            ending = f"the collector {describe_exit(process.returncode)} as it started"
            raise RankscopeError(answer.get("error", ending))
        self._settings["listen"] = answer["listen"]  # A successor must have the same port.
        return str(answer["listen"])

    def check(self) -> None:
        """Replaces a collector that has died. Never waits."""
        if self._process is not None and self._process.poll() is not None:
            self._restart_later(self._cause_of_death(self._process))
        if self._process is None and time.monotonic() >= self._restart_at:
            try:
                self._spawn()
            except OSError as error:
                self._restart_later(f"cannot be started: {error.strerror}")

    def ask_to_stop(self) -> None:
        """Lets several stop side by side, before `stop` waits for each."""
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
            self._process.stdin = None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if cause := self._cause_of_death(process, expected=True):
                self._warn(f"the collector {cause}")
        except subprocess.TimeoutExpired:
            self._warn(f"the collector did not stop within {_STOP_SECONDS} s, and was killed")
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # A dead file server can hold it.
                process.wait(1)

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._started_at = time.monotonic()
        self._process = process = subprocess.Popen(
            self._command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=2,  # Even the stand-in for a closed one, which is not inherited.
            start_new_session=True,  # Ctrl-C is for the job, whose last rows are yet to come.
        )
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(self._settings).encode() + b"\n")
        return process

    def _cause_of_death(self, process: subprocess.Popen[bytes], expected: bool = False) -> str:
        lines = process.communicate(timeout=_STOP_SECONDS)[0].splitlines()
        if lines and (error := json.loads(lines[-1]).get("error")):
            return f"failed: {error}"
        return "" if expected and process.returncode == 0 else describe_exit(process.returncode)

    def _restart_later(self, cause: str) -> None:
        self._process = None
        if time.monotonic() - self._started_at > _LONGEST_PAUSE_SECONDS:
            self._pause_seconds = 0
        self._warn(f"the collector {cause.rstrip('.')}. The job goes on; starting another")
        self._restart_at = time.monotonic() + self._pause_seconds
        self._pause_seconds = min(max(1, 2 * self._pause_seconds), _LONGEST_PAUSE_SECONDS)
