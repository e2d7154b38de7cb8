"""The keeper of `rankscope run`: a script, on the standard library alone, that ends with its stdin.

Each recorder connects and names its library, and that library then keeps and recovers its black
box. So nothing else need be installed, and nothing here knows what a box holds.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import select
import signal
import socket
import sys
import time

_LONGEST_PATH = 4096


class _Libraries:
    def __init__(self, installed: list[str]) -> None:
        self.loaded: dict[str, ctypes.CDLL | None] = {}
        self._installed = installed

    def keep(self, connection: socket.socket) -> None:
        connection.settimeout(1)
        message = connection.recv(_LONGEST_PATH, socket.MSG_PEEK)
        if not message:  # It could make no box, and its notes say why.
            return
        named = os.fsdecode(message.rstrip(b"\0"))
        if named not in self.loaded:
            self.loaded[named] = self._load(named)
        if library := self.loaded[named]:
            library.rankscope_keep(connection.detach())

    def _load(self, named: str) -> ctypes.CDLL | None:
        cause = "it is linked to the static library, and the shared one is not installed here"
        for path in filter(None, [named, *self._installed]):
            try:
                library = ctypes.CDLL(path)
                library.rankscope_keep.restype = library.rankscope_keep_finish.restype = None
            except (OSError, AttributeError) as error:
                cause = ascii(str(error))
            else:
                return library
        print(f"rankscope: a process of the job has no black box: {cause}", file=sys.stderr)
        return None


def _take_waiting(listener: socket.socket, libraries: _Libraries) -> None:
    while True:
        try:
            connection = listener.accept()[0]
        except BlockingIOError:
            return
        except OSError:  # No descriptor is left until some process ends.
            time.sleep(0.1)
            return
        with connection, contextlib.suppress(OSError):
            libraries.keep(connection)


def main() -> None:
    # A scheduler signals every process of a job. This one must outlast them.
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.setblocking(False)
    libraries = _Libraries(sys.argv[2:])

    events = select.poll()
    for file in (listener, sys.stdin):
        events.register(file, select.POLLIN)
    ready: list[int] = []
    while sys.stdin.fileno() not in ready:
        ready = [descriptor for descriptor, _ in events.poll()]
        _take_waiting(listener, libraries)
    with contextlib.suppress(OSError):
        os.unlink(listener.getsockname())
        os.rmdir(os.path.dirname(listener.getsockname()))
    for library in filter(None, libraries.loaded.values()):
        library.rankscope_keep_finish()
    os._exit(0)  # Threads may still wait for processes that outlive the job.


if __name__ == "__main__":
    main()
