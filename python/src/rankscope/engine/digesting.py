"""Gives each part's digests: the kept ones, and the others from its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, ClassVar, Protocol

import msgspec

from rankscope.engine.kept import Kept
from rankscope.engine.parts import Part, plan
from rankscope.model.calls import load_calls
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.item(), decimal_format="number")


class Tables(ExitStack):
    """One part's rows. Its kinds of digest share each parse."""

    def __init__(self, run: Run, part: Part) -> None:
        super().__init__()
        self.part = part
        self.run = (
            run if part.is_whole else self.enter_context(run.part(part.after_ns, part.through_ns))
        )
        self.scratch = self.enter_context(Scratch(self.run))
        self.timed_spans: str | None = None  # Left by a kind that has parsed the spans.

    @cached_property
    def calls(self) -> str:
        return self.enter_context(load_calls(self.run))


class Kind(Protocol):
    """A kind of digest: a frozen dataclass, whose fields are all the options that it depends on."""

    name: ClassVar[str]
    result: ClassVar[Any]  # The type that `digest` returns, which `msgspec.json` can carry.

    def digest(self, tables: Tables) -> Any: ...


def digests(
    run: Run, kinds: Sequence[Kind], parts: Sequence[Part] | None = None
) -> Iterator[tuple[Part, list[Any]]]:
    """Each part in turn, by default those of `plan`, with one digest for each kind."""
    parts = plan(run) if parts is None else parts
    if len(parts) == 1 and parts[0].is_whole:
        with Tables(run, parts[0]) as tables:
            found = [kind.digest(tables) for kind in kinds]
        yield parts[0], found
        return
    kept = Kept(run)
    for part in parts:
        names = {kind: kept.name(part, kind.name, repr(kind)) for kind in kinds}
        results = {kind: kept.read(names[kind], kind.result) for kind in kinds}
        missing = [kind for kind in kinds if results[kind] is None]
        for kind, data in zip(missing, compute(run, part, missing), strict=True):
            kept.write(names[kind], data)
            results[kind] = msgspec.json.decode(data, type=kind.result)
        yield part, [results[kind] for kind in kinds]


def compute(run: Run, part: Part, kinds: Sequence[Kind]) -> list[bytes]:
    """From the rows, as JSON."""
    if not kinds:
        return []
    with Tables(run, part) as tables:
        return [_ENCODER.encode(kind.digest(tables)) for kind in kinds]
