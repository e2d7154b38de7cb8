"""The upkeep of a live run, in a process of its own, which can be killed at any moment."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rankscope.restarting import keep_running

# Signals are this process's business. Not `python -m`, which imports from the current folder.
_CHILD = """
import os, signal, sys
os.nice(int(sys.argv[1]))
for name in "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2".split():
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = sys.argv[3:]
from rankscope.upkeep.child import main
main(sys.argv[2])
"""
# Under `--keep` the digests are all that will be left, so a busy machine must not starve them.
_NICE, _NICE_UNDER_KEEP = 19, 10
_WORTH_IT_BYTES = 64 << 20  # A smaller run is spared the child.
_FILES_KEPT, _ROW_BYTES = 8, 100
_LOOK_EVERY_S = 0.5


class Upkeep:
    """Of the folders of one run, whose writers must have `wait_for_digests`.

    Call `stop` when their collectors end, and `finish` once nothing more will be written.
    """

    def __init__(
        self,
        folders: Sequence[str | os.PathLike[str]],
        *,
        keep_bytes: int | None,
        compact: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._folders = [Path(folder).absolute() for folder in folders]
        self._keep_bytes, self._compact, self._warn = keep_bytes, compact, warn
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._child: subprocess.Popen[str] | None = None
        self._thread = threading.Thread(target=self._watch, name="rankscope-upkeep", daemon=True)

    def __enter__(self) -> Upkeep:
        self.start()
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            if self._child is not None:
                self._child.kill()
        if self._thread.is_alive():
            self._thread.join()

    def finish(self) -> None:
        """Compacts the last files, and digests and deletes those that are beyond the size to keep.

        It works in this process, since the child's priority cannot be raised again.
        """
        if self._compact or self._keep_bytes is not None:
            from rankscope.upkeep.work import finish

            finish(self._folders, compact=self._compact, warn=self._warn)

    def _watch(self) -> None:
        while not self._is_large():
            if self._stopping.wait(_LOOK_EVERY_S):
                return
        name = "the process that digests the run"
        keep_running(name, self._run_child, self._stopping, self._warn)

    def _is_large(self) -> bool:
        limits = [_WORTH_IT_BYTES]
        if self._keep_bytes is not None:
            limits.append(self._keep_bytes // _FILES_KEPT)
        if (part_rows := os.environ.get("RANKSCOPE_PART_ROWS", "")).isdecimal():
            limits.append(int(part_rows) * _ROW_BYTES)
        size = 0
        for folder in self._folders:
            with contextlib.suppress(OSError):
                for path in folder.iterdir():
                    size += path.stat().st_size if path.suffix in (".csv", ".parquet") else 0
        return size >= min(limits)

    def _run_child(self) -> str:
        """Passes on its warnings, and returns how it ended."""
        nice = _NICE if self._keep_bytes is None else _NICE_UNDER_KEEP
        with TemporaryDirectory(prefix="rankscope-upkeep-") as scratch:
            settings = json.dumps([list(map(str, self._folders)), self._compact, scratch])
            with self._lock:
                if self._stopping.is_set():
                    return "was not started"
                self._child = child = subprocess.Popen(
                    [sys.executable, "-c", _CHILD, str(nice), settings, *sys.path],
                    stdin=subprocess.PIPE,  # It exits when this closes, however we end.
                    stdout=subprocess.PIPE,
                    encoding="utf-8",
                    errors="replace",
                )
            with child:
                for line in child.stdout or ():
                    self._warn(line.rstrip())
        code = child.returncode
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
