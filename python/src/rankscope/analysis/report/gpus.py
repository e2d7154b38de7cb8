"""Each GPU over the run. A card is known by its UUID, since indices differ between tools."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import msgspec

from rankscope.analysis.merging.tally import (
    Group,
    Tally,
    Totals,
    count,
    in_order,
    least,
    most,
    union,
)
from rankscope.analysis.report.gpu_readings import (
    LEVELS,
    Measured,
    ReadingsDigest,
    ReadingTotals,
    digest_readings,
)
from rankscope.analysis.stats import Readings
from rankscope.engine import Tables
from rankscope.model.query import Row, records
from rankscope.model.readings import GAP_INTERVALS
from rankscope.store.run import Run

# With fewer changes than this, one refresh more or less is over a tenth of a counter's rise.
_FEW_CHANGES = 10
_WATCHED = ("util_pct", "memory_used_bytes", "power_w", "energy_j", "temperature_c")
_REPEAT = "left out of the total: it is one of the monitor's cards, under the exporter's id"


@dataclass(frozen=True)
class PartitionSummary:
    partition: str
    ranks: list[int]
    util_pct: Readings | None
    memory_used_bytes: Readings | None


@dataclass(frozen=True)
class GpuSummary:
    """One card. `energy_j`, `throttled_ns` and `ecc_errors` are changes since its first sample."""

    host: str | None
    index: int | None
    uuid: str | None
    vendor: str | None
    model: str | None
    via: list[str]
    ranks: list[int]
    samples: int
    util_pct: Readings | None
    memory_used_bytes: Readings | None
    memory_total_bytes: int | None
    power_w: Readings | None
    temperature_c: Readings | None
    energy_j: float | None
    energy_from: Literal["counter", "integrated_power"] | None
    throttled_ns: int | None
    throttled_from: Literal["counter", "samples"] | None
    throttle_reasons: list[str]
    ecc_errors: int | None
    xid_codes: list[int]
    partitions: list[PartitionSummary]
    notes: list[str]

    @property
    def is_repeat(self) -> bool:
        """Whether the same card is also listed under another id."""
        return _REPEAT in self.notes


@dataclass(frozen=True)
class GpuTotal:
    """Sums over the cards that have the reading, but for those known to be listed twice."""

    cards: int
    cards_with_power: int
    mean_power_w: float | None
    energy_j: float | None


_NAMING = ("host", "index", "model")
_CARDS = Tally(
    ("device",),
    {
        # An exporter may number the cards otherwise, and name its container as their host.
        **{f"own_{name}": least(f"if(scraped, NULL, {name})") for name in _NAMING},
        **{name: least(name) for name in (*_NAMING, "uuid", "vendor")},
        "via": union("via"),
        "memory_total_bytes": most("if(partition IS NULL, memory_total_bytes, NULL)"),
        "throttles": union("nullif(throttle, 'none')"),
        "xid_codes": union("nullif(xid, 0)"),
        "partitions": union("partition"),
        # The rest is for the notes.
        "rows": count(),
        "series": union("series"),
        "since": least("time_ns"),
        "until": most("time_ns"),
        "most_power": most("power_w"),
        "energies": count("energy_j IS NOT NULL"),
        "energy_values": union("if(energy_j IS NULL, NULL, hash(energy_j))", _FEW_CHANGES + 1),
        **{f"last_{name}": most(f"if({name} IS NULL, NULL, time_ns)") for name in _WATCHED},
    },
)
_USERS = Tally(("device_key",), {"ranks": union("rank")})


class GpusDigest(msgspec.Struct):
    users: list[Group]
    cards: list[Group] = []
    readings: ReadingsDigest = msgspec.field(default_factory=ReadingsDigest)


def digest_gpus(tables: Tables, gpu: str | None, work: str) -> GpusDigest:
    """`gpu` is the table from `load_readings`; `work` says which rank ran where."""
    users = _USERS.of(tables.run, f"(FROM {work} WHERE device_key IS NOT NULL)")
    if gpu is None or not (cards := _CARDS.of(tables.run, gpu)):
        return GpusDigest(users)
    return GpusDigest(users, cards, digest_readings(tables, gpu))


class GpuTotals:
    def __init__(self) -> None:
        self._users, self._cards, self._readings = Totals(_USERS), Totals(_CARDS), ReadingTotals()

    def add(self, digest: GpusDigest) -> None:
        self._users.add(digest.users)
        self._cards.add(digest.cards)
        self._readings.add(digest.readings)

    def summarise(self, run: Run) -> list[GpuSummary]:
        cards = self._cards.rows()
        if not cards:
            return []
        for card in cards:
            card |= {
                name: card[f"own_{name}"] for name in _NAMING if card[f"own_{name}"] is not None
            }
        cards.sort(key=lambda card: in_order(card["host"], card["index"], card["device"]))
        names = [name for card in cards for name in (card["device"], *card["partitions"])]
        query = "SELECT unnest($names::TEXT[]) AS name, hash(name) AS key"
        keys = {row["name"]: row["key"] for row in records(run, query, {"names": names})}
        at_work = (
            "(SELECT hash(device) AS device_key, rank FROM model.pending WHERE device IS NOT NULL)"
        )
        self._users.add(_USERS.of(run, at_work))
        users = {row["device_key"]: row["ranks"] for row in self._users.rows()}
        ranks = {name: users.get(key, []) for name, key in keys.items()}
        measured = self._readings.by_card()
        found = {card["device"]: measured[keys[card["device"]]] for card in cards}
        powered = [card for card in cards if ("power_w", None) in found[card["device"]].levels]
        repeats = {card["device"] for card in _repeats(powered)}
        return [
            _summary(card, found[card["device"]], ranks, card["device"] in repeats)
            for card in cards
        ]


def _summary(
    card: Row, found: Measured, ranks: dict[str, list[int]], is_repeat: bool
) -> GpuSummary:
    level, changes = found.levels.get, found.changes
    joules, energy_from = changes.get("energy_j"), "counter"
    if not joules:  # An exporter repeats its values for longer than a short run lasts.
        joules, energy_from = changes.get("watt_seconds"), "integrated_power"
    throttled_ns, throttled_from = changes.get("throttled_ns"), "counter"
    if throttled_ns is None and "throttled_seconds" in changes:
        throttled_ns, throttled_from = changes["throttled_seconds"] * 1e9, "samples"
    partitions = [
        PartitionSummary(
            name, ranks[name], level(("util_pct", name)), level(("memory_used_bytes", name))
        )
        for name in card["partitions"]
    ]
    same = (*_NAMING, "uuid", "vendor", "via", "memory_total_bytes", "xid_codes")
    fields = {name: card[name] for name in same}
    fields |= {name: level((name, None)) for name in LEVELS}
    fields.update(
        ranks=sorted(set(ranks[card["device"]]).union(*(part.ranks for part in partitions))),
        samples=found.samples,
        energy_j=None if joules is None else round(joules, 3),
        energy_from=None if joules is None else energy_from,
        throttled_ns=None if throttled_ns is None else round(throttled_ns),
        throttled_from=None if throttled_ns is None else throttled_from,
        throttle_reasons=sorted({r for each in card["throttles"] for r in each.split("|")}),
        ecc_errors=round(changes["ecc_errors"]) if "ecc_errors" in changes else None,
        partitions=partitions,
        notes=_notes(card) + [_REPEAT] * is_repeat,
    )
    return GpuSummary(**fields)


def total_of(gpus: list[GpuSummary]) -> GpuTotal:
    def total(values: list[float]) -> float | None:
        return round(math.fsum(values), 3) if values else None

    gpus = [gpu for gpu in gpus if not gpu.is_repeat]
    power = [gpu.power_w.mean for gpu in gpus if gpu.power_w]
    energy = [gpu.energy_j for gpu in gpus if gpu.energy_j is not None]
    return GpuTotal(len(gpus), len(power), total(power), total(energy))


def _repeats(cards: list[Row]) -> list[Row]:
    """The AMD exporter's cards on hosts where the monitor has as many that the exporter lacks.

    sysfs lists every card of a host, so these are the same cards, though not which is which.
    """
    monitored = Counter(card["host"] for card in cards if card["via"] == ["amdgpu"])
    scraped = [card for card in cards if card["via"] == ["amd_dme"]]
    counts = Counter(card["host"] for card in scraped)
    return [card for card in scraped if counts[card["host"]] <= monitored[card["host"]]]


def _notes(card: Row) -> list[str]:
    notes = []
    if card["most_power"] == 0:
        notes.append("power_w is always 0: the sensor is taken as unsupported")
    values = len(card["energy_values"])
    if 0 < values - 1 < min(_FEW_CHANGES, card["energies"] // 2):
        notes.append(
            f"energy_j is rough: its counter took {values} values in {card['energies']:,} samples"
        )
    interval_ns = (card["until"] - card["since"]) * len(card["series"]) / card["rows"]
    for field in _WATCHED:
        absent_ns = card["until"] - (card[f"last_{field}"] or card["until"])
        if absent_ns > GAP_INTERVALS * interval_ns:
            notes.append(
                f"{field} is stale: it stopped {absent_ns / 1e9:,.0f} s before the last sample"
            )
    return notes
