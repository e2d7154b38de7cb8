"""One rank of the kit's PyTorch job. It knows nothing of rankscope, but for the scene `events`.

usage: job.py SCENE BACKEND RESULTS_FOLDER MEETING_FILE LIMIT_S, with RANK and WORLD_SIZE set
"""

import ctypes
import faulthandler
import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

WARM_UP = 10
LATE_S = 0.1
REPLAYS, GRAPH_WARM_UP, GRAPH_FLOATS = 50, 3, 12_345
PROFILED_FLOATS = [1 << 8, 1 << 14, 1 << 18, 1 << 22] * 5
SPIN_CYCLES = [20_000, 200_000, 2_000_000, 20_000_000] * 10
HANGING, LOADED = "rank 1 now hangs", "the GPU is under load"


class Job:
    def __init__(self, backend, folder):
        self.rank = int(os.environ["RANK"])
        self.folder = folder
        self.on_gpu = backend == "nccl"
        self.device = torch.device("cuda:0" if self.on_gpu else "cpu")

    def sync(self):
        if self.on_gpu:
            torch.cuda.synchronize()

    def train(self, steps, before_step=lambda step: None):
        """Data parallel, in several buckets. A step is some 10 ms of an H100's work."""
        width, batch = (512, 65_536) if self.on_gpu else (64, 64)
        layers = [torch.nn.Linear(width, width) for _ in range(4)]
        model = torch.nn.Sequential(*layers).to(self.device)
        model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        data = torch.randn(batch, width, device=self.device)
        times = []
        for step in range(WARM_UP + steps):
            began = time.perf_counter_ns()
            before_step(step)
            if not self.on_gpu:
                time.sleep(0.02)  # Stands for the GPU's work, and leaves the CPUs alone.
            optimizer.zero_grad()
            model(data).square().mean().backward()
            optimizer.step()
            self.sync()
            times.append(time.perf_counter_ns() - began)
        (self.folder / f"steps-{self.rank}.json").write_text(json.dumps(times[WARM_UP:]))

    def healthy(self):
        self.train(100 if self.on_gpu else 40)

    def late(self):
        self.train(20, lambda step: time.sleep(LATE_S * self.rank))

    def hung(self):
        def hang(step):
            if self.rank == 1 and step == WARM_UP:
                print(HANGING)
                time.sleep(3600)

        self.train(5, hang)

    def graph(self):
        data = torch.full([GRAPH_FLOATS], self.rank + 1.0, device=self.device)
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(GRAPH_WARM_UP):
                dist.all_reduce(data)
        self.sync()
        graph = torch.cuda.CUDAGraph()
        # In the default mode, a query by PyTorch's own watchdog would break the capture.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            data.fill_(self.rank + 1.0)
            dist.all_reduce(data)
        print("captured")
        for replay in range(REPLAYS):
            graph.replay()
            if replay % 10 == 9:
                self.sync()
        assert data[0].item() == 3, f"the replayed all-reduce gave {data[0].item()}, not 3"
        graph.reset()  # NCCL does not let go of a communicator that a graph still uses.

    def profiled(self, work):
        activities = [torch.profiler.ProfilerActivity.CPU]
        activities += [torch.profiler.ProfilerActivity.CUDA] * self.on_gpu
        with torch.profiler.profile(activities=activities) as profile:
            time.sleep(0.1)  # It leaves out kernels that seem to lie outside its window.
            work()
            time.sleep(0.1)
        profile.export_chrome_trace(str(self.folder / f"trace-{self.rank}.json"))

    def calls(self):
        tensors = [torch.zeros(floats, device=self.device) for floats in PROFILED_FLOATS]
        dist.all_reduce(torch.zeros(1, device=self.device))
        self.sync()

        def work():
            for tensor in tensors:
                dist.all_reduce(tensor)
                self.sync()

        self.profiled(work)

    def events(self):
        library = ctypes.CDLL("libgpu_kit_timer.so")
        launch = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda i: torch.cuda._sleep(SPIN_CYCLES[i]))
        wait = ctypes.CFUNCTYPE(None)(self.sync)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        torch.cuda._sleep(1)
        self.sync()

        def work():
            torch.cuda._sleep(1_000_000_000)  # The rest is queued before the GPU gets to it.
            library.TimeLaunches(stream, len(SPIN_CYCLES), launch, wait)

        self.profiled(work)

    def load(self):
        matrix = torch.randn(4096, 4096, device=self.device)
        for step in range(sys.maxsize):
            for _ in range(20):
                torch.mm(matrix, matrix)
            self.sync()
            if step == 30:
                print(LOADED)


def main(scene, backend, folder, meeting):
    print("PyTorch", torch.__version__, "is imported")
    job, size = Job(backend, Path(folder)), int(os.environ["WORLD_SIZE"])
    torch.set_num_threads(1)
    if job.on_gpu:
        torch.cuda.set_device(0)
    if size > 1:
        dist.init_process_group(
            backend, f"file://{meeting}", timedelta(minutes=10), world_size=size, rank=job.rank
        )
        print("the ranks have met")
    getattr(job, scene)()
    print("the scene is over")
    if size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(1, float(sys.argv[5]) - 2))  # Just before it is killed.
    import torch
    import torch.distributed as dist

    main(*sys.argv[1:5])
