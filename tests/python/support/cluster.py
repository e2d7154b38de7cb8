"""A real Dask scheduler and workers on loopback, and runs that are spread over several folders."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa

from rankscope import open_run
from rankscope.store.columns import REPLACED, SNAPSHOTS
from rankscope.store.manifest import read_manifest
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter
from support.collecting import wait_until
from support.runs import fill

DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """Each worker has one thread. A relative path leads into its own directory."""

    def __init__(self, home, env=(), protocol="tcp"):
        self.home, self.file, self._started = home, home / "scheduler.json", []
        self._env = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(home), **dict(env)}
        self._flags = [*_LOOPBACK, "--protocol", protocol, "--scheduler-file", self.file]
        self.scheduler = self._start(["scheduler", "--port", "0"], home, {})

    @property
    def address(self):
        def written():
            assert self.scheduler.poll() is None, self.scheduler.log.read_text()
            with suppress(OSError, ValueError):
                return json.loads(self.file.read_text())["address"]

        return wait_until(written)

    def worker(self, directory, *flags, env=()):
        directory.mkdir(exist_ok=True)
        command = ["worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0", *flags]
        return self._start(command, directory, dict(env))

    def wait_for(self, *workers):
        def joined(worker):
            assert worker.poll() is None, worker.log.read_text()
            return "Registered to" in worker.log.read_text()

        wait_until(lambda: all(map(joined, workers)), 180)

    def _start(self, command, directory, env):
        log = self.home / f"{command[0]}-{len(self._started)}.log"
        with open(log, "wb") as out:
            process = subprocess.Popen(
                [*DASK, *command, *self._flags],
                cwd=directory,
                env=self._env | env,
                stdout=out,
                stderr=out,
            )
        process.log = log
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


def split(whole, *folders):
    """Deals a run's sources out to those folders, as if each had its own collector."""
    sources = [vars(source) for source in read_manifest(whole)[1]]
    for source in sources:
        del source["stored"]  # The writer counts them.
    for number, folder in enumerate(folders):
        own = sources[number :: len(folders)]
        names = ", ".join(repr(source["source"]) for source in own)
        queries = {name: f"FROM {name} WHERE source IN ({names})" for name in TABLES}
        with open_run(whole) as run, RunWriter(folder, sync=False) as writer:
            for name in TABLES:
                if name not in SNAPSHOTS and run.row_count(name):
                    for rows in run.stream(queries[name]):
                        writer.append(name, pa.table(rows))
                        writer.flush()
            fill(writer, sources=own, **{name: run.sql(queries[name]) for name in REPLACED})
    return folders
