"""A compute node for `rankscope-monitor` to read: a sysfs tree, the NVML double, nvidia-smi."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess

from support.collecting import wait_until

HOST = socket.gethostname()

# The files of a card in tests/doubles/nvml.
H100 = {
    "name": "NVIDIA H100",
    "util": 97,
    "memory_util": 12,
    "used": 20 << 30,
    "total": 80 << 30,
    "power_mw": 631_950,
    "energy_mj": 5_000_500,
    "temperature": 59,
    "clock1": 1980,
    "clock2": 2619,
    "reasons": "0x25",
    "field82": 54,
    "field3": 2,
    "field4": 1,
    "field74": 7000,
    "field269": 500,
}


def put(folder, files):
    """Replaces each file in one step, so that a reader never finds it empty."""
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_text(f"{value}\n")
        draft.replace(path)


def csv_rows(path):
    text = path.read_text() if path.exists() else ""
    return list(csv.DictReader(text[: text.rfind("\n") + 1].splitlines()))


class Node:
    """It starts with eth0, and with an NVML whose driver is not loaded."""

    def __init__(self, root, build_dir):
        self.root, self.build_dir = root, build_dir
        self.sysfs, self.nvml, self.out = root / "sys", root / "nvml", root / "out"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("RANKSCOPE_")}
        (root / "bin").mkdir(parents=True)
        for tool in ("sh", "sleep"):
            (root / "bin" / tool).symlink_to(shutil.which(tool))
        self.env |= {"PATH": str(root / "bin"), "NVML_DOUBLE": str(self.nvml)}
        self.use_driver("nvml")
        self.processes = []
        put(self.nvml, {"init": "!9", "version": "580.82.07"})
        self.interface("eth0")

    def use_driver(self, double):
        folder = self.build_dir / "lib" / "doubles" / double
        assert (folder / "libnvidia-ml.so.1").exists(), f"{folder} is not built: run tests/run"
        self.env["LD_LIBRARY_PATH"] = str(folder)

    def interface(self, name, rx=0, tx=0):
        counters = {"statistics/rx_bytes": rx, "statistics/tx_bytes": tx, "operstate": "up"}
        put(self.sysfs / "class/net" / name, counters)

    def nvidia(self, *cards):
        """Each card is how it differs from H100. None takes a file away."""
        for index, changes in enumerate(cards):
            files = {"uuid": f"GPU-{index}", **H100, **changes}
            put(self.nvml / str(index), {k: v for k, v in files.items() if v is not None})
        put(self.nvml, {"count": len(cards), "init": "ok"})

    def nvidia_smi(self, script):
        path = self.root / "bin" / "nvidia-smi"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def command(self, *arguments, out=True):
        options = ["--sysfs", self.sysfs, "--interval", "20ms", *(["--out", self.out] * out)]
        return [
            str(word) for word in (self.build_dir / "bin/rankscope-monitor", *options, *arguments)
        ]

    def start(self, *arguments, out=True, **options):
        errors = self.root / f"stderr{len(self.processes)}"
        with errors.open("w") as file:
            process = subprocess.Popen(
                self.command(*arguments, out=out),
                env=self.env,
                stderr=file,
                text=True,
                start_new_session=True,
                **options,
            )
        process.errors = errors.read_text
        self.processes.append(process)
        return process

    def run(self, *arguments, out=True, **options):
        command = self.command(*arguments, out=out)
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=60, **options
        )

    def stop(self, process, number=signal.SIGINT):
        process.send_signal(number)
        assert process.wait(30) == 0
        return process.errors()

    def rows(self, table, **cells):
        rows = csv_rows(self.out / f"{HOST}.{table}.csv")
        return [row for row in rows if cells.items() <= row.items()]

    def latest(self, table, count=1, **cells):
        """Waits until `count` rows have these cells."""
        return wait_until(lambda: self.rows(table, **cells)[count - 1 :])[-1]

    def summary(self):
        return json.loads((self.out / f"{HOST}.summary.json").read_text())

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
