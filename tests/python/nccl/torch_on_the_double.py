"""PyTorch's groups and hooks above NCCL's double. PyTorch's own NCCL backend needs a GPU, so each
group is a fake one, and its last hook makes the NCCL call. This process also plays the peers."""

import sys
from ctypes import CDLL, byref, c_float, c_size_t, c_void_p

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import rankscope
from rankscope.record.torch.groups import groups
from rankscope.record.torch.parts import CALLS

cuda, nccl = (CDLL(f"{sys.argv[1]}/doubles/{name}") for name in ("libcuda.so.1", "libnccl.so.2"))
data = (c_float * 4)()


def on_the_double(ranks, label):
    group = dist.new_group(ranks, group_desc=label)
    comms = (c_void_p * 2)()

    def all_reduce(call):
        if not comms[0]:  # As PyTorch does, only at the first call.
            assert nccl.ncclCommInitAll(comms, 2, None) == 0
        nccl.ncclGroupStart()
        for comm in comms:
            assert nccl.ncclAllReduce(data, data, c_size_t(4), 7, 0, c_void_p(comm), None) == 0
        assert nccl.ncclGroupEnd() == 0

    groups.add_nccl(group.group_name, group, ["cpu"])
    group.register_pre_hook(2**62, all_reduce)
    return group


CALLS.on = True
rankscope.step(0)
dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
both = [on_the_double([0, 1], "tensor"), on_the_double([0, 2], "data")]
for step in range(5):
    rankscope.step(step)
    for group in both:
        dist.all_reduce(torch.ones(4), group=group)
assert CALLS.on and not groups._plugin._hooked

for device in range(2):
    context = c_void_p()
    cuda.cuDevicePrimaryCtxRetain(byref(context), device)
    cuda.cuCtxSetCurrent(context)
    assert cuda.cuStreamSynchronize(None) == 0
for group in both:
    group.unregister_pre_hook(2**62)
