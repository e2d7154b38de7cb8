"""Records an unmodified PyTorch job. `finder.py` calls these as PyTorch is imported."""

from __future__ import annotations

from rankscope.record.torch import compiles, groups, training
from rankscope.record.torch.parts import CALLS, COMPILES, DATA, GC, STEPS


def capture() -> None:
    CALLS.install(groups.install)
    STEPS.install(training.install_steps)
    DATA.install(training.install_data)
    GC.install(training.install_gc)


def capture_compiles() -> None:
    COMPILES.install(compiles.install)
