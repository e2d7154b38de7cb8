"""Small jobs, described in a line or two, for the tests of `why`."""

import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from heapq import heappop, heappush
from itertools import product

from rankscope import open_run
from rankscope.analysis.why import diagnose, find_stall
from rankscope.errors import RankscopeError
from support.runs import live_run, source_of, write_run

MS = 10**6
SECOND = 10**9
START = 1_736_928_000 * SECOND  # In the past, so that no test's result changes on some day.
NOW = START + 1000 * SECOND
STALLED_AFTER_NS = 2 * SECOND


def judge(path, *, last_ns=None, **options):
    with open_run(path, last_ns=last_ns) as run:
        return diagnose(run, **options)


@contextmanager
def hanging(command, folder):
    """Yields the verdict while the job hangs, and the process of `rankscope run`."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            deadline, verdict = time.monotonic() + 120, None
            while verdict is None:
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline, "no stall was found"
                time.sleep(0.3)
                with suppress(RankscopeError), open_run(folder) as run:  # Not there at first.
                    verdict = find_stall(run, STALLED_AFTER_NS)
            yield verdict, process
        finally:
            process.terminate()
            try:
                process.communicate(timeout=20)
            except subprocess.TimeoutExpired:  # mpirun may not end while ranks are in MPI_Finalize.
                os.killpg(process.pid, signal.SIGKILL)


def ranks(parties):
    return [party.rank for party in parties]


def findings(verdict, finding):
    return [evidence for evidence in verdict.evidence if evidence.finding == finding]


class Hang:
    """A job's state at its last heartbeat, `NOW`. Everything began `age` seconds before."""

    def __init__(self, size, age=33):
        self.age = age
        self.members = {"world": list(range(size))}
        self.enqueued = {}
        self.pending = []
        self.records = {}
        self.sources = {rank: self._source(rank) for rank in range(size)}

    def _source(self, rank):
        return {
            "source": source_of(rank),
            "ranks": [] if rank is None else [rank],
            "role": "coordinator" if rank is None else "worker",
            "pid": 100 if rank is None else 101 + rank,
            "heartbeat_ns": NOW,
            "last_heard_ns": NOW,
            "progress_ns": NOW - int(self.age * SECOND),
        }

    def open(self, rank, what, name=None, age=None, **fields):
        self.sources.setdefault(rank, self._source(rank))
        start_ns = NOW - int((self.age if age is None else age) * SECOND)
        row = {"rank": rank, "what": what, "name": name, "thread": 1, "order": len(self.pending)}
        self.pending.append({**row, "start_ns": start_ns, "progress_ns": start_ns, **fields})

    def call(self, who, kind="all_reduce", comm="world", seq=7, **fields):
        for rank in who:
            if kind not in ("send", "recv"):
                self.enqueued[comm, rank] = seq
            fields = {"started": 1, "bytes": 1024, **fields}
            self.open(rank, "call", kind=kind, seq=seq, **self._seat(comm, rank), **fields)

    def _seat(self, comm, rank):
        members = self.members[comm]
        place = {"comm_rank": members.index(rank), "comm_size": len(members)}
        return {"comm": comm, "comm_id": f"id-{comm}", **place}

    def fall_silent(self, rank, ago, quiet=0):
        heard_ns = NOW - ago * SECOND
        times = {"heartbeat_ns": heard_ns, "last_heard_ns": heard_ns}
        self.sources[rank].update(times, state="silent", progress_ns=heard_ns - quiet * SECOND)

    def tables(self):
        communicators = [
            {
                "rank": rank,
                **self._seat(comm, rank),
                "members": str(members),
                "enqueued_seq": self.enqueued.get((comm, rank), 6),
                "finished_seq": 6,
            }
            for comm, members in self.members.items()
            for rank in members
            if rank in self.sources
        ]
        state = {"pending": self.pending, "communicators": communicators}
        return {**state, **self.records, "sources": list(self.sources.values())}

    def live(self, path):
        """While the job hangs. Its sources stay `running`, however slow the machine."""
        tables = self.tables()
        shift_ns = time.time_ns() + 600 * SECOND - NOW
        tables["sources"] = [
            {**source, "last_heard_ns": source["last_heard_ns"] + shift_ns}
            for source in tables["sources"]
        ]
        return live_run(path, **tables)

    def judge(self, path, **options):
        with self.live(path):
            return judge(path, **options)

    def write(self, path, state="running"):
        """After the job was killed."""
        return write_run(path, state=state, **self.tables())


