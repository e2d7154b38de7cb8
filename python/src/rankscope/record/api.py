"""`rankscope.scope` and `rankscope.step`."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any, SupportsIndex, TypeVar, cast

from rankscope.record.library import OK, THREW
from rankscope.record.session import OpenScope, session

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _being_compiled() -> bool:
    """Dynamo cannot trace into the library, so a call to it would break the graph."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and cast(Any, compiler).is_dynamo_compiling()


class scope:
    """Times a `with` block, or each call of the function that it decorates, as a span.

    It does nothing where no recorder is configured, the library is absent, or `torch.compile`
    traces it.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('a scope needs a name, as in `@rankscope.scope("load")`')
        self._name = name
        self._open: dict[int, list[OpenScope | None]] = {}  # By thread.

    def __enter__(self) -> None:
        if not _being_compiled():
            self._open.setdefault(threading.get_ident(), []).append(session.begin_scope(self._name))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not _being_compiled() and (mine := self._open.get(threading.get_ident())):
            session.end_scope(mine.pop(), OK if kind in (None, GeneratorExit) else THREW)

    def __call__(self, function: _Function) -> _Function:
        name = self._name

        def timed(*args: Any, **kwargs: Any) -> Any:
            with scope(name):
                return function(*args, **kwargs)

        async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
            with scope(name):
                return await function(*args, **kwargs)

        wrapper = timed_coroutine if inspect.iscoroutinefunction(function) else timed
        return cast(_Function, functools.wraps(function)(wrapper))


def step(number: SupportsIndex) -> None:
    """Gives this step to the rows that begin from now on. PyTorch's steps are no longer counted."""
    if _being_compiled():
        return
    index = operator.index(number)
    if not 0 <= index < 2**63:
        raise ValueError(f"a step is a whole number from 0 to 2**63 - 1, not {index}")
    session.user_counts_steps = True
    session.start()
    session.set_step(index)
