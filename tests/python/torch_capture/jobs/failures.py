"""Sums on three forked ranks, once for each way in which rank 1 fails, as attempts 0, 1, ...

failures.py FOLDER FAULT...
"""

import atexit
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

import rankscope


def train(rank, fault):
    for step in range(8):
        rankscope.step(step)
        faulty = rank == 1 and step == 5
        with rankscope.scope("augment"):
            if faulty and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if faulty and fault == "raise":
                atexit.register(time.sleep, 2)  # Its peers fail and exit before it does.
                raise ValueError("a bad sample")
        dist.all_reduce(torch.ones(4, dtype=torch.int32 if faulty else torch.float32))


def start(rank, store, fault):
    """The child ends as a program would, with its exit handlers."""
    if os.fork() == 0:
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
        try:
            train(rank, fault)
        finally:
            dist.destroy_process_group()
        sys.exit(0)


for attempt, name in enumerate(sys.argv[2:]):
    os.environ["RANKSCOPE_ATTEMPT"] = str(attempt)
    for number in range(3):
        start(number, f"{sys.argv[1]}/store{attempt}", name)
    for _ in range(3):
        os.wait()
