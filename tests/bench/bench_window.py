"""`rankscope why --last 30s` after a simulated day at 1,024 ranks, against after a minute.

Both runs end alike: four steps a second, each a span and an all-reduce, with one rank late. The day
has every row of `clocks` and `cpu` that a collector would store, and its last five minutes at the
full rate, which nearly fill the newest files. The 130 GB of steps before those are stood in for by
1,000 files of one step each. Each contender is a new process, timed from start to exit, first
while the writer has the folder and then once it is finished. The day takes 2 GB of TMPDIR.
"""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa

from rankscope.store.writer import RunWriter

SECOND = 10**9
START_NS = 1_700_000_000 * SECOND
STEP_NS, HEARTBEAT_NS = SECOND // 4, 10 * SECOND
HOST_RANKS, LATE_RANK = 8, 11


class Job:
    def __init__(self, ranks):
        self._ranks = np.arange(ranks)
        self._sources = [f"{rank:016x}" for rank in range(ranks)]
        self._hosts = [f"node{rank // HOST_RANKS}" for rank in range(ranks)]
        self._rng = np.random.default_rng(1)

    def _rows(self, times, **columns):
        """A row for each rank at each of that many times. A list has a text for each rank."""
        shape, table = (times, len(self._ranks)), {}
        for name, value in {"source": self._sources, "rank": self._ranks, **columns}.items():
            if isinstance(value, str):
                table[name] = pa.repeat(value, np.prod(shape)).dictionary_encode()
            elif isinstance(value, list):
                table[name] = pa.array(value).dictionary_encode().take(np.tile(self._ranks, times))
            else:
                table[name] = np.broadcast_to(value, shape).ravel()
        return pa.table(table)

    def write_steps(self, writer, first, count):
        steps = np.arange(first, first + count)[:, None]
        work = self._rng.uniform(0.49, 0.51, (count, len(self._ranks))) * STEP_NS
        work[:, LATE_RANK] = 0.95 * STEP_NS
        work, start_ns = work.astype(np.int64), START_NS + steps * STEP_NS
        both = {"step": steps, "timer": "host", "status": "ok"}
        both |= {"op": "00000000-0000-4000-8000-000000000000", "device": f"GPU-{'0' * 36}"}
        span = {"name": "forward", "depth": 0, "thread": 1, "duration_ns": work}
        call = {"comm": "world", "comm_id": "world", "comm_rank": self._ranks, "seq": steps + 1}
        call |= {"comm_size": len(self._ranks), "kind": "all_reduce", "bytes": 1 << 26}
        call |= {"start_ns": start_ns + work, "duration_ns": STEP_NS - work}
        writer.append("spans", self._rows(count, start_ns=start_ns, **both, **span))
        writer.append("collectives", self._rows(count, **both, **call))
        writer.flush()

    def write_heartbeats(self, writer, seconds):
        beats = np.arange(0, seconds * SECOND + 1, HEARTBEAT_NS)[:, None]
        for ns in np.array_split(beats, len(beats) // 200 + 1):
            offsets = self._rng.integers(-20_000, 20_000, (len(ns), len(self._ranks)))
            clock = {"host": self._hosts, "offset_ns": offsets, "bound_ns": 50_000}
            cpu = {"cpu_ns": ns // 2, "cpu_wait_ns": ns // 1000, "major_faults": 0}
            writer.append("clocks", self._rows(len(ns), time_ns=START_NS + ns, **clock))
            writer.append("cpu", self._rows(len(ns), time_ns=START_NS + ns, **cpu))
            writer.flush()

    def write_state(self, writer, seconds):
        calls, end_ns = seconds * SECOND // STEP_NS, START_NS + seconds * SECOND
        member = {"comm": "world", "comm_id": "world", "comm_rank": self._ranks, "state": "closed"}
        member |= {"comm_size": len(self._ranks), "enqueued_seq": calls, "finished_seq": calls}
        writer.replace("communicators", self._sources, self._rows(1, **member))
        for rank, (name, host) in enumerate(zip(self._sources, self._hosts, strict=True)):
            source = writer.source(name)
            source.host, source.role, source.ranks, source.state = host, "worker", [rank], "closed"
            source.started_ns, source.heartbeat_ns, source.last_heard_ns = START_NS, end_ns, end_ns


def write(folder, ranks, seconds, busy_seconds, early_files):
    """Returns the writer, which still has the folder."""
    job, steps, busy = Job(ranks), seconds * SECOND // STEP_NS, busy_seconds * SECOND // STEP_NS
    with RunWriter(folder, sync=False, roll_bytes=1) as writer:
        for step in np.linspace(0, steps - busy, early_files // 2, endpoint=False, dtype=int):
            job.write_steps(writer, step, 1)
    writer = RunWriter(folder, sync=False)
    job.write_heartbeats(writer, seconds)
    for first in range(steps - busy, steps, 40):
        job.write_steps(writer, first, 40)
    job.write_state(writer, seconds)
    writer.commit()
    return writer


def why(folder):
    began = time.perf_counter()
    command = [*harness.RANKSCOPE, "why", folder, "--last", "30s", "--json"]
    verdict = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert [party["rank"] for party in verdict["culprits"]] == [LATE_RANK]
    return time.perf_counter() - began


def compare(what, minute, day, rounds, judged):
    times = harness.interleave(rounds, minute=lambda: why(minute), day=lambda: why(day))
    ratio = times["day"].over(times["minute"])
    harness.row(
        f"`why --last 30s` {what}, against after a minute",
        f"{times['day']} s against {times['minute']} s: {ratio} times",
        "at most 1.5 times",
        ratio.median <= 1.5 if judged else None,
    )


def main():
    quick = harness.arguments(__doc__).quick
    ranks, hours, files, rounds = (16, 1, 10, 1) if quick else (1024, 24, 1000, 5)
    what = f"after {hours} simulated h at {ranks:,} ranks"
    with tempfile.TemporaryDirectory() as scratch:
        minute, day = Path(scratch, "minute"), Path(scratch, "day")
        with ExitStack() as writers:
            writers.enter_context(write(minute, ranks, 60, 60, 0))
            writers.enter_context(write(day, ranks, hours * 3600, 300, files))
            compare(f"{what}, live", minute, day, rounds, not quick)
        if not quick:
            compare(f"{what}, finished", minute, day, rounds, True)


if __name__ == "__main__":
    main()
