"""One part of the kit: its time, its processes, and what it found."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

MOST_LOG_BYTES = 400_000
TAIL_LINES = 12
KILL_WAIT_S = 3
PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class SkipError(Exception):
    """The part cannot be judged here."""


class FailError(Exception):
    """The part cannot go on."""


class Child:
    """A process group, whose output goes to a file."""

    def __init__(self, command: Sequence[object], env: Mapping[str, str], log: Path) -> None:
        self.log = log
        words = [str(word) for word in command]
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(f"$ {shlex.join(words)}\n")
        self._output_at = log.stat().st_size
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                words,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    @property
    def status(self) -> int | None:
        return self.process.poll()

    def output(self) -> str:
        return self.log.read_bytes()[self._output_at :].decode(errors="replace")

    def tail(self) -> str:
        """NCCL's first warning names the cause more often than the last lines do."""
        lines = [line[:300] for line in self.output().splitlines() if "NCCL INFO" not in line]
        warnings = [line for line in lines[:-TAIL_LINES] if "NCCL WARN" in line]
        shown = [*warnings[:2], *lines[-TAIL_LINES:]]
        return "".join(f"\n| {line}" for line in shown if line.strip())

    def send(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        # One that is stuck in the driver is left behind.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_WAIT_S)

    def trim_log(self) -> None:
        data = self.log.read_bytes()
        if len(data) > MOST_LOG_BYTES:
            half = MOST_LOG_BYTES // 2
            self.log.write_bytes(data[:half] + b"\n[the middle is left out]\n" + data[-half:])


class Part:
    def __init__(self, folder: Path, limit_s: float, say: Callable[[str], None]) -> None:
        self.folder = folder
        self.broken = False
        self._deadline = time.monotonic() + limit_s
        self._say = say

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def observe(self, text: str) -> None:
        for line in text.splitlines():
            self._say(f"    {line}")

    def expect(self, holds: bool, what: str) -> None:
        self.observe(f"{'holds' if holds else 'BROKEN'}: {what}")
        self.broken |= not holds

    @contextlib.contextmanager
    def start(self, log: str, command: Sequence[object], env: Mapping[str, str]) -> Iterator[Child]:
        child = Child(command, env, self.folder / f"{log}.log")
        try:
            yield child
        finally:
            child.kill()
            child.trim_log()

    def wait(self, condition: Callable[[], bool], limit_s: float = float("inf")) -> bool:
        """False if `limit_s`, or the part's own time, ran out first."""
        deadline = min(self._deadline, time.monotonic() + limit_s)
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True

    def finish(self, children: Sequence[Child], limit_s: float = float("inf")) -> None:
        """Fails unless all end with 0 in time. One that fails leaves its peers waiting."""

        def over() -> bool:
            statuses = [child.status for child in children]
            return any(statuses) or None not in statuses

        in_time = self.wait(over, limit_s)
        for child in children:
            if child.status:
                raise FailError(f"{self._name(child)} ended with {child.status}{child.tail()}")
        if not in_time:
            stuck = [child for child in children if child.status is None]
            raise FailError("\n".join(f"{self._name(c)} ran out of time{c.tail()}" for c in stuck))

    def run(
        self, log: str, command: Sequence[object], env: Mapping[str, str], limit_s: float = 600
    ) -> str:
        with self.start(log, command, env) as child:
            self.finish([child], limit_s)
            return child.output()

    def _name(self, child: Child) -> str:
        return str(child.log.relative_to(self.folder.parent))
