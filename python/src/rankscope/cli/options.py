"""Arguments and options that several commands share."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from rankscope.launch.capture import CAPTURES

_NS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "min": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86400 * 10**9,
}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def _quantity(text: str, units: Mapping[str, int], expected: str) -> int:
    match = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*([a-z]*)\s*", text.lower())
    if not match or match[2] not in units:
        raise typer.BadParameter(f"{text!r} is not {expected}")
    value = int(Decimal(match[1]) * units[match[2]])
    if value >= 2**62:
        raise typer.BadParameter(f"{text!r} is too large")
    return value


def parse_duration(text: str) -> int:
    """Nanoseconds. A bare number is seconds."""
    return _quantity(text, _NS | {"": 10**9}, "a duration such as 250ms, 10s, 5m or 2h")


def parse_size(text: str) -> int:
    """Bytes. `GB` is a power of 1000 and `GiB` of 1024."""
    return _quantity(text, _BYTES, "a size such as 500MB, 2GB or 1GiB")


def parse_op(text: str) -> str:
    """As the `op` column spells it."""
    return text.lower() if re.fullmatch("[0-9A-Fa-f-]{36}", text) else text


def parse_capture(lists: list[str] | None) -> list[str]:
    """The names in each `--capture`."""
    names = [name.strip().lower() for text in lists or () for name in text.split(",")]
    for name in names:
        if name not in (*CAPTURES, "all"):
            message = f"{name!r} is not one of {', '.join(CAPTURES)} and all"
            raise typer.BadParameter(message, param_hint="--capture")
    return names


def duration_option(flag: str, help: str, show_default: bool | str = False) -> Any:
    """For `Annotated[int, ...]`, in nanoseconds. A default may be nanoseconds or text."""
    return typer.Option(
        flag,
        parser=lambda value: value if isinstance(value, int) else parse_duration(value),
        metavar="DURATION",
        help=help,
        show_default=show_default,
    )


def size_option(flag: str, help: str) -> Any:
    """For `Annotated[int | None, ...]`, in bytes."""
    return typer.Option(flag, parser=parse_size, metavar="SIZE", help=help)


Runs = Annotated[
    list[Path],
    typer.Argument(metavar="RUN", help="A run folder, or several to read as one run."),
]
CaptureList = Annotated[
    list[str] | None,
    typer.Option(
        "--capture",
        metavar="LIST",
        help="Record an unmodified job's calls: mpi or torch, several with commas, or all that"
        " are installed.",
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Read the run on a Dask cluster: its scheduler's address, or a scheduler file.",
    ),
]
Expect = Annotated[
    list[str] | None,
    typer.Option(
        "--expect",
        metavar="NAME",
        help="A span that is meant, such as a checkpoint: listed, but no fault. Can be repeated.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Last = Annotated[int | None, duration_option("--last", "Only the end of the run, such as 5m.")]
