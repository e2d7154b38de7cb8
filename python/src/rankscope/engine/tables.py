"""One part's rows, parsed once for all its kinds of digest."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, TypeAlias, TypeVar

from rankscope.engine.parts import Part
from rankscope.model.calls import load_calls
from rankscope.model.scratch import Scratch
from rankscope.model.spans import load_timed_spans, timed_sql
from rankscope.store.run import Run

_T = TypeVar("_T")
_Load: TypeAlias = Callable[["Tables"], _T]


class Tables(ExitStack):
    def __init__(self, run: Run, part: Part) -> None:
        super().__init__()
        self.part = part
        self.run = (
            run if part.is_whole else self.enter_context(run.part(part.after_ns, part.through_ns))
        )
        self.scratch = self.enter_context(Scratch(self.run))
        self.following: Tables | None = None  # Of the part that this process will digest next.
        self.spans: str | None = None  # Left by a kind that has parsed them, for `timed_sql`.
        self._loaded: dict[_Load[Any], Any] = {}
        self._ahead: dict[_Load[Any], Future[Any]] = {}
        self._reader = ThreadPoolExecutor(1, "rankscope-read-ahead")

    @property
    def calls(self) -> str:
        return self.once(_calls)

    def timed_spans(self) -> str:
        """As `load_timed_spans`."""
        return f"({timed_sql(self.spans)})" if self.spans else self.once(_timed_spans)

    def once(self, load: _Load[_T]) -> _T:
        """The result of a function that parses rows.

        Analysing them keeps little more than one core busy, so it is called for the next part
        meanwhile.
        """
        if load not in self._loaded:
            self._loaded[load] = self._ahead[load].result() if load in self._ahead else load(self)
            if (following := self.following) and self.run.threads > 1:
                following._ahead[load] = following._reader.submit(load, following)
        found: _T = self._loaded[load]
        return found

    def __exit__(self, *exception: Any) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)
        while begun := [future for future in self._ahead.values() if not future.done()]:
            self.run.interrupt()
            wait(begun, 0.005)
        super().__exit__(*exception)


def _calls(tables: Tables) -> str:
    return tables.enter_context(load_calls(tables.run))


def _timed_spans(tables: Tables) -> str:
    return load_timed_spans(tables.scratch)
