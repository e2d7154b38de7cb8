"""The content of `report --op ID --json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rankscope.analysis.passes import PassNode


@dataclass(frozen=True)
class Compile:
    name: str | None
    source: str
    rank: int | None
    start_ns: int | None
    duration_ns: int | None
    participants: int | None
    instructions: int | None
    plan_hash: str | None
    status: str | None
    passes: list[PassNode]
    reason: str | None = None


@dataclass(frozen=True)
class NamedParticipant:
    """A participant to which the plan gives a label. Several may share a rank."""

    label: str
    rank: int | None
    instructions: int | None
    reported: bool | None  # Whether its rank has. None without a rank.


@dataclass(frozen=True)
class WorkerStep:
    step: int
    duration_ns: int | None  # From its first row's start to its last row's end.
    collective_ns: int | None  # In collectives, sends and receives, waiting included.

    @property
    def busy_ns(self) -> int:
        return max((self.duration_ns or 0) - (self.collective_ns or 0), 0)


@dataclass(frozen=True)
class Worker:
    rank: int | None
    source: str
    host: str | None
    instructions: int | None
    duration_ns: int | None
    collective_ns: int | None
    calls: int
    bytes: int | None
    failed: int  # Rows that failed, threw, were aborted or never finished.
    steps: list[WorkerStep]
    label: str | None = None  # Of the participants on its rank.


@dataclass(frozen=True)
class Step:
    """One step across workers, matched by its number.

    A collective makes a step equally long for all. `busiest_rank` spent the longest outside them.
    """

    step: int
    workers: int
    max_ns: int | None
    min_ns: int | None
    spread_ns: int | None
    slowest_rank: int | None
    fastest_rank: int | None
    busiest_rank: int | None
    busiest_ns: int | None
    missing: list[int]  # Participants and workers with no time for this step.


@dataclass(frozen=True)
class OpenItem:
    """Something of the operation that was open at its process's last heartbeat."""

    rank: int | None
    source: str
    what: str | None
    name: str | None
    step: int | None
    open_ns: int | None


@dataclass(frozen=True)
class OperationReport:
    """`complete`: every participant has reported, and none is still at work on it.

    It and `participants` are None when neither a plan nor a communicator says who takes part.
    """

    op: str
    name: str | None
    status: str | None  # `open` while it runs; None if only its id was ever seen.
    attempt: int
    start_ns: int | None
    duration_ns: int | None
    compile_ns: int | None
    execution_ns: int | None
    bytes: int | None
    attributes: dict[str, Any]
    complete: bool | None
    participants: list[int] | None
    missing: list[int]
    open: list[OpenItem]
    compiles: list[Compile]
    steps: list[Step]
    workers: list[Worker]
    named: list[NamedParticipant] = field(default_factory=list)


@dataclass(frozen=True)
class OperationPage:
    total: int
    offset: int
    reports: list[OperationReport]
