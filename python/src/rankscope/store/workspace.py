"""What a reader holds until it is closed: temporary files and descriptors."""

from __future__ import annotations

import itertools
import os
import resource
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

_HIGHEST_DESCRIPTOR = 768  # `select` in the same process can use none above 1,023.


class Workspace(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._folder: Path | None = None
        self._numbers = itertools.count()

    def new_path(self, name: str) -> Path:
        """A name that is not in use, in a temporary folder."""
        if self._folder is None:
            self._folder = Path(self.enter_context(TemporaryDirectory(prefix="rankscope-")))
        return self._folder / f"{next(self._numbers)}.{name}"

    def hold(self, path: Path) -> Path:
        """A name that outlasts the file's own: on Linux, while descriptors can be spared."""
        descriptor = os.open(path, os.O_RDONLY)
        name, limit = f"/proc/self/fd/{descriptor}", resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if descriptor > min(_HIGHEST_DESCRIPTOR, limit * 3 // 4) or not os.path.exists(name):
            os.close(descriptor)
            return path
        self.callback(os.close, descriptor)
        return Path(name)
