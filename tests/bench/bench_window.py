"""What is asked of a live run, after a simulated day at 1,024 ranks against after a minute.

Both runs end alike: four steps a second, each a span and an all-reduce, with one rank late. The day
has every row of `clocks` and `cpu` that a collector would store, and its last five minutes at the
full rate, which nearly fill the newest files. The 130 GB of steps before those are stood in for by
1,000 files of one step each. The day takes 2 GB of TMPDIR.

`why --last 30s` is a new process, timed from start to exit, first while the writer has the folder
and then once it is finished. The stall watcher, `/metrics` and the page belong to processes that
stay, so they are timed in this one, on one thread, from opening the run, and after a first answer.
"""

import json
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa

from rankscope import open_run
from rankscope.analysis.metrics.totals import FolderTotals
from rankscope.analysis.recent import explain_further, recent
from rankscope.analysis.why import STALLED_AFTER_NS, diagnose, find_stall
from rankscope.store.writer import RunWriter
from rankscope.views.metrics import exposition
from rankscope.views.page import render_page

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

    def write_state(self, writer, seconds, state="closed", hung_seconds=0):
        """In a hang, the late rank has not come to the next call."""
        calls, end_ns = seconds * SECOND // STEP_NS, START_NS + seconds * SECOND
        waits = (self._ranks != LATE_RANK) & bool(hung_seconds)
        member = {"comm": "world", "comm_id": "world", "comm_rank": self._ranks}
        member |= {"comm_size": len(self._ranks)}
        reached = {"enqueued_seq": calls + waits, "finished_seq": calls, "state": "open"}
        writer.replace("communicators", self._sources, self._rows(1, **member, **reached))
        call = {"what": "call", "kind": "all_reduce", "seq": calls + 1, "started": 1}
        call |= {"start_ns": end_ns, "progress_ns": end_ns}
        writer.replace("pending", self._sources, self._rows(1, **member, **call).filter(waits))
        for rank, (name, host) in enumerate(zip(self._sources, self._hosts, strict=True)):
            source = writer.source(name)
            source.host, source.role, source.ranks, source.state = host, "worker", [rank], state
            source.started_ns, source.progress_ns = START_NS, end_ns
            source.heartbeat_ns = source.last_heard_ns = end_ns + hung_seconds * SECOND
            if state == "running":  # So that it does not count as silent meanwhile.
                source.last_heard_ns = time.time_ns() + 3600 * SECOND
        writer.commit()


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
    job.write_state(writer, seconds, "running")
    return writer


def why(folder):
    command = [*harness.RANKSCOPE, "why", folder, "--last", "30s", "--json"]
    verdict = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert [party["rank"] for party in verdict["culprits"]] == [LATE_RANK]


def look(folder):
    with open_run(folder, threads=1) as run:
        assert run.status().live and find_stall(run) is None


def tell(folder):
    with open_run(folder, threads=1) as run:
        verdict = explain_further(run, find_stall(run), STALLED_AFTER_NS)
    assert [party.rank for party in verdict.culprits] == [LATE_RANK]


def scrape(totals, folder):
    """With the judging of the lost share, which a real scrape only sets going."""
    with open_run(folder, threads=1) as run, recent(run) as stretch:
        assert b"span_duration_seconds_count" in exposition.render(run, totals[folder](run))
        assert diagnose(stretch).lost.share > 0.2


def page(folder):
    with open_run(folder, threads=1) as run, recent(run) as stretch:
        assert "<title>slow" in render_page(stretch, script_url="plotly.js")


def compare(what, answer, minute, day, rounds, judged):
    def timed(folder):
        began = time.perf_counter()
        answer(folder)
        return time.perf_counter() - began

    if answer is not why:
        timed(minute), timed(day)
    times = harness.interleave(rounds, minute=partial(timed, minute), day=partial(timed, day))
    ratio = times["day"].over(times["minute"])
    harness.row(
        f"{what}, against after a minute",
        f"{times['day']} s against {times['minute']} s: {ratio} times",
        "at most 1.5 times",
        ratio.median <= 1.5 if judged else None,
    )


def main():
    quick = harness.arguments(__doc__).quick
    # With so few rows the live stretch is the whole run, and early files' gaps would pass for loss.
    ranks, hours, files, rounds = (16, 1, 0, 1) if quick else (1024, 24, 1000, 5)
    after, lengths = f"after {hours} simulated h at {ranks:,} ranks", (60, hours * 3600)
    with tempfile.TemporaryDirectory() as scratch:
        minute, day = Path(scratch, "minute"), Path(scratch, "day")
        row = partial(compare, minute=minute, day=day, rounds=rounds, judged=not quick)
        with (
            write(minute, ranks, 60, 60, 0) as early,
            write(day, ranks, lengths[1], 300, files) as late,
        ):

            def set_state(*state):
                for writer, seconds in zip((early, late), lengths, strict=True):
                    Job(ranks).write_state(writer, seconds, *state)

            row(f"`why --last 30s` {after}, live", why)
            row(f"A look of the stall watcher {after}", look)
            row(f"`/metrics` {after}", partial(scrape, defaultdict(FolderTotals)))
            row(f"The live page {after}", page)
            set_state("running", 20)
            row(f"The stall watcher's verdict on a hang {after}", tell)
            set_state("closed")
        if not quick:
            row(f"`why --last 30s` {after}, finished", why)


if __name__ == "__main__":
    main()
