"""A run's report on one terminal screen."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from rankscope.analysis.expired import tell
from rankscope.analysis.report import Report
from rankscope.analysis.words import format_time, join_words, plural
from rankscope.store.status import Status
from rankscope.views.report_sheets import report_sheets
from rankscope.views.sheet import print_sheet, share_rows
from rankscope.views.status import accounting, warnings
from rankscope.views.terminal import format_ns, format_ranks, safe
from rankscope.views.why import headline

_LINES = 50  # Of a screen whose height is unknown.
_MIN_LINES = 40


def print_report(out: Console, report: Report, *, show_all: bool = False) -> None:
    lead = [headline(report.why), accounting(report.status)]
    lead += [Text(line, style="yellow") for line in losses(report.status) + expired(report)]
    lead.append(Text(extent(report) + _notes(report.status), style="dim"))
    for line in lead:
        out.print(line)

    sheets = report_sheets(report, in_full=show_all)
    if not sheets:
        out.print()
        out.print(advice(report))
        return
    height = max(out.height, _MIN_LINES) if out.is_terminal else _LINES
    used = sum(len(line.wrap(out, out.width)) for line in lead) + 3  # The last line and a prompt.
    limits = share_rows(sheets, height - used)
    if share_rows(sheets, height - used + 2) == [len(sheet.items) for sheet in sheets]:
        show_all = True  # All fits where the line that says otherwise would have gone.
    for sheet, limit in zip(sheets, limits, strict=True):
        print_sheet(out, sheet, None if show_all else limit)
    if not show_all and any(n < len(sheet.items) for sheet, n in zip(sheets, limits, strict=True)):
        out.print("\n`rankscope report --all` lists every row.", style="dim")


def losses(status: Status) -> list[str]:
    """What is lost or unknown beyond the count of rows."""
    lines = warnings(status)
    if silent := [source for source in status.sources if source.tail_unknown]:
        ranks = [rank for source in silent for rank in source.ranks]
        who = plural(len(silent), "source")
        who += f" (rank{'s' * (len(ranks) != 1)} {format_ranks(ranks)})" if ranks else ""
        lines.append(f"{who} went silent; anything recorded later is unknown.")
    if status.rejected_messages:
        lines.append(f"Messages rejected as malformed: {status.rejected_messages:,}.")
    return lines


def expired(report: Report) -> list[str]:
    return list(tell(report.coverage).values())


def extent(report: Report) -> str:
    """Who and how long, in one line."""
    sources = report.status.sources
    ranks = {rank for source in sources for rank in source.ranks}
    hosts = {source.host for source in sources if source.host}
    counts = ((len(ranks), "rank"), (len(sources), "source"), (len(hosts), "host"))
    words = [plural(count, noun) for count, noun in counts if count]
    if len(attempts := {source.attempt for source in sources if source.ranks}) > 1:
        words.append(plural(len(attempts), "attempt"))
    if report.start_ns is not None and report.end_ns is not None:
        since = f" from {format_time(report.start_ns)}" if report.narrowed else ""
        words.append(format_ns(report.end_ns - report.start_ns) + since)
    if report.status.live:
        words.append("still collecting")
    return ", ".join(words) or "No sources"


def _notes(status: Status) -> str:
    subjects = sorted(set(status.notes).union(*(source.notes for source in status.sources)))
    quoted = [f'"{subject}"' for subject in subjects]
    return f"; `rankscope status` has notes on {safe(join_words(quoted, 3))}" if quoted else ""


def advice(report: Report) -> str:
    """What to do about a report with no tables."""
    if not report.status.sources:
        return (
            "A process reports if it embeds rankscope or is captured, and has the collector's"
            " address in RANKSCOPE_ENDPOINT. `rankscope run` sets that for its command."
        )
    if report.narrowed:
        return "Nothing finished in this time. Choose a longer one with --last, --since or --until."
    if any(note.startswith("unseen ") for source in report.status.sources for note in source.notes):
        return "Processes reported, but their calls cannot be seen. `rankscope status` says why."
    return (
        'Processes reported, but no timing has finished. Put RANKSCOPE_SCOPE("name") or a timer'
        " around the work; `rankscope why` shows what is open now."
    )
