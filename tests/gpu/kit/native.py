"""The parts that run the kit's C++ programs."""

from __future__ import annotations

import contextlib
import csv
import shutil
import signal
import statistics
from pathlib import Path

from kit import job
from kit.machine import KIT, Machine
from kit.part import FailError, Part, SkipError
from kit.pytorch import PyTorch, write_csv
from kit.recorded import Recorded, recording

CONFORMANCE = KIT / "bin/gpu_conformance"
SKIPPED = 77

# Our column, nvidia-smi's field, our units in one of its own, and the difference that is allowed
# in its units. The two read at different moments, so each allowance is a steady load's wobble.
READINGS = (
    ("util_pct", "utilization.gpu", 1, 10),
    ("memory_used_bytes", "memory.used", 1 << 20, 64),
    ("memory_total_bytes", "memory.total", 1 << 20, 1),
    ("power_w", "power.draw", 1, 50),
    ("temperature_c", "temperature.gpu", 1, 3),
    ("sm_clock_mhz", "clocks.sm", 1, 150),
    ("memory_clock_mhz", "clocks.mem", 1, 1),
)


def conformance(machine: Machine, check: str, part: Part) -> None:
    machine.need_gpu()
    command = [CONFORMANCE, "--limit", max(1, int(part.left_s) - 3), check]
    with part.start("output", command, machine.native() | {"NCCL_DEBUG": "WARN"}) as child:
        part.wait(lambda: child.status is not None)
        findings = [line[4:] for line in child.output().splitlines() if line.startswith("    ")]
        if child.status == SKIPPED:
            raise SkipError(findings[-1].removeprefix("skipped: "))
        part.observe("\n".join(findings))
        if child.status == 1 and findings:
            part.broken = True
        else:
            part.finish([child])


def reshard(machine: Machine, part: Part, *, plugin: bool) -> None:
    """With the plugin, rank 1 is late."""
    machine.need_gpu()
    folder = part.folder / "messages"
    env = recording(machine.native(), folder, *["nccl"] * plugin) | {"NCCL_DEBUG": "INFO"}
    command = [KIT / "bin/reshard", Path(__file__).with_name("pair.json"), "--transport=nccl"]
    command += ["--share-gpu", "--repeat=5", *["--slow-rank=1:40"] * plugin]
    part.observe(part.run("output", command, env).rstrip().rpartition("\n")[2])
    recorded = Recorded(folder)
    recorded.describe(part)
    timer = "kernel" if plugin else "cuda_event"
    for rank in range(2):
        sums = recorded.rows("collectives", rank=rank, kind="all_reduce")
        part.expect(
            bool(sums) and all(row["timer"] == timer and row["duration_ns"] for row in sums),
            f"each of rank {rank}'s {len(sums)} all-reduces is one row, with timer {timer}",
        )


def monitor(machine: Machine, pytorch: PyTorch, part: Part) -> None:
    machine.need_gpu()
    with contextlib.ExitStack() as stack:
        try:
            pytorch.need_cuda(part)
            (load,) = stack.enter_context(pytorch.ranks(part, "load", machine.python(), size=1))
            part.wait(lambda: load.status is not None or job.LOADED in load.output(), 20)
            if job.LOADED not in load.output():
                raise FailError(f"the job did not start{load.tail()}")
        except (FailError, SkipError) as error:
            part.observe(f"the GPU is read without a load: {error}")
        theirs = _sample(machine, part)

    files = list(part.folder.glob("*.gpu.csv"))
    ours = list(csv.DictReader(files[0].read_text().splitlines())) if files else []
    if machine.simulated and not ours:
        raise SkipError("NVML's double is not set up")
    part.expect(bool(ours), f"the monitor took {len(ours)} readings")
    if not theirs:
        raise SkipError("there is no nvidia-smi to compare with")
    table = []
    for uuid in dict.fromkeys(row[0] for row in theirs):
        for place, (column, field, unit, allowed) in enumerate(READINGS, 1):
            our = _median([row[column] for row in ours if row["uuid"] == uuid], unit)
            their = _median([row[place] for row in theirs if row[0] == uuid], 1)
            table.append([uuid, field, our, their])
            text = f"{uuid[:12]} {field}: ours is {our}, and nvidia-smi's {their}"
            if their is None:
                part.observe(text)
            else:
                part.expect(our is not None and abs(our - their) <= allowed, text)
    write_csv(part.folder / "readings.csv", ["uuid", "field", "ours", "nvidia_smi"], table)


def _sample(machine: Machine, part: Part) -> list[list[str]]:
    """Runs the monitor for a while, and gives nvidia-smi's rows of that while."""
    command = [KIT / "bin/rankscope-monitor", "--interval=200ms", "--out", part.folder]
    fields = ",".join(["uuid", *(field for _, field, _, _ in READINGS)])
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    rows = []
    with part.start("monitor", command, machine.native()) as child:
        part.wait(lambda: child.status is not None or any(part.folder.glob("*.gpu.csv")), 10)
        for number in range(2 if machine.simulated else 8):
            part.wait(lambda: False, 0.4)
            if shutil.which("nvidia-smi"):
                output = part.run(f"nvidia-smi-{number}", query, machine.native())
                rows += csv.reader(output.splitlines(), skipinitialspace=True)
        child.send(signal.SIGTERM)
        part.finish([child])
    return [row for row in rows if len(row) == len(READINGS) + 1]


def _median(cells: list[str], unit: int) -> float | None:
    numbers = []
    for cell in cells:
        with contextlib.suppress(ValueError):  # Empty, or "[N/A]".
            numbers.append(float(cell) / unit)
    return round(statistics.median(numbers), 2) if numbers else None
