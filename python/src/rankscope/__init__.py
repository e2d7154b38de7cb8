"""Collects and explains telemetry from distributed GPU compilers and runtimes."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rankscope._version import __version__
from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope.record.api import scope, step
    from rankscope.server import MetricsServer
    from rankscope.store.run import Run, open_run

__all__ = [
    "MetricsServer",
    "RankscopeError",
    "Run",
    "__version__",
    "open_run",
    "scope",
    "step",
]

# Imported on first use, so that `import rankscope` loads no heavy library.
_LAZY = {
    "MetricsServer": "rankscope.server",
    "Run": "rankscope.store.run",
    "open_run": "rankscope.store.run",
    "scope": "rankscope.record.api",
    "step": "rankscope.record.api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'rankscope' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LAZY[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
