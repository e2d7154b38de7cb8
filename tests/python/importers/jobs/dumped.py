"""A job of four ranks over Gloo that leaves Flight Recorder dumps of several fates.

`dumped.py FOLDER` writes FOLDER/FATE/rank_N. PyTorch is imported once, and each fate is four forks.
"""

import contextlib
import json
import os
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

os.environ |= {"TORCH_FR_BUFFER_SIZE": "2000", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

import torch
import torch._inductor.codecache  # Else each rank imports it, to put names to a dump's stacks.
import torch.distributed as dist

RANKS = 4
PATIENCE = timedelta(seconds=120)


def reduce_gradients(values=8, dtype=torch.float32, **options):
    return dist.all_reduce(torch.ones(values, dtype=dtype), **options)


def healthy(rank):
    pairs = [dist.new_group(members) for members in ([0, 1], [2, 3])]
    for _ in range(3):
        reduce_gradients(group=pairs[rank // 2])
        dist.broadcast(torch.ones(4), 1)
        dist.reduce(torch.ones(4), 2)
        dist.all_gather([torch.ones(4) for _ in range(RANKS)], torch.ones(4))
        dist.reduce_scatter_tensor(torch.ones(2), torch.ones(2 * RANKS))
        dist.gather(torch.ones(4), [torch.ones(4) for _ in range(RANKS)] if rank == 0 else None)
        dist.scatter(torch.ones(4), [torch.ones(4) for _ in range(RANKS)] if rank == 0 else None)
        dist.all_to_all_single(
            torch.ones(RANKS * (rank + 1)),
            torch.ones(10),
            [rank + 1] * RANKS,
            [1, 2, 3, 4],
        )
        dist.all_gather_object([None] * RANKS, "x" * rank)
        (dist.recv if rank % 2 else dist.send)(torch.ones(4), rank ^ 1)
        if rank < 2:
            (dist.recv if rank else dist.send)(torch.ones(4), rank ^ 1)
        dist.barrier()


def hang(rank):
    return None if rank == 2 else reduce_gradients(async_op=True)


def timeout(rank):
    group = dist.new_group(list(range(RANKS)))
    reduce_gradients(group=group)
    group.set_timeout(timedelta(seconds=0.5))
    if rank != 1:
        with contextlib.suppress(RuntimeError):
            reduce_gradients(group=group)


def subgroup(rank):
    """Rank 3 leaves rank 1 waiting in their pair, and so the other pair in the world."""
    pair = [dist.new_group(members) for members in ([0, 2], [1, 3])][rank % 2]
    reduce_gradients(group=pair)
    if rank == 1:
        return reduce_gradients(group=pair, async_op=True)
    if rank == 3:
        return None
    reduce_gradients(group=pair)
    return reduce_gradients(async_op=True)


def other_kind(rank):
    return dist.barrier(async_op=True) if rank == 3 else reduce_gradients(async_op=True)


def other_type(rank):
    """The sizes agree, so the call finishes, with nonsense for a sum."""
    reduce_gradients(dtype=torch.int32 if rank == 1 else torch.float32)
    reduce_gradients()


def other_size(rank):
    """Rank 3 hands nothing on, so Gloo lets it receive half of what it asks for."""
    for _ in range(2):
        (dist.recv if rank % 2 else dist.send)(torch.ones(4), rank ^ 1)
        reduce_gradients()
    dist.broadcast(torch.ones(8 if rank == 3 else 4), 0)
    reduce_gradients()


def open_entries():
    dump = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())
    return sum(not entry["retired"] for entry in dump["entries"])


def live(fate, rank, folder):
    store = dist.FileStore(str(folder / ".store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=PATIENCE)
    for _ in range(3):
        reduce_gradients()
    work = fate(rank)

    def meet(name):
        store.set(f"{name}{rank}", "")
        store.wait([f"{name}{other}" for other in range(RANKS)])

    meet("done")
    # An entry is closed by another thread, just after its call returns.
    left_open = int(work is not None or (fate is timeout and rank != 1))
    deadline = time.monotonic() + 10
    while open_entries() > left_open and time.monotonic() < deadline:
        time.sleep(0.01)
    (folder / f"rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    meet("dumped")
    return work


def main(out):
    for fate in (healthy, hang, timeout, subgroup, other_kind, other_type, other_size):
        folder = out / fate.__name__
        folder.mkdir(parents=True)
        children = []
        for rank in range(RANKS):
            if not (child := os.fork()):
                try:
                    _held = live(fate, rank, folder)
                    os._exit(0)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
            children.append(child)
        statuses = [os.waitpid(child, 0)[1] for child in children]
        if any(statuses):
            sys.exit(f"{fate.__name__} failed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
