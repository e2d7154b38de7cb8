"""Imports the files that `FileSink` and the spool write. What a folder holds is not added again."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from rankscope.collect.intake import Intake
from rankscope.store.folder import Folder
from rankscope.store.writer import RunWriter
from rankscope.wire.message import WireError
from rankscope.wire.message_file import read_messages

_COMMIT_BYTES = 16 << 20


class Homes:
    """Which of a run's folders a spool file belongs in: only its source's knows what is missing."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._first = folders[0]
        self._of_source: dict[str, Path] = {}
        for path in folders[1:]:
            with closing(Folder(path, check_bytes=0)) as folder:
                self._of_source |= dict.fromkeys(folder.sources, path)

    def of(self, file: str | os.PathLike[str]) -> Path:
        return self._of_source.get(Path(file).stem.partition("_")[0], self._first)


def import_message_file(
    writer: RunWriter, path: str | os.PathLike[str], opened: BinaryIO | None = None
) -> tuple[int, list[str]]:
    """Returns the number of rows added, and what was wrong. The caller makes the last commit.

    With `opened`, `path` is only what the file is called.
    """
    problems: dict[str, WireError] = {}

    def on_rejected(error: WireError) -> None:
        problems.setdefault(error.reason, error)

    intake = Intake(writer, on_rejected)
    damage: Counter[str] = Counter()
    seen: set[str] = set()
    added = 0

    def write() -> int:
        intake.write_state()
        return sum(rows.num_rows for _, rows in intake.write_rows())

    with opened or open(path, "rb") as file:
        for message in read_messages(file):
            try:
                if isinstance(message, WireError):
                    raise message
                if message.type == "heartbeat":
                    # Batches that are missing further on were in this file, and are nowhere else.
                    intake.take_heartbeat(message, may_skip=not seen and not damage)
                elif message.seq not in writer.source(message.source).batches:
                    intake.take_numbered(message)
                seen.add(message.source)
            except WireError as error:
                damage[error.reason] += 1
                on_rejected(error)
            if intake.held_bytes > _COMMIT_BYTES:
                added += write()
                writer.commit()
    added += write()
    for name in seen:
        source = writer.source(name)
        source.last_heard_ns = max(source.last_heard_ns or 0, source.heartbeat_ns or 0) or None
        if not source.final:
            source.state = "silent"
    if added:  # Else importing a damaged file again would count its damage again.
        writer.rejected_messages += damage.total()
    counts = damage + intake.rejected
    return added, [
        f"{Path(path)}: {error}" + (f" ({counts[reason]:,} such)" if counts[reason] > 1 else "")
        for reason, error in problems.items()
    ]
