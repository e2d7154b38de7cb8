"""Lends this package to a job that has not installed it, and notices when PyTorch is imported.

Every Python of the job runs this file as it starts, by its path, so it imports next to nothing.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# Once the module has been imported, this function of `rankscope.record.torch` is called.
_WATCHED = {"torch": "capture", "torch._dynamo": "capture_compiles"}


class RankscopeFinder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> ModuleSpec | None:
        if name == "rankscope.record":
            # Also below the job's own rankscope, so that its scopes and our hooks share one state.
            return PathFinder.find_spec(name, [_PACKAGE])
        if (name != "rankscope" and name not in _WATCHED) or name in self._asking:
            return None
        spec = self._ask_the_others(name, path)
        is_code = spec is not None and spec.origin is not None  # Not a mere folder of that name.
        if name == "rankscope":
            return spec if is_code else PathFinder.find_spec(name, [os.path.dirname(_PACKAGE)])
        if spec is not None and is_code:
            _watch(spec)
        return spec

    def _ask_the_others(self, name: str, path: "Sequence[str] | None") -> ModuleSpec | None:
        self._asking.add(name)  # Another tool's finder may ask all the others in its turn.
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        finally:
            self._asking.discard(name)


def _watch(spec: ModuleSpec) -> None:
    def exec_module(module: "ModuleType") -> None:
        execute(module)
        if module.__name__ == spec.name:  # A loader may serve several modules.
            try:
                hooks = __import__("rankscope.record.torch", fromlist=["capture"])
                getattr(hooks, _WATCHED[spec.name])()
            except Exception as error:
                _warn(error)

    try:
        execute = spec.loader.exec_module  # type: ignore[union-attr]
        spec.loader.exec_module = exec_module  # type: ignore[union-attr, method-assign]
    except AttributeError as error:
        _warn(error)


def _warn(error: Exception) -> None:
    print(f"rankscope: PyTorch is not captured: {error!r}", file=sys.stderr)


def install() -> None:
    if not any(type(finder).__name__ == RankscopeFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, RankscopeFinder())
