"""Who takes part in a job: its processes and its communicators' members, in one attempt."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from rankscope.errors import RankscopeError
from rankscope.model.naming import join_words, name_ranks, plural
from rankscope.model.ranks import Owner, load_owners
from rankscope.store.collector_clocks import APART, UNHEARD
from rankscope.store.identity import Identities, Mixup
from rankscope.store.run import Run

# A process that was last heard this much before the others did not end together with them.
LEFT_EARLY_NS = 3_000_000_000
_BATCH_ROWS = 10_000


@dataclass(frozen=True, slots=True)
class Party:
    """One rank of a process, or a process with no rank. One that never reported has no source."""

    source: str | None
    rank: int | None
    role: str | None


def ranks_of(parties: Iterable[Party]) -> list[int]:
    return sorted({party.rank for party in parties if party.rank is not None})


@dataclass(frozen=True, slots=True)
class Process:
    source: str
    key: int  # hash(source), as in the table of calls.
    imported: bool
    program: str | None
    host: str | None
    pid: int | None
    role: str | None
    owner: Owner
    state: str | None
    heartbeat_ns: int | None
    progress_ns: int | None
    last_heard_ns: int | None
    dropped: int
    dropped_share: float
    notes: dict[str, Any]
    started_ns: int | None = None
    ended_ns: int | None = None
    exit_code: int | None = None
    signal: str | None = None

    @property
    def final(self) -> bool:
        """Whether it has ended, and what is stored of it is how it stood then."""
        return self.state in ("closed", "died")

    @property
    def ranks(self) -> list[int]:
        return self.owner.ranks

    @property
    def heard_on(self) -> str | None:
        """Times of two processes compare only if this is equal: their collectors' clocks do."""
        return self.notes.get(APART)

    @property
    def unheard(self) -> bool:
        """Whether its collector stopped before the others, so that its silence says nothing."""
        return UNHEARD in self.notes

    @property
    def quiet_ns(self) -> int:
        """How long it had begun and finished nothing, at its last heartbeat."""
        if self.heartbeat_ns is None or self.progress_ns is None:
            return 0
        return self.heartbeat_ns - self.progress_ns


@dataclass(frozen=True, slots=True)
class Member:
    party: Party
    enqueued_seq: int | None = None
    finished_seq: int | None = None


@dataclass
class Communicator:
    comm_id: str
    label: str | None
    size: int
    members: dict[int, Member] = field(default_factory=dict)  # By rank in the communicator.


@dataclass
class Job:
    attempt: int
    attempts: list[int]
    processes: dict[str, Process]
    communicators: dict[str, Communicator] = field(default_factory=dict)
    mixups: list[Mixup] = field(default_factory=list)
    # It worked on after the end of the time asked for. What it had open at last, and how its
    # processes ended, then say nothing of that time, and they all count as closed.
    went_on: bool = False
    unread_folders: int = 0  # Of its other collectors.
    stopped_collectors: list[str] = field(default_factory=list)  # A note on each.
    _parties: dict[tuple[str, int | None], Party] = field(
        default_factory=dict, repr=False, compare=False
    )

    def party(self, source: str, rank: int | None) -> Party:
        """Each is made once: a large job's sets then compare them by identity."""
        party = self._parties.get((source, rank))
        if party is None:
            process = self.processes[source]
            party = Party(process.source, process.owner.rank_of(rank), process.role)
            self._parties[process.source, rank] = party
        return party

    def parties_of(self, process: Process) -> list[Party]:
        ranks: list[int | None] = [*process.ranks] or [None]
        return [self.party(process.source, rank) for rank in ranks]

    def process(self, party: Party) -> Process | None:
        return self.processes.get(party.source or "")

    def lost_sources(self, stalled_after_ns: float) -> set[str]:
        """Processes that died or fell silent on their own, while at work.

        When a whole job is killed, all fall silent, and their last heartbeats still tell the
        story. So do those of a process that was stuck for long before it died.
        """
        processes = self.processes.values()
        in_order = sorted(processes, key=lambda process: process.last_heard_ns or 0)
        newest_ns = {process.heard_on: process.last_heard_ns or 0 for process in in_order}
        alive = any(process.state == "running" for process in processes)
        return {
            process.source
            for process in processes
            if process.state in ("silent", "died")
            and (
                alive
                or process.imported
                or newest_ns[process.heard_on] - (process.last_heard_ns or 0) > LEFT_EARLY_NS
            )
            and process.quiet_ns < stalled_after_ns
        }

    def name(self, party: Party) -> str:
        if party.rank is not None:
            return f"rank {party.rank}"
        process = self.process(party)
        if process is None:
            return "an unknown member"
        where = f"pid {process.pid} on {process.host}" if process.pid else process.source
        return f"the {process.role or 'process'} ({where})"

    def names(self, parties: Iterable[Party]) -> str:
        """For example "ranks 0-3 and the coordinator (pid 7 on n01)"."""
        parties = set(parties)
        ranks = ranks_of(parties)
        words = [name_ranks(ranks)] if ranks else []
        others = sorted(self.name(party) for party in parties if party.rank is None)
        return join_words(
            words + (others if len(others) <= 2 else [plural(len(others), "process")])
        )


_jobs: WeakKeyDictionary[Identities, dict[tuple[int, int | None], Job]] = WeakKeyDictionary()


