"""Two ranks use each part of PyTorch on a group of its own, and write down what PyTorch saw.

everything.py FOLDER
"""

import contextlib
import ctypes
import json
import os
import select
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.data import DataLoader, TensorDataset

FOLDER = Path(sys.argv[1])
dist.init_process_group("gloo")
RANK = dist.get_rank()
PEER = 1 - RANK
groups, seen = {}, {"losses": []}


def group(name):
    groups[name] = dist.new_group([0, 1], group_desc=name)
    return groups[name]


def ones(count):
    return torch.ones(count)


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))


def train(network, batches, step=lambda optimizer: optimizer.step):
    optimizer = torch.optim.Adam(network.parameters())
    apply = step(optimizer)
    for (batch,) in batches:
        loss = network(batch + RANK).square().mean()
        loss.backward()
        apply()
        optimizer.zero_grad()
        seen["losses"].append(loss.item().hex())


def batches(count, **options):
    torch.manual_seed(1)
    return DataLoader(TensorDataset(torch.randn(4 * count, 8)), batch_size=4, **options)


def direct(g):
    dist.all_reduce(ones(3), group=g)
    dist.all_gather([ones(3), ones(3)], ones(3), group=g)
    dist.all_gather_into_tensor(ones(6), ones(3), group=g)
    dist.reduce_scatter_tensor(ones(3), ones(6), group=g)
    dist.reduce_scatter(ones(3), [ones(3), ones(3)], group=g)
    dist.all_to_all_single(ones(6), ones(6), group=g)
    dist.broadcast(torch.ones(3, dtype=torch.int64), 1, group=g)
    dist.reduce(ones(3), 1, group=g)
    dist.gather(ones(3), [ones(3), ones(3)] if RANK == 1 else None, 1, group=g)
    dist.scatter(ones(3), [ones(3), ones(3)] if RANK == 1 else None, 1, group=g)
    dist.barrier(g)
    if RANK == 0:  # Another thread must be able to run during the call.
        threading.Timer(0.3, (FOLDER / "ran").touch).start()
    else:
        wait_for("ran")
    dist.monitored_barrier(g, timedelta(seconds=60))
    if RANK == 0:  # A call that PyTorch refuses takes no number.
        with contextlib.suppress(ValueError, RuntimeError):
            dist.all_gather([ones(3), ones(4)], ones(3), group=g)
    dist.all_reduce(ones(3).to_sparse(), group=g)
    with torch.inference_mode():
        dist.all_reduce(ones(5), group=g)


def repeated(g):
    """From the second round on, most of these are read without Python."""
    for n in (1, 2, 3):
        shares = [ones(n), ones(n)] if RANK == 1 else None
        dist.broadcast(ones(n), n % 2, group=g)
        dist.broadcast(ones(n), 1, group=g)
        dist.gather(ones(n), shares, 1, group=g)
        dist.scatter(ones(n), shares, 1, group=g)
        dist.all_gather([ones(n), ones(n)], ones(n), group=g)
        dist.all_reduce(ones(n).to_sparse(), group=g)
        dist.all_reduce(ones(4), group=g)
        dist.all_reduce(ones(2).double(), group=g)
        dist.all_gather_into_tensor(ones(8), ones(4), group=g)
        dist.all_reduce(ones(4), group=g, async_op=True).wait()
    entered = []
    sys.setprofile(lambda frame, *_: entered.append(frame.f_code.co_filename))
    dist.all_reduce(ones(9), group=g)
    sys.setprofile(None)
    seen["repeat_read_in_python"] = any(file.endswith("record/torch/hooks.py") for file in entered)
    seen["has_hooks"] = hasattr(g, "register_pre_hook")


def profiled(g):
    with torch.profiler.profile() as profile:
        dist.all_reduce(ones(3), group=g)
    seen["profiled"] = sorted(event.name for event in profile.events())


def paired(g):
    if RANK == 0:
        dist.send(ones(3), 1, group=g, tag=7)
        dist.send(ones(4), 1, group=g)
    else:
        dist.recv(ones(3), 0, group=g, tag=7)
        assert dist.recv(ones(4), group=g) == 0
    both = [dist.P2POp(post, ones(5), PEER, g) for post in (dist.isend, dist.irecv)]
    for work in dist.batch_isend_irecv(both):
        work.wait()


