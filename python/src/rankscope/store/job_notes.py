"""What `rankscope run` saw of its command, which it keeps in the run's notes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone

ENDED_BADLY, INTERRUPTED = "job ended", "job interrupted"


@dataclass(frozen=True)
class JobNote:
    what: str  # Such as `status 1`, or `SIGINT`.
    time_ns: int  # On the collector's clock.

    def __str__(self) -> str:
        when = datetime.fromtimestamp(self.time_ns / 1e9, timezone.utc)
        return f"{self.what} at {when.isoformat(' ', 'microseconds')}"


def read_note(notes: Mapping[str, str], subject: str) -> JobNote | None:
    what, _, when = str(notes.get(subject, "")).rpartition(" at ")
    try:
        return JobNote(what, int(datetime.fromisoformat(when).timestamp() * 1e9))
    except ValueError:
        return None
