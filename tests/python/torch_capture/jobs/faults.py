"""Trains with DDP on two forked ranks, once for each fault of rank 1, as attempts 0, 1, ...

faults.py FOLDER FAULT...
"""

import ctypes
import gc
import os
import sys
import time

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 24
WORK_S = 0.04  # Sleep stands for work, so that a busy machine slows no rank more than the other.


class Samples(Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if self.fault == "loader":
            time.sleep(2 * WORK_S)
        if self.fault == "hang" and index == 5:
            os.read(INPUT, 1)
        if self.fault == "hang" and index == 9:
            hold_the_gil()
        return torch.ones(8)


def hold_the_gil():
    ctypes.PyDLL(None).read(INPUT, ctypes.create_string_buffer(1), 1)


def scale(x, options):
    return x * len(options)


def slow_backend(graph, inputs):
    time.sleep(0.5)
    return graph


def train(rank, store, fault):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    prepare = torch.compile(scale, backend=slow_backend) if fault == "recompile" else scale
    fault = fault if rank == 1 else None
    for step, batch in enumerate(DataLoader(Samples(fault))):
        time.sleep(WORK_S)
        if fault == "gc":
            gc.collect()
        options = [0] * (1 + min(step, 4) if fault == "recompile" else 1)
        model(prepare(batch, options)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()


INPUT = os.dup(0)
for attempt, name in enumerate(sys.argv[2:]):
    os.environ["RANKSCOPE_ATTEMPT"] = str(attempt)
    arguments = (f"{sys.argv[1]}/store{attempt}", name)
    torch.multiprocessing.start_processes(train, arguments, nprocs=2, start_method="fork")