def overlapped(g):
    """Rank 0 posts two calls. It is blocked on the second only, which rank 1 makes late."""
    first = dist.reduce_scatter_tensor(ones(3), ones(6), group=g, async_op=True)
    dist.barrier(g)
    time.sleep(0.3)
    seen["first_waited_ns"] = time.time_ns()
    first.wait()
    if RANK == 1:
        wait_for("posted")
        time.sleep(0.3)
    second = dist.all_reduce(ones(3), group=g, async_op=True)
    (FOLDER / "posted").touch()
    second.wait()


def wait_for(name):
    while not (FOLDER / name).exists():
        time.sleep(0.01)


def with_the_gil_held(g):
    """Rank 0 keeps the GIL until rank 1 has finished more calls than Gloo has threads."""
    if RANK == 0:
        os.mkfifo(FOLDER / "finished")
        fifo = os.open(FOLDER / "finished", os.O_RDWR)
        works = [dist.all_reduce(ones(3), group=g, async_op=True) for _ in range(8)]
        libc = ctypes.PyDLL(None)
        watched = (ctypes.c_int * 2)(fifo, select.POLLIN)
        libc.close(libc.creat(bytes(FOLDER / "holding"), 0o600))
        seen["peer_finished_meanwhile"] = libc.poll(watched, 1, 60_000) == 1
        libc.usleep(300_000)
        seen["gil_released_ns"] = time.time_ns()
        for work in works:
            work.wait()
    else:
        wait_for("holding")
        for _ in range(8):
            dist.all_reduce(ones(3), group=g)
        (FOLDER / "finished").write_text("x")


def compiled(g):
    @torch.compile(backend="aot_eager")
    def scale(x):
        return x * 2

    for x in (ones(4), ones(4).double(), ones(8)):
        scale(x)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def reduce_whole(x):
        return functional.all_reduce(x * 2, "sum", g) + 1

    @torch.compile(backend="eager")
    def with_breaks(x, loader):
        x = x + 1
        dist.all_reduce(x, group=g, async_op=True).wait()
        (dist.send if RANK else dist.recv)(x, PEER, group=g)
        for (batch,) in loader:
            x = x + batch.sum()
        weight = ones(3).requires_grad_()
        (x * weight).sum().backward()
        return weight.grad

    seen["compiled"] = [reduce_whole(ones(3)).tolist(), with_breaks(ones(3), batches(1)).tolist()]


# Steps 0 to 3, then 4 and 5, then 6 to 8, then 9 and 10, then 11 and 12.
ddp = nn.parallel.DistributedDataParallel
train(ddp(model(), process_group=group("ddp"), bucket_cap_mb=1e-4), batches(4, num_workers=2))
hooked = ddp(model(), process_group=group("hooked"))
hooked.register_comm_hook(groups["hooked"], allreduce_hook)
train(hooked, batches(2))
sharded, mesh = model(), DeviceMesh.from_group(group("fsdp"), "cpu")
for module in (sharded[0], sharded[2], sharded):
    fully_shard(module, mesh=mesh)
train(sharded, batches(3))
network = torch.compile(ddp(model(), process_group=group("compiled_ddp")), backend="aot_eager")
train(network, batches(2), lambda optimizer: torch.compile(optimizer.step, backend="eager"))
train(model(), batches(2), lambda o: torch.compile(lambda: o.step(), backend="eager"))

mesh = DeviceMesh.from_group(group("dtensor"), "cpu")
left = distribute_tensor(torch.ones(4, 4), mesh, [Shard(1)])
right = distribute_tensor(torch.ones(4, 4), mesh, [Shard(0)])
seen["dtensor"] = (left @ right).redistribute(mesh, [Shard(0)]).full_tensor().tolist()
for use in (direct, repeated, profiled, paired, overlapped, with_the_gil_held, compiled):
    use(group(use.__name__))
alone = dist.new_group([1])
if RANK == 1:
    dist.barrier(alone)

seen["counts"] = {name: g._get_sequence_number_for_group() for name, g in groups.items()}
seen["dynamo"] = {
    "breaks": sum(counters["graph_break"].values()),
    "graphs": counters["stats"]["unique_graphs"],
    "frames": dict(counters["frames"]),
    "compiles": sum(not each.is_runtime for each in torch._dynamo.utils.get_compilation_metrics()),
}
(FOLDER / f"{RANK}.json").write_text(json.dumps(seen))
dist.barrier()
dist.destroy_process_group()