def load_job(run: Run, attempt: int | None = None) -> Job:
    """The given attempt, or the latest to begin in time. Do not change it: it is shared.

    Reads state tables only, and once for a snapshot.
    """
    identities = run.identities
    attempts = sorted(identities.starts)
    if attempt is None:
        attempt = max(_begun(run) or attempts, default=0)
    elif attempt not in attempts:
        known = join_words([str(number) for number in attempts]) or "none"
        raise RankscopeError(f"The run has no attempt {attempt}. Its attempts: {known}.")
    loaded = _jobs.setdefault(identities, {})
    if (attempt, run.until_ns) not in loaded:
        loaded[attempt, run.until_ns] = _read_job(run, attempt, attempts)
    return loaded[attempt, run.until_ns]


def _read_job(run: Run, attempt: int, attempts: list[int]) -> Job:
    identities = run.identities
    chosen = set(identities.starts.get(attempt, ())) - _idle_helpers(run)
    rows = run.sql(
        "SELECT *, hash(source) AS key FROM sources ORDER BY started_ns NULLS FIRST, source"
    ).to_pylist()
    owners = load_owners(run)
    processes = {
        row["source"]: _process(row, owners[row["source"]])
        for row in rows
        if row["source"] in chosen
    }
    mixups = [mixup for mixup in identities.mixups if mixup.attempt == attempt]
    if went_on := _went_on(run, processes):
        processes = {name: replace(process, state="closed") for name, process in processes.items()}
    job = Job(attempt, attempts, processes, mixups=mixups, went_on=went_on)
    job.unread_folders, job.stopped_collectors = run.unread_folders, run.stopped_collectors()
    _add_communicators(run, job)
    return job


def has_drops(run: Run) -> bool:
    """All that a digest may know of the counts of dropped rows, which rise as a run goes on."""
    return bool(run.sql("SELECT bool_or(dropped > 0) FROM sources")[0][0].as_py())


def _begun(run: Run) -> list[int]:
    """In a run that is cut short at `until_ns`, the attempts that had begun by then."""
    if run.until_ns is None:
        return []
    begun = run.sql("SELECT DISTINCT attempt FROM sources WHERE started_ns <= ?", [run.until_ns])
    return [attempt for attempt in begun[0].to_pylist() if attempt in run.identities.starts]


def _went_on(run: Run, processes: dict[str, Process]) -> bool:
    if run.until_ns is None:
        return False
    later = run.sql(
        """SELECT source FROM sources WHERE progress_ns > $until
           UNION SELECT source FROM pending WHERE start_ns > $until""",
        {"until": run.until_ns},
    )
    return any(source in processes for source in later[0].to_pylist())


def _idle_helpers(run: Run) -> set[str]:
    """Such as a data loader's workers, whose silence or rest is not that of their rank."""
    if not run.identities.helpers:
        return set()
    at_work = run.sql("SELECT source FROM pending WHERE op IS NOT NULL OR what = 'call'")
    return run.identities.helpers - set(at_work["source"].to_pylist())


def _process(row: dict[str, Any], owner: Owner) -> Process:
    return Process(
        source=row["source"],
        key=row["key"],
        imported=row["kind"] == "import",
        program=row["program"],
        host=row["host"],
        pid=row["pid"],
        role=row["role"],
        owner=owner,
        state=row["state"],
        heartbeat_ns=row["heartbeat_ns"],
        progress_ns=row["progress_ns"],
        last_heard_ns=row["last_heard_ns"],
        dropped=row["dropped"] or 0,
        dropped_share=(row["dropped"] or 0) / (row["recorded"] or 1),
        notes={} if row["notes"] in (None, "{}") else json.loads(row["notes"]),
        **{name: row[name] for name in ("started_ns", "ended_ns", "exit_code", "signal")},
    )


def _add_communicators(run: Run, job: Job) -> None:
    rows = run.sql(
        """SELECT source, rank, comm, comm_id, comm_rank, comm_size, enqueued_seq, finished_seq
           FROM communicators WHERE comm_id IS NOT NULL AND comm_rank IS NOT NULL"""
    )
    for batch in rows.to_batches(_BATCH_ROWS):
        for source, rank, label, comm_id, comm_rank, size, *seqs in zip(
            *batch.to_pydict().values(), strict=True
        ):
            if source in job.processes:
                if comm_id not in job.communicators:
                    job.communicators[comm_id] = Communicator(comm_id, label, size or 0)
                member = Member(job.party(source, rank), *seqs)
                job.communicators[comm_id].members[comm_rank] = member
    if any(len(comm.members) < comm.size for comm in job.communicators.values()):
        _add_unreported_members(run, job)


def _add_unreported_members(run: Run, job: Job) -> None:
    by_rank = {p.rank: p for process in job.processes.values() for p in job.parties_of(process)}
    lists = run.sql(
        """SELECT comm_id, any_value(members) AS members FROM communicators
           WHERE source IN (SELECT unnest($sources::VARCHAR[])) GROUP BY comm_id""",
        {"sources": list(job.processes)},
    ).to_pylist()
    for row in lists:
        comm = job.communicators.get(row["comm_id"])
        if comm is not None:
            for comm_rank, rank in enumerate(json.loads(row["members"] or "[]")):
                party = by_rank.get(rank, Party(None, rank, None))
                comm.members.setdefault(comm_rank, Member(party))
