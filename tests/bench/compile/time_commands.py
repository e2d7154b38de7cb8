"""Reads a JSON list of groups of commands, and prints each command's wall and CPU seconds.

The groups run in turn. The commands of one group share one core at the same time, so that whatever
slows the machine slows them alike; only their CPU time means anything then.
"""

import json
import os
import subprocess
import sys
import time


def run_group(commands):
    core = {min(os.sched_getaffinity(0))}
    pin = (lambda: os.sched_setaffinity(0, core)) if len(commands) > 1 else None
    start = time.perf_counter()
    for process in [subprocess.Popen(command, preexec_fn=pin) for command in commands]:
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{process.args} failed")
        yield {"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime}


json.dump([times for group in json.load(sys.stdin) for times in run_group(group)], sys.stdout)
