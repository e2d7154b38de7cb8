"""Who reported and what was lost, on a terminal."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rankscope.analysis.words import format_time
from rankscope.store.status import SourceStatus, Status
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
        out.print(_source_table(listed))
    if len(listed) < len(states):
        out.print(f"... and {len(states) - len(listed):,} more; --all lists them.")
    remarks = _remarks(status, listed)
    if remarks:
        out.print()
        out.print("\n".join(map(safe, remarks)), soft_wrap=True)


def _reasons(dropped: dict[str, int]) -> str:
    return ", ".join(f"{safe(reason)} {count:,}" for reason, count in dropped.items())


def _source_table(sources: list[SourceStatus]) -> Table:
    restarted = len({source.attempt for source in sources if source.ranks}) > 1
    terms = [
        term
        for term in ("unconfirmed", "elsewhere", "expired")
        if any(getattr(source, term) for source in sources)
    ]
    headers = ("source", "role", "ranks", *[">attempt"] * restarted, "host", ">pid", "state")
    result = table(*headers, *(f">{term}" for term in ("recorded", "stored", *terms)), "dropped")
    for source in sources:
        result.add_row(
            safe(source.source),
            safe(source.role),
            format_ranks(source.ranks),
            *[str(source.attempt)] * restarted,
            safe(source.host),
            safe(source.pid),
            Text(safe(source.state), style=_STATE_STYLES.get(source.state, "")),
            *(format_count(getattr(source, term)) for term in ("recorded", "stored", *terms)),
            Text(_reasons(source.dropped), style="red") if source.dropped else "0",
        )
    return result


def _name(source: SourceStatus) -> str:
    noun = "rank" if len(source.ranks) == 1 else "ranks"
    return f"{noun} {format_ranks(source.ranks)}" if source.ranks else source.source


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


def _endings(listed: list[SourceStatus]) -> list[str]:
    remarks = []
    for source in sorted(listed, key=lambda s: s.ended_ns or 0):
        if ending := _ending(source):
            when = datetime.fromtimestamp((source.ended_ns or 0) / 1e9)
            at = f" at {when.isoformat(' ', 'milliseconds')}" if source.ended_ns else ""
            recovered = "; its last rows were recovered" if source.state == "died" else ""
            remarks.append(f"{_name(source)}: {(ending + at).rstrip(',')}{recovered}.")
    return remarks


def _remarks(status: Status, listed: list[SourceStatus]) -> list[str]:
    remarks = _endings(listed)
    for source in listed:
        if source.tail_unknown and source.last_heard_ns is not None:
            heard = format_time(source.last_heard_ns)
            remarks.append(f"{_name(source)}: silent since {heard}; its tail is unknown.")
        elif source.tail_unknown:
            remarks.append(f"{_name(source)}: silent; its tail is unknown.")
    noted: dict[str, list[SourceStatus]] = defaultdict(list)
    for source in status.sources:
        for subject, reason in source.notes.items():
            noted[f"{subject}: {reason}"].append(source)
    for note, sources in noted.items():
        remarks.append(
            f"{_name(sources[0]) if len(sources) == 1 else f'{len(sources)} sources'}: {note}"
        )
    if status.rejected_messages:
        remarks.append(f"Messages rejected as malformed: {status.rejected_messages:,}.")
    for name, gone in status.expired_files.items():
        remarks.append(
            f"--keep expired the oldest {name}: {plural(gone.rows, 'row')} in "
            f"{plural(gone.files, 'file')} ({format_bytes(gone.bytes)})."
        )
    return remarks + [f"{subject}: {reason}" for subject, reason in status.notes.items()]
