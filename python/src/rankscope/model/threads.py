"""Where each process that has stopped is: the one thread that speaks for it, and its stack."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from rankscope.model.job import Job
from rankscope.model.query import Row, records
from rankscope.store.run import Run

_QUIET_NS = 2_000_000_000  # Heartbeats list a thread after this long.

_FRAME = re.compile(r"(.+?) \((.*?)(?::(\d{1,10}))?\)")
_FRAMEWORK = re.compile(r"^<(?!string>|stdin>)|/rankscope/record/|-packages/torch/")
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_STANDARD = re.compile(r"/lib(64)?/python3\.\d+t?/|/bin/[^/.]+$")  # Or an installed command's stub.


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int | None

    @cached_property
    def distance(self) -> int:
        """0 in the user's code, 1 in an installed package, 2 in Python, PyTorch or rankscope."""
        if _FRAMEWORK.search(self.file):
            return 2
        return 1 if _INSTALLED.search(self.file) else 2 if _STANDARD.search(self.file) else 0


@dataclass(frozen=True)
class QuietThread:
    thread: int | None
    name: str | None  # None for the main thread.
    state: str | None
    syscall: str | None
    file: str | None
    stack: tuple[Frame, ...]  # Innermost first.


def load_quiet_threads(run: Run, job: Job) -> dict[str, QuietThread]:
    """By source. A process is left out if the threads that do its work are making progress."""
    if not run.row_count("threads"):
        return {}
    rows = records(
        run,
        """WITH open AS (
               SELECT source, thread, bool_or(what <> 'scope' OR op IS NOT NULL) AS in_work
               FROM model.pending WHERE blocked IS DISTINCT FROM 0 GROUP BY source, thread)
           SELECT *, in_work IS NOT NULL AS has_open
           FROM model.threads LEFT JOIN open USING (source, thread)
           WHERE coalesce(progress_ns <= $until::BIGINT, true) ORDER BY source, thread""",
        {"until": run.until_ns},
    )
    by_source: dict[str, list[Row]] = {}
    for row in rows:
        by_source.setdefault(row["source"], []).append(row)
    found = {}
    for source, threads in by_source.items():
        process = job.processes.get(source)
        if process is None or (process.state == "died" and process.quiet_ns < _QUIET_NS):
            continue  # It may have moved on between its last heartbeat and its death.
        row = max(threads, key=partial(_claim, process.pid))
        if row["in_work"] or any(each["thread"] == process.pid for each in threads):
            name = None if row["thread"] == process.pid else row["name"] or str(row["thread"])
            stack = _frames(row["stack"] or "")
            found[source] = QuietThread(
                row["thread"], name, row["state"], row["syscall"], row["file"], stack
            )
    return found


def _claim(pid: int | None, row: Row) -> tuple[bool, bool, bool, int]:
    """A thread in a call or an operation comes first, and then the last of the others to stop."""
    main = row["thread"] == pid
    at_work = row["has_open"] or (main and bool(row["stack"]))
    return bool(row["in_work"]), at_work, main and not at_work, row["progress_ns"] or 0


@lru_cache(maxsize=64)  # Most ranks have the same one.
def _frames(stack: str) -> tuple[Frame, ...]:
    matches = filter(None, map(_FRAME.fullmatch, stack.split("\n")))
    return tuple(Frame(m[1], m[2], int(m[3]) if m[3] else None) for m in matches)
