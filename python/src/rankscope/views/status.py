"""Who reported and what was lost, on a terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rankscope.store.job_notes import ENDED_BADLY, INTERRUPTED, read_note
from rankscope.store.status import SourceStatus, Status
from rankscope.views.source_names import lookalikes, source_names
from rankscope.views.terminal import format_bytes, format_count, format_ranks, plural, safe, table

_MAX_LISTED = 32
_MAX_WARNINGS = 3
_STATE_STYLES = {"running": "green", "closed": "", "died": "red", "silent": "yellow"}


def accounting(status: Status) -> Text:
    """The line that says where every recorded row is."""
    line = Text(f"{status.recorded:,} rows recorded = {status.stored:,} stored + ")
    dropped = f"{status.dropped:,} dropped"
    if status.dropped:
        dropped += f" ({_reasons(status.dropped_by_reason)})"
    line.append(dropped, style="bold red" if status.dropped else "")
    for count, term in (
        (status.unconfirmed, "unconfirmed"),
        (status.elsewhere, "stored by an earlier collector"),
        (status.expired, "expired"),
    ):
        if count:
            line.append(" + ").append(f"{count:,} {term}", style="yellow")
    return line


def warnings(status: Status) -> list[str]:
    """Those about who is who. One that holds for several attempts is given once."""
    texts = list(dict.fromkeys(warning.text for warning in reversed(status.warnings)))
    return [f"Warning: {safe(text)}" for text in texts[:_MAX_WARNINGS]]


def print_status(out: Console, status: Status, *, show_all: bool = False) -> None:
    states = [source.state for source in status.sources]
    if states:
        counts = ", ".join(f"{states.count(s):,} {s}" for s in _STATE_STYLES if s in states)
        out.print(f"{plural(len(states), 'source')}: {counts}", style="bold")
    else:
        out.print("No source has reported. Is RANKSCOPE_ENDPOINT set in the job?", style="bold")
    out.print(accounting(status), soft_wrap=True)
    for line in warnings(status):
        out.print(Text(line, style="yellow"), soft_wrap=True)

    listed = status.sources
    if not show_all and len(listed) > _MAX_LISTED:
        listed = sorted(listed, key=lambda s: (not _troubled(s), not s.dropped))[:_MAX_LISTED]
    if listed:
        out.print()
        out.print(_source_table(listed, lookalikes(status.sources)))
    if len(listed) < len(states):
        out.print(f"... and {len(states) - len(listed):,} more; --all lists them.")
    remarks = _remarks(status, listed)
    if remarks:
        out.print()
        out.print("\n".join(map(safe, remarks)), soft_wrap=True)


def _reasons(dropped: dict[str, int]) -> str:
    return ", ".join(f"{safe(reason)} {count:,}" for reason, count in dropped.items())


def _source_table(sources: list[SourceStatus], alike: set[str]) -> Table:
    with_ids = any(source.source in alike for source in sources)
    restarted = len({source.attempt for source in sources if source.ranks}) > 1
    terms = [
        term
        for term in ("unconfirmed", "elsewhere", "expired")
        if any(getattr(source, term) for source in sources)
    ]
    headers = ["role", "program", "ranks", *[">attempt"] * restarted, "host", ">pid"]
    headers += [*["id"] * with_ids, "state"]
    result = table(*headers, *(f">{term}" for term in ("recorded", "stored", *terms)), "dropped")
    for source in sources:
        result.add_row(
            safe(source.role),
            safe(source.program),
            format_ranks(source.ranks),
            *[str(source.attempt)] * restarted,
            safe(source.host),
            safe(source.pid),
            *[safe(source.source) if source.source in alike else ""] * with_ids,
            Text(safe(source.state), style=_STATE_STYLES.get(source.state, "")),
            *(format_count(getattr(source, term)) for term in ("recorded", "stored", *terms)),
            Text(_reasons(source.dropped), style="red") if source.dropped else "0",
        )
    return result


def _time(unix_ns: int) -> str:
    """Local, and to the millisecond, since processes often end within one second."""
    return datetime.fromtimestamp(unix_ns / 1e9).isoformat(" ", "milliseconds")


def _troubled(source: SourceStatus) -> bool:
    return source.state == "silent" or _ending(source) is not None


def _ending(source: SourceStatus) -> str | None:
    """None unless there is something unusual to tell."""
    if source.signal:
        return f"ended by {source.signal}"
    if source.state != "died":
        return f"exited with status {source.exit_code}" if source.exit_code else None
    if source.exit_code is None:
        return "ended without a goodbye"
    return f"exited with status {source.exit_code}, without a goodbye,"


def _endings(listed: list[SourceStatus], names: Mapping[str, str]) -> list[str]:
    remarks = []
    for source in sorted(listed, key=lambda s: s.ended_ns or 0):
        if ending := _ending(source):
            at = f" at {_time(source.ended_ns)}" if source.ended_ns else ""
            recovered = "; its last rows were recovered" if source.state == "died" else ""
            remarks.append(f"{names[source.source]}: {(ending + at).rstrip(',')}{recovered}.")
    return remarks


def _remarks(status: Status, listed: list[SourceStatus]) -> list[str]:
    names = source_names(status.sources)
    remarks = _endings(listed, names)
    for source in listed:
        if source.tail_unknown and source.last_heard_ns is not None:
            heard = _time(source.last_heard_ns)
            remarks.append(f"{names[source.source]}: silent since {heard}; its tail is unknown.")
        elif source.tail_unknown:
            remarks.append(f"{names[source.source]}: silent; its tail is unknown.")
    noted: dict[str, list[SourceStatus]] = defaultdict(list)
    for source in status.sources:
        for subject, reason in source.notes.items():
            noted[f"{subject}: {reason}"].append(source)
    for note, sources in noted.items():
        who = names[sources[0].source] if len(sources) == 1 else f"{len(sources)} sources"
        remarks.append(f"{who}: {note}")
    if status.rejected_messages:
        remarks.append(f"Messages rejected as malformed: {status.rejected_messages:,}.")
    for name, gone in status.expired_files.items():
        remarks.append(
            f"--keep expired the oldest {name}: {plural(gone.rows, 'row')} in "
            f"{plural(gone.files, 'file')} ({format_bytes(gone.bytes)})."
        )
    return remarks + [f"{subject}: {_run_note(status.notes, subject)}" for subject in status.notes]


def _run_note(notes: Mapping[str, str], subject: str) -> str:
    """Those on the job's end are stored with their time in UTC."""
    note = read_note(notes, subject) if subject in (ENDED_BADLY, INTERRUPTED) else None
    return f"{note.what} at {_time(note.time_ns)}" if note else notes[subject]
