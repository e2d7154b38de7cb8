"""Each GPU over the run. A card is known by its UUID, since indices differ between tools."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from rankscope.analysis.stats import Readings, exact_sum_sql, readings_sql
from rankscope.model.query import Row, records
from rankscope.model.readings import (
    GAP_INTERVALS,
    POWER_SQL,
    RISE_SQL,
    THROTTLED_SQL,
    intervals_sql,
    once_sql,
)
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


def summarise_gpus(run: Run, gpu: str, calls: str, spans: str) -> list[GpuSummary]:
    """`gpu` is the table from `load_readings`; `calls` and `spans` say which rank ran where."""
    cards = _cards(run, gpu)
    if not cards:
        return []
    ranks = _ranks(run, gpu, calls, spans)
    samples = _by_card(run, f"SELECT device, count(DISTINCT time_ns) FROM ({once_sql(gpu, '1')})")
    util, memory = (_by_partition(run, gpu, field) for field in ("util_pct", "memory_used_bytes"))
    power, temperature = (_readings(run, gpu, field) for field in (POWER_SQL, "temperature_c"))
    energy, throttled, ecc = (
        _rise(run, gpu, f) for f in ("energy_j", "throttled_ns", "ecc_errors")
    )
    integrated, sampled = {}, {}
    if not all(energy.get(device) for device in power):
        integrated = _integral(run, gpu, POWER_SQL, "(value + previous) / 2")
    if len(throttled) < len(cards):
        sampled = _integral(run, gpu, THROTTLED_SQL, "previous")
    notes = _notes(run, gpu)
    for card in _repeats([card for card in cards if card["device"] in power]):
        notes[card["device"]].append(_REPEAT)

    summaries = []
    for card in cards:
        key = card.pop("device")
        joules, energy_from = energy.get(key), "counter"
        if not joules:  # An exporter repeats its values for longer than a short run lasts.
            joules, energy_from = integrated.get(key), "integrated_power"
        throttled_ns, throttled_from = throttled.get(key), "counter"
        if throttled_ns is None and key in sampled:
            throttled_ns, throttled_from = sampled[key] * 1e9, "samples"
        partitions = [
            PartitionSummary(
                name, ranks.get((key, name), []), util.get((key, name)), memory.get((key, name))
            )
            for name in card["partitions"]
        ]
        on_card = set(ranks.get((key, None), [])).union(*(part.ranks for part in partitions))
        card.update(
            ranks=sorted(on_card),
            samples=samples[key],
            util_pct=util.get((key, None)),
            memory_used_bytes=memory.get((key, None)),
            power_w=power.get(key),
            temperature_c=temperature.get(key),
            energy_j=None if joules is None else round(joules, 3),
            energy_from=None if joules is None else energy_from,
            throttled_ns=None if throttled_ns is None else round(throttled_ns),
            throttled_from=None if throttled_ns is None else throttled_from,
            throttle_reasons=sorted(
                {r for each in card["throttle_reasons"] for r in each.split("|")}
            ),
            ecc_errors=round(ecc[key]) if key in ecc else None,
            partitions=partitions,
            notes=notes.get(key, []),
        )
        summaries.append(GpuSummary(**card))
    return summaries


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


def _distinct(column: str, condition: str = "true") -> str:
    values = f"list(DISTINCT {column}) FILTER ({column} IS NOT NULL AND {condition})"
    return f"list_sort(coalesce({values}, []))"


def _cards(run: Run, gpu: str) -> list[Row]:
    # An exporter may number the cards otherwise, and name its container as their host.
    host, index, model = (
        f"coalesce(min({column}) FILTER (NOT scraped), min({column})) AS {column}"
        for column in ("host", "index", "model")
    )
    return records(
        run,
        f"""
        SELECT device, {host}, {index}, min(uuid) AS uuid,
            min(vendor) AS vendor, {model}, {_distinct("via")} AS via,
            max(memory_total_bytes) FILTER (partition IS NULL) AS memory_total_bytes,
            {_distinct("throttle", "throttle <> 'none'")} AS throttle_reasons,
            {_distinct("xid", "xid <> 0")} AS xid_codes, {_distinct("partition")} AS partitions
        FROM (SELECT DISTINCT device, host, index, uuid, vendor, model, via, memory_total_bytes,
                  throttle, xid, partition, scraped FROM {gpu})
        GROUP BY device ORDER BY host, index, device
        """,
    )


def _ranks(run: Run, gpu: str, calls: str, spans: str) -> dict[tuple[str, str | None], list[int]]:
    rows = records(
        run,
        f"""
        WITH used AS (
            SELECT device_key, rank FROM {calls} WHERE device_key IS NOT NULL
            UNION SELECT device_key, rank FROM {spans} WHERE device_key IS NOT NULL
            UNION SELECT hash(device), rank FROM model.pending WHERE device IS NOT NULL)
        SELECT device, partition, {_distinct("rank")} AS ranks
        FROM (SELECT DISTINCT device, partition FROM {gpu}
              UNION SELECT DISTINCT device, NULL FROM {gpu})
        JOIN used ON device_key = hash(coalesce(partition, device)) GROUP BY ALL
        """,
    )
    return {(row["device"], row["partition"]): row["ranks"] for row in rows}


def _by_card(run: Run, query: str) -> dict[str, Any]:
    """Of a query for `device` and one aggregate."""
    pairs = (tuple(row.values()) for row in records(run, f"{query} GROUP BY device"))
    return {device: value for device, value in pairs if value is not None}


def _readings(run: Run, gpu: str, field: str) -> dict[str, Readings]:
    found = _by_card(run, f"SELECT device, {readings_sql('value')} FROM ({once_sql(gpu, field)})")
    return {device: Readings(**value) for device, value in found.items()}


def _by_partition(run: Run, gpu: str, field: str) -> dict[tuple[str, str | None], Readings]:
    rows = records(
        run,
        f"""SELECT device, partition, {readings_sql("value")} AS readings
            FROM ({once_sql(gpu, field, by_partition=True)}) GROUP BY device, partition""",
    )
    return {(row["device"], row["partition"]): Readings(**row["readings"]) for row in rows}


def _rise(run: Run, gpu: str, counter: str) -> dict[str, float]:
    changes = once_sql(gpu, counter, changes=True)
    return _by_card(run, f"SELECT device, {exact_sum_sql(RISE_SQL)} FROM ({changes})")


def _integral(run: Run, gpu: str, field: str, height: str) -> dict[str, float]:
    """Over seconds, leaving out the gaps in which nothing was read."""
    area = exact_sum_sql(f"{height} * (elapsed_ns / 1e9)")
    return _by_card(run, f"SELECT device, {area} FROM ({intervals_sql(gpu, field)})")


def _notes(run: Run, gpu: str) -> dict[str, list[str]]:
    last = ", ".join(f"max(time_ns) FILTER ({f} IS NOT NULL) AS last_{f}" for f in _WATCHED)
    rows = records(
        run,
        f"""
        SELECT device, max(time_ns) AS until, max(power_w) = 0 AS no_power, {last},
            count(energy_j) AS energies, count(DISTINCT energy_j) - 1 AS energy_changes,
            (max(time_ns) - min(time_ns)) * count(DISTINCT series) / count(*) AS interval_ns
        FROM {gpu} GROUP BY device
        """,
    )
    notes: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row["no_power"]:
            notes[row["device"]].append("power_w is always 0: the sensor is taken as unsupported")
        if 0 < row["energy_changes"] < min(_FEW_CHANGES, row["energies"] // 2):
            notes[row["device"]].append(
                f"energy_j is rough: its counter took {row['energy_changes'] + 1} values"
                f" in {row['energies']:,} samples"
            )
        for field in _WATCHED:
            absent_ns = row["until"] - (row[f"last_{field}"] or row["until"])
            if absent_ns > GAP_INTERVALS * row["interval_ns"]:
                notes[row["device"]].append(
                    f"{field} is stale: it stopped {absent_ns / 1e9:,.0f} s before the last sample"
                )
    return notes
