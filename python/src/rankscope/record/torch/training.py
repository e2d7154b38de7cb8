"""Steps, and the spans `dataloader`, `backward`, `optimizer` and `gc`."""

from __future__ import annotations

import ctypes
import functools
import gc
import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from rankscope.record.library import OK, THREW, Library, declare, load_capture
from rankscope.record.session import OpenScope, session
from rankscope.record.torch import compiles
from rankscope.record.torch.groups import groups
from rankscope.record.torch.parts import DATA, GC, STEPS, Part, replace, wrapped


class _LeftBehind(list[Callable[..., Any]]):
    """Is pickled as an empty list. cloudpickle takes a script's own optimizer class by value, with
    the closure of its `step`, to a process that may have no rankscope."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()


class _Span(threading.local):
    """Times a function of PyTorch's. A call within another, or within a compile, is no span."""

    def __init__(self, part: Part, name: str) -> None:
        self._part, self._name = part, name
        self._depth = 0
        self._scope: OpenScope | None = None

    def begin(self, args: tuple[Any, ...]) -> bool:
        if compiles.in_progress():
            return False
        self._depth += 1
        if self._depth == 1:
            self._scope = self.begin_outermost(args)
        return True

    def begin_outermost(self, args: tuple[Any, ...]) -> OpenScope | None:
        return session.begin_scope(self._name)

    def end(self, status: int, options: dict[str, Any]) -> None:
        self._depth -= 1
        if self._depth == 0:
            session.end_scope(self._scope, status)

    def wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        hooks = _LeftBehind([self._part.guard(self.begin), self._part.guard(self.end, always=True)])
        being_compiled = torch.compiler.is_dynamo_compiling

        def timed(*args: Any, **kwargs: Any) -> Any:
            if being_compiled() or not hooks:
                return original(*args, **kwargs)
            begin, end = hooks
            if not begin(args):
                return original(*args, **kwargs)
            status = OK
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                status = OK if isinstance(error, StopIteration) else THREW
                raise
            finally:
                end(status, kwargs)

        return timed


class _Steps:
    """A step ends with an optimizer, and with any others that follow it at once. In a job that has
    no optimizer, it ends with the backward pass."""

    def __init__(self) -> None:
        self.has_optimizer = False
        self.in_optimizer = False  # Then a backward pass is that of its closure.
        self.ended_by: set[int] = set()  # The optimizers since the last other backward pass.

    def move_to(self, step: int) -> None:
        if not session.user_counts_steps:
            session.set_step(step)


_steps = _Steps()


class _Backward(_Span):
    def end(self, status: int, options: dict[str, Any]) -> None:
        super().end(status, options)
        if groups.calls:
            groups.calls.backward_ended(outermost=self._depth == 0)
        if self._depth == 0 and not _steps.in_optimizer:
            _steps.ended_by.clear()
            # `torch.autograd.grad` does not accumulate, and is only a part of a step.
            if not _steps.has_optimizer and options.get("accumulate_grad", True):
                _steps.move_to(session.step + 1)


class _Optimizer(_Span):
    def begin_outermost(self, args: tuple[Any, ...]) -> OpenScope | None:
        optimizer = id(args[0])
        if optimizer in _steps.ended_by:
            _steps.ended_by.clear()
        elif _steps.ended_by:  # This is one more optimizer of that step.
            _steps.move_to(session.step - 1)
        _steps.ended_by.add(optimizer)
        _steps.in_optimizer = True
        return super().begin_outermost(args)

    def end(self, status: int, options: dict[str, Any]) -> None:
        super().end(status, options)
        if self._depth == 0:
            _steps.in_optimizer = False
            _steps.move_to(session.step + 1)


def install_steps() -> None:
    replace(torch.autograd, "_engine_run_backward", _Backward(STEPS, "backward").wrap)

    # Dynamo traces an optimizer's own hooks, and they are not told of an exception.
    optimizer, span = torch.optim.Optimizer, _Optimizer(STEPS, "optimizer")
    profiled = optimizer.profile_hook_step

    def profile_hook_step(step: Callable[..., Any]) -> Callable[..., Any]:
        _steps.has_optimizer = True
        return wrapped(profiled(step), span.wrap)

    optimizer.profile_hook_step = staticmethod(profile_hook_step)
    session.set_step(max(session.step, 0))


def install_data() -> None:
    loaders, span = torch.utils.data.dataloader, _Span(DATA, "dataloader")
    replace(loaders._BaseDataLoaderIter, "__next__", span.wrap)
    replace(loaders.DataLoader, "__iter__", span.wrap)  # It starts the workers.


def install_gc() -> None:
    """The callback must run no Python. src/capture/torch/collections.cc says why."""
    ours: list[Callable[..., None]] = []

    @GC.guard
    def add(library: Library) -> None:
        parameters = ctypes.c_void_p, ctypes.c_wchar_p, ctypes.py_object
        collecting = declare(load_capture(library.path), "torch_collecting", None, *parameters)
        ours.append(functools.partial(collecting, ctypes.pointer(session.native_step)))
        gc.callbacks.append(ours[-1])

    def remove() -> None:
        gc.callbacks[:] = [callback for callback in gc.callbacks if callback not in ours]
        ours.clear()

    if session.library:
        add(session.library)
    session.at_open.append(add)
    session.at_close.append(remove)
    os.register_at_fork(after_in_child=remove)
