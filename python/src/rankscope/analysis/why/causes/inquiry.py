"""What a cause is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankscope.analysis.why.verdict import Evidence, Party, Pattern
from rankscope.model.job import Job
from rankscope.store.run import Run


@dataclass(frozen=True)
class Inquiry:
    """One loss. A reading counts only if it is of these parties, in these stretches of time."""

    run: Run
    job: Job
    pattern: Pattern
    parties: Sequence[Party]  # Those that were late, or the members of the slow calls.
    peers: Sequence[Party]  # Some that do the same work, and were not late.
    stretches: Sequence[tuple[int, int]]  # In order, apart, and on the collector's clock.
    late_ns: float  # How much longer each of the parties took in those stretches.
    devices: Mapping[Party, str]  # The GPU of each party's calls, where it has one.


@dataclass(frozen=True)
class Reading:
    evidence: Evidence
    clause: str | None = None  # For the headline, if it explains the loss: "its GPU is throttled".
