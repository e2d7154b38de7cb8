"""PyTorch jobs over Gloo that follow their scripts: DDP, or a pipeline of sends and receives.

It reads one job a line as JSON and forks its ranks, so that PyTorch is imported once. Each rank
prints when it ended its first step and its last, and an empty line follows the job.
"""

import ctypes
import gc
import json
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import rankscope

STALL_NS = ctypes.c_long.in_dll(ctypes.CDLL(None), "stall_ns")


class Due:
    """What the script asks of the next piece of work."""

    work_s = 0.0
    stall_ns = 0


class Samples(IterableDataset):
    def __iter__(self):
        while True:
            time.sleep(Due.work_s)
            yield torch.ones(8)


class SlowGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, last):
        context.last = last
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(Due.work_s / 2)
        if context.last:
            STALL_NS.value = Due.stall_ns
        return gradient, None


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)

    def forward(self, x):
        time.sleep(Due.work_s)
        return SlowGradient.apply(self.second(SlowGradient.apply(self.first(x), True)), False).sum()


class SlowOptimizer(torch.optim.Optimizer):
    def step(self):
        time.sleep(Due.work_s)


class Garbage:
    """Takes its time to be collected."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(Due.work_s)


class Rank:
    def __init__(self, rank, job):
        self.times_forward = job["times_forward"]
        self.model, self.losses, self.batch = Model(), [], torch.ones(1, 8)
        self.groups = {"world": None}
        if job["shape"] == "pipeline":
            self.groups["stage"], _ = dist.new_subgroups(job["replicas"])
        else:  # With a bucket for each layer, the first is reduced behind the rest of the pass.
            self.model = nn.parallel.DistributedDataParallel(
                self.model, bucket_cap_mb=1e-4 if job["overlaps"] else 25
            )
        self.optimizer = SlowOptimizer(self.model.parameters(), {})
        self.batches = iter(DataLoader(Samples()))

    def work(self, span):
        if span == "dataloader":
            self.batch = next(self.batches)
        elif span == "forward":
            with rankscope.scope(span) if self.times_forward else nullcontext():
                self.losses.append(self.model(self.batch))
        elif span == "backward":
            self.losses.pop().backward()
        elif span == "optimizer":
            self.optimizer.step()
        elif span == "gc":
            Garbage()
            gc.collect()
        else:
            with rankscope.scope(span):
                time.sleep(Due.work_s)

    def do(self, action, word, ns):
        if action == "work":
            Due.work_s = ns / 1e9
            self.work(word)
        elif action == "stall":
            Due.stall_ns = ns
        elif action == "all_reduce":
            dist.all_reduce(torch.ones(8), group=self.groups[word])
        elif action in ("send", "recv"):
            getattr(dist, action)(torch.ones(8), int(word))


def train(number, job):
    os.environ |= {"RANKSCOPE_ENDPOINT": job["endpoint"], "RANK": str(number)}
    folder = Path(job["scripts"])
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=number, world_size=job["ranks"])
    rank = Rank(number, job)
    lines = [line.split() for line in (folder / str(number)).read_text().splitlines()]
    gc.freeze()
    dist.barrier()
    starts = []
    for action, word, ns in lines:
        if action == "step":
            starts.append(time.monotonic_ns())
        rank.do(action, word, int(ns))
    os.write(sys.stdout.fileno(), f"{starts[1]} {time.monotonic_ns()}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


gc.freeze()
for request in sys.stdin:
    asked = json.loads(request)
    torch.multiprocessing.start_processes(train, (asked,), asked["ranks"], start_method="fork")
    print(flush=True)
