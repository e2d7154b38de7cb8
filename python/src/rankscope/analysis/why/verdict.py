"""What `why` answers. `dataclasses.asdict` of a `Verdict` is the JSON form."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from rankscope.model.job import Party as Party
from rankscope.model.job import ranks_of as ranks_of

Outcome = Literal["healthy", "idle", "slow", "stalled", "failed", "inconclusive"]
Pattern = Literal[
    "steady_rank", "episode", "pauses", "rotating", "uneven_stages", "drift", "slow_transfer"
]

_WHOLE_JOB = ("world", "default_pg")  # MPI's and PyTorch's labels, of which a job has one.
_SHORT_ID = 8
_ID_TAIL = 4


@dataclass(frozen=True)
class BlockingCall:
    comm: str | None
    comm_id: str | None
    seq: int | None
    kind: str | None

    def __str__(self) -> str:
        number = "" if self.seq is None else f" #{self.seq}"
        return f"{self.kind}{number} on {name_communicator(self.comm, self.comm_id)}"


@dataclass(frozen=True)
class Evidence:
    """One finding, as a sentence and as values. The manual lists the findings."""

    finding: str
    text: str
    ranks: list[int] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Lost:
    """How much sooner the job could have finished. `share` is of the wall time that was judged."""

    share: float
    ns: int


@dataclass(frozen=True)
class Loss:
    """One part of what was lost. Its times are on the collector's clock."""

    pattern: Pattern
    share: float | None  # None, as are the times, if a log does not say how long the job ran.
    ns: int
    ranks: list[int]
    span: str | None
    from_ns: int | None
    to_ns: int | None
    text: str
    expected: bool = False  # Its span was declared as meant, so it is no part of `Lost`.


@dataclass(frozen=True)
class Verdict:
    verdict: Outcome
    culprits: list[Party] = field(default_factory=list)
    waiting: list[Party] = field(default_factory=list)
    blocking: list[BlockingCall] = field(default_factory=list)
    reason: str = ""
    evidence: list[Evidence] = field(default_factory=list)
    lost: Lost | None = None
    losses: list[Loss] = field(default_factory=list)


def name_communicator(label: str | None, comm_id: str | None) -> str:
    """An id that a program chose is short, and shown whole. Of a hash, the last digits are enough
    to tell apart communicators with one label. The JSON has every id in full."""
    if not label:
        return f"communicator {comm_id}"
    digits, mark, repeat = (comm_id or "").partition("#")
    if digits and len(digits) <= _SHORT_ID:
        return f"`{label}` (id {comm_id})"
    if not digits or (label in _WHOLE_JOB and not repeat):
        return f"`{label}`"
    return f"`{label}` (id ..{digits[-_ID_TAIL:]}{mark}{repeat})"


def in_order(parties: Iterable[Party]) -> list[Party]:
    """Each party once: by rank, then those with none."""
    return sorted(set(parties), key=lambda p: (p.rank is None, p.rank or 0, p.source or ""))


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."
