"""What `run` and `collect` share: their flags, and the collector with all that runs beside it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.cli.options import duration_option, size_option
from rankscope.cli.stall_watch import watching_for_stalls
from rankscope.views.live_line import LiveLine

if TYPE_CHECKING:
    from rankscope.collect.collector import Collector

Keep = Annotated[
    int | None, size_option("--keep", "Delete the oldest whole files beyond this size, as in 2GB.")
]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow listening beyond loopback with no key.")
]
StalledAfter = Annotated[
    int,
    duration_option(
        "--stalled-after", "Print `why` once the job has been stalled this long. 0: never.", "10s"
    ),
]
STALLED_AFTER_NS = 10 * 10**9


@dataclass(frozen=True)
class Settings:
    """Only JSON's types, since `run` sends them to another process."""

    out: str
    listen: str
    key: str | None = field(repr=False)
    insecure: bool
    keep_bytes: int | None
    stalled_after_ns: int


def key_from_environment() -> str | None:
    return os.environ.get("RANKSCOPE_KEY") or None


@contextlib.contextmanager
def collecting(settings: Settings, line: LiveLine) -> Iterator[Collector]:
    from rankscope.collect.collector import Collector

    collector = Collector(
        settings.out,
        listen=settings.listen,
        key=settings.key,
        insecure=settings.insecure,
        keep_bytes=settings.keep_bytes,
        warn=line.warn,
    )
    with collector, contextlib.ExitStack() as beside:
        if settings.stalled_after_ns:
            beside.enter_context(watching_for_stalls(settings.out, settings.stalled_after_ns, line))
        yield collector
