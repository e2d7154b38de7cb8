"""What `run` and `collect` share: their flags, and the collector with all that runs beside it."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.cli.options import duration_option, size_option
from rankscope.cli.stall_watch import watching_for_stalls
from rankscope.views.live_line import LiveLine

if TYPE_CHECKING:
    from rankscope.collect.collector import Collector
    from rankscope.store.writer import RunWriter
    from rankscope.views.http.service import HttpService

Keep = Annotated[
    int | None, size_option("--keep", "Delete the oldest whole files beyond this size, as in 2GB.")
]
Compact = Annotated[
    bool, typer.Option("--compact", help="Turn files into Parquet once full, and at the end.")
]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow listening beyond loopback with no key.")
]
Http = Annotated[
    str | None,
    typer.Option(
        "--http",
        metavar="ADDRESS",
        help="Serve the page, reports and metrics on PORT or HOST:PORT. Beyond loopback it needs"
        " RANKSCOPE_HTTP_TOKEN.",
    ),
]
Scrape = Annotated[
    list[str] | None,
    typer.Option(
        "--scrape", metavar="URL", help="Also read a DCGM or AMD GPU exporter. Repeatable."
    ),
]
ScrapeInterval = Annotated[int, duration_option("--scrape-interval", "How often to scrape.", "1s")]
SCRAPE_INTERVAL_NS = 10**9
ScrapeField = Annotated[
    list[str] | None,
    typer.Option(
        "--scrape-field", metavar="NAME", help="Also keep this metric, in counters.csv. Repeatable."
    ),
]
StalledAfter = Annotated[
    int,
    duration_option(
        "--stalled-after", "Print `why` once the job has been stalled this long. 0: never.", "10s"
    ),
]
STALLED_AFTER_NS = 10 * 10**9
OnStall = Annotated[
    str | None,
    typer.Option(
        "--on-stall",
        metavar="COMMAND",
        help="Run this shell command once for each stall, with the verdict's JSON as its input.",
    ),
]


@dataclass(frozen=True)
class Settings:
    """Only JSON's types, since `run` sends them to another process."""

    out: str
    listen: str
    key: str | None = field(repr=False)
    insecure: bool
    keep_bytes: int | None
    stalled_after_ns: int
    http: str | None
    scrape: list[str] = field(repr=False)  # URLs can hold passwords.
    scrape_interval_ns: int
    scrape_fields: list[str]
    on_stall: str | None = field(default=None, repr=False)
    whole_run: str | None = None  # What to serve and watch, if `out` is only one folder of it.

    def __post_init__(self) -> None:
        if self.on_stall is not None and not self.on_stall.strip():
            raise typer.BadParameter("the command is empty", param_hint="--on-stall")
        if self.on_stall is not None and not self.stalled_after_ns:
            message = "it would never run, since --stalled-after 0 turns the watch off"
            raise typer.BadParameter(message, param_hint="--on-stall")

    def reopen(self) -> RunWriter:
        """To add to the folder once its collector has stopped."""
        from rankscope.store.writer import RunWriter

        return RunWriter(self.out, keep_bytes=self.keep_bytes, wait_for_digests=True)


def key_from_environment() -> str | None:
    return os.environ.get("RANKSCOPE_KEY") or None


def token_from_environment() -> str | None:
    return os.environ.get("RANKSCOPE_HTTP_TOKEN") or None


@contextlib.contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Yields a list to which each SIGINT and SIGTERM is added."""
    received: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = {n: signal.signal(n, lambda n, _: received.append(n)) for n in stops}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _serving(settings: Settings, line: LiveLine) -> Iterator[HttpService | None]:
    if settings.http is None:
        yield None
        return
    from rankscope.views.http.service import HttpService

    token = token_from_environment()
    service = HttpService(
        [settings.whole_run or settings.out],
        settings.http,
        token=token,
        warn=line.warn,
        beside_collector=settings.whole_run is None,
        stalled_after_ns=settings.stalled_after_ns,
    )
    with contextlib.closing(service):
        yield service


def _scraper(
    settings: Settings, collector: Collector, line: LiveLine
) -> contextlib.AbstractContextManager[object]:
    if not settings.scrape and not settings.scrape_fields:
        return contextlib.nullcontext()
    from rankscope.collect.scrape import Scraper

    return Scraper(
        settings.scrape,
        settings.scrape_interval_ns / 1e9,
        settings.scrape_fields,
        collector.submit,
        collector.now_ns,
        line.warn,
    )


@contextlib.contextmanager
def collecting(settings: Settings, line: LiveLine) -> Iterator[Collector]:
    from rankscope.collect.collector import Collector

    with contextlib.ExitStack() as beside:
        http = beside.enter_context(_serving(settings, line))
        collector = Collector(
            settings.out,
            listen=settings.listen,
            key=settings.key,
            insecure=settings.insecure,
            keep_bytes=settings.keep_bytes,
            wait_for_digests=True,
            on_commit=None if http is None else http.on_commit,
            warn=line.warn,
        )
        scraper = _scraper(settings, collector, line)  # Refuses bad flags before anything starts.
        beside.enter_context(collector)
        beside.enter_context(scraper)
        if http is not None:
            line.warn(f"serving {http.url}")
        if settings.stalled_after_ns:
            beside.enter_context(
                watching_for_stalls(
                    settings.whole_run or settings.out,
                    settings.stalled_after_ns,
                    settings.on_stall,
                    line,
                )
            )
        yield collector
