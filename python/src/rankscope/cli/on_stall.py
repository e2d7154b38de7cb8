"""Runs the command of `--on-stall`."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Callable

from rankscope.launch.job import FORWARDED_SIGNALS, describe_exit


def start_command(command: str, stdin: bytes, warn: Callable[[str], None]) -> None:
    """Never waits. The shell gets `command` as it was typed, and the job's text only as input.

    The command has a session of its own and may outlive us, since it may well end the job.
    """
    try:
        with tempfile.TemporaryFile() as file:  # A pipe would fill if the command does not read.
            file.write(stdin)
            file.seek(0)
            pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", command],
                os.environ,
                # Our standard output is the job's, so the command's goes with our messages.
                file_actions=[(os.POSIX_SPAWN_DUP2, file.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)],
                setsid=True,
                setsigmask=(),
                setsigdef=(*FORWARDED_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ),
            )
    except OSError as error:
        warn(f"the --on-stall command could not be started: {error.strerror}")
        return

    def reap() -> None:
        with contextlib.suppress(OSError):
            if returncode := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
                warn(f"the --on-stall command {describe_exit(returncode)}")

    threading.Thread(target=reap, name="rankscope-on-stall", daemon=True).start()
