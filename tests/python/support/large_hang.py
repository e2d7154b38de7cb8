"""A simulated job of any number of ranks that hangs, in the folders of several collectors.

Eight ranks share a host and a communicator `tp`. Those in the same place on each host share a
`dp`, and all share `world`. A step is a scope, an all-gather on `tp`, another scope, and an
all-reduce on `dp`. The culprits stay in the first scope of the last step.
"""

import json
import time

import numpy as np
import pyarrow as pa

from rankscope.store.writer import RunWriter
from support.runs import source_of

SECOND = 10**9
HOST_RANKS = 8
_STEP_NS = SECOND // 2
_LISTERS = 4  # In a large communicator, only so many members list them all.


def write_hang(root, ranks, folders, culprits, *, steps=6, hung_s=60, death=None):
    """Gives the folders. The job was killed in the end, or `death` befell the culprits."""
    now = time.time_ns()
    hosts = np.array_split(np.arange(ranks // HOST_RANKS), folders)
    paths = [root / f"collector{number}" for number in range(folders)]
    for path, own in zip(paths, hosts, strict=True):
        world = np.arange(own[0] * HOST_RANKS, (own[-1] + 1) * HOST_RANKS)
        with RunWriter(path, sync=False) as writer:
            stopped = now - hung_s * SECOND
            _write_steps(writer, world, ranks, steps, stopped)
            _write_state(writer, world.tolist(), ranks, set(culprits), steps, stopped, now, death)
    return paths


def _seats(rank, ranks):
    """For one rank, or an array of them."""
    host, place = rank // HOST_RANKS, rank % HOST_RANKS
    return {
        "tp": (host, place, HOST_RANKS),
        "dp": (place, host, ranks // HOST_RANKS),
        "world": (0 * rank, rank, ranks),
    }


def _write_steps(writer, world, ranks, steps, stopped):
    sources, quarter = pa.array(map(source_of, world.tolist())), _STEP_NS // 4

    def append(table, **columns):
        rows = {name: np.broadcast_to(value, world.shape) for name, value in columns.items()}
        writer.append(table, pa.table({"source": sources, **rows}))

    for step in range(steps):
        began = stopped - (steps - step) * _STEP_NS
        common = {"rank": world, "step": step, "duration_ns": quarter, "status": "ok"}
        for at, name, comm, kind in (
            (0, "load_batch", "tp", "all_gather"),
            (2, "backward", "dp", "all_reduce"),
        ):
            start_ns = began + at * quarter
            append("spans", **common, name=name, depth=0, thread=world + 1000, start_ns=start_ns)
            number, comm_rank, size = _seats(world, ranks)[comm]
            seat = {"comm": comm, "comm_rank": comm_rank, "comm_size": size}
            seat["comm_id"] = np.char.add(comm, number.astype(str))
            call = {"kind": kind, "seq": step + 1, "bytes": 1 << 20, "start_ns": start_ns + quarter}
            append("collectives", **common, **seat, **call)
    append("clocks", time_ns=stopped, offset_ns=0, bound_ns=50_000)


def _write_state(writer, world, ranks, culprits, steps, stopped, now, death):
    held_up = {rank // HOST_RANKS for rank in culprits}
    seats, pending = [], []
    for rank in world:
        ids = {"source": source_of(rank), "rank": rank}
        place = "scope" if rank in culprits else "tp" if rank // HOST_RANKS in held_up else "dp"
        since = {"start_ns": stopped, "progress_ns": stopped, "thread": rank + 1000, "step": steps}
        if place == "scope":
            pending.append({**ids, **since, "what": "scope", "name": "load_batch", "depth": 0})
        for comm, (number, comm_rank, size) in _seats(rank, ranks).items():
            seat = {**ids, "comm": comm, "comm_id": f"{comm}{number}"}
            seat |= {"comm_rank": comm_rank, "comm_size": size}
            finished = 0 if comm == "world" else steps + (comm == "tp" and place == "dp")
            reached = {"enqueued_seq": finished + (comm == place), "finished_seq": finished}
            stride = HOST_RANKS if comm == "dp" else 1
            first = rank - comm_rank * stride
            if size <= 64 or comm_rank < _LISTERS:
                reached["members"] = json.dumps([*range(first, first + size * stride, stride)])
            seats.append({**seat, **reached, "state": "open"})
            if comm == place:
                kind = "all_gather" if comm == "tp" else "all_reduce"
                call = {"what": "call", "kind": kind, "seq": steps + 1, "bytes": 1 << 20}
                pending.append({**seat, **since, **call, "started": 1})
        source = writer.source(ids["source"])
        source.host, source.pid = f"node{rank // HOST_RANKS}", rank + 1000
        source.role, source.ranks = "worker", [rank]
        source.started_ns, source.progress_ns = stopped - (steps + 1) * _STEP_NS, stopped
        source.heartbeat_ns = source.last_heard_ns = now
        if death and rank in culprits:
            source.state, source.signal = "died", death
            source.heartbeat_ns = source.last_heard_ns = source.ended_ns = stopped + 1
    names = list(map(source_of, world))
    writer.replace("communicators", names, seats)
    writer.replace("pending", names, pending)
