"""A simulated job with rows in every table, of any size, for tests and benchmarks of its readers.

Each operation is compiled by a coordinator and then run in steps. In a step every rank computes,
joins an all-gather among its host's ranks, computes again, and joins an all-reduce among all.
"""

import json
from functools import lru_cache

import numpy as np
import pyarrow as pa

from rankscope.store.writer import RunWriter
from support.runs import fill, source_of

START_NS = 1_800_000_000 * 10**9
MS = 10**6
ROWS_A_STEP = 4  # For each rank: two spans and two collectives.
_HOST_RANKS = 8
_CHUNK_ROWS = 250_000
# Name, parent's position, and self time in microseconds.
_PASSES = (
    ("lower", None, 400),
    ("optimise", None, 30),
    ("cse", 1, 250),
    ("route", 1, 1800),
    ("shortest_paths", 3, 1200),
    ("pack", 1, 600),
    ("cse", 1, 150),
    ("emit", None, 500),
)


def write_job(path, *, ranks=4, ops=5, steps=20, slow_rank=None, slow_ms=20, seed=1):
    """`slow_rank` is late in every step of the last three quarters of the run."""
    rng = np.random.default_rng(seed)
    world = np.arange(ranks)
    local = min(ranks, _HOST_RANKS)
    now, tables = (
        START_NS,
        {name: [] for name in ("operations", "compiles", "passes", "participants")},
    )
    pending = {"spans": [], "collectives": []}
    with RunWriter(path, sync=False) as writer:
        for number in range(ops):
            op, began = f"00000000-0000-4000-8000-{number:012x}", now
            now = _compile(tables, rng, op, number, now, ranks)
            seq = number * steps + np.arange(steps) + 1
            now = _execute(
                pending, rng, op, seq, now, world, local, (slow_rank, slow_ms, ops * steps)
            )
            row = {"op": op, "name": "reshard", "start_ns": began, "duration_ns": now - began}
            tables["operations"].append(row | {"bytes": steps << 24, "status": "ok"})
            if number == ops - 1 or sum(map(len, pending["spans"])) > _CHUNK_ROWS:
                for name, parts in pending.items():
                    writer.append(name, pa.concat_tables(parts))
                    parts.clear()
                writer.commit()
        sources = [{"role": "coordinator", "host": "node0"}]
        sources += [{"ranks": [rank], "host": _host(rank)} for rank in range(ranks)]
        tables |= _readings(rng, ranks, now, slow_rank)
        sources += [
            {"source": _monitor(rank), "role": "monitor", "host": _host(rank)}
            for rank in range(0, ranks, _HOST_RANKS)
        ]
        fill(writer, sources=sources, **tables, **_state(ranks, local, ops * steps, now))
    return path


def _host(rank):
    return f"node{rank // _HOST_RANKS}"


def _monitor(rank):
    return f"a{rank // _HOST_RANKS:015x}"


def _device(rank):
    return f"GPU-{rank:08x}-0000-0000-0000-000000000000"


def _compile(tables, rng, op, number, now, ranks):
    own = [int(us * 1000 * rng.uniform(0.95, 1.05)) for _, _, us in _PASSES]
    total = own.copy()
    for position, (_, parent, _) in reversed(list(enumerate(_PASSES))):
        if parent is not None:
            total[parent] += total[position]
    ids, paths, at = {"op": op, "compile": number, "status": "ok"}, [], now
    for position, (name, parent, _) in enumerate(_PASSES):
        paths.append(name if parent is None else f"{paths[parent]}/{name}")
        place = {"name": name, "path": paths[-1], "position": position, "parent": parent}
        times = {"duration_ns": total[position], "self_ns": own[position], "start_ns": at}
        tables["passes"].append(ids | place | times | {"kind": "pass", "runs": 1})
        at += own[position]
    tables["compiles"].append(ids | {"name": "planner", "start_ns": now, "duration_ns": at - now})
    tables["participants"] += [
        {"op": op, "compile": number, "participant": rank, "instructions": 100}
        for rank in range(ranks)
    ]
    return at


