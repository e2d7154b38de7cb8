"""Runs a JSON list of commands from stdin in turn, and prints each one's wall and CPU seconds.

It is a program of its own so that, under `rankscope run`, the collector is not counted.
"""

import json
import os
import sys
import time

times = []
for command in json.load(sys.stdin):
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status != 0:
        sys.exit(f"{command} failed")
    times.append({"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime})
print(json.dumps(times))
