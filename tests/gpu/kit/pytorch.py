"""The parts that run PyTorch, with two ranks on one card."""

from __future__ import annotations

import contextlib
import csv
import importlib.util
import json
import signal
import statistics
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from kit import job
from kit.machine import JOB, Machine
from kit.part import Child, FailError, Part, SkipError
from kit.recorded import Recorded, Row, recording

JOB_LIMIT_S = 40
# Tried in turn. NCCL_HOSTID, which each rank always has, should be enough alone.
NCCL_ATTEMPTS = (
    {},
    {"NCCL_CUMEM_ENABLE": "0", "NCCL_CUMEM_HOST_ENABLE": "0", "NCCL_MAX_NCHANNELS": "2"},
)
# What is captured, and with which settings.
MODES: dict[str, tuple[str | None, dict[str, str]]] = {
    "none": (None, {}),
    "all": ("all", {}),
    "torch": ("torch", {}),
    "nccl": ("nccl", {}),
    "nccl-light": ("nccl", {"RANKSCOPE_NCCL": "light"}),
}
MOST_COST = 0.004
STEP_TIME_ROUNDS = 3


class PyTorch:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._gloo_because: str | None = None
        self._step_ns: dict[str, list[float]] = {mode: [] for mode in MODES}  # A median a run.

    @property
    def _on_gpu(self) -> bool:
        return not (self._machine.simulated or self._gloo_because)

    def _begin(self, part: Part, *, needs_gpu: bool = False) -> None:
        self._machine.need_gpu()
        if importlib.util.find_spec("torch") is None:
            raise FailError(f"{sys.executable} has no PyTorch. Name one that has in PYTHON")
        if not self._on_gpu:
            cause = self._gloo_because or "PyTorch cannot use the doubles"
            if needs_gpu:
                raise SkipError(cause)
            part.observe(f"over Gloo on the CPU, not over NCCL: {cause}")

    @contextlib.contextmanager
    def ranks(
        self, part: Part, scene: str, env: dict[str, str], folder: str = ".", size: int = 2
    ) -> Iterator[list[Child]]:
        backend = "nccl" if self._on_gpu or size == 1 else "gloo"
        meeting = self._machine.scratch / uuid.uuid4().hex
        limit_s = self._limit_s(part, folder)
        command = [sys.executable, JOB, scene, backend, part.folder / folder, meeting, limit_s]
        with contextlib.ExitStack() as stack:
            children = []
            for rank in range(size):
                own = {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": "0"}
                # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
                own |= {"NCCL_HOSTID": f"rank{rank}", "NCCL_DEBUG": "INFO"}
                started = part.start(f"{folder}/rank-{rank}", command, env | own)
                children.append(stack.enter_context(started))
            yield children

    def _limit_s(self, part: Part, folder: str) -> int:
        """A job with a folder of its own is one of several, and must leave the others some time."""
        alone = folder == "." or self._machine.simulated
        return int(part.left_s if alone else min(part.left_s, max(JOB_LIMIT_S, part.left_s / 4)))

    def _run(
        self, part: Part, scene: str, env: dict[str, str], folder: str = ".", size: int = 2
    ) -> None:
        with self.ranks(part, scene, env, folder, size) as ranks:
            part.finish(ranks, self._limit_s(part, folder))

    def _captured(self, part: Part) -> dict[str, str]:
        return recording(self._machine.python(), part.folder / "messages", "all")

    def _record(self, part: Part, scene: str) -> Recorded:
        try:
            self._run(part, scene, self._captured(part))
        except FailError as error:  # What it recorded until then still tells something.
            part.expect(False, str(error))
        recorded = Recorded(part.folder / "messages")
        recorded.describe(part)
        for rank in range(2):
            calls = self._calls(recorded, rank)
            what = "its kernel's times" if self._on_gpu else "times"
            part.expect(bool(calls), f"rank {rank} has {len(calls)} all-reduces with {what}")
        return recorded

    def _calls(self, recorded: Recorded, rank: int) -> list[Row]:
        timer = {"timer": "kernel"} if self._on_gpu else {}
        rows = recorded.rows("collectives", rank=rank, kind="all_reduce", **timer)
        # A last call that is unusually long has no status, and its times are as good as any.
        return [row for row in rows if row["status"] in ("ok", None) and row["duration_ns"]]

    def _keep_step_time(self, part: Part, mode: str, folder: Path) -> None:
        median = statistics.median(json.loads((folder / "steps-0.json").read_text()))
        self._step_ns[mode].append(median)
        part.observe(f"a step, capturing {mode}: {median / 1e6:.3f} ms")

    def plain(self, part: Part) -> None:
        self._begin(part)
        attempts = NCCL_ATTEMPTS if self._on_gpu else NCCL_ATTEMPTS[:1]
        for number, settings in enumerate(attempts, 1):
            folder = f"attempt-{number}"
            try:
                self._run(part, "healthy", self._machine.python() | settings, folder)
            except FailError as error:
                part.observe(f"with {settings or 'NCCL_HOSTID alone'}: {error}")
                continue
            self._machine.nccl_settings = settings
            self._keep_step_time(part, "none", part.folder / folder)
            return
        self._gloo_because = "its NCCL job does not run here even without rankscope"
        raise FailError("the job does not run here even without rankscope")

    def healthy(self, part: Part) -> None:
        self._begin(part)
        recorded = self._record(part, "healthy")
        counts = {len(recorded.rows("collectives", rank=rank)) for rank in range(2)}
        part.expect(len(counts) == 1, f"both ranks have as many calls: {sorted(counts)}")
        if self._on_gpu:
            timers = {row["timer"] for row in recorded.rows("collectives", kind="all_reduce")}
            part.expect(timers == {"kernel"}, "no call has a second row from PyTorch's layer")
        if not part.broken:
            self._keep_step_time(part, "all", part.folder)

    def late(self, part: Part) -> None:
        self._begin(part)
        recorded = self._record(part, "late")
        waited = [
            sum(row["duration_ns"] or 0 for row in self._calls(recorded, rank)[1:]) / 1e9
            for rank in range(2)
        ]
        part.observe(f"seconds in all-reduces, by rank: {waited[0]:.3f} and {waited[1]:.3f}")
        part.expect(waited[0] > waited[1], "rank 0 waits for rank 1")

    def hung(self, part: Part) -> None:
        self._begin(part)
        hold_s = 4 if self._machine.simulated else 13  # `why` calls it a stall after 10 s.
        with self.ranks(part, "hung", self._captured(part)) as ranks:

            def ended() -> bool:
                return any(rank.status is not None for rank in ranks)

            part.wait(lambda: ended() or job.HANGING in ranks[1].output())
            if job.HANGING not in ranks[1].output() or part.wait(ended, hold_s):
                raise FailError(f"it did not hang as planned{ranks[0].tail()}{ranks[1].tail()}")
            for rank in ranks:  # Or one would see the other die, and record that.
                rank.send(signal.SIGSTOP)
        recorded = Recorded(part.folder / "messages")
        recorded.describe(part)
        calls = [row for row in recorded.pending if row["what"] == "call"]
        for row in calls:
            part.observe("rank {rank} has {kind} {seq} open, started: {started}".format(**row))
        part.expect({row["rank"] for row in calls} == {0}, "only rank 0 has a call open")

    def graph(self, part: Part) -> None:
        self._begin(part, needs_gpu=True)
        recorded = self._record(part, "graph")
        wanted = job.GRAPH_WARM_UP + job.REPLAYS
        for rank in range(2):
            rows = recorded.rows("collectives", rank=rank, bytes=4 * job.GRAPH_FLOATS)
            part.expect(
                len(rows) == wanted and all(row["duration_ns"] for row in rows),
                f"rank {rank} has a timed row for each call and replay: {len(rows)} of {wanted}",
            )

    def call_times(self, part: Part) -> None:
        self._begin(part)
        recorded = self._record(part, "calls")
        kind = ("kernel", "nccl") if self._on_gpu else ("user_annotation", "gloo:all_reduce")
        labels = [f"{4 * floats} bytes" for floats in job.PROFILED_FLOATS]
        for rank in range(2):
            ours = self._calls(recorded, rank)[1:]
            theirs = _profiled_ns(part.folder / f"trace-{rank}.json", *kind)
            _compare(part, f"rank-{rank}", labels, ours, theirs, judge=self._on_gpu)

    def event_times(self, part: Part) -> None:
        self.need_cuda(part)
        env = recording(self._machine.python(), part.folder / "messages")
        self._run(part, "events", env, size=1)
        recorded = Recorded(part.folder / "messages")
        recorded.describe(part)
        labels = [f"{cycles} cycles" for cycles in job.SPIN_CYCLES]
        theirs = _profiled_ns(part.folder / "trace-0.json", "kernel", "spin")[-len(labels) :]
        _compare(part, "events", labels, recorded.rows("spans"), theirs, judge=True)

    def need_cuda(self, part: Part) -> None:
        """For a job of one rank, which needs no NCCL."""
        if self._machine.simulated or not self._gloo_because:
            self._begin(part, needs_gpu=True)

    def step_time(self, part: Part) -> None:
        self._begin(part)
        modes = list(MODES) if self._on_gpu else ["none", "all"]
        rounds = STEP_TIME_ROUNDS if self._on_gpu else 1
        longest_s = 0.0
        for number in range(rounds):
            # Every other round goes backwards, so that a card that warms up favours no mode.
            for mode in modes[:: -1 if number % 2 else 1]:
                left_s = part.left_s
                if len(self._step_ns[mode]) <= number and left_s > 1.5 * longest_s:
                    self._time_steps(part, mode, f"{mode}-{number}")
                    longest_s = max(longest_s, left_s - part.left_s)
        self._judge_step_times(part, modes)

    def _time_steps(self, part: Part, mode: str, folder: str) -> None:
        capture, settings = MODES[mode]
        env, messages = self._machine.python(), self._machine.scratch / f"messages-{folder}"
        try:
            if capture:
                env = recording(env, messages, capture) | settings
            self._run(part, "healthy", env, folder)
            if capture and not Recorded(messages).rows("collectives"):
                raise FailError("no call was recorded, so its time says nothing")
        except FailError as error:
            part.expect(False, f"capturing {mode}: {error}")
        else:
            self._keep_step_time(part, mode, part.folder / folder)

    def _judge_step_times(self, part: Part, modes: Sequence[str]) -> None:
        runs = [(mode, ns) for mode in modes for ns in self._step_ns[mode]]
        write_csv(part.folder / "step-time.csv", ["mode", "median_step_ns"], runs)
        bare = self._step_ns["none"]
        if not bare:
            raise FailError("there is no run without rankscope to compare with")
        usual = statistics.median(bare)
        noise = (max(bare) - min(bare)) / usual if len(bare) > 1 else float("inf")
        if len(bare) > 1:
            part.observe(f"{len(bare)} runs without rankscope differ by {noise:.2%}")
        unsure = []
        for mode in modes[1:]:
            if not (times := self._step_ns[mode]):
                unsure.append(mode)
                continue
            cost = statistics.median(times) / usual - 1
            text = f"capturing {mode} costs {cost:+.2%} of a step, in {len(times)} run(s)"
            if self._on_gpu and abs(cost - MOST_COST) > noise:
                part.expect(cost < MOST_COST, text)
            else:
                part.observe(text)
                unsure.append(mode)
        if unsure and self._on_gpu:
            raise SkipError(f"too few or too noisy runs to tell 0.4% for {', '.join(unsure)}")


def write_csv(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def _profiled_ns(trace: Path, category: str, word: str) -> list[int]:
    if not trace.exists():
        raise FailError(f"the job left no {trace.name}")
    events = json.loads(trace.read_text())["traceEvents"]
    found = [each for each in events if each.get("cat") == category and word in each["name"]]
    return [round(1000 * each["dur"]) for each in sorted(found, key=lambda each: each["ts"])]


def _compare(
    part: Part, name: str, labels: list[str], rows: list[Row], theirs: list[int], *, judge: bool
) -> None:
    """Pairs the two in order, and holds each size's median difference to 1 us or 1%."""
    ours = [row["duration_ns"] for row in rows]
    if not len(labels) == len(ours) == len(theirs) or None in ours:
        part.expect(False, f"{name}: {len(labels)} were run. We have {ours}, and PyTorch {theirs}")
        return
    pairs = list(zip(labels, ours, theirs, strict=True))
    write_csv(part.folder / f"durations-{name}.csv", ["size", "ours_ns", "profiler_ns"], pairs)
    for label in dict.fromkeys(labels):
        usual = statistics.median(their for size, _, their in pairs if size == label)
        gap = statistics.median(our - their for size, our, their in pairs if size == label)
        text = f"{name}, {label}: the profiler has {usual / 1e3:.1f} us, and we {gap / 1e3:+.1f}"
        if judge:
            part.expect(abs(gap) <= max(1000, usual / 100), f"{text}; 1 us or 1% is allowed")
        else:
            part.observe(text)