def lockstep(size=4, steps=40, late=None, transfer=None, kind="all_reduce", offsets=None):
    """Tables of a job that computes for 100 ms and then makes one call on `world`.

    `late(rank, step)` and `transfer(step)` are in milliseconds. Lateness is spent in `load`.
    """
    collectives, spans, now = [], [], START
    for step in range(steps):
        delays = [int((late(rank, step) if late else 0) * MS) for rank in range(size)]
        end = now + 101 * MS + max(delays) + int((transfer(step) if transfer else 5) * MS)
        for rank, delay in enumerate(delays):
            offset = offsets[rank] if offsets else 0
            arrival = now + 101 * MS + delay
            for name, depth, start, stop in (
                ("step", 0, now, end),
                ("prepare", 1, now, arrival),
                ("load", 2, now, now + MS + delay),
                ("compute", 2, now + MS + delay, arrival),
            ):
                times = {"start_ns": start + offset, "duration_ns": stop - start}
                spans.append({"rank": rank, "name": name, "depth": depth, **times})
            collectives.append(
                {
                    **{"rank": rank, "comm": "world", "comm_id": "1", "comm_rank": rank},
                    **{"comm_size": size, "seq": step + 1, "kind": kind, "bytes": 1 << 20},
                    **{"op": "op-1", "origin": "route", "device": f"GPU-{rank}", "status": "ok"},
                    **{"start_ns": arrival + offset, "duration_ns": end - arrival},
                }
            )
        now = end
    return {"collectives": collectives, "spans": spans}


def rank_two_by(milliseconds):
    return lambda rank, step: milliseconds * (rank == 2)


def clocks(offsets, bound_ns):
    return [
        {"source": source_of(rank), "time_ns": START, "offset_ns": offset, "bound_ns": bound_ns}
        for rank, offset in enumerate(offsets)
    ]


class Mpi:
    """Plays out a job's sends and receives, and keeps their rows. Times are in milliseconds.

    A send is buffered, and its message is there 10 us later.
    """

    def __init__(self, size):
        self.now = [0.0] * size
        self.rows = []
        self.seqs = Counter()

    def row(self, rank, kind, start, end, blocked=None, peer=None, tag=None, **fields):
        series = (rank, kind, peer, tag % 251) if tag is not None else (rank,)
        self.seqs[series] += 1
        start_ns, end_ns = round(start * MS), round(end * MS)
        blocked_ns = end_ns - (start_ns if blocked is None else round((end - blocked) * MS))
        self.rows.append(
            {
                **{"rank": rank, "comm": "world", "comm_id": "1", "comm_rank": rank},
                **{"comm_size": len(self.now), "seq": self.seqs[series], "status": "ok"},
                **{"kind": kind, "peer": peer, "tag": tag, "start_ns": START + start_ns},
                **{"duration_ns": end_ns - start_ns, "blocked_ns": blocked_ns, **fields},
            }
        )
        self.now[rank] = end

    def send(self, rank, peer, tag):
        self.row(rank, "send", self.now[rank], self.now[rank] + 0.001, peer=peer, tag=tag)
        return self.now[rank] + 0.01

    def recv(self, rank, peer, tag, arrival):
        end = max(self.now[rank] + 0.001, arrival)
        self.row(rank, "recv", self.now[rank], end, peer=peer, tag=tag)

    def meet(self, kind, transfer=0.05):
        end = max(self.now) + transfer
        for rank, start in enumerate(self.now):
            self.row(rank, kind, start, end)

    def tables(self):
        return {"collectives": self.rows, "clocks": clocks([0] * len(self.now), 1000)}


def halo(work, size=4, steps=60, tag=lambda step: 0, reduce=False, rendezvous=False, job=None):
    """A ring that posts to both neighbours, works for `work(rank, step)`, and waits for all."""
    job = job or Mpi(size)
    for step in range(steps):
        posted = list(job.now)
        ready = [start + work(rank, step) for rank, start in enumerate(posted)]
        for rank in range(size):
            peers = [(rank - 1) % size, (rank + 1) % size]
            end = max(ready[rank], *((ready if rendezvous else posted)[p] for p in peers)) + 0.01
            for kind, peer in product(("recv", "send"), peers):
                job.row(rank, kind, posted[rank], end, end - ready[rank], peer, tag(step))
        if reduce:
            job.meet("all_reduce")
    return job


def work_queue(work, size=4, tasks=180, dynamic=True, master=0.1, tag=lambda task: 1):
    """Rank 0 gives a task to each worker that is done, or to all once all are done."""
    job, results, numbers = Mpi(size), [], iter(range(tasks))

    def deal(worker):
        if (task := next(numbers, None)) is not None:
            job.recv(worker, 0, tag(task), job.send(0, worker, tag(task)))
            job.now[worker] += work(worker, task)
            heappush(results, (job.send(worker, 0, tag(task)), worker, task))

    idle = list(range(1, size))
    while True:
        if dynamic or not results:
            while idle:
                deal(idle.pop())
        if not results:
            break
        arrival, worker, task = heappop(results)
        job.recv(0, worker, tag(task), arrival)
        job.now[0] += master
        idle.append(worker)
    job.meet("teardown")
    return job
