"""`rankscope collect`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from rankscope.cli.collecting import (
    SCRAPE_INTERVAL_NS,
    STALLED_AFTER_NS,
    Compact,
    Http,
    Insecure,
    Keep,
    OnStall,
    Scrape,
    ScrapeField,
    ScrapeInterval,
    Settings,
    StalledAfter,
    collecting,
    key_from_environment,
    stop_signals,
)
from rankscope.cli.progress import showing_progress
from rankscope.upkeep.process import Upkeep
from rankscope.views.live_line import LiveLine


def collect(
    out: Annotated[
        Path, typer.Option("--out", metavar="RUN", help="The run folder to create or resume.")
    ],
    listen: Annotated[
        str, typer.Option("--listen", metavar="ENDPOINT", help="tcp://HOST:PORT or ipc://PATH.")
    ] = "tcp://127.0.0.1:5555",
    http: Http = None,
    keep: Keep = None,
    compact: Compact = False,
    insecure: Insecure = False,
    scrape: Scrape = None,
    scrape_interval_ns: ScrapeInterval = SCRAPE_INTERVAL_NS,
    scrape_fields: ScrapeField = None,
    stalled_after_ns: StalledAfter = STALLED_AFTER_NS,
    on_stall: OnStall = None,
) -> None:
    """Collect into a run folder until SIGINT or SIGTERM.

    Listening beyond loopback needs RANKSCOPE_KEY, here and in the job, or --insecure.

    \b
    Example:
      rankscope collect --listen tcp://127.0.0.1:5555 --out my-run
      RANKSCOPE_ENDPOINT=tcp://127.0.0.1:5555 ./my_job
    """
    settings = Settings(
        str(out),
        listen,
        key_from_environment(),
        insecure,
        keep,
        stalled_after_ns,
        http,
        scrape or [],
        scrape_interval_ns,
        scrape_fields or [],
        on_stall,
    )
    line = LiveLine()
    upkeep = Upkeep([out], keep_bytes=keep, compact=compact, warn=line.warn)
    try:
        with stop_signals() as received, collecting(settings, line) as collector, upkeep:
            line.warn(f"collecting into {out}; set RANKSCOPE_ENDPOINT={collector.endpoint}")
            while collector.running and not received:
                stats = collector.stats()
                line.show(stats.live_sources, stats.rows_per_s, stats.stored, stats.dropped)
                time.sleep(0.1)
    finally:
        line.clear()
    with showing_progress("Finishing"):
        upkeep.finish()
    stats = collector.stats()
    line.warn(
        f"stopped; {out} has stored {stats.stored:,} rows, and {stats.dropped:,} were dropped"
    )