def _execute(pending, rng, op, seq, now, world, local, fault):
    slow_rank, slow_ms, all_steps = fault
    shape = (len(seq), len(world))
    forward, backward = (
        (ms * MS * rng.uniform(0.98, 1.02, shape)).astype(np.int64) for ms in (4, 8)
    )
    if slow_rank is not None:
        backward[seq > all_steps // 4, slow_rank] += slow_ms * MS
    size = (1 << (12 + 2 * (seq % 8)))[:, None]
    gathered = np.repeat(forward.reshape(len(seq), -1, local).max(axis=2), local, axis=1)
    gathered += 8_000 + size // 300
    length = (gathered + backward).max(axis=1, keepdims=True) + 25_000 + size // 40
    start = now + np.cumsum(length, axis=0) - length

    def table(begin, end, **columns):
        columns |= {"start_ns": start + begin, "duration_ns": end - begin, "rank": world}
        columns |= {"step": (seq - seq[0])[:, None], "op": op, "timer": "host", "status": "ok"}
        columns |= {"source": list(map(source_of, world)), "device": list(map(_device, world))}
        return pa.table({name: _spread(value, shape) for name, value in columns.items()})

    pending["spans"] += [
        table(0, forward, name="forward", depth=0, thread=1),
        table(gathered, gathered + backward, name="backward", depth=0, thread=1),
    ]
    call = {"seq": seq[:, None], "bytes": size, "dtype": "bf16", "num_ops": 1, "origin": "route"}
    hosts = [f"tp{rank // local}" for rank in world]
    tp = {"comm": "tp", "comm_id": hosts, "comm_rank": world % local, "comm_size": local}
    dp = {"comm": "world", "comm_id": "world", "comm_rank": world, "comm_size": len(world)}
    pending["collectives"] += [
        table(forward, gathered, kind="all_gather", **tp, **call),
        table(gathered + backward, length, kind="all_reduce", **dp, **call),
    ]
    return int(now + length.sum())


def _spread(value, shape):
    """A value for all, for each step or for each rank, as a column."""
    if isinstance(value, str | list):
        return _texts((value,) if isinstance(value, str) else tuple(value), shape)
    return pa.array(np.broadcast_to(value, shape).ravel())


@lru_cache(64)
def _texts(texts, shape):
    indices = _spread(np.arange(len(texts), dtype=np.int32), shape)
    return pa.DictionaryArray.from_arrays(indices, pa.array(texts, pa.string()))


def _readings(rng, ranks, end_ns, slow_rank):
    gpu, nic = [], []
    times = np.linspace(0, end_ns - START_NS, 40).astype(np.int64) + START_NS
    for index, time_ns in enumerate(times.tolist()):
        slowed = slow_rank is not None and index > len(times) // 4
        for rank in range(ranks):
            where = {"source": _monitor(rank), "host": _host(rank), "time_ns": time_ns}
            hot = slowed and rank == slow_rank
            gpu.append(
                where
                | {"index": rank % _HOST_RANKS, "uuid": _device(rank), "model": "simulated"}
                | {"util_pct": 99 if hot else 45 if slowed else 95, "memory_used_bytes": 60 << 30}
                | {"power_w": rng.normal(420 if hot else 310 if slowed else 620, 12)}
                | {"temperature_c": 88 if hot else 64, "throttle": "thermal" if hot else "none"}
            )
            if rank % _HOST_RANKS == 0:
                rx, tx = rng.normal(8e9 if slowed else 20e9, 8e8, 2)
                rates = {"rx_bytes_per_s": rx, "tx_bytes_per_s": tx, "link_bytes_per_s": 50e9}
                nic.append(where | rates | {"interface": "mlx5_0/1", "kind": "rdma"})
    return {"gpu": gpu, "nic": nic}


def _state(ranks, local, calls, end_ns):
    members = []
    for rank in range(ranks):
        first = rank // local * local
        for comm, comm_id, group in (
            ("tp", f"tp{rank // local}", range(first, first + local)),
            ("world", "world", range(ranks)),
        ):
            members.append(
                {"rank": rank, "comm": comm, "comm_id": comm_id, "comm_size": len(group)}
                | {"comm_rank": group.index(rank), "members": json.dumps(list(group))}
                | {"enqueued_seq": calls, "finished_seq": calls, "state": "closed"}
            )
    wait = {
        "time_ns": end_ns,
        "name": "staging_buffer",
        "kind": "wait",
        "calls": calls,
        "errors": 0,
    }
    waits = [wait | {"rank": r, "total_ns": calls * 9_000, "max_ns": 40_000} for r in range(ranks)]
    return {"communicators": members, "counters": waits}
