"""The compiled parts of rankscope. This package's folder is their installed prefix."""

import os
import signal
import sys
from pathlib import Path


def prefix() -> Path:
    """The folder with `bin`, `include` and `lib`, as CMAKE_PREFIX_PATH wants it."""
    return Path(__file__).absolute().parent


def monitor() -> None:
    """Replaces this process with `rankscope-monitor`."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = str(prefix() / "bin" / "rankscope-monitor")
    os.execv(program, [program, *sys.argv[1:]])
