"""What an exporter's dialect must say for its series to become rows of gpu.csv."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from rankscope.collect.scrape.exposition import Series

MIB = 1 << 20

_LOOPBACK = re.compile(r"(localhost(\.localdomain)?\.?|127(\.\d+){3}|\[?::1\]?)(:\d+)?", re.I)


class Device(NamedTuple):
    """A card, or with `partition` a part of one."""

    host: str
    number: int | None
    uuid: str
    partition: str | None
    model: str | None

    @property
    def card(self) -> Device:
        return self._replace(partition=None)


@dataclass(frozen=True)
class Rule:
    """One way to get a column: the sum of `metrics`, times `scale`.

    With `any_of`, those that the site does not export are left out of the sum.
    """

    column: str
    metrics: tuple[str, ...]
    scale: float = 1
    any_of: bool = False
    convert: Callable[[float], float | str] | None = None


def rule(column: str, metric: str, scale: float = 1) -> Rule:
    return Rule(column, (metric,), scale)


def label(labels: Mapping[str, str], *names: str) -> str | None:
    """The first of these labels that says something."""
    for name in names:
        value = labels.get(name, "").strip()
        if value and value.upper() not in ("NA", "N/A") and not value.startswith("<<<"):
            return value[:256]
    return None


def host_label(labels: Mapping[str, str], *names: str) -> str | None:
    """None for a name that every host has, as an exporter gives that asks `localhost:5555`."""
    name = label(labels, *names)
    return None if name is None or _LOOPBACK.fullmatch(name) else name


def small_number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


class Exporter(ABC):
    """One instance serves one endpoint, so it may learn from what that has sent."""

    name: ClassVar[str]  # The prefix on a URL, and the `via` column.
    vendor: ClassVar[str]
    port: ClassVar[int]
    rules: ClassVar[Sequence[Rule]]  # For each column, the first that gives a value wins.
    partition_columns: ClassVar[frozenset[str]]  # All else is the card's, wherever it is listed.
    device_labels: ClassVar[frozenset[str]]  # Those that tell no two series of a device apart.

    @abstractmethod
    def wants(self, name: str) -> bool:
        """Whether a rule may need a metric of this name."""

    @abstractmethod
    def owns(self, series: Series) -> bool:
        """Whether the series is in this dialect."""

    @abstractmethod
    def devices(self, series: Sequence[Series], host: str) -> list[Device | None]:
        """The device of each series. `host` is for those that name none."""

    @abstractmethod
    def metric(self, series: Series, device: Device) -> str | None:
        """The series' name in `rules`, or None to pass it over."""

    @abstractmethod
    def is_blank(self, value: float) -> bool:
        """Whether the exporter means "no value" by this."""

    def order(self, series: Series) -> float:
        """Of a device's several series of one metric, the lowest in this order is used."""
        return 0
