"""One rank: Inductor, ways to take a step, other backends, and a fault in our own hook."""

import contextlib
import ctypes
import functools
import gc
import operator
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch._inductor.config
import torch.distributed as dist
from torch._dynamo.utils import dynamo_timed
from torch.testing._internal.distributed.fake_pg import FakeStore

import rankscope
from rankscope.record.torch import groups, native

torch._inductor.config.cpp.vec_isa_ok = True  # With only matrix products, no C++ is compiled.
weight = torch.ones(4, 4, requires_grad=True)


@torch.compile(fullgraph=True, dynamic=False)
def product(x):
    with rankscope.scope("traced"):
        return x @ weight


def help_compile():
    with dynamo_timed("compile_file"):
        pass


def refuse(graph, inputs):
    with ThreadPoolExecutor() as pool:  # As Inductor's are, this is no compile of its own.
        pool.submit(help_compile).result()
    raise ValueError


@torch.compile(backend=refuse)
def broken(x):
    return x + 1


for rows in (4, 5):
    product(torch.ones(rows, 4)).backward(torch.ones(rows, 4))
with contextlib.suppress(RuntimeError):
    broken(torch.ones(1))

optimizers = [torch.optim.SGD([weight]), torch.optim.Adam([weight])]
for _ in range(2):
    weight.sum().backward()
for optimizer in optimizers:
    optimizer.step()
with contextlib.suppress(ZeroDivisionError):
    optimizer.step(lambda: 1 / 0)
for _ in range(2):  # As Lightning does.
    optimizer.step(lambda: weight.sum().backward())
weight.sum().backward()
for each in optimizers * 2:
    each.step(lambda: weight.sum().backward())
weight.sum().backward()
rankscope.step(100)
weight.sum().backward()
optimizer.step()
with rankscope.scope("mine"):
    pass

# Ctrl-C during a collection. Nothing runs Python between the signal and the callbacks.
gc.collect()  # The garbage so far may have finalizers, which would lose it too.
with contextlib.suppress(KeyboardInterrupt):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt = functools.partial(ctypes.PyDLL(None)["raise"], int(signal.SIGINT))
    list(map(operator.methodcaller("__call__"), [interrupt, gc.collect]))
    raise AssertionError("the interrupt was lost")

# What cloudpickle takes along with a script's own optimizer class.
step = type(optimizer).step
for cell in step.__closure__:
    if cell.cell_contents is not step.__wrapped__:
        assert b"rankscope" not in pickle.dumps(cell.cell_contents)

dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
for _ in range(2):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
groups.groups.calls.begin = lambda *arguments: 1 / 0
dist.all_reduce(torch.ones(1))

# NCCL and MPI cannot run here. The MPI library gives MPI's rows, and this layer gives none.
assert "add `nccl` to --capture" in groups.why_unrecorded("nccl")
assert "DETAIL" in groups.why_unrecorded("gloo")
assert "--capture" in groups.why_unrecorded("mpi")
os.environ["LD_PRELOAD"] = "librankscope_mpi.so"
assert groups.why_unrecorded("mpi") is None

header = (Path(torch.__file__).parent / "include/ATen/record_function.h").read_text()
for old, new in [("EndCallback end_;", "EndCallback end_; int more_;"), ("USER_SCOPE,", "")]:
    with contextlib.suppress(LookupError):
        native.check_layout(header.replace(old, new))
        raise AssertionError(f"a layout with {new!r} for {old!r} was accepted")
