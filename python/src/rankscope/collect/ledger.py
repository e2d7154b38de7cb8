"""Which of a source's batches a run folder holds, kept in the source's own record.

`Source.batches` has the numbers that were used up here. `Source.extra` adds `next_row`, the row
that follows the highest batch, and `elsewhere`, the ranges that an earlier collector took.
"""

from __future__ import annotations

from collections.abc import Mapping

from rankscope.store.sources import Source
from rankscope.wire.message import Message, Vitals


def last_seq(source: Source) -> int:
    """The highest batch that needs no sending again."""
    skipped = source.extra.get("elsewhere")
    return max(source.batches.last, skipped[-1][1] if skipped else 0)


def skip_released(source: Source, heartbeat: Message) -> None:
    """The source has let go of all before its oldest batch. What is not here is elsewhere."""
    last = last_seq(source)
    if heartbeat.seq > last + 1:
        source.extra.setdefault("elsewhere", []).append([last + 1, heartbeat.seq - 1])
        rows = max(0, heartbeat.first_row - source.extra.get("next_row", 0))
        source.elsewhere += rows
        source.extra["next_row"] = source.extra.get("next_row", 0) + rows


def use_up(source: Source, batch: Message) -> None:
    """Notes a batch, or a goodbye, that is not here yet."""
    if any(low <= batch.seq <= high for low, high in source.extra.get("elsewhere", ())):
        source.elsewhere = max(0, source.elsewhere - batch.rows)
    source.batches.add(batch.seq)
    source.extra["next_row"] = max(source.extra.get("next_row", 0), batch.first_row + batch.rows)


def note_totals(source: Source, numbered_rows: int, dropped: Mapping[str, int]) -> None:
    """Totals only rise, so an old message that arrives again changes nothing."""
    for reason, rows in dropped.items():
        if rows > source.dropped.get(reason, 0):
            source.dropped[reason] = rows
    source.recorded = max(source.recorded, numbered_rows + sum(dropped.values()))


def drop(source: Source, reason: str, rows: int) -> None:
    """Counts rows that reached the collector and cannot be stored."""
    if rows:
        source.dropped[reason] = source.dropped.get(reason, 0) + rows


def note_ending(source: Source, vitals: Vitals) -> None:
    """It may be learnt after the goodbye. A message that does not tell it changes nothing."""
    source.ended_ns = source.ended_ns or vitals.ended_ns
    if vitals.exit_code is not None or vitals.signal is not None:
        source.exit_code, source.signal = vitals.exit_code, vitals.signal


def describe(source: Source, vitals: Vitals) -> None:
    process = vitals.process
    source.host, source.pid, source.program = process.host, process.pid, process.program
    source.role, source.ranks, source.attempt = process.role, process.ranks, process.attempt or 0
    source.clock_id, source.clock_base_ns = process.clock_id, process.clock_base_ns
    source.started_ns, source.notes = process.started_ns, vitals.notes
    source.heartbeat_ns, source.progress_ns = vitals.time_ns, vitals.progress_ns
    source.recorded = max(source.recorded, vitals.recorded)
