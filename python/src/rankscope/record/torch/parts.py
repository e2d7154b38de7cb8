"""Keeps our hooks from the job: their exceptions, and their code from `torch.compile`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import torch

from rankscope.record.session import session

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


def uncompiled(function: _Function, *, with_callees: bool = True) -> _Function:
    """Dynamo compiles any frame that starts below a compiled function, unless it is told not to."""
    with suppress(AttributeError):  # Then no part is installed.
        frames = torch._C._dynamo.eval_frame
        action = frames._FrameAction
        strategy = frames._FrameExecStrategy(
            action.SKIP, action.SKIP if with_callees else action.DEFAULT
        )
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def wrapped(original: Callable[..., Any], wrap: Wrap) -> Callable[..., Any]:
    """`wrap(original)` under the original's name. What it calls is compiled as before."""
    return functools.wraps(original)(uncompiled(wrap(original), with_callees=False))


def replace(owner: Any, name: str, wrap: Wrap) -> None:
    setattr(owner, name, wrapped(getattr(owner, name), wrap))


class Part:
    """Hooks that stand or fall together. The first error switches them off, with a note."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.on = False
        self.when_off: list[Callable[[], None]] = []

    def install(self, install: Callable[[], None]) -> None:
        self.on = True
        try:
            if not hasattr(torch._C._dynamo.eval_frame, "set_code_exec_strategy"):
                raise LookupError("hooks cannot be hidden from torch.compile")
            install()
        except Exception as error:
            self.fail(error)
            # The hooks that would start the recording may be among those that are missing.
            if "RANK" in os.environ:
                session.start()

    def fail(self, error: Exception) -> None:
        if self.on:
            self.on = False
            for action in self.when_off:
                action()
            version = getattr(torch, "__version__", "of unknown version")
            session.note(self.subject, f"off on PyTorch {version}: {type(error).__name__}: {error}")

    def guard(
        self, function: Callable[_Parameters, _Result], *, always: bool = False
    ) -> Callable[_Parameters, _Result | None]:
        """What tidies up runs `always`, even once the part is off."""

        def guarded(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result | None:
            try:
                return function(*args, **kwargs) if self.on or always else None
            except Exception as error:
                self.fail(error)
                return None

        return uncompiled(guarded)


CALLS = Part("unseen torch calls")
STEPS = Part("torch steps")
DATA = Part("torch data loading")
GC = Part("garbage collection")
COMPILES = Part("torch.compile")
