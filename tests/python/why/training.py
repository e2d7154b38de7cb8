"""A simulated training job, and a fault for each pattern of lost time."""

import random

from why.why_scenes import MS, START

STEPS = 120
WORK_MS = {"load": 5, "compute": 40}


class Training:
    """Each step is 5 ms of `load`, 40 ms of `compute` and an all-reduce, with 2% jitter.

    `faults` give the milliseconds that a rank adds to a span in a step. That of `transfer` is the
    call's. With `untimed`, ranks wait for the last one before they make their call.
    """

    def __init__(self, size=4, numbered=True, untimed=(), steps=STEPS, **faults):
        noise, self.calls, self.spans, now = random.Random(1), [], [], START
        for step in range(steps):
            ready = []
            for rank in range(size):
                at = now
                for name in WORK_MS | faults:
                    ms = WORK_MS[name] * noise.gauss(1, 0.02) if name in WORK_MS else 0
                    ms += faults[name](rank, step) if name in faults and name != "transfer" else 0
                    if ms:
                        times = {"start_ns": at, "duration_ns": round(ms * MS)}
                        self.spans.append({"rank": rank, "name": name, "depth": 0, **times})
                        at += times["duration_ns"]
                ready.append(at)
            now = max(ready) + round((2 + faults.get("transfer", lambda *_: 0)(0, step)) * MS)
            for rank in range(size):
                start = max(ready) if rank in untimed else ready[rank]
                seat = {"rank": rank, "comm": "world", "comm_id": "1", "comm_rank": rank}
                call = {"comm_size": size, "seq": step + 1, "kind": "all_reduce", "bytes": 1 << 20}
                times = {"start_ns": start, "duration_ns": now - start}
                self.calls.append(seat | call | times | {"step": step if numbered else None})
        self.steps, self.wall_ns = steps, now - START

    def tables(self):
        return {"collectives": self.calls, "spans": self.spans}

    def true_share(self, size=4):
        return 1 - Training(size, steps=self.steps).wall_ns / self.wall_ns


def in_turn(seed, size=4):
    order = random.Random(seed).choices(range(size), k=STEPS)
    return lambda rank, step: 40 * (rank == order[step])


EVERYONE = [0, 1, 2, 3]
FAULTS = {
    "steady_rank": ("load", lambda r, s: 25 * (r == 2), [2], [2]),
    "steady_rank in every other step": ("load", lambda r, s: 40 * (r == 2 and s % 2), [2], [2]),
    "episode": ("compute", lambda r, s: 45 * (r == 1 and 40 <= s < 80), [1], [1]),
    "episode at the start": ("compute", lambda r, s: 45 * (r == 1 and s < 40), [1], [1]),
    "pauses": ("save", lambda r, s: 450 * (r == 0 and s % 50 == 49), [0], [0]),
    "pauses of all": ("save", lambda r, s: 450 * (s % 50 == 49), EVERYONE, []),
    "pauses, a hang that ended": ("load", lambda r, s: 5600 * (r == 3 and s == 60), [3], [3]),
    "steady_rank that gets worse": ("compute", lambda r, s: 0.6 * s * (r == 1), [1], [1]),
    "rotating": ("gc", in_turn(1), [], []),
    "rotating round the ranks": ("gc", lambda r, s: 40 * (r == s % 4), [], []),
    "rotating now and then": ("gc", lambda r, s: 90 * (s % 24 == 6 * r), [], []),
    "drift": ("compute", lambda r, s: 28 * s / STEPS, [], []),
    "slow_transfer": ("transfer", lambda r, s: 40 * (s >= 50), EVERYONE, []),
    "slow_transfer now and then": ("transfer", lambda r, s: 90 * (s % 7 in (1, 5)), EVERYONE, []),
}
