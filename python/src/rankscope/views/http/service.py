"""Runs the HTTP server in a process of its own.

A query there can neither hold a collector's interpreter lock nor use up its memory. The server
reads the run folder like any other reader, and asks this process only for `/metrics`' totals.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from rankscope.analysis.metrics.totals import LiveTotals
from rankscope.restarting import keep_running
from rankscope.views.http import access

# Signals are this process's business. Not `python -m`, which imports from the current folder.
_CHILD = """
import signal, sys
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP: signal.signal(number, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from rankscope.views.http.child import main
main(int(sys.argv[1]))
"""


@dataclass(frozen=True)
class ChildSettings:
    paths: list[str]
    listener_fd: int
    scratch: str
    beside_collector: bool
    stalled_after_ns: int | None
    token: str | None = field(repr=False)
    cluster: str | None = None


class HttpService:
    """Serves run folders from its creation until `close`. Raises `RankscopeError` if it cannot.

    With `beside_collector`, make it just before the one folder's collector starts, and give that
    collector `on_commit`.
    """

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        address: str,
        *,
        token: str | None,
        warn: Callable[[str], None],
        beside_collector: bool = False,
        stalled_after_ns: int | None = None,
        cluster: str | None = None,
    ) -> None:
        self._listener = access.listen(address, token)
        self.url = access.url_of(self._listener)
        # On a cluster, a relative path may be meant for the workers' directories.
        self._paths = [os.fspath(path) if cluster else os.path.abspath(path) for path in paths]
        self._cluster = cluster
        self._token = token
        self._stalled_after_ns = stalled_after_ns
        self._warn = warn
        self._totals = LiveTotals(Path(paths[0]), warn) if beside_collector else None
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._supervise, name="rankscope-http", daemon=True)
        self._thread.start()

    def on_commit(self, table: str, rows: pa.Table) -> None:
        if self._totals is not None:
            self._totals.on_commit(table, rows)

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            if self._child is not None:
                self._child.kill()  # It only reads, and its temporary files are removed here.
        self._thread.join()
        self._listener.close()
        if self._totals is not None:
            self._totals.close()

    def _supervise(self) -> None:
        """The socket stays open meanwhile, so requests wait for the next server."""
        keep_running("the HTTP server", self._run_child, self._closing, self._warn)

    def _run_child(self) -> str:
        """Returns how it ended."""
        ours, theirs = Pipe()
        with ours, theirs, TemporaryDirectory(prefix="rankscope-http-") as scratch:
            with self._lock:
                if self._closing.is_set():
                    return "was not started"
                self._child = child = subprocess.Popen(
                    [sys.executable, "-c", _CHILD, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.PIPE,  # It exits when this closes, however we end.
                    stdout=subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), self._listener.fileno()),
                )
            theirs.close()
            settings = ChildSettings(
                self._paths,
                self._listener.fileno(),
                scratch,
                self._totals is not None,
                self._stalled_after_ns,
                self._token,
                self._cluster,
            )
            with child, contextlib.suppress(EOFError, OSError):
                ours.send(settings)
                while True:
                    ours.recv()
                    ours.send(self._totals and self._totals.totals())
        code = child.returncode
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
