"""Gives each part's digests: the kept ones, and the others from its rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Protocol, TypeAlias

import msgspec

from rankscope.engine.kept import Kept, kept_for
from rankscope.engine.parts import Part, plan
from rankscope.engine.tables import Tables
from rankscope.store.expiry import retention_of
from rankscope.store.run import Run

_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.item(), decimal_format="number")


class Kind(Protocol):
    """A kind of digest: a frozen dataclass, whose fields are all the options that it depends on.

    It may have a method `blank(part)`, which gives the digest of a part that holds no row of
    interest to it, and None for any other.
    """

    name: ClassVar[str]
    result: ClassVar[Any]  # The type that `digest` returns, which `msgspec.json` can carry.

    def digest(self, tables: Tables) -> Any: ...


Work: TypeAlias = Callable[[Run, Part, Sequence[Kind]], list[Any]]
_Start: TypeAlias = Callable[[Part, Sequence[Kind]], Callable[[], list[Any]]]
Progress: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]

# It is given a word for the work and its amount, and what it yields is told of each step's.
PROGRESS: ContextVar[Progress | None] = ContextVar("progress", default=None)


class DelegatingRun(Run, ABC):
    """A run whose parts are digested by other processes, several at a time."""

    @abstractmethod
    def parts_at_once(self) -> int:
        """At least 1. It changes as workers come and go."""

    @abstractmethod
    def start(self, work: Work, part: Part, kinds: Sequence[Kind]) -> Callable[[], list[Any]]:
        """Has `work` called elsewhere, with this same snapshot. The function waits for it."""


class _InTurn:
    """Digests parts in this process, each once its result is asked for, in the order of `start`."""

    def __init__(self, run: Run) -> None:
        self._run, self._due = run, deque[Tables]()

    def start(self, part: Part, kinds: Sequence[Kind]) -> Callable[[], list[bytes]]:
        tables = Tables(self._run, part)
        if self._due:
            self._due[-1].following = tables
        self._due.append(tables)
        return lambda: _encoded(_digest(self._due.popleft(), kinds))

    def close(self) -> None:
        while self._due:
            self._due.pop().close()


def digests(
    run: Run, kinds: Sequence[Kind], parts: Sequence[Part] | None = None
) -> Iterator[tuple[Part, list[Any]]]:
    """Each part in turn, by default those of `plan`, with one digest for each kind."""
    parts = plan(run) if parts is None else parts
    if len(parts) == 1 and parts[0].is_whole:
        if kinds and isinstance(run, DelegatingRun):
            yield parts[0], run.start(digest, parts[0], kinds)()
        else:
            yield parts[0], digest(run, parts[0], kinds)
        return
    kept, waiting = kept_for(run), iter(parts)
    progress = PROGRESS.get() if len(parts) > 1 else None
    begun: deque[Callable[[], list[Any]]] = deque()
    words = f"Reading {len(parts):,} parts"
    with (
        progress(words, len(parts)) if progress else nullcontext(int) as advance,
        closing(_InTurn(run)) as here,
    ):
        start = partial(run.start, compute) if isinstance(run, DelegatingRun) else here.start
        for part in parts:
            at_once = run.parts_at_once() if isinstance(run, DelegatingRun) else 2
            for later in islice(waiting, max(at_once - len(begun), 0)):
                begun.append(_begin(start, kept, later, kinds))
            yield part, begun.popleft()()
            advance(1)


def bring_up_to_date(run: Run, kinds: Sequence[Kind], part: Part) -> bool:
    """Makes those of a part's digests that are not kept, and says whether there were any."""
    kept = kept_for(run)
    missing = [kind for kind in kinds if not (blank(kind, part) or kept.has(part, kind))]
    for kind, data in zip(missing, compute(run, part, missing), strict=True):
        kept.keep(part, kind, data)
    return bool(missing)


def is_complete(run: Run, kind: Kind, part: Part) -> bool:
    """Whether the part has all its rows, or a digest of that kind has outlived them."""
    return not retention_of(run).expired_rows or kept_for(run).is_complete(part, kind)


def blank(kind: Kind, part: Part) -> Any:
    return kind.blank(part) if hasattr(kind, "blank") else None


def _begin(start: _Start, kept: Kept, part: Part, kinds: Sequence[Kind]) -> Callable[[], list[Any]]:
    """The function gives the part's digests, and keeps those that are new."""
    results = {kind: blank(kind, part) or kept.find(part, kind) for kind in kinds}
    missing = [kind for kind in kinds if results[kind] is None]
    computed = start(part, missing) if missing else list

    def finish() -> list[Any]:
        for kind, data in zip(missing, computed(), strict=True):
            kept.keep(part, kind, data)
            results[kind] = msgspec.json.decode(data, type=kind.result)
        return [results[kind] for kind in kinds]

    return finish


def digest(run: Run, part: Part, kinds: Sequence[Kind]) -> list[Any]:
    """From the rows."""
    return _digest(Tables(run, part), kinds) if kinds else []


def compute(run: Run, part: Part, kinds: Sequence[Kind]) -> list[bytes]:
    """The same as JSON."""
    return _encoded(digest(run, part, kinds))


def _digest(tables: Tables, kinds: Sequence[Kind]) -> list[Any]:
    with tables:
        return [kind.digest(tables) for kind in kinds]


def _encoded(found: list[Any]) -> list[bytes]:
    return [_ENCODER.encode(one) for one in found]
