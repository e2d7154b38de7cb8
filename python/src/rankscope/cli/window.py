"""`--since`, `--until` and `--last`: the part of a run that a command reads."""

from __future__ import annotations

import gc
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.analysis.words import format_time
from rankscope.cli.options import parse_duration
from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope.store.run import Run

_SECOND_NS = 10**9
_FORMS = (
    "give 14:07:31, '2026-03-02 14:07', ISO 8601, Unix time, +5m from the run's start"
    " or -5m from its end"
)
_CALENDAR = re.compile(
    r"""(?:(?P<date>\d{4}-\d\d-\d\d)(?:$|[T\ ]\s*(?=\d)))?
        (?:(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?
           \s*(?P<zone>Z|UTC|(?P<zone_hours>[+-]\d\d)(?::?(?P<zone_minutes>[0-5]\d))?)?)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# Unix time in seconds has been this large since 2001, and its other units are 1,000 times apart.
_LEAST_UNIX_S = 10**9
_LATEST_NS = 2**62


@dataclass(frozen=True)
class Moment:
    text: str
    # From the run's first and last time to Unix time. Raises ValueError with the cause.
    place: Callable[[int, int], int]


def parse_moment(text: str) -> Moment:
    given = text.strip()
    try:
        if given.startswith(("+", "-")):
            ns = parse_duration(given[1:])
            return Moment(text, lambda start, end: start + ns if given[0] == "+" else end - ns)
        if number := re.fullmatch(r"@?([0-9]{1,30}(\.[0-9]+)?)", given):
            return Moment(text, lambda start, end: _unix_ns(Decimal(number[1]), start, end))
        if given and (found := _CALENDAR.fullmatch(given)):
            return Moment(text, _on_calendar(found))
    except (ValueError, OverflowError) as error:
        raise typer.BadParameter(f"{text!r} is not a time: {error}") from None
    raise typer.BadParameter(f"{text!r} is not a time; {_FORMS}")


def _unix_ns(number: Decimal, start_ns: int, end_ns: int) -> int:
    if start_ns <= number <= end_ns:  # The times of an imported log may be small.
        return int(number)
    for unit_ns in (_SECOND_NS, 10**6, 10**3, 1):
        if _LEAST_UNIX_S * _SECOND_NS <= number * unit_ns < _LATEST_NS:
            return int(number * unit_ns)
    raise ValueError(f"is not Unix time; {_FORMS}")


def _on_calendar(found: re.Match[str]) -> Callable[[int, int], int]:
    """Local time, as `status` prints it, unless it names a zone."""
    zone = None
    if found["zone"]:
        hours, minutes = found["zone_hours"] or "+0", int(found["zone_minutes"] or 0)
        ahead = timedelta(hours=abs(int(hours)), minutes=minutes)
        zone = timezone(-ahead if hours.startswith("-") else ahead)
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    of_day = time(hour, minute, second, tzinfo=zone)
    fraction_ns = int((found["fraction"] or "").ljust(9, "0")[:9])

    def on(day: datetime) -> int:
        return int(datetime.combine(day, of_day).timestamp()) * _SECOND_NS + fraction_ns

    if found["date"]:
        ns = on(datetime.fromisoformat(found["date"]))
        return lambda start_ns, end_ns: ns

    def on_the_runs_day(start_ns: int, end_ns: int) -> int:
        first = datetime.fromtimestamp(start_ns // _SECOND_NS, zone)
        times = [on(first + timedelta(days)) for days in range(-1, 3)]
        if sum(start_ns <= ns <= end_ns for ns in times) > 1:
            raise ValueError("falls on several days of the run; give the date too")
        return min(times, key=lambda ns: max(start_ns - ns, ns - end_ns))

    return on_the_runs_day


def _option(flag: str, help: str) -> object:
    return typer.Option(flag, parser=parse_moment, metavar="TIME", help=help)


Since = Annotated[
    Moment | None,
    _option(
        "--since",
        "Only from this time on: 14:07, '2026-03-02 14:07:31', ISO 8601, Unix time, +5m from the"
        " run's start, or -5m from its end.",
    ),
]
Until = Annotated[
    Moment | None, _option("--until", "Only up to this time. --last then counts back from it.")
]


@contextmanager
def open_window(
    paths: Sequence[Path],
    since: Moment | None,
    until: Moment | None,
    last_ns: int | None,
    cluster: str | None = None,
) -> Iterator[Run]:
    """The run, narrowed to the time that all three allow."""
    from rankscope.engine.cluster import open_run_on

    # A large job is millions of objects, and hardly any are garbage. Python would walk them often.
    gc.set_threshold(50_000, 20, 20)
    with open_run_on(cluster, paths) as run:
        if run.start_ns is not None and run.end_ns is not None:
            run.since_ns, run.until_ns = _window(run.start_ns, run.end_ns, since, until, last_ns)
        yield run


def _window(
    start_ns: int, end_ns: int, since: Moment | None, until: Moment | None, last_ns: int | None
) -> tuple[int | None, int | None]:
    def refusal(flag: str, moment: Moment, cause: str) -> RankscopeError:
        extent = f"The run lasts from {format_time(start_ns)} to {format_time(end_ns)}"
        return RankscopeError(f"{flag} {moment.text!r} {cause}. {extent}, local time.")

    def placed(flag: str, moment: Moment) -> int:
        try:
            return moment.place(start_ns, end_ns)
        except ValueError as error:
            raise refusal(flag, moment, str(error)) from None

    since_ns, until_ns = start_ns, end_ns
    if until and (until_ns := min(placed("--until", until), end_ns)) < start_ns:
        raise refusal("--until", until, "is before the run's start")
    if since and (since_ns := max(placed("--since", since), start_ns)) > until_ns:
        limit = "the run's end" if since_ns > end_ns else "--until"
        raise refusal("--since", since, f"is after {limit}")
    if last_ns is not None:
        since_ns = max(since_ns, until_ns - last_ns)
    return since_ns if since_ns > start_ns else None, until_ns if until_ns < end_ns else None
