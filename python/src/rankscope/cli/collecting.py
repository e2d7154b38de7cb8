"""What `run` and `collect` share: their flags, and the collector with all that runs beside it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope.cli.options import size_option

if TYPE_CHECKING:
    from rankscope.collect.collector import Collector

Keep = Annotated[
    int | None, size_option("--keep", "Delete the oldest whole files beyond this size, as in 2GB.")
]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow listening beyond loopback with no key.")
]


@dataclass(frozen=True)
class Settings:
    """Only JSON's types, since `run` sends them to another process."""

    out: str
    listen: str
    key: str | None = field(repr=False)
    insecure: bool
    keep_bytes: int | None


def key_from_environment() -> str | None:
    return os.environ.get("RANKSCOPE_KEY") or None


@contextlib.contextmanager
def collecting(settings: Settings, warn: Callable[[str], None]) -> Iterator[Collector]:
    from rankscope.collect.collector import Collector

    collector = Collector(
        settings.out,
        listen=settings.listen,
        key=settings.key,
        insecure=settings.insecure,
        keep_bytes=settings.keep_bytes,
        warn=warn,
    )
    with collector:
        yield collector
