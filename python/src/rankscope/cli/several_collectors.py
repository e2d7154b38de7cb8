"""`run --collectors N`: each collector's settings."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

import typer

from rankscope.cli.collecting import Settings
from rankscope.collect.endpoint import Endpoint, IpcEndpoint, parse_endpoint
from rankscope.errors import RankscopeError

MOST_COLLECTORS = 256


def addresses(first: Endpoint, count: int) -> list[str]:
    """Ports in a row, free ones, or numbered paths."""
    if count == 1:
        return [str(first)]
    if isinstance(first, IpcEndpoint):
        return [str(parse_endpoint(f"{first}.{number}")) for number in range(count)]
    if first.port + count > 2**16:
        message = (
            f"{count} collectors need {count} ports from {first.port} on, and 65535 is the last"
        )
        raise typer.BadParameter(message, param_hint="--listen")
    return [
        str(dataclasses.replace(first, port=first.port and first.port + n)) for n in range(count)
    ]


def share_out(whole: Settings, listens: list[str]) -> list[Settings]:
    """The first also scrapes, and serves and watches the whole run."""
    if len(listens) == 1:
        return [whole]
    from rankscope.store.folder_sets import counted_folders

    _require_room(Path(whole.out))
    keep_bytes = whole.keep_bytes and max(1, whole.keep_bytes // len(listens))
    first = dataclasses.replace(whole, keep_bytes=keep_bytes, whole_run=whole.out)
    other = dataclasses.replace(
        first, stalled_after_ns=0, on_stall=None, http=None, scrape=[], scrape_fields=[]
    )
    folders = counted_folders(Path(whole.out), len(listens))
    return [
        dataclasses.replace(other if number else first, out=str(folder), listen=listens[number])
        for number, folder in enumerate(folders)
    ]


def _require_room(out: Path) -> None:
    from rankscope.store.folder_sets import collectors_in
    from rankscope.store.manifest import MANIFEST

    if not out.exists() or collectors_in(out):
        return
    if not out.is_dir():
        raise RankscopeError(f"{out}: is a file; a run needs a new or empty folder.")
    if (out / MANIFEST).exists():
        raise RankscopeError(
            f"{out}: holds the run of one collector; leave out --collectors, or choose another."
        )
    if foreign := sorted(set(os.listdir(out)) - {"lost+found"}):
        raise RankscopeError(
            f"{out}: holds other files, such as {foreign[0]}; choose a new or empty folder."
        )
