"""A simulated training job with data, tensor and pipeline parallel groups, as run-folder tables.

Each step passes microbatches forward and back through the stages. A stage receives, computes,
all-reduces in its tensor group and sends on; the step ends with an all-reduce in the data group.
Calls end a transfer time after their last member arrives. A hung rank's time is infinite, which
spreads through the calls just as lateness does.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

EPOCH_NS = 1_800_000_000 * 10**9
RANKS_A_HOST = 8


@dataclass
class Job:
    tensor: int = 2
    pipeline: int = 2
    data: int = 2
    steps: int = 20
    microbatches: int = 2
    compute_ns: float = 10e6  # One microbatch on one stage, one way.
    jitter: float = 0.05  # A standard deviation: of a rank's compute in a step, and of a transfer.
    stage_work: tuple = ()  # Each stage's compute, as a multiple.
    warm_up: float = 0.0  # The first step takes each rank up to this many steps longer.
    world_all_reduce: bool = False
    ranks_a_process: int = 1
    offset_ns: float = 2e9
    bound_ns: float | None = 200e3  # None: clocks were never measured.
    dropped: float = 0.01
    late: dict = field(default_factory=dict)  # Rank: a share of the healthy step.
    late_once_a_step: bool = True  # Else spread over its compute.
    late_from_step: int = 0
    hung: tuple = ()
    runs_ahead: bool = False  # As on a GPU: calls are enqueued behind a blocked one.
    seed: int = 0

    @property
    def ranks(self):
        return self.tensor * self.pipeline * self.data


def simulate(job):
    """The keywords for `write_run`, and the ranks at fault.

    A rank in `hung` that the other one blocks before it gets to hang is a waiter, not at fault.
    """
    healthy = _Timeline(job, 1)
    healthy.step(0, {})
    step_ns = healthy.now.max()
    timeline = _Timeline(job, job.seed)
    timeline.now += timeline.random.uniform(0, job.warm_up * step_ns, job.ranks)
    if job.hung:
        timeline.hang_ns = timeline.now.max() + step_ns * job.steps * timeline.random.uniform(
            0.1, 0.6
        )
    for step in range(job.steps):
        late = job.late if step >= job.late_from_step else {}
        timeline.step(step, {rank: share * step_ns for rank, share in late.items()})
    return _Tables(job, timeline).all(), timeline.frozen or set(job.late)


class _Timeline:
    def __init__(self, job, seed):
        self.job, self.random = job, np.random.default_rng(seed)
        self.grid = np.arange(job.ranks).reshape(job.pipeline, job.data, job.tensor)
        self.now = np.zeros(job.ranks)
        self.hang_ns, self.frozen = np.inf, set()
        self.calls, self.seqs = [], {}
        self.slow_turn = self.random.integers(2 * job.microbatches)

    def step(self, step, late_ns):
        job, stages = self.job, list(range(self.job.pipeline))
        pace = self.random.normal(1, job.jitter, job.ranks)
        delay = np.zeros(job.ranks)
        delay[list(late_ns)] = list(late_ns.values())
        for turn in range(2 * job.microbatches):
            share = turn == self.slow_turn if job.late_once_a_step else 0.5 / job.microbatches
            order = stages if turn < job.microbatches else stages[::-1]
            for stage, following in zip(order, [*order[1:], None], strict=True):
                ranks = self.grid[stage].ravel()
                work = job.compute_ns * (job.stage_work[stage] if job.stage_work else 1)
                self._compute(ranks, work * pace[ranks] + share * delay[ranks])
                self._all_reduce("tp", self.grid[stage], stage, 0.1, step)
                if following is not None:
                    self._send(stage, following, step)
        for stage in stages:
            self._all_reduce("dp", self.grid[stage].T, stage, 0.5, step)
        if job.world_all_reduce:
            self._all_reduce("world", self.grid.reshape(1, -1), 0, 0.02, step)

    def _compute(self, ranks, ns):
        self.now[ranks] += ns
        for rank in self.job.hung:
            if rank in ranks and self.hang_ns <= self.now[rank] < np.inf:
                self.now[rank] = np.inf
                self.frozen.add(rank)

    def _meet(self, groups, transfer):
        ns = transfer * self.job.compute_ns * self.random.normal(1, self.job.jitter, len(groups))
        starts = self.now[groups]
        self.now[groups] = (starts.max(axis=1) + ns)[:, None]
        return starts, self.now[groups]

    def _next_seq(self, key):
        self.seqs[key] = self.seqs.get(key, 0) + 1
        return self.seqs[key]

    def _record(self, **columns):
        self.calls.append(dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True)))

    def _all_reduce(self, label, groups, stage, transfer, step):
        size = groups.shape[1]
        if size > 1:
            start, end = self._meet(groups, transfer)
            self._record(
                rank=groups, label=_LABELS.index(label), lead=groups[:, :1], size=size,
                comm_rank=np.arange(size), seq=self._next_seq((label, stage)), kind=0, peer=-1,
                step=step, start=start, end=end,
            )  # fmt: skip

    def _send(self, stage, to, step):
        pairs = np.stack([self.grid[stage].ravel(), self.grid[to].ravel()], axis=1)
        start, end = self._meet(pairs, 0.05)
        self._record(
            rank=pairs, label=_LABELS.index("pp"), lead=self.grid[0].reshape(-1, 1),
            size=self.job.pipeline, comm_rank=[stage, to], seq=self._next_seq((stage, to)),
            kind=[1, 2], peer=[to, stage], step=step, start=start, end=end,
        )  # fmt: skip


_LABELS = ["tp", "dp", "pp", "world"]
_KINDS = ["all_reduce", "send", "recv"]


class _Tables:
    def __init__(self, job, timeline):
        self.job, self.random, self.frozen = job, timeline.random, timeline.frozen
        calls = timeline.calls
        self.c = {key: np.concatenate([call[key].ravel() for call in calls]) for key in calls[0]}
        self.done = np.isfinite(self.c["end"])
        hosts = self.random.uniform(-job.offset_ns, job.offset_ns, job.ranks // RANKS_A_HOST + 1)
        self.offset = hosts[np.arange(job.ranks) // RANKS_A_HOST].astype(np.int64)
        self.process = np.arange(job.ranks) // job.ranks_a_process
        self.sources = pa.array([f"{number + 1:016x}" for number in range(self.process[-1] + 1)])
        self.end_ns = int(self.c["end"][self.done].max(initial=0) + (30e9 if job.hung else 1e6))
        self.kept = self.done & (self.random.random(len(self.done)) >= job.dropped)
        self.open = self._open_rows()

    def all(self):
        return {
            "collectives": self._collectives(),
            "communicators": self._communicators(),
            "pending": self._pending(),
            "clocks": self._clocks(),
            "sources": self._sources(),
        }

    def _clock(self, ranks, ns):
        return EPOCH_NS + self.offset[ranks] + np.asarray(ns).astype(np.int64)

    def _identity(self, rows):
        c = {key: column[rows] for key, column in self.c.items()}
        return {
            "source": self.sources.take(self.process[c["rank"]]),
            "rank": c["rank"],
            "comm": pa.array(_LABELS).take(c["label"]),
            "comm_id": pa.array(c["label"] * 100_000 + c["lead"]).cast(pa.string()),
            "comm_rank": c["comm_rank"],
            "comm_size": c["size"],
        }

    def _call(self, rows):
        return {
            **self._identity(rows),
            "seq": self.c["seq"][rows],
            "kind": pa.array(_KINDS).take(self.c["kind"][rows]),
            "peer": pa.array(self.c["peer"][rows], mask=self.c["peer"][rows] < 0),
            "step": self.c["step"][rows],
            "bytes": (1 + self.c["label"][rows]) << 20,
        }

    def _collectives(self):
        rows = np.flatnonzero(self.kept)
        start = self._clock(self.c["rank"][rows], self.c["start"][rows])
        duration = (self.c["end"][rows] - self.c["start"][rows]).astype(np.int64)
        times = {"enqueue_ns": start, "start_ns": start, "duration_ns": duration}
        return pa.table({**self._call(rows), **times, "status": pa.repeat("ok", len(rows))})

    def _open_rows(self):
        """Each waiting rank's blocked call, then any that it has enqueued behind that."""
        blocked = np.isfinite(self.c["start"]) & ~self.done
        rows = np.flatnonzero(blocked).tolist()
        if self.job.runs_ahead:
            later = np.flatnonzero(~self.done & ~blocked & ~np.isin(self.c["rank"], [*self.frozen]))
            later = later[np.argsort(self.c["rank"][later], kind="stable")]
            ranks = self.c["rank"][later]
            place = np.arange(len(later)) - np.searchsorted(ranks, ranks)
            rows += later[place < self.random.integers(0, 8, self.job.ranks)[ranks]].tolist()
        return np.array(rows, dtype=np.int64)

    def _last_progress(self):
        times = np.zeros(self.job.ranks)
        began = np.isfinite(self.c["start"])
        latest = np.where(self.done, self.c["end"], self.c["start"])
        np.maximum.at(times, self.c["rank"][began], latest[began])
        return self._clock(np.arange(self.job.ranks), times)

    def _pending(self):
        rows, ranks = self.open, self.c["rank"][self.open]
        since = self._last_progress()[ranks]
        return pa.table(
            {
                **self._call(rows),
                "what": pa.repeat("call", len(rows)),
                "stream": ranks,
                "order": rows,
                "started": np.isfinite(self.c["start"][rows]).astype(np.int64),
                "start_ns": since,
                "progress_ns": since,
            }
        )

    def _communicators(self):
        seat = self.c["rank"] * len(_LABELS) + self.c["label"]
        seats, first = np.unique(seat, return_index=True)
        seq = np.where(self.c["kind"] == 0, self.c["seq"], 0)
        finished = np.zeros(seats[-1] + 1, np.int64)
        np.maximum.at(finished, seat[self.done], seq[self.done])
        enqueued = finished.copy()
        np.maximum.at(enqueued, seat[self.open], seq[self.open])
        progress = {"enqueued_seq": enqueued[seats], "finished_seq": finished[seats]}
        return pa.table({**self._identity(first), **progress})

    def _clocks(self):
        if self.job.bound_ns is None:
            return []
        bound = int(self.job.bound_ns)
        return [
            {
                "source": source.as_py(),
                "time_ns": EPOCH_NS + time_ns,
                "offset_ns": int(offset + self.random.uniform(-bound, bound)),
                "bound_ns": bound,
            }
            for source, offset in zip(
                self.sources, self.offset[:: self.job.ranks_a_process], strict=True
            )
            for time_ns in range(0, self.end_ns, 10**10)
        ]

    def _sources(self):
        dropped = np.bincount(self.c["rank"][self.done & ~self.kept], minlength=self.job.ranks)
        progress = self._last_progress()
        return [
            {
                "source": source.as_py(),
                "host": f"node{ranks[0] // RANKS_A_HOST}",
                "state": "running" if self.job.hung else "closed",
                "heartbeat_ns": int(self._clock(ranks[0], self.end_ns)),
                "last_heard_ns": EPOCH_NS + self.end_ns,
                "progress_ns": int(progress[ranks].max()),
                "dropped": {"ring_full": int(dropped[ranks].sum())},
                "ranks": ranks.tolist(),
            }
            for source, ranks in zip(
                self.sources, np.split(np.arange(self.job.ranks), len(self.sources)), strict=True
            )
        ]
