"""One rank, in a child that skips `atexit` and imports PyTorch only after the fork."""

import multiprocessing
import sys


def train():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1))


if __name__ == "__main__":
    child = multiprocessing.get_context("forkserver").Process(target=train)
    child.start()
    child.join()
    sys.exit(child.exitcode)
