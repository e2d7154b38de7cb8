"""The child process in which `rankscope run` collects. See launch/collector_process.py."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys

from rankscope.cli.collecting import Settings, collecting
from rankscope.errors import RankscopeError
from rankscope.launch.job import FORWARDED_SIGNALS
from rankscope.views.live_line import LiveLine


def main() -> None:
    # A scheduler signals every process of a job. This one must be the last to go.
    for number in FORWARDED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    answers = os.dup(1)
    os.dup2(2, 1)

    def answer(**fields: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(answers, json.dumps(fields).encode() + b"\n")

    try:
        with collecting(Settings(**json.loads(sys.stdin.readline())), LiveLine()) as collector:
            answer(listen=str(collector.address))
            while collector.running and not select.select([sys.stdin], [], [], 0.25)[0]:
                pass
    except (RankscopeError, OSError) as error:
        answer(error=str(error))
        sys.exit(2)
