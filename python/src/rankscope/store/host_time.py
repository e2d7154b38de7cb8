"""The time on a collector's host, so that a reader elsewhere can tell how old a commit is.

A commit that looks old may be of a collector that has stopped, or of one whose clock is behind
ours. Only watching for the next commit tells which, and then also by how much.
"""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Iterable
from pathlib import Path

from rankscope.store import lock

_USUAL_AGE_NS = 2 * 10**9  # A collector commits about once a second.
_WATCH_S = 3.0
# A commit that looks older than this is worth no wait, unless the folder's lock is held.
_MOST_BEHIND_NS = 15 * 60 * 10**9

_behind_ns: dict[str, int] = {}  # By host. Its clock is at most this far behind ours.
_stopped: set[tuple[Path, int]] = set()  # Commits that were watched in vain.


def now_on(host: str) -> int:
    return time.time_ns() - _behind_ns.get(host, 0)


def learn_clocks(manifests: Iterable[Path]) -> None:
    """Waits, for all of these `run.json` together, only if another host's commit looks untimely."""
    watched = {}
    for path in manifests:
        if (commit := _foreign_commit(path)) and (path, commit[1]) not in _stopped:
            age_ns = now_on(commit[0]) - commit[1]
            timely = -_USUAL_AGE_NS < age_ns < _USUAL_AGE_NS
            if not timely and (abs(age_ns) < _MOST_BEHIND_NS or lock.is_held(path.parent)):
                watched[path] = commit
    deadline = time.monotonic() + _WATCH_S
    while watched and time.monotonic() < deadline:
        time.sleep(0.05)
        for path in list(watched):
            if (commit := _foreign_commit(path)) != watched[path]:
                del watched[path]
                if commit:
                    _behind_ns[commit[0]] = time.time_ns() - commit[1]
    _stopped.update((path, commit[1]) for path, commit in watched.items())


def _foreign_commit(path: Path) -> tuple[str, int] | None:
    """The host and time of an unfinished run's last commit. They are on the file's first line."""
    try:
        with open(path, "rb") as file:
            head = json.loads(file.readline().rstrip(b",\n") + b"}")
        if not head["finished"] and head["writer_host"] not in ("", socket.gethostname()):
            return str(head["writer_host"]), int(head["updated_ns"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        pass  # Whoever reads the whole file says what is wrong with it.
    return None
