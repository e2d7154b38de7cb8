"""One of two ranks of a job that ends badly, or in a hurry.

exits.py RANK STORE timeout|open_calls|future
"""

import atexit
import os
import sys
import time
from datetime import timedelta

last_of_all = []
atexit.register(lambda: [action() for action in last_of_all])  # So it follows capture's own.

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


def hooked(group):
    """Whether PyTorch holds a Python function of ours, which can crash it once Python is gone."""
    files = []
    sys.setprofile(lambda frame, event, argument: files.append(frame.f_code.co_filename))
    dist.all_reduce(torch.ones(1), group=group)
    sys.setprofile(None)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key("c10d::send", "BackendSelect")
    return has_kernel or any(file.endswith("record/torch/hooks.py") for file in files)


rank, store, ending = int(sys.argv[1]), sys.argv[2], sys.argv[3]
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
if ending == "timeout":
    own = dist.new_group([0])
    if rank == 1:
        sys.stdin.read()
        os._exit(0)
    first = hooked(own)
    last_of_all.append(lambda: print(f"hooked at first: {first}, at exit: {hooked(own)}"))
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    model(torch.ones(2)).sum().backward()
elif ending == "future":
    if rank == 0:
        future = dist.all_reduce(torch.ones(2), async_op=True).get_future()
        # It keeps Gloo's thread between the future and the call's end, as a busy machine can.
        future.add_done_callback(lambda _: time.sleep(0.2))
        print("issued", flush=True)
        future.wait()
    else:
        sys.stdin.read()
        dist.all_reduce(torch.ones(2))
elif rank == 0:
    child = os.fork()
    if child == 0:
        model.module(torch.ones(2))
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

    class Lingers:
        """Keeps Python finalising until rank 1 has completed the calls."""

        def __del__(self, write=os.write, read=os.read):
            write(1, b"finalising\n")
            read(0, 1)

    tensors = [torch.ones(2) for _ in range(4)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    lingers = Lingers()
    sys.exit(3)
else:
    sys.stdin.read()
    for _ in range(4):
        dist.all_reduce(torch.ones(2))
    time.sleep(0.2)
    dist.destroy_process_group()
