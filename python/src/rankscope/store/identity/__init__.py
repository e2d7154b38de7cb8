"""Who is who in a run: the start that each process belongs to, and its true ranks.

This is the one place where that is decided. `Run` shows its tables with the result, so no analysis
needs to doubt a rank or an attempt. docs/diagnosis.md has the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from rankscope.store.identity.groups import load_processes
from rankscope.store.identity.ranks import Dispute, find_disputes
from rankscope.store.identity.seats import ranks_for_rankless
from rankscope.store.identity.starts import Start, find_starts
from rankscope.store.sources import Source

_RANKS_NAMED = 4


@dataclass(frozen=True)
class Mixup:
    """A warning about who is who in one attempt."""

    finding: Literal["duplicate_rank", "concurrent_jobs", "tangled_jobs"]
    attempt: int
    text: str


@dataclass(eq=False)
class Identities:
    """A snapshot's parts all share one, so it is also the key of what they need find only once."""

    # By attempt, the sources that took part. One that outlives a restart is in several.
    starts: dict[int, list[str]] = field(default_factory=dict)
    # By source, its true rank for each that it claimed wrongly; None where that is unknown.
    # Rows with no rank count as claiming None.
    ranks: dict[str, dict[int | None, int | None]] = field(default_factory=dict)
    attempts: dict[str, int] = field(default_factory=dict)  # By source, the one that it began in.
    helpers: set[str] = field(default_factory=set)  # In no communicator, with a member's rank.
    sharing_ranks: set[str] = field(default_factory=set)  # Those, and others not told apart.
    mixups: list[Mixup] = field(default_factory=list)

    def corrected(self, source: Source) -> Source:
        attempt = self.attempts.get(source.source, source.attempt)
        true = self.ranks.get(source.source, {})
        if attempt == source.attempt and not true:
            return source
        ranks = {true.get(rank, rank) for rank in source.ranks} | {true.get(None)}
        return replace(source, attempt=attempt, ranks=sorted(r for r in ranks if r is not None))

    def corrected_rows(self, rows: pa.Table) -> pa.Table:
        """For a small table with `source` and `rank`."""
        if not self.ranks:
            return rows
        pairs = zip(rows["source"].to_pylist(), rows["rank"].to_pylist(), strict=True)
        ranks = [self.ranks.get(source, {}).get(rank, rank) for source, rank in pairs]
        index = rows.schema.get_field_index("rank")
        return rows.set_column(index, "rank", pa.array(ranks, pa.int64()))


def identify(sources: Sequence[Source], communicators: Callable[[], pa.Table]) -> Identities:
    sources = [source for source in sources if source.kind != "scrape" and source.role != "monitor"]
    if len(sources) < 2:
        return Identities({source.attempt: [source.source] for source in sources})
    seats = communicators()
    if _is_plain(sources, seats):
        return Identities({sources[0].attempt: [source.source for source in sources]})
    found = Identities()
    for start in find_starts(load_processes(sources, seats)):
        found.starts[start.attempt] = [p.source.source for p in start.own + start.carried]
        found.attempts |= {p.source.source: start.attempt for p in start.own}
        found.helpers |= {p.source.source for p in start.helpers()}
        if start.rivals:
            found.mixups.append(Mixup("concurrent_jobs", start.attempt, _concurrent(start)))
        if start.core.tangled:
            found.mixups.append(Mixup("tangled_jobs", start.attempt, _TANGLED))
            found.sharing_ranks |= {p.source.source for p in start.own}
            continue
        for process, rank in ranks_for_rankless(start).items():
            found.ranks[process.source.source] = {None: rank}
        for dispute in find_disputes(start):
            found.mixups.append(Mixup("duplicate_rank", start.attempt, _duplicate(dispute)))
            if not dispute.corrected:
                found.sharing_ranks |= {p.source.source for p in dispute.claimants}
            for process, ranks in dispute.corrected.items():
                if wrong := {claimed: rank for claimed, rank in ranks.items() if claimed != rank}:
                    found.ranks[process.source.source] = dict(wrong.items())
    found.sharing_ranks |= found.helpers
    return found


def _is_plain(sources: Sequence[Source], seats: pa.Table) -> bool:
    """Whether this is one start in which nothing is claimed twice. Most runs end here."""
    ranks = [(source.role, rank) for source in sources for rank in source.ranks]
    rankless = [source.source for source in sources if not source.ranks]
    if len({source.attempt for source in sources}) > 1 or len(set(ranks)) < len(ranks):
        return False
    seats = seats.filter(pc.greater(seats["comm_size"], 1))
    if pc.any(pc.is_in(seats["source"], pa.array(rankless, pa.string()))).as_py():
        return False
    places = pc.binary_join_element_wise(
        seats["comm_rank"].cast(pa.string()), seats["comm_id"], " "
    )
    return bool(pc.count_distinct(places) == pc.count(places))


_TANGLED = (
    "Processes that ran at the same time hold the same places in a communicator, so their calls"
    " cannot be matched. Give each job a run folder or a RANKSCOPE_ATTEMPT of its own, and each"
    " communicator an id of its own."
)


def _concurrent(start: Start) -> str:
    attempts = sorted(other.attempt for other in (start, *start.rivals))
    return (
        f"Jobs with the same ranks ran at the same time, and count as attempts {_listed(attempts)}."
        " `why` judges one at a time: choose with --attempt."
    )


def _duplicate(dispute: Dispute) -> str:
    ranks = f"rank{'s' * (len(dispute.ranks) > 1)} {_listed(sorted(dispute.ranks))}"
    if (seat := dispute.judge) is not None:
        name = f"`{seat.comm}`" if seat.comm else f"communicator {seat.comm_id}"
        outcome = f"ranks are taken from {name} instead"
    elif dispute.corrected:
        outcome = "no communicator spans them, so they are shown without a rank"
    else:
        outcome = "they are in no communicator, so their rows count as one rank's"
    return (
        f"{len(dispute.claimants):,} processes claim {ranks}; {outcome}."
        " Set RANKSCOPE_RANK to each process's world rank."
    )


def _listed(numbers: Sequence[int]) -> str:
    words = [str(number) for number in numbers[:_RANKS_NAMED]]
    if len(numbers) > _RANKS_NAMED:
        words.append(f"{len(numbers) - _RANKS_NAMED:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
